"""Works out what goes on each device for some users at some context."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from tuner.core.knobs import Config
from tuner.core.units import MIB
from tuner.llamacpp.argv import export_argv
from tuner.llamacpp.placement import NO_DEVICES, devices_of
from tuner.predict.memory.host_caches import host_caches
from tuner.predict.memory.predictor import FULL_MIB, MemoryPredictor
from tuner.records.setup import Setup
from tuner.records.trials import HOST, Buffers
from tuner.search.space import Space
from tuner.tuning.preview import DeviceUse, device_uses

_LEAST_SYSTEM_RAM_MIB = 512
_NEGLIGIBLE_MIB = 2
_TIGHT_SHARE = 0.05  # of a device's memory; a browser or the formula's error can take this much
# These two weigh a dry run's differences from a layout, in doublings of the context or the users.
_CACHE_PLACE_DISTANCE = 8
_OTHER_KNOBS_DISTANCE = 0.01


@dataclass(frozen=True)
class MemoryLayout:
    """One configuration, and the memory that it takes on each device."""

    setup: Setup
    config: Config
    devices: dict[str, DeviceUse]

    @property
    def fits(self) -> bool:
        return not any(use.missing_mib for use in self.devices.values())

    @property
    def gpus(self) -> dict[str, DeviceUse]:
        """The GPUs that the configuration uses."""
        return {device.name: self.devices[device.name] for device in devices_of(self.setup.engine.devices, self.config)}

    @property
    def needed_mib(self) -> float:
        return sum(use.needed_mib for use in self.devices.values())

    @property
    def cache_mib(self) -> float:
        return sum(use.buffers.cache_mib for use in self.devices.values())

    @property
    def in_ram_mib(self) -> float:
        """The weights and cache that every token reads from RAM."""
        host = self.devices[HOST].buffers
        mib = host.weights_mib + host.cache_mib
        if not self.gpus:
            return mib
        mib -= self.setup.model.input_bytes / MIB  # the embeddings always stay in RAM, and cost no time
        return mib if mib >= _NEGLIGIBLE_MIB else 0.0

    def tight_devices(self, is_fixed: bool) -> dict[str, float]:
        """Returns the MiB to spare on each device where the layout only just fits.

        --fit fills the GPUs on purpose once a part is in RAM, and adapts to what is free. So that is never tight.
        """
        if not self.fits:
            return {}
        uses = {HOST: self.devices[HOST]}
        if is_fixed or not self.in_ram_mib:
            uses = self.gpus | uses
        spare = {name: use.room_mib - use.needed_mib for name, use in uses.items()}
        return {name: mib for name, mib in spare.items() if mib < _TIGHT_SHARE * uses[name].total_mib}

    @property
    def argv(self) -> tuple[str, ...]:
        return export_argv(self.setup, self.config)


@dataclass(frozen=True)
class DryRun:
    """The sizes that the engine reported beside those of the formula, by device.

    A size that the engine did not report is the formula's in both.
    """

    setup: Setup
    config: Config
    calculated: Mapping[str, Buffers]
    reported: Mapping[str, Buffers]

    def correct(self, device: str, sizes: Buffers) -> Buffers:
        """Returns the formula's sizes for another layout, corrected by the error that it made in this one."""
        calculated = self.calculated.get(device, Buffers())
        reported = self.reported.get(device, Buffers())
        return Buffers(
            _corrected(sizes.weights_mib, calculated.weights_mib, reported.weights_mib),
            _corrected(sizes.cache_mib, calculated.cache_mib, reported.cache_mib, self._cache_ratio()),
            _corrected(sizes.compute_mib, calculated.compute_mib, reported.compute_mib),
        )

    def _cache_ratio(self) -> float:
        """Returns the reported cache of all devices over the calculated one."""
        calculated = sum(sizes.cache_mib for sizes in self.calculated.values())
        reported = sum(sizes.cache_mib for sizes in self.reported.values())
        return reported / calculated if calculated else 1.0

    def distance(self, setup: Setup, config: Config, calculated: Mapping[str, Buffers]) -> float:
        """Returns how little this dry run says about another layout.

        The formula's error depends most on whether attention runs on the CPU, and then on the context and the users.
        """
        own, other = self.setup.workload, setup.workload
        distance = abs(math.log2(own.ctx / other.ctx)) + abs(math.log2(own.users / other.users))
        if _has_cache_in_ram(self.calculated) != _has_cache_in_ram(calculated):
            distance += _CACHE_PLACE_DISTANCE
        if config != self.config:
            distance += _OTHER_KNOBS_DISTANCE
        return distance


def _corrected(mib: float, calculated: float, reported: float, overall_ratio: float = 1.0) -> float:
    if calculated:
        return mib * reported / calculated
    # The formula expected no such buffer on this device, so there is no ratio, and what was reported comes on top.
    return mib * overall_ratio + reported


def _has_cache_in_ram(buffers: Mapping[str, Buffers]) -> bool:
    return bool(buffers.get(HOST, Buffers()).cache_mib)


class _CorrectedPredictor(MemoryPredictor):
    """A MemoryPredictor learns only from its own context. This one takes the nearest dry run at any context."""

    def __init__(self, setup: Setup, dry_runs: Sequence[DryRun]) -> None:
        super().__init__(setup)
        self._dry_runs = dry_runs

    def buffers(self, config: Config) -> dict[str, Buffers]:
        calculated = super().buffers(config)
        if not self._dry_runs:
            return calculated
        nearest = min(self._dry_runs, key=lambda dry_run: dry_run.distance(self._setup, config, calculated))
        return {device: nearest.correct(device, sizes) for device, sizes in calculated.items()}


class MemoryPlanner:
    """Makes the layouts of one setup. With `is_fixed`, the pinned knobs decide the placement, and otherwise --fit."""

    def __init__(self, setup: Setup, is_fixed: bool, dry_runs: Sequence[DryRun] = ()) -> None:
        self.setup = setup
        self.is_fixed = is_fixed
        self.dry_runs = list(dry_runs)

    def copy(self, **setup_changes: Any) -> "MemoryPlanner":
        """Returns a planner that starts with the same dry runs, but does not share later ones."""
        return MemoryPlanner(replace(self.setup, **setup_changes), self.is_fixed, self.dry_runs)

    def with_knobs(self, **knobs: Any) -> "MemoryPlanner":
        pinned = replace(self.setup.fixed.pinned, **knobs)
        return self.copy(fixed=replace(self.setup.fixed, pinned=pinned))

    def with_free_placement(self) -> "MemoryPlanner":
        """Returns a planner that leaves the placement to --fit."""
        setup = self.with_knobs(ngl=None, ncmoe=None, ncffn=None, split=None).setup
        return MemoryPlanner(setup, is_fixed=False, dry_runs=self.dry_runs)

    def lay_out(self, users: int | None = None, ctx: int | None = None, on_gpu: bool = False) -> MemoryLayout:
        """Returns the layout for the setup's users and context, or for those given.

        `on_gpu` puts every layer on the GPUs, whether it fits or not.
        """
        asked = self.setup.workload
        setup = replace(self.setup, workload=replace(asked, users=users or asked.users, ctx=ctx or asked.ctx))
        predictor = _CorrectedPredictor(setup, self.dry_runs)
        config = self._place(setup, Space(setup, predictor), on_gpu)
        return MemoryLayout(setup, config, _device_uses(setup, predictor, config))

    def _place(self, setup: Setup, space: Space, on_gpu: bool) -> Config:
        pinned = setup.fixed.pinned
        reserve_mib = max(setup.reserve_mib, default=0)
        every_layer = len(setup.model.layers) + 1  # -ngl counts the output layer too
        fitted = space.like_defaults(reserve_mib)
        devices = space.devices_with_room()
        if devices == NO_DEVICES:  # both cases below ask for the GPU, so its lack of room is the answer
            devices = pinned.devices
        if on_gpu:
            all_on_gpu = {"ngl": every_layer, "ncmoe": None, "ncffn": None, "devices": devices}
            return space.on_rung(fitted, all_on_gpu, reserve_mib)
        if self.is_fixed:
            ngl = every_layer if pinned.ngl is None else pinned.ngl
            return replace(fitted, ngl=ngl, ncmoe=pinned.ncmoe, devices=devices, split=pinned.split)
        return fitted


def _device_uses(setup: Setup, predictor: MemoryPredictor, config: Config) -> dict[str, DeviceUse]:
    """Returns the uses as a tuning's preview has them, but with room for the system and the caches that grow in RAM."""
    uses = device_uses(setup, predictor, config)
    host = uses.pop(HOST)
    uses = {name: replace(use, reserve_mib=max(use.reserve_mib, FULL_MIB)) for name, use in uses.items()}
    uses[HOST] = replace(
        host,
        others_mib=max(_LEAST_SYSTEM_RAM_MIB, host.others_mib),
        host_caches_mib=sum(host_caches(setup, config)),
    )
    return uses

"""Where everything goes for some users at some context."""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import astuple, dataclass, replace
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

_SYSTEM_RAM_MIB = 512
_NOTHING = Buffers()


@dataclass(frozen=True)
class Layout:
    setup: Setup
    config: Config
    devices: dict[str, DeviceUse]

    @property
    def fits(self) -> bool:
        return not any(use.missing_mib for use in self.devices.values())

    @property
    def gpus(self) -> dict[str, DeviceUse]:
        """Those in use."""
        return {device.name: self.devices[device.name] for device in devices_of(self.setup.engine.devices, self.config)}

    @property
    def in_ram_mib(self) -> float:
        """The weights and cache that every token reads from RAM. Embeddings always stay there, and cost no time."""
        host = self.devices[HOST].buffers
        mib = host.weights_mib + host.cache_mib - self.setup.model.input_bytes * bool(self.gpus) / MIB
        return mib if mib >= 2 or not self.gpus else 0.0

    @property
    def argv(self) -> tuple[str, ...]:
        return export_argv(self.setup, self.config)

    def total(self, size_of: Callable[[DeviceUse], float]) -> float:
        return sum(map(size_of, self.devices.values()))


@dataclass(frozen=True)
class Check:
    """A dry run beside the formula, by device. Sizes that the engine did not report are the formula's in both."""

    setup: Setup
    config: Config
    calculated: Mapping[str, Buffers]
    reported: Mapping[str, Buffers]

    def correct(self, name: str, sizes: Buffers) -> Buffers:
        calculated, reported = self.calculated.get(name, _NOTHING), self.reported.get(name, _NOTHING)
        caches = [sum(each.cache_mib for each in side.values()) for side in (self.calculated, self.reported)]
        usual = 1.0, caches[1] / caches[0] if caches[0] else 1.0, 1.0
        parts = zip(astuple(sizes), astuple(calculated), astuple(reported), usual, strict=True)
        return Buffers(*(own * real / ours if ours else own * ratio + real for own, ours, real, ratio in parts))

    def distance(self, setup: Setup, config: Config, calculated: Mapping[str, Buffers]) -> float:
        """The formula's error depends most on whether attention runs on the CPU, and then on the lengths."""
        ours, theirs = self.setup.workload, setup.workload
        lengths = abs(math.log2(ours.ctx / theirs.ctx)) + abs(math.log2(ours.users / theirs.users))
        on_cpu = {bool(sizes.get(HOST, _NOTHING).cache_mib) for sizes in (self.calculated, calculated)}
        return 8 * (len(on_cpu) - 1) + lengths + 0.01 * (config != self.config)


class Memory(MemoryPredictor):
    """The predictor knows one context. This carries a dry run over to others."""

    def __init__(self, setup: Setup, checks: Sequence[Check] = ()) -> None:
        super().__init__(setup)
        self._checks = checks

    def buffers(self, config: Config) -> dict[str, Buffers]:
        buffers = super().buffers(config)
        check = min(self._checks, key=lambda check: check.distance(self._setup, config, buffers), default=None)
        return {name: check.correct(name, sizes) for name, sizes in buffers.items()} if check else buffers


class Sizer:
    def __init__(self, setup: Setup, is_fixed: bool, checks: Sequence[Check] = ()) -> None:
        self.setup, self.is_fixed, self.checks = setup, is_fixed, list(checks)

    def changed(self, **changes: Any) -> "Sizer":
        return Sizer(replace(self.setup, **changes), self.is_fixed, self.checks)

    def with_knobs(self, **knobs: Any) -> "Sizer":
        return self.changed(fixed=replace(self.setup.fixed, pinned=replace(self.setup.fixed.pinned, **knobs)))

    def unfixed(self) -> "Sizer":
        """With the placement left to --fit."""
        return Sizer(self.with_knobs(ngl=None, ncmoe=None, ncffn=None, split=None).setup, False, self.checks)

    def lay_out(self, users: int | None = None, ctx: int | None = None, on_gpu: bool = False) -> Layout:
        """As the user's flags say, or else as --fit would; `on_gpu` puts every layer there, whether it fits or not."""
        asked = self.setup.workload
        setup = replace(self.setup, workload=replace(asked, users=users or asked.users, ctx=ctx or asked.ctx))
        memory, pinned, reserve = Memory(setup, self.checks), setup.fixed.pinned, max(setup.reserve_mib, default=0)
        every_layer = len(setup.model.layers) + 1
        space = Space(setup, memory)
        config = space.like_defaults(reserve)
        devices = space.devices_with_room()
        if devices == NO_DEVICES:  # what is asked for here is the GPU, so its lack of room is the answer
            devices = pinned.devices
        if on_gpu:
            whole = {"ngl": every_layer, "ncmoe": None, "ncffn": None, "devices": devices}
            config = space.on_rung(config, whole, reserve)
        elif self.is_fixed:
            ngl = every_layer if pinned.ngl is None else pinned.ngl
            config = replace(config, ngl=ngl, ncmoe=pinned.ncmoe, devices=devices, split=pinned.split)
        return Layout(setup, config, _uses(setup, memory, config))


def _uses(setup: Setup, memory: Memory, config: Config) -> dict[str, DeviceUse]:
    """As in the preview, but with room for the system and for the caches that grow in RAM."""
    uses = device_uses(setup, memory, config)
    ram = uses.pop(HOST)
    uses = {name: replace(use, reserve_mib=max(use.reserve_mib, FULL_MIB)) for name, use in uses.items()}
    others = max(_SYSTEM_RAM_MIB, ram.others_mib)
    return uses | {HOST: replace(ram, others_mib=others, host_caches_mib=sum(host_caches(setup, config)))}

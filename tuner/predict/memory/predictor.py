"""Peak memory of any configuration: the formula, corrected by the engine's dry runs and by measured peaks."""

import functools
import heapq
import math
from dataclasses import astuple, replace

from tuner.core.knobs import DEFAULT_UBATCH, Config
from tuner.core.units import MIB
from tuner.llamacpp.fixed_flags import kept_options
from tuner.llamacpp.flags import last_values
from tuner.llamacpp.gpu_matching import set_aside_mib, shares_ram, watched_gpus
from tuner.llamacpp.placement import NO_DEVICES, devices_of, is_remote, streaming_device
from tuner.predict.memory.formula import Formula, Slots, activation_bytes
from tuner.predict.memory.splitting import share_layers
from tuner.records.setup import Setup
from tuner.records.trials import HOST, Buffers, Trial

FULL_MIB = 32  # with less free, a driver may be spilling into RAM
_NEIGHBOURS = 8  # more than one, since a dry run may report only some of the sizes
_SYSTEM_RAM_MIB = 512  # the least that the rest of the machine needs
_FIRST_STEP_BACK_MIB = 128
_ROUNDING_MIB = 4  # the engine reports whole MiB
_UNWATCHED_MIB = 256  # allowed for scratch on a GPU where no measurement will correct it


def slots_of(setup: Setup) -> Slots:
    workload, given = setup.workload, last_values(kept_options(setup))
    return Slots(
        ctx=workload.total_ctx // workload.slots,
        count=workload.slots,
        unified="--kv-unified" in given or (workload.has_auto_slots and workload.auto_unified),
        full_window="--swa-full" in given,
        in_ram="--no-kv-offload" in given,
    )


@functools.lru_cache(1 << 14)
def _memory_key(config: Config) -> Config:
    return config.only("memory")


class MemoryPredictor:
    def __init__(self, setup: Setup) -> None:
        self._setup, self._slots = setup, slots_of(setup)
        self._devices = setup.engine.devices
        formula = Formula(setup.model, self._devices, self._slots, setup.fixed.overrides)
        self._by_formula, self._layer_mib = formula.buffers, functools.cache(formula.layer_mib)
        self._reported: dict[Config, dict[str, Buffers]] = {}
        self._predicted: dict[Config, dict[str, Buffers]] = {}
        # By device: what is taken beyond the buffers, by the tokens in a pass. Kernels take it, and no log shows it.
        self._scratch: dict[str, dict[int, float]] = {device.name: {} for device in self._devices}
        self._watched = watched_gpus(self._devices, setup.machine.gpus)
        self.room_mib = {device.name: device.free_mib for device in self._devices}  # what other programs leave
        self._reserve_mib = dict(zip(self.room_mib, setup.reserve_mib, strict=True))
        # A projector or draft model is in no dry run, so it counts as scratch, which the first peak then measures.
        self._companions_home = next((device.name for device in self._devices if not is_remote(device)), None)
        self._set_aside_mib = {
            device.name: set_aside_mib(device, setup.machine)
            for device in self._devices
            if shares_ram(device, setup.machine)
        }
        self._position = functools.cache(self._locate)
        self._step_back_mib = _FIRST_STEP_BACK_MIB
        self._spills_below_mib = dict.fromkeys(self.room_mib, float(FULL_MIB))

    def was_reported(self, config: Config) -> bool:
        return _memory_key(config) in self._reported

    def buffers(self, config: Config) -> dict[str, Buffers]:
        key = _memory_key(config)
        if key not in self._predicted:
            nearest = heapq.nsmallest(_NEIGHBOURS, self._reported, key=functools.partial(self._distance, key))
            self._predicted[key] = {name: self._corrected(key, name, nearest) for name in self._by_formula(key)}
        return self._predicted[key]

    def free_mib(self, config: Config) -> dict[str, float]:
        """On each GPU that it uses, at the peak."""
        buffers, tokens = self.buffers(config), self._pass_tokens(config)
        return {
            device.name: self.room_mib[device.name]
            - buffers[device.name].total_mib
            - self._scratch_at(device.name, tokens)
            for device in devices_of(self._devices, config)
        }

    def fits_gpus(self, config: Config, reserve_mib: int | None = None) -> bool:
        return all(mib >= self._to_leave(name, reserve_mib) for name, mib in self.free_mib(config).items())

    def with_split(self, config: Config, reserve_mib: int | None = None) -> Config:
        """With its layers shared among its devices so that they fit, if they can, and without those left empty."""
        pinned, used = self._setup.fixed.pinned, devices_of(self._devices, config)
        if len(used) < 2 or pinned.split:
            return config if pinned.split else replace(config, split=None)
        even = _memory_key(replace(config, split=",".join("1" * len(used))))
        predicted, calculated, free = self.buffers(even), self._by_formula(even), self.free_mib(even)
        held, by_formula = (
            [sizes[device.name].weights_mib + sizes[device.name].cache_mib for device in used]
            for sizes in (predicted, calculated)
        )
        scale = sum(held) / sum(by_formula) if sum(by_formula) else 1
        compute = max(predicted[device.name].compute_mib for device in used)
        rooms = [
            free[name]
            + mib
            - self._to_leave(name, reserve_mib)
            - _ROUNDING_MIB
            - compute * (not predicted[name].total_mib)
            for name, mib in zip(free, held, strict=True)
        ]
        sizes = self._layer_mib(replace(even, devices=None, split=None))
        counts = dict(zip(free, share_layers([scale * mib for mib in sizes], used, rooms), strict=True))
        if not pinned.devices:
            streaming = streaming_device(self._devices, config)
            counts = {name: count for name, count in counts.items() if count or (streaming and name == streaming.name)}
            is_usual = list(counts) == list(self.room_mib)
            config = replace(config, devices=None if is_usual else ",".join(counts) or NO_DEVICES)
        return replace(config, split=",".join(map(str, counts.values())) if len(counts) > 1 else None)

    def _to_leave(self, name: str, reserve_mib: int | None) -> float:
        return max(self._reserve_mib[name] if reserve_mib is None else reserve_mib, self._spills_below_mib[name])

    def spills(self, config: Config) -> bool:
        """Whether a spill was learnt at least this far from full."""
        return any(self._spills_below_mib[name] > max(FULL_MIB, mib) for name, mib in self.free_mib(config).items())

    def spare_ram_mib(self, config: Config) -> float:
        machine = self._setup.machine
        # Mapped weights share the page cache with everything else; a private copy needs memory that is really free.
        copied = config.load_mode in ("none", "mlock", "mmap+mlock", "dio")
        room = machine.ram_available_mib if copied else machine.ram_mib
        companions = 0 if self._companions_home else self._setup.fixed.companions_mib
        buffers = self.buffers(config)
        shared = sum(max(0, buffers[name].total_mib - mib) for name, mib in self._set_aside_mib.items())
        return room - _SYSTEM_RAM_MIB - buffers[HOST].total_mib - shared - companions

    def learn_buffers(self, config: Config, reported: dict[str, Buffers]) -> None:
        """From a dry run or a real load. A size of 0 is unknown."""
        known = self._reported.setdefault(_memory_key(config), {})
        was = dict(known)
        for name, sizes in reported.items():
            # The host's weights are left to the formula: a mapped file's size in the log can include the GPU's part.
            sizes = replace(sizes, weights_mib=0) if name == HOST else sizes
            before = astuple(known.get(name, Buffers()))
            known[name] = Buffers(*(new or old for new, old in zip(astuple(sizes), before, strict=True)))
        if known != was:
            self._predicted.clear()

    def learn_room(self, room_mib: dict[str, float]) -> None:
        """Follows what other programs take and give back."""
        self.room_mib |= room_mib

    def learn_spill(self, config: Config) -> None:
        for name, free in heapq.nsmallest(1, self.free_mib(config).items(), key=lambda pair: pair[1]):
            self._spills_below_mib[name] = max(self._spills_below_mib[name], free + 2 * _FIRST_STEP_BACK_MIB)

    def learn_trial(self, trial: Trial) -> None:
        config, logged = trial.effective, {} if self._setup.fixed.companions_mib else trial.buffers
        if trial.config == config and logged and trial.outcome != "out_of_memory":
            self.learn_buffers(config, logged)
        self.learn_room(trial.room_mib)
        if trial.outcome in ("out_of_memory", "spill"):
            if trial.config == config and not trial.others_moved:
                self._step_back(config)
            return
        read = max((timing.tokens for timing in trial.timings if timing.phase == "pp"), default=0)
        for name, free in trial.least_free_mib.items():
            sizes = logged.get(name) or (self.buffers(config)[name] if trial.config == config else None)
            if sizes and sizes.total_mib and not trial.others_moved and (read or trial.outcome == "tight"):
                tokens = min(self._pass_tokens(config), read * self._setup.workload.users or 1 << 30)
                self._note_scratch(name, tokens, self.room_mib[name] - sizes.total_mib - free)

    def _step_back(self, config: Config) -> None:
        """The prediction was wrong by an unknown amount, so take the fullest GPU to be over by ever more."""
        free = self.free_mib(config)
        if free and free[name := min(free, key=free.__getitem__)] > -self._step_back_mib:
            room = self.room_mib[name] - self.buffers(config)[name].total_mib
            self._note_scratch(name, self._pass_tokens(config), room + self._step_back_mib)
            self._step_back_mib *= 2

    def _note_scratch(self, name: str, tokens: int, mib: float) -> None:
        self._scratch[name][tokens] = max(mib, self._scratch[name].get(tokens, -math.inf))

    def _pass_tokens(self, config: Config) -> int:
        return min(config.ubatch or DEFAULT_UBATCH, self._slots.ctx * self._slots.count)

    def _scratch_at(self, name: str, tokens: int) -> float:
        seen = self._scratch[name]
        slope = activation_bytes(self._setup.model) / 2 / MIB  # about one half-precision copy of the widest tensor
        if not seen:
            companions = self._setup.fixed.companions_mib if name == self._companions_home else 0
            return slope * tokens + companions + (0 if name in self._watched else _UNWATCHED_MIB)
        below = max((size for size in seen if size <= tokens), default=None)
        above = min((size for size in seen if size > tokens), default=None)
        if below is None:
            assert above
            return max(min(seen[above], 0), seen[above] - slope * (above - tokens))
        if above is not None:
            slope = (seen[above] - seen[below]) / (above - below)
        elif below >= 2 * (least := min(seen)):
            slope = min(2 * slope, max(0, seen[below] - seen[least]) / (below - least))
        return seen[below] + slope * (tokens - below)

    def _corrected(self, key: Config, name: str, nearest: list[Config]) -> Buffers:
        """Each size is scaled by how wrong the formula was for the most similar configuration that was reported."""
        own = vars(self._by_formula(key)[name])
        sizes = dict(own)
        for other in reversed(nearest):
            if (reported := self._reported[other].get(name)) and any(own.values()):
                for part, calculated in vars(self._by_formula(other)[name]).items():
                    if mib := getattr(reported, part):
                        sizes[part] = own[part] * mib / calculated if calculated else own[part] + mib
        return Buffers(**sizes)

    def _distance(self, one: Config, other: Config) -> float:
        return sum(abs(a - b) for a, b in zip(self._position(one), self._position(other), strict=True))

    def _locate(self, key: Config) -> tuple[float, ...]:
        """Scaled by how much each changes the formula's error."""
        kinds = bool(key.cache_type_k), bool(self._by_formula(key)[HOST].cache_mib), bool(key.ncmoe)
        layers = key.ngl or 0, key.ncmoe or 0, key.ncffn or 0
        octave = math.log2(self._pass_tokens(key))
        streaming, sizes = streaming_device(self._devices, key), self._by_formula(key)
        roles = (2 * (device == streaming) + sizes[device.name].weights_mib / 1e6 for device in self._devices)
        unflashed = 8 * (key.flash_attn == "off")
        return unflashed, octave, *(kind / 2 for kind in kinds), *(count / 1000 for count in layers), *roles

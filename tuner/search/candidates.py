"""The values that the search considers for each knob. A new knob needs one entry in GROUPS.

An entry lists only what is worth trying. Knobs that the user fixed, that the build lacks or that have a range are
dealt with here for all entries alike. The placement of the weights has no entry: `space` fits it to each candidate.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from tuner.core.knobs import DEFAULT_BATCH, DEFAULT_UBATCH, Config, Value
from tuner.hardware.cpu import Cpu
from tuner.llamacpp.argv import can_vary
from tuner.llamacpp.fixed_flags import foreign_cache_types
from tuner.llamacpp.placement import NO_DEVICES
from tuner.predict.memory.formula import is_quantised
from tuner.predict.memory.splitting import line_ups
from tuner.records.engine_info import Device
from tuner.records.setup import Setup

_UBATCHES = (64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384)
_SHARE_OF_QUOTA = 0.8
_FEW_THREADS = 8  # up to here, a single thread more or fewer makes a difference that can be measured


@dataclass(frozen=True)
class KnobGroup:
    """A knob that the search varies, together with the knobs that follow it."""

    # The values worth trying, the usual one first. None leaves the knob to llama.cpp.
    values: Callable[[Setup], Sequence[Value | None]]
    # For each knob that follows, its value as a function of this knob's.
    followers: Mapping[str, Callable[[Any], Value | None]] = field(default_factory=dict)
    is_always_set: bool = False  # every build has it, and every candidate gives it a value
    # How much faster a command must be to justify setting this knob, since among equals the plainer command wins.
    handicap: float = 0.01


def thread_counts(cpu: Cpu) -> list[int]:
    """Return the numbers of threads at which the kind of core changes, a few below, and some that spare a core."""
    fast = cpu.fast_cores
    counts = {fast // 4, fast // 2, fast * 3 // 4, fast}
    counts |= {fast + cpu.slow_cores // 2, cpu.cores, (cpu.cores + cpu.threads) // 2, cpu.threads}
    if fast <= _FEW_THREADS:
        counts.add(fast - 1)
    if cpu.threads >= _FEW_THREADS:
        counts.add(cpu.threads - 2)
    if cpu.numa_nodes > 1:  # another node's memory is slow, so one node's cores, or half of them, may beat all
        counts |= {fast // cpu.numa_nodes // 2, fast // cpu.numa_nodes}
    if cpu.quota and cpu.quota < cpu.threads:  # threads spin as they wait, and all stop once the quota is spent
        counts.add(round(cpu.quota * _SHARE_OF_QUOTA))
    most = math.ceil(cpu.quota or cpu.threads)
    return sorted({min(most, max(1, count)) for count in counts})


def device_lists(setup: Setup, devices: Sequence[Device]) -> list[str | None]:
    """Return the values of -dev worth trying with these devices. The list that llama.cpp would use anyway is None."""
    usual = ",".join(device.name for device in setup.engine.devices) or NO_DEVICES
    return [None if names == usual else names for names in line_ups(devices)]


def _nearest_first(values: Sequence[Any], usual: float) -> list[Value | None]:
    nearest = min(values, key=lambda value: abs(value - usual))
    return [nearest, *(value for value in values if value != nearest)]


def _devices(setup: Setup) -> Sequence[Value | None]:
    if setup.fixed.pinned.split:  # its shares belong to the devices as they are
        return [None]
    return device_lists(setup, setup.engine.devices)


def _ubatches(setup: Setup) -> Sequence[Value | None]:
    longest_prompt = max(request.prompt for request in setup.workload.requests) * setup.workload.users
    # Nothing can tell a micro-batch from a larger one once the whole prompt fits it.
    sizes = [size for size in _UBATCHES if size <= DEFAULT_UBATCH or size < 2 * longest_prompt]
    batch = setup.fixed.pinned.batch
    if batch:
        sizes = [size for size in sizes if size <= batch] or [batch]
    sizes = sorted({max(size, setup.fixed.least_ubatch) for size in sizes})
    return _nearest_first(sizes, DEFAULT_UBATCH)


def _attention_modes(setup: Setup) -> Sequence[Value | None]:
    return [None] if foreign_cache_types(setup) else [None, "off"]  # a quantised cache needs flash attention


def _cache_types(setup: Setup) -> Sequence[Value | None]:
    return [None, "q8_0"] if setup.options.allow_cache_quantisation else [None]


def _load_modes(setup: Setup) -> Sequence[Value | None]:
    return [None, "none"] if setup.engine.devices else [None]


def _numa_modes(setup: Setup) -> Sequence[Value | None]:
    machine = setup.machine
    can_pin = machine.system == "Linux" and machine.cpu.numa_nodes > 1  # elsewhere llama.cpp ignores the flag
    return [None, "distribute"] if can_pin else [None]


def _threads(setup: Setup) -> Sequence[Value | None]:
    cpu = setup.machine.cpu
    return _nearest_first(thread_counts(cpu), cpu.fast_cores)


# A candidate is refined in this order, so the knobs that move the placement come first.
GROUPS = {
    "devices": KnobGroup(_devices, handicap=0),
    "ubatch": KnobGroup(_ubatches, {"batch": lambda size: max(size, DEFAULT_BATCH)}, is_always_set=True, handicap=0),
    "flash_attn": KnobGroup(_attention_modes),
    "cache_type_k": KnobGroup(_cache_types, {"cache_type_v": lambda key_type: key_type}),
    "load_mode": KnobGroup(_load_modes),
    "numa": KnobGroup(_numa_modes),
    "threads": KnobGroup(_threads, is_always_set=True, handicap=0.003),
    "batch_threads": KnobGroup(_threads, is_always_set=True, handicap=0.003),
}


def values_to_try(knob: str, group: KnobGroup, setup: Setup) -> list[Value | None]:
    """Return the group's values, the usual one first, as far as the user's flags and ranges and the build allow."""
    pinned = getattr(setup.fixed.pinned, knob)
    if group.is_always_set:
        if pinned is not None:
            return [pinned]
    elif not all(can_vary(name, setup) for name in (knob, *group.followers)):
        return [None]

    values = list(group.values(setup))
    if knob not in setup.options.ranges:
        return values
    low, high = setup.options.ranges[knob]
    if knob == "ubatch":
        low = max(low, setup.fixed.least_ubatch)
    numbers = [value for value in values if isinstance(value, int | float)]
    within = sorted({low, high, *(number for number in numbers if low <= number <= high)})
    return _nearest_first(within, numbers[0] if numbers else low)


def knobs_conflict(config: Config, pinned: Config) -> bool:
    """Return whether the search has combined values that llama.cpp refuses. What the user fixed is left to them."""
    if pinned.flash_attn and pinned.cache_type_v:
        return False
    return config.flash_attn == "off" and is_quantised(config.cache_type_v)

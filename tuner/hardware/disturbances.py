"""What else, besides the flags, is moving the measurements."""

import contextlib
import os
import time
from collections import Counter
from collections.abc import Iterator

import psutil

from tuner.core.units import size_text
from tuner.hardware import nvml
from tuner.hardware.gauges import used_mib, users_of
from tuner.hardware.gpu import Gpu
from tuner.hardware.machine import Machine

_BUSY_CORES = 0.3  # of one program
_SHORTEST_LOOK_SECONDS = 2
_MUCH_VRAM_MIB = 300
_MOST_NAMED = 3


class Disturbances:
    def __init__(self, machine: Machine) -> None:
        self._machine = machine
        self._told: set[object] = set()
        self._throttled: set[str] = set()
        self._cpu_seconds, self._looked_at = _cpu_seconds(), time.monotonic()

    def note_throttling(self) -> None:
        """A GPU throttles only while it works, so this is called during trials."""
        self._throttled |= {gpu.name for gpu in self._machine.gpus if nvml.is_throttling(gpu.index)}

    def new_warnings(self) -> list[str]:
        """Each cause is told once."""
        found = {cause: text for cause, text in self._warnings() if cause not in self._told}
        self._told |= found.keys()
        return list(found.values())

    def _warnings(self) -> Iterator[tuple[object, str]]:
        for name in self._throttled:
            yield name, f"{name} is slowing itself down for heat or power. Better cooling would raise every speed."
        with contextlib.suppress(AttributeError, OSError):  # not every system has the sensor
            if (battery := psutil.sensors_battery()) and battery.power_plugged is False:
                yield (
                    "battery",
                    "This machine is on battery, which slows it. Plug it in, unless that is how you use it.",
                )
        ours = _our_processes()
        for gpu in self._machine.gpus:
            for name, mib in [] if gpu.unified else _vram_holders(gpu, ours):
                amount = size_text(mib) if mib else "some"
                yield (
                    (gpu.index, name),
                    f"{name} holds {amount} of the VRAM on {gpu.name}. Closing it may fit more of the model.",
                )
        for name, cores in self._busy_programs(ours):
            yield (
                ("cpu", name),
                f"Another program, {name}, is using {cores:.0%} of a CPU core. Close it for steadier figures.",
            )

    def _busy_programs(self, ours: set[int]) -> list[tuple[str, float]]:
        seconds = time.monotonic() - self._looked_at
        if seconds < _SHORTEST_LOOK_SECONDS:
            return []
        before, self._cpu_seconds, self._looked_at = self._cpu_seconds, _cpu_seconds(), time.monotonic()
        cores = {
            pid: (used - before.get(pid, 0)) / seconds for pid, used in self._cpu_seconds.items() if pid not in ours
        }
        busiest = sorted(cores, key=cores.__getitem__, reverse=True)[:_MOST_NAMED]
        return [(_name_of(pid), cores[pid]) for pid in busiest if cores[pid] >= _BUSY_CORES]


def largest_vram_holder(machine: Machine) -> str:
    """In words that can stand in a sentence. The anonymiser knows this way of naming a program."""
    ours = _our_processes()
    known = {name: mib for gpu in machine.gpus for name, mib in _vram_holders(gpu, ours) if mib}
    return f"the program “{max(known, key=known.__getitem__)}”" if known else "another program"


def _vram_holders(gpu: Gpu, ours: set[int]) -> list[tuple[str, float | None]]:
    held: Counter[str] = Counter()
    users = users_of(gpu)
    for pid, mib in users.items():
        if pid not in ours:
            held[_name_of(pid)] += round(mib or 0)
    if any(held.values()):
        return [(name, mib) for name, mib in held.most_common(_MOST_NAMED) if mib >= _MUCH_VRAM_MIB]
    # NVML on Windows tells who but not how much, and lists every window, so they are named only if much is taken.
    if held and not ours & users.keys() and (used_mib(gpu) or 0) > 4 * _MUCH_VRAM_MIB:
        return [(" or ".join(sorted(held)[: 2 * _MOST_NAMED]), None)]
    return []


def _our_processes() -> set[int]:
    return {os.getpid(), *(child.pid for child in psutil.Process().children(recursive=True))}


def _cpu_seconds() -> dict[int, float]:
    times = {process.pid: process.info["cpu_times"] for process in psutil.process_iter(["cpu_times"])}
    return {pid: used.user + used.system for pid, used in times.items() if pid and used}  # 0 is Windows's idle time


def _name_of(pid: int) -> str:
    try:
        return "".join(filter(str.isprintable, psutil.Process(pid).name()))
    except (psutil.Error, OSError):
        return f"Process {pid}"

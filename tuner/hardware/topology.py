"""Cores and NUMA nodes, and how Linux tells them."""

import itertools
from pathlib import Path
from typing import NamedTuple

from tuner.hardware.sysfs import number_in, text_of

# Favoured cores and stacked cache differ by a tenth; compact and little cores by a quarter or more.
_SLOW_BELOW = 0.8


class Core(NamedTuple):
    threads: int
    slow: bool


class Topology(NamedTuple):
    cores: list[Core]
    numa_nodes: int


def read_sysfs(allowed: set[int], root: Path = Path("/")) -> Topology:
    """Of the allowed processors only. It has no cores where the kernel does not say which share one."""
    devices = root / "sys/devices"
    siblings = (_numbers(devices / f"system/cpu/cpu{cpu}/topology/thread_siblings_list") & allowed for cpu in allowed)
    threads = {min(cpus): len(cpus) for cpus in siblings if cpus}
    slow = _slow_cores(devices, set(threads))
    nodes = (devices / f"system/node/node{node}/cpulist" for node in _numbers(devices / "system/node/online"))
    cores = [Core(count, cpu in slow) for cpu, count in threads.items()]
    return Topology(cores, sum(bool(_numbers(node) & allowed) for node in nodes))


def _slow_cores(devices: Path, cores: set[int]) -> set[int]:
    """Intel names its slow cores. Arm's have a lower capacity, and AMD's only a lower top frequency."""
    if _numbers(devices / "cpu_atom/cpus"):
        fast = cores & _numbers(devices / "cpu_core/cpus")  # low-power cores may be in a third list
        return cores - fast if fast else set()
    for measure in ("cpu_capacity", "cpufreq/cpuinfo_max_freq"):
        speeds = {cpu: number_in(devices / f"system/cpu/cpu{cpu}/{measure}") or 0 for cpu in cores}
        steps = list(itertools.pairwise(sorted(set(speeds.values()))))
        if steps and all(speeds.values()):
            below, above = min(steps, key=lambda step: step[0] / step[1])
            if below / above < _SLOW_BELOW:
                return {cpu for cpu in cores if speeds[cpu] <= below}
    return set()


def _numbers(path: Path) -> set[int]:
    """A list such as 0-3,8."""
    spans = [part.split("-") for part in text_of(path).split(",") if part]
    return {number for span in spans for number in range(int(span[0]), int(span[-1]) + 1)}

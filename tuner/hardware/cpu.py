"""The cores that this process may use."""

import contextlib
import os
import platform
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

from tuner.hardware import windows_cores
from tuner.hardware.cgroups import cpu_quota
from tuner.hardware.sysfs import text_of
from tuner.hardware.topology import Topology, read_sysfs


@dataclass(frozen=True)
class Cpu:
    name: str
    fast_cores: int
    slow_cores: int
    threads: int
    quota: float | None = None  # a container's limit, in cores
    numa_nodes: int = 1

    @property
    def cores(self) -> int:
        return self.fast_cores + self.slow_cores

    def describe(self) -> str:
        cores = f"{self.fast_cores} fast and {self.slow_cores} slow" if self.slow_cores else str(self.cores)
        quota = f", limited to {self.quota:g}" if self.quota else ""
        nodes = f" in {self.numa_nodes} NUMA nodes" if self.numa_nodes > 1 else ""
        return f"{self.name}: {cores} cores{nodes}, {self.threads} threads{quota}"


def find_cpu() -> Cpu:
    listed = re.search(r"^model name\s*: (.*)$", text_of(Path("/proc/cpuinfo")), re.MULTILINE)
    name, quota = listed[1] if listed else platform.processor() or "CPU", cpu_quota()
    with contextlib.suppress(OSError, ValueError):
        if (topology := _topology()).cores:
            return cpu_of(name, topology, quota)
    threads = psutil.cpu_count() or 1
    cores = psutil.cpu_count(logical=False) or threads
    # Where only some cores have a second thread, those are the fast ones.
    fast = threads - cores if cores < threads < 2 * cores else cores
    return Cpu(name, fast, cores - fast, threads, quota)


def cpu_of(name: str, topology: Topology, quota: float | None = None) -> Cpu:
    cores, slow = topology.cores, sum(core.slow for core in topology.cores)
    return Cpu(name, len(cores) - slow, slow, sum(core.threads for core in cores), quota, topology.numa_nodes or 1)


def _topology() -> Topology:
    if sys.platform == "linux":
        return read_sysfs(os.sched_getaffinity(0))
    return windows_cores.find_topology()

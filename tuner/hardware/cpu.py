"""The cores that this process may use."""

import contextlib
import platform
import re
from dataclasses import dataclass
from pathlib import Path

import psutil

from tuner.hardware.sysfs import cpu_quota, text_of
from tuner.hardware.topology import Topology, find_topology


@dataclass(frozen=True)
class Cpu:
    """A processor. On a hybrid one, the slow cores are the efficiency cores."""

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
    name = _cpu_name()
    quota = cpu_quota()
    with contextlib.suppress(OSError, ValueError):
        topology = find_topology()
        if topology.cores:
            return cpu_of(name, topology, quota)
    # Without a topology, psutil's counts must do. If only some cores have a second thread, those are the fast ones.
    threads = psutil.cpu_count() or 1
    cores = psutil.cpu_count(logical=False) or threads
    is_hybrid = cores < threads < 2 * cores
    fast_cores = threads - cores if is_hybrid else cores
    return Cpu(name, fast_cores, cores - fast_cores, threads, quota)


def cpu_of(name: str, topology: Topology, quota: float | None = None) -> Cpu:
    slow_cores = sum(core.slow for core in topology.cores)
    return Cpu(
        name=name,
        fast_cores=len(topology.cores) - slow_cores,
        slow_cores=slow_cores,
        threads=sum(core.threads for core in topology.cores),
        quota=quota,
        numa_nodes=topology.numa_nodes or 1,
    )


def _cpu_name() -> str:
    listed = re.search(r"^model name\s*: (.*)$", text_of(Path("/proc/cpuinfo")), re.MULTILINE)
    if listed:
        return listed[1]
    return platform.processor() or "CPU"

"""The cores that this process may use."""

import contextlib
import os
import platform
import re
import sys
from dataclasses import dataclass
from pathlib import Path

import psutil

from tuner.hardware.cgroups import cpu_quota


@dataclass(frozen=True)
class Cpu:
    name: str
    fast_cores: int
    slow_cores: int
    threads: int
    quota: float | None = None  # a container's limit, in cores

    @property
    def cores(self) -> int:
        return self.fast_cores + self.slow_cores

    def describe(self) -> str:
        cores = f"{self.fast_cores} fast and {self.slow_cores} slow" if self.slow_cores else str(self.cores)
        quota = f", limited to {self.quota:g}" if self.quota else ""
        return f"{self.name}: {cores} cores, {self.threads} threads{quota}"


def find_cpu() -> Cpu:
    if sys.platform == "linux":
        with contextlib.suppress(OSError, ValueError):
            return _from_sysfs(os.sched_getaffinity(0))
    threads = psutil.cpu_count() or 1
    cores = psutil.cpu_count(logical=False) or threads
    # Where only some cores have a second thread, those are the fast ones.
    fast = threads - cores if cores < threads < 2 * cores else cores
    return Cpu(platform.processor() or "CPU", fast, cores - fast, threads)


def _from_sysfs(allowed: set[int]) -> Cpu:
    devices = Path("/sys/devices")
    cores = {min(_cpu_list(devices / f"system/cpu/cpu{cpu}/topology/thread_siblings_list")) for cpu in allowed}
    slow = cores & _cpu_list(devices / "cpu_atom/cpus") if (devices / "cpu_atom/cpus").exists() else set()
    if slow == cores:
        slow = set()
    name = re.search(r"^model name\s*: (.*)$", Path("/proc/cpuinfo").read_text(), re.MULTILINE)
    return Cpu(name[1] if name else "CPU", len(cores - slow), len(slow), len(allowed), cpu_quota())


def _cpu_list(path: Path) -> set[int]:
    spans = [part.split("-") for part in path.read_text().strip().split(",") if part]
    return {cpu for span in spans for cpu in range(int(span[0]), int(span[-1]) + 1)}

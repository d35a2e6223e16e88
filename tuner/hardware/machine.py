"""The machine as a whole."""

import platform
import re
from dataclasses import dataclass

import psutil

from tuner.core.units import MIB
from tuner.hardware import nvml
from tuner.hardware.cpu import Cpu, find_cpu
from tuner.hardware.gauges import find_gpus
from tuner.hardware.gpu import Gpu
from tuner.hardware.sysfs import memory_limit_bytes


@dataclass(frozen=True)
class Machine:
    """A PC's system, processor, RAM and GPUs, as they were when it was looked at."""

    system: str
    cpu: Cpu
    ram_mib: float  # within a container's limit
    ram_available_mib: float
    gpus: tuple[Gpu, ...]  # NVIDIA's first, then the other cards, then integrated GPUs
    driver: str | None  # the version of NVIDIA's driver
    is_wsl: bool = False  # it is Linux inside Windows

    @property
    def has_windows_drivers(self) -> bool:
        """Whether Windows manages the VRAM, and so moves what does not fit into RAM."""
        return self.system == "Windows" or self.is_wsl

    @property
    def default_threads(self) -> int:
        """The threads that llama.cpp takes without -t. It leaves slow cores out only if they are Intel's, on Linux."""
        takes_all_cores = self.system == "Windows" or re.search("AMD|aarch64|arm", self.cpu.name)
        return self.cpu.cores if takes_all_cores else self.cpu.fast_cores


def find_machine() -> Machine:
    memory = psutil.virtual_memory()
    total = min(memory.total, memory_limit_bytes() or memory.total)
    available = min(memory.available, total)
    return Machine(
        system=platform.system(),
        cpu=find_cpu(),
        ram_mib=total / MIB,
        ram_available_mib=available / MIB,
        gpus=find_gpus(),
        driver=nvml.driver_version(),
        is_wsl="microsoft" in platform.release().lower(),
    )

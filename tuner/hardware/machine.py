"""The machine as a whole."""

import platform
from dataclasses import dataclass

import psutil

from tuner.core.units import MIB
from tuner.hardware import nvml
from tuner.hardware.cgroups import memory_limit_bytes
from tuner.hardware.cpu import Cpu, find_cpu
from tuner.hardware.gauges import find_gpus
from tuner.hardware.gpu import Gpu


@dataclass(frozen=True)
class Machine:
    system: str
    cpu: Cpu
    ram_mib: float  # within a container's limit
    ram_available_mib: float
    gpus: tuple[Gpu, ...]  # NVML's, then the other cards, then integrated GPUs
    driver: str | None  # NVIDIA's


def find_machine() -> Machine:
    memory = psutil.virtual_memory()
    total = min(memory.total, memory_limit_bytes() or memory.total)
    available = min(memory.available, total)
    return Machine(platform.system(), find_cpu(), total / MIB, available / MIB, find_gpus(), nvml.driver_version())

"""One look at memory use, cheap enough to take several times a second."""

from dataclasses import dataclass

import psutil

from tuner.hardware import nvml
from tuner.hardware.machine import Machine
from tuner.units import MIB


@dataclass(frozen=True)
class Usage:
    vram_mib: tuple[float | None, ...]  # in use by anyone, for each of Machine.gpus
    ram_mib: float  # in use by anyone; weights mapped from disk count as cache, so they are not in it
    engine_ram_mib: float | None  # resident in llama.cpp, mapped weights included


def free_vram_mib(gpu: nvml.Gpu) -> float | None:
    return nvml.free_mib(gpu.index)


def read_usage(machine: Machine, engine_pid: int | None) -> Usage:
    vram = []
    for gpu in machine.gpus:
        free = free_vram_mib(gpu)
        vram.append(None if free is None or gpu.total_mib is None else round(gpu.total_mib - free, 1))
    memory = psutil.virtual_memory()
    try:
        engine = round(psutil.Process(engine_pid).memory_info().rss / MIB) if engine_pid else None
    except psutil.Error:
        engine = None
    return Usage(tuple(vram), round((memory.total - memory.available) / MIB), engine)

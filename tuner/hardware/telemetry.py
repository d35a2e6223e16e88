"""One look at memory use, cheap enough to take several times a second."""

from dataclasses import dataclass

import psutil

from tuner.core.units import MIB
from tuner.hardware.gauges import used_mib
from tuner.hardware.gpu import Gpu
from tuner.hardware.machine import Machine


@dataclass(frozen=True)
class Usage:
    vram_mib: tuple[float | None, ...]  # in use by anyone, for each of Machine.gpus
    ram_mib: float  # in use by anyone; weights mapped from disk count as cache, so they are not in it
    engine_ram_mib: float | None  # resident in llama.cpp, mapped weights included


def free_of(gpu: Gpu, used: float | None) -> float | None:
    """None unless the reading can be trusted to tell it."""
    return max(0.0, gpu.total_mib - used) if gpu.tells_free and gpu.total_mib and used is not None else None


def free_vram_mib(gpu: Gpu) -> float | None:
    return free_of(gpu, used_mib(gpu)) if gpu.tells_free else None


def read_usage(machine: Machine, engine_pid: int | None) -> Usage:
    vram = [None if (used := used_mib(gpu, engine_pid)) is None else round(used, 1) for gpu in machine.gpus]
    memory = psutil.virtual_memory()
    try:
        engine = round(psutil.Process(engine_pid).memory_info().rss / MIB) if engine_pid else None
    except psutil.Error:
        engine = None
    return Usage(tuple(vram), round((memory.total - memory.available) / MIB), engine)

"""The one gateway to NVIDIA's management library. What it cannot tell is None, never zero."""

import functools
import os
from collections.abc import Callable
from typing import Any

import pynvml

from tuner.core.units import MIB
from tuner.hardware.gpu import Gpu

_THROTTLING = 0xE8  # heat or a power brake; merely reaching the power cap is normal


def _ask(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except pynvml.NVMLError:
        return None


@functools.cache
def _handles() -> tuple[Any, ...]:
    _ask(pynvml.nvmlInit)
    return tuple(_ask(pynvml.nvmlDeviceGetHandleByIndex, i) for i in range(_ask(pynvml.nvmlDeviceGetCount) or 0))


def _ask_gpu(index: int, function: Callable[..., Any]) -> Any:
    handles = _handles()
    return _ask(function, handles[index]) if index < len(handles) and handles[index] else None


def driver_version() -> str | None:
    return _ask(pynvml.nvmlSystemGetDriverVersion) if _handles() else None


def find_gpus() -> tuple[Gpu, ...]:
    return tuple(_gpu(index) for index in range(len(_handles())))


def _gpu(index: int) -> Gpu:
    pci, memory = _ask_gpu(index, pynvml.nvmlDeviceGetPciInfo), _ask_gpu(index, pynvml.nvmlDeviceGetMemoryInfo)
    display = _ask_gpu(index, pynvml.nvmlDeviceGetDisplayActive)
    return Gpu(
        index=index,
        name=_ask_gpu(index, pynvml.nvmlDeviceGetName) or "NVIDIA GPU",
        pci=f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0" if pci else None,
        total_mib=memory.total / MIB if memory and memory.total else None,
        shared=display is None or bool(display) or bool(users_of(index)),
    )


def free_mib(index: int) -> float | None:
    memory = _ask_gpu(index, pynvml.nvmlDeviceGetMemoryInfo)
    return memory.free / MIB if memory and memory.total else None


def is_throttling(index: int) -> bool:
    return bool((_ask_gpu(index, pynvml.nvmlDeviceGetCurrentClocksEventReasons) or 0) & _THROTTLING)


def users_of(index: int) -> dict[int, float | None]:
    """MiB held by each other process. Windows tells only who, not how much."""
    lists = (pynvml.nvmlDeviceGetComputeRunningProcesses, pynvml.nvmlDeviceGetGraphicsRunningProcesses)
    processes = [process for listing in lists for process in _ask_gpu(index, listing) or ()]
    return {p.pid: p.usedGpuMemory / MIB if p.usedGpuMemory else None for p in processes if p.pid != os.getpid()}


def cuda_version() -> tuple[int, int] | None:
    """The newest CUDA that the driver fully supports."""
    number = _ask(pynvml.nvmlSystemGetCudaDriverVersion) if _handles() else None
    return (number // 1000, number % 1000 // 10) if number else None


def compute_capabilities() -> tuple[tuple[int, int] | None, ...]:
    """One for each NVIDIA GPU."""
    return tuple(_ask_gpu(index, pynvml.nvmlDeviceGetCudaComputeCapability) for index in range(len(_handles())))

"""The one gateway to NVIDIA's management library. What it cannot tell is None, and never zero."""

import functools
import os
from collections.abc import Callable
from typing import Any

import pynvml

from tuner.core.units import MIB
from tuner.hardware.gpu import Gpu

# These are NVML's bits for a hardware slowdown, a thermal slowdown (by software or hardware) and a power brake.
# Merely reaching the power cap is normal.
_THROTTLING = 0x08 | 0x20 | 0x40 | 0x80


def _ask(function: Callable[..., Any], *arguments: Any) -> Any:
    try:
        return function(*arguments)
    except (pynvml.NVMLError, UnicodeDecodeError):  # Some drivers give a garbled name under WSL2.
        return None


@functools.cache
def _handles() -> tuple[Any, ...]:
    _ask(pynvml.nvmlInit)
    count = _ask(pynvml.nvmlDeviceGetCount) or 0
    return tuple(_ask(pynvml.nvmlDeviceGetHandleByIndex, index) for index in range(count))


def _ask_gpu(index: int, function: Callable[..., Any]) -> Any:
    handles = _handles()
    if index >= len(handles) or not handles[index]:
        return None
    return _ask(function, handles[index])


def driver_version() -> str | None:
    return _ask(pynvml.nvmlSystemGetDriverVersion) if _handles() else None


def find_gpus() -> tuple[Gpu, ...]:
    return tuple(_gpu(index) for index in range(len(_handles())))


def _gpu(index: int) -> Gpu:
    pci = _ask_gpu(index, pynvml.nvmlDeviceGetPciInfo)
    memory = _ask_gpu(index, pynvml.nvmlDeviceGetMemoryInfo)
    display = _ask_gpu(index, pynvml.nvmlDeviceGetDisplayActive)
    may_drive_a_display = display is None or bool(display)
    return Gpu(
        index=index,
        name=_ask_gpu(index, pynvml.nvmlDeviceGetName) or "NVIDIA GPU",
        pci=f"{pci.domain:04x}:{pci.bus:02x}:{pci.device:02x}.0" if pci else None,
        total_mib=memory.total / MIB if memory and memory.total else None,
        shared=may_drive_a_display or bool(users_of(index)),
    )


def free_mib(index: int) -> float | None:
    memory = _ask_gpu(index, pynvml.nvmlDeviceGetMemoryInfo)
    return memory.free / MIB if memory and memory.total else None


def is_throttling(index: int) -> bool:
    reasons = _ask_gpu(index, pynvml.nvmlDeviceGetCurrentClocksEventReasons) or 0
    return bool(reasons & _THROTTLING)


def celsius(index: int) -> int | None:
    degrees: int | None = _ask_gpu(
        index, lambda handle: pynvml.nvmlDeviceGetTemperature(handle, pynvml.NVML_TEMPERATURE_GPU)
    )
    return degrees


def users_of(index: int) -> dict[int, float | None]:
    """Return the MiB that each other process holds, by process id. Windows tells only who, and not how much."""
    users = {}
    for listing in (pynvml.nvmlDeviceGetComputeRunningProcesses, pynvml.nvmlDeviceGetGraphicsRunningProcesses):
        for process in _ask_gpu(index, listing) or ():
            if process.pid != os.getpid():
                users[process.pid] = process.usedGpuMemory / MIB if process.usedGpuMemory else None
    return users


def cuda_version() -> tuple[int, int] | None:
    """Return the newest CUDA that the driver fully supports."""
    number = _ask(pynvml.nvmlSystemGetCudaDriverVersion) if _handles() else None
    if not number:
        return None
    return number // 1000, number % 1000 // 10  # 12.4 is written as 12040.


def compute_capabilities() -> tuple[tuple[int, int] | None, ...]:
    """Return the compute capability of each NVIDIA GPU."""
    return tuple(_ask_gpu(index, pynvml.nvmlDeviceGetCudaComputeCapability) for index in range(len(_handles())))

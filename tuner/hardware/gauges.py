"""The GPUs of this machine, each listed once, with the best gauge that there is for it."""

import functools
import sys
from collections.abc import Iterable, Sequence
from dataclasses import replace

from tuner.hardware import linux_gpus, nvml, windows_gpus
from tuner.hardware.gpu import Gauge, Gpu
from tuner.hardware.names import plain, sounds_integrated
from tuner.hardware.windows_api import Counters, find_adapters

_COUNTERS = Counters()


def find_gpus() -> tuple[Gpu, ...]:
    """Look for the GPUs afresh, since a display or another program may have come or gone."""
    _gauges.cache_clear()
    return tuple(gauge.gpu for gauge in _gauges().values())


def used_mib(gpu: Gpu, engine_pid: int | None = None) -> float | None:
    """Return the memory that all programs together use on a GPU, or None if that cannot be read."""
    gauge = _gauges().get(_identity(gpu))
    return gauge.used_mib(engine_pid) if gauge else None


def users_of(gpu: Gpu) -> dict[int, float | None]:
    """Return the MiB that each process holds on a GPU, by process id."""
    gauge = _gauges().get(_identity(gpu))
    return gauge.users() if gauge else {}


def _identity(gpu: Gpu) -> tuple[int, str]:
    """The name counts too, since a Gpu from a stored session must not get the readings of another in its place."""
    return gpu.index, gpu.name


@functools.cache
def _gauges() -> dict[tuple[int, str], Gauge]:
    nvidia = [_from_nvml(gpu) for gpu in nvml.find_gpus()]
    return {_identity(gauge.gpu): gauge for gauge in _merged(nvidia, _from_system())}


def _from_system() -> Iterable[Gauge]:
    if sys.platform == "win32":
        return windows_gpus.find_gauges(find_adapters(), _COUNTERS.read)
    return linux_gpus.find_gauges()


def _from_nvml(gpu: Gpu) -> Gauge:
    def used(_engine_pid: int | None) -> float | None:
        if gpu.total_mib is None:  # On unified memory, NVML has no total but still counts each program's part.
            return sum(mib or 0 for mib in nvml.users_of(gpu.index).values()) or None
        free = nvml.free_mib(gpu.index)
        return None if free is None else gpu.total_mib - free

    unified = sounds_integrated(gpu.name)
    tells_free = not unified and gpu.total_mib is not None
    return Gauge(replace(gpu, unified=unified, tells_free=tells_free), used, lambda: nvml.users_of(gpu.index))


def _merged(nvidia: Sequence[Gauge], others: Iterable[Gauge]) -> list[Gauge]:
    """Number the GPUs: NVIDIA's keep NVML's indices, then come the other cards, and integrated GPUs last."""
    added = [other for other in others if not any(_is_same(other.gpu, known.gpu) for known in nvidia)]
    added.sort(key=lambda gauge: (gauge.gpu.unified, gauge.gpu.pci or ""))
    return [replace(gauge, gpu=replace(gauge.gpu, index=index)) for index, gauge in enumerate([*nvidia, *added])]


def _is_same(one: Gpu, other: Gpu) -> bool:
    """Windows tells no PCI domain, and sometimes no address, so the name counts too."""
    same_address = one.pci is not None and one.pci == other.pci
    return same_address or plain(one.name) == plain(other.name)

"""Gauges for any GPU on Windows, which read its memory use from the performance counters."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from tuner.core.units import MIB
from tuner.hardware.gpu import Gauge, Gpu
from tuner.hardware.names import sounds_integrated
from tuner.hardware.windows_api import Adapter

ReadCounter = Callable[[str], dict[str, int]]
_INSTANCE = re.compile(r"(?:pid_(?P<pid>\d+)_)?luid_0x(?P<high>[0-9a-f]+)_0x(?P<low>[0-9a-f]+)_phys_\d+", re.IGNORECASE)
_WHOLE_ADAPTER = 0  # This stands in for the process id of an instance that names none.
_MIN_CARD_MIB = 768  # An integrated GPU reports a token amount of dedicated memory, below this.
_MAX_PLAUSIBLE_USE = 1.05  # The counters are known to run away, far beyond the memory that there is.


def find_gauges(adapters: Iterable[Adapter], read: ReadCounter) -> Iterator[Gauge]:
    return (_make_gauge(adapter, read) for adapter in adapters)


def _make_gauge(adapter: Adapter, read: ReadCounter) -> Gauge:
    unified = adapter.integrated or adapter.dedicated_mib < _MIN_CARD_MIB or sounds_integrated(adapter.name)
    # On a card, shared usage is pinned or spilt RAM, and not VRAM.
    pools = ["Dedicated"]
    total_mib = adapter.dedicated_mib
    if unified:
        pools.append("Shared")
        total_mib += adapter.shared_mib

    def mib_by_process(counter_set: str) -> dict[int, float | None]:
        held: defaultdict[int, float] = defaultdict(float)
        for pool in pools:
            values = read(rf"\{counter_set}(*)\{pool} Usage")
            sizes = list(_sizes_on_adapter(values, adapter.luid))
            if not sizes:
                return {}
            for pid, size in sizes:
                held[pid] += size / MIB
        return dict(held)

    def used_mib(_engine_pid: int | None) -> float | None:
        used = mib_by_process("GPU Adapter Memory").get(_WHOLE_ADAPTER)
        if used is None or used > total_mib * _MAX_PLAUSIBLE_USE:
            return None
        return used

    gpu = Gpu(
        index=0,
        name=adapter.name,
        pci=adapter.pci,
        total_mib=total_mib or None,
        shared=True,
        unified=unified,
        set_aside_mib=adapter.dedicated_mib if unified else 0.0,
        tells_free=not unified and used_mib(None) is not None,
    )
    return Gauge(gpu, used_mib, lambda: mib_by_process("GPU Process Memory"))


def _sizes_on_adapter(values: dict[str, int], luid: int) -> Iterator[tuple[int, int]]:
    """Yield the process id and the bytes of each counter instance that belongs to this adapter."""
    for instance, size in values.items():
        name = _INSTANCE.match(instance)
        if not name or size < 0:
            continue
        instance_luid = int(name["high"], 16) << 32 | int(name["low"], 16)
        if instance_luid == luid:
            yield int(name["pid"] or _WHOLE_ADAPTER), size

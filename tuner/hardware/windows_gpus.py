"""Any GPU on Windows: its adapter, read through the counters."""

import re
from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator

from tuner.core.units import MIB
from tuner.hardware.gpu import Gauge, Gpu
from tuner.hardware.names import sounds_integrated
from tuner.hardware.windows_adapters import Adapter

Read = Callable[[str], dict[str, int]]
_INSTANCE = re.compile(r"(?:pid_(\d+)_)?luid_0x([0-9a-f]+)_0x([0-9a-f]+)_phys_\d+", re.IGNORECASE)
_LEAST_CARD_MIB = 768  # less is an integrated GPU's token share


def find_gauges(adapters: Iterable[Adapter], read: Read) -> Iterator[Gauge]:
    return (_gauge(adapter, read) for adapter in adapters)


def _gauge(adapter: Adapter, read: Read) -> Gauge:
    unified = adapter.integrated or adapter.dedicated_mib < _LEAST_CARD_MIB or sounds_integrated(adapter.name)
    # A card's shared usage is pinned or spilt RAM, not VRAM.
    pools = ("Dedicated", "Shared") if unified else ("Dedicated",)
    total = adapter.dedicated_mib + unified * adapter.shared_mib

    def by_process(counters: str) -> dict[int, float | None]:
        """Under 0 for the adapter as a whole."""
        held: defaultdict[int, float] = defaultdict(float)
        for pool in pools:
            found = list(_of_adapter(read(rf"\{counters}(*)\{pool} Usage"), adapter.luid))
            if not found:
                return {}
            for pid, size in found:
                held[pid] += size / MIB
        return dict(held)

    def used_mib(_: int | None) -> float | None:
        used = by_process("GPU Adapter Memory").get(0)
        return used if used is None or used <= total * 1.05 else None  # the counters are known to run away

    gpu = Gpu(
        index=0,
        name=adapter.name,
        pci=adapter.pci,
        total_mib=total or None,
        shared=True,
        unified=unified,
        set_aside_mib=unified * adapter.dedicated_mib,
        tells_free=not unified and used_mib(None) is not None,
    )
    return Gauge(gpu, used_mib, lambda: by_process("GPU Process Memory"))


def _of_adapter(values: dict[str, int], luid: int) -> Iterator[tuple[int, int]]:
    for instance, size in values.items():
        if (name := _INSTANCE.match(instance)) and int(name[2], 16) << 32 | int(name[3], 16) == luid and size >= 0:
            yield int(name[1] or 0), size

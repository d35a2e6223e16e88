"""AMD's and Intel's GPUs on Linux. amdgpu counts its memory in sysfs; for Intel only the programs can be added up."""

import functools
import re
from collections.abc import Iterator
from pathlib import Path

from tuner.core.units import MIB
from tuner.hardware.drm_clients import DrmClients
from tuner.hardware.gpu import Gauge, Gpu
from tuner.hardware.sysfs import entries_of, number_in, text_of

_AMD, _INTEL = "0x1002", "0x8086"
_INTEL_INTEGRATED = "0000:00:02.0"
_PCI_LISTS = ("usr/share/hwdata/pci.ids", "usr/share/misc/pci.ids")
_IDLE_MIB = 128  # the most that amdgpu itself takes


def find_gauges(root: Path = Path("/")) -> Iterator[Gauge]:
    clients = DrmClients(root / "proc")
    for node in entries_of(root / "sys/class/drm"):
        if node.name.startswith("renderD"):  # a mere display chip has none
            device = (node / "device").resolve()
            vendor = text_of(device / "vendor")
            if vendor == _AMD:
                yield _amd(root, device, clients)
            elif vendor == _INTEL:
                yield _intel(root, device, clients)


def _amd(root: Path, device: Path, clients: DrmClients) -> Gauge:
    # Only an APU has a northbridge voltage.
    unified = any(text_of(sensors / "in1_label") == "vddnb" for sensors in entries_of(device / "hwmon"))
    pools = ("vram", "gtt") if unified else ("vram",)  # GTT is RAM lent to the GPU

    def mib(what: str, pools: tuple[str, ...] = pools) -> float | None:
        sizes = [size for pool in pools if (size := number_in(device / f"mem_info_{pool}_{what}")) is not None]
        return sum(sizes) / MIB if len(sizes) == len(pools) else None

    total, used = mib("total") or None, mib("used")
    has_display = any(text_of(switch) == "enabled" for switch in device.glob("drm/card*/card*/enabled"))
    gpu = Gpu(
        index=0,
        name=_amd_name(root, device),
        pci=device.name,
        total_mib=total,
        shared=unified or has_display or used is None or used > _IDLE_MIB,
        unified=unified,
        set_aside_mib=(unified and mib("total", ("vram",))) or 0.0,
        tells_free=not unified and total is not None and used is not None,
    )
    return Gauge(gpu, lambda _: mib("used"), functools.partial(clients.users, device.name, unified))


def _intel(root: Path, device: Path, clients: DrmClients) -> Gauge:
    pci, unified = device.name, device.name == _INTEL_INTEGRATED
    gpu = Gpu(0, _intel_name(root, device), pci, None, shared=True, unified=unified, tells_free=False)
    return Gauge(gpu, functools.partial(clients.used_mib, pci, unified), functools.partial(clients.users, pci, unified))


def _hex_id(path: Path) -> str:
    return re.escape(text_of(path).removeprefix("0x"))


def _amd_name(root: Path, device: Path) -> str:
    """As Mesa and ROCm name it: from libdrm's list, and with libdrm's name for what the list lacks."""
    line = rf"(?im)^{_hex_id(device / 'device')},\s*{_hex_id(device / 'revision')},\s*(.+)$"
    listed = re.search(line, text_of(root / "usr/share/libdrm/amdgpu.ids"))
    return listed[1].strip() if listed else "AMD Radeon Graphics"


def _intel_name(root: Path, device: Path) -> str:
    """A line of the PCI list reads as "56a0  DG2 [Arc A770]"."""
    ids = next(filter(None, (text_of(root / path) for path in _PCI_LISTS)), "")
    intel = re.split(r"\n[0-9a-f]{4}  ", ids.partition("\n8086  ")[2], maxsplit=1)[0]
    listed = re.search(rf"(?m)^\t{_hex_id(device / 'device')}  .*\[(?:Intel )?(.+)\]", intel)
    return f"Intel {listed[1] if listed else 'GPU'}"

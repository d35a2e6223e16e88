"""Gauges for AMD's and Intel's GPUs on Linux.

amdgpu counts its memory in sysfs. For Intel, all that can be done is to add up what each program (a DRM client) holds,
from /proc/PID/fdinfo. Other users' programs cannot be seen there.
"""

import contextlib
import functools
import math
import os
import re
import time
from collections import defaultdict
from collections.abc import Iterator, Sequence
from pathlib import Path

from tuner.core.units import MIB
from tuner.hardware.gpu import Gauge, Gpu
from tuner.hardware.sysfs import entries_of, number_in, text_of

_AMD_VENDOR_ID = "0x1002"
_INTEL_VENDOR_ID = "0x8086"
_INTEL_INTEGRATED_ADDRESS = "0000:00:02.0"
_PCI_LISTS = "usr/share/hwdata/pci.ids", "usr/share/misc/pci.ids"
_AMD_IDLE_MIB = 128  # the most that amdgpu itself takes

_FDINFO_FIELD = re.compile(r"^drm-(\S+):[ \t]*(.*?)[ \t]*$", re.MULTILINE)
_SIZE = re.compile(r"(?P<number>[0-9]{1,20})(?: *(?P<unit>KiB|MiB))?")
_UNIT_BYTES = {None: 1, "KiB": 1024, "MiB": MIB}
_CARD_REGION = re.compile(r"(vram|local)\d*")
_RESCAN_SECONDS = 30  # Going through every program's open files takes enough CPU to move a measurement.


def find_gauges(root: Path = Path("/")) -> Iterator[Gauge]:
    clients = _DrmClients(root / "proc")
    for node in entries_of(root / "sys/class/drm"):
        if not node.name.startswith("renderD"):  # A mere display chip has no render node.
            continue
        device = (node / "device").resolve()
        vendor = text_of(device / "vendor")
        if vendor == _AMD_VENDOR_ID:
            yield _amd_gauge(root, device, clients)
        elif vendor == _INTEL_VENDOR_ID:
            yield _intel_gauge(root, device, clients)


def _amd_gauge(root: Path, device: Path, clients: "_DrmClients") -> Gauge:
    # Only an APU has a northbridge voltage.
    unified = any(text_of(sensors / "in1_label") == "vddnb" for sensors in entries_of(device / "hwmon"))
    pools = ["vram", "gtt"] if unified else ["vram"]  # GTT is RAM that is lent to the GPU.
    total_mib = _amd_mib(device, pools, "total") or None
    used_mib = _amd_mib(device, pools, "used")
    vram_mib = _amd_mib(device, ["vram"], "total") or 0.0
    has_display = any(text_of(switch) == "enabled" for switch in device.glob("drm/card*/card*/enabled"))
    gpu = Gpu(
        index=0,
        name=_amd_name(root, device),
        pci=device.name,
        total_mib=total_mib,
        shared=unified or has_display or used_mib is None or used_mib > _AMD_IDLE_MIB,
        unified=unified,
        set_aside_mib=vram_mib if unified else 0.0,
        tells_free=not unified and total_mib is not None and used_mib is not None,
    )
    return Gauge(
        gpu,
        used_mib=lambda _engine_pid: _amd_mib(device, pools, "used"),
        users=functools.partial(clients.users, device.name, unified),
    )


def _amd_mib(device: Path, pools: Sequence[str], quantity: str) -> float | None:
    """Add up the pools' "total" or "used" memory. Return None if any of them cannot be read."""
    total = 0
    for pool in pools:
        size = number_in(device / f"mem_info_{pool}_{quantity}")
        if size is None:
            return None
        total += size
    return total / MIB


def _intel_gauge(root: Path, device: Path, clients: "_DrmClients") -> Gauge:
    pci = device.name
    unified = pci == _INTEL_INTEGRATED_ADDRESS
    name = _intel_name(root, device)
    return Gauge(
        Gpu(index=0, name=name, pci=pci, total_mib=None, shared=True, unified=unified, tells_free=False),
        used_mib=functools.partial(clients.used_mib, pci, unified),
        users=functools.partial(clients.users, pci, unified),
    )


def _id_pattern(path: Path) -> str:
    return re.escape(text_of(path).removeprefix("0x"))


def _amd_name(root: Path, device: Path) -> str:
    """Name a GPU as Mesa and ROCm do: from libdrm's list, or else with libdrm's name for an unlisted one."""
    line = rf"(?im)^{_id_pattern(device / 'device')},\s*{_id_pattern(device / 'revision')},\s*(.+)$"
    listed = re.search(line, text_of(root / "usr/share/libdrm/amdgpu.ids"))
    return listed[1].strip() if listed else "AMD Radeon Graphics"


def _intel_name(root: Path, device: Path) -> str:
    """Name a GPU from the system's PCI list, in which a device's line reads like "56a0  DG2 [Arc A770]"."""
    for path in _PCI_LISTS:
        from_intel_on = text_of(root / path).partition("\n8086  ")[2]
        intel_section = re.split(r"\n[0-9a-f]{4}  ", from_intel_on, maxsplit=1)[0]
        listed = re.search(rf"(?m)^\t{_id_pattern(device / 'device')}  .*\[(?:Intel )?(.+)\]", intel_section)
        if listed:
            return f"Intel {listed[1]}"
    return "Intel GPU"


def held_mib(fields: dict[str, str], unified: bool) -> float | None:
    """Return what one client holds, from its fdinfo fields, or None if they do not say."""
    # Older amdgpu drivers say "memory" for "resident", and newer ones say both.
    for prefix in ("resident-", "memory-"):
        sizes = []
        for key, value in fields.items():
            counts = key.startswith(prefix) and (unified or _CARD_REGION.fullmatch(key.removeprefix(prefix)))
            size = _SIZE.fullmatch(value)
            if counts and size:
                sizes.append(int(size["number"]) * _UNIT_BYTES[size["unit"]])
        if sizes:
            return sum(sizes) / MIB
    return None


class _DrmClients:
    """The programs that have a GPU open. All are looked for now and then, but the engine at every reading."""

    def __init__(self, proc: Path) -> None:
        self._proc = proc
        self._scanned_at = -math.inf
        self._files_by_pid: dict[int, list[Path]] = {}

    def users(self, pci: str, unified: bool, engine_pid: int | None = None) -> dict[int, float | None]:
        """Return MiB by process id. A client counts once, however many processes and descriptors share it."""
        held: defaultdict[int, float] = defaultdict(float)
        seen = set()
        for pid, files in self._refresh_files(engine_pid).items():
            for file in files:
                fields = dict(_FDINFO_FIELD.findall(text_of(file)))
                client = fields.get("client-id", file)
                if fields.get("pdev") != pci or client in seen:
                    continue
                mib = held_mib(fields, unified)
                if mib is not None:
                    seen.add(client)
                    held[pid] += mib
        return dict(held)

    def used_mib(self, pci: str, unified: bool, engine_pid: int | None) -> float | None:
        users = self.users(pci, unified, engine_pid)
        return sum(mib or 0 for mib in users.values()) if users else None

    def _refresh_files(self, engine_pid: int | None) -> dict[int, list[Path]]:
        # A new dict is made each time, since another thread may be reading the old one.
        if time.monotonic() - self._scanned_at > _RESCAN_SECONDS:
            self._scanned_at = time.monotonic()
            files_by_pid = {}
            pids = [int(entry.name) for entry in entries_of(self._proc) if entry.name.isdecimal()]
        else:
            files_by_pid = dict(self._files_by_pid)
            pids = self._with_descendants(engine_pid) if engine_pid else []
        for pid in pids:
            if files := self._fdinfo_files(pid):
                files_by_pid[pid] = files
        self._files_by_pid = files_by_pid
        return files_by_pid

    def _with_descendants(self, pid: int) -> list[int]:
        """The engine may be a script that starts the real program."""
        pids = [pid]
        for child in text_of(self._proc / f"{pid}/task/{pid}/children").split():
            pids += self._with_descendants(int(child))
        return pids

    def _fdinfo_files(self, pid: int) -> list[Path]:
        """Return the fdinfo file of each GPU that a process has open."""
        files = []
        with contextlib.suppress(OSError), os.scandir(self._proc / f"{pid}/fd") as links:
            for link in links:
                with contextlib.suppress(OSError):
                    if os.readlink(link).startswith("/dev/dri/"):  # noqa: PTH115 (making each a Path is slow)
                        files.append(self._proc / f"{pid}/fdinfo/{link.name}")
        return files

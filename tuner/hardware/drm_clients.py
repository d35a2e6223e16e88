"""What each program holds on a Linux GPU, from /proc/PID/fdinfo. Other users' programs cannot be seen."""

import contextlib
import math
import os
import re
import time
from collections import defaultdict
from pathlib import Path

from tuner.core.units import MIB
from tuner.hardware.sysfs import entries_of, text_of

_FIELD = re.compile(r"^drm-(\S+):[ \t]*(.*?)[ \t]*$", re.MULTILINE)
_SIZE = re.compile(r"([0-9]{1,20})(?: *(KiB|MiB))?")
_UNITS = {None: 1, "KiB": 1024, "MiB": MIB}
_ON_THE_CARD = re.compile(r"(vram|local)\d*")
_RESCAN_SECONDS = 30  # going through every program's open files takes enough CPU to move a measurement


def held_mib(fields: dict[str, str], unified: bool) -> float | None:
    """Of one client. Older amdgpu drivers say "memory" for "resident"; newer ones say both."""
    for prefix in ("resident-", "memory-"):
        regions = {key.removeprefix(prefix): value for key, value in fields.items() if key.startswith(prefix)}
        sizes = [_SIZE.fullmatch(value) for name, value in regions.items() if unified or _ON_THE_CARD.fullmatch(name)]
        if any(sizes):
            return sum(int(size[1]) * _UNITS[size[2]] for size in sizes if size) / MIB
    return None


class DrmClients:
    def __init__(self, proc: Path) -> None:
        self._proc, self._scanned_at = proc, -math.inf
        self._files: dict[int, list[Path]] = {}  # by process

    def users(self, pci: str, unified: bool, engine_pid: int | None = None) -> dict[int, float | None]:
        """MiB by process. A client counts once, however many processes and descriptors share it."""
        held: defaultdict[int, float] = defaultdict(float)
        seen = set()
        for pid, files in self._open_files(engine_pid).items():
            for file in files:
                fields = dict(_FIELD.findall(text_of(file)))
                client = fields.get("client-id", file)
                if fields.get("pdev") == pci and client not in seen and (mib := held_mib(fields, unified)) is not None:
                    seen.add(client)
                    held[pid] += mib
        return dict(held)

    def used_mib(self, pci: str, unified: bool, engine_pid: int | None) -> float | None:
        users = self.users(pci, unified, engine_pid)
        return sum(mib or 0 for mib in users.values()) if users else None

    def _open_files(self, engine_pid: int | None) -> dict[int, list[Path]]:
        known, pids = self._files, self._family(engine_pid) if engine_pid else []
        if time.monotonic() - self._scanned_at > _RESCAN_SECONDS:
            known, self._scanned_at = {}, time.monotonic()
            pids = [int(entry.name) for entry in entries_of(self._proc) if entry.name.isdecimal()]
        # Replaced whole, since the window's threads may be reading it.
        self._files = known | {pid: files for pid in pids if (files := self._gpu_files(pid))}
        return self._files

    def _family(self, pid: int) -> list[int]:
        """The engine may be a script that starts the real program."""
        children = text_of(self._proc / f"{pid}/task/{pid}/children").split()
        return [pid, *(each for child in children for each in self._family(int(child)))]

    def _gpu_files(self, pid: int) -> list[Path]:
        found = []
        with contextlib.suppress(OSError), os.scandir(self._proc / f"{pid}/fd") as links:
            for link in links:
                with contextlib.suppress(OSError):
                    if os.readlink(link).startswith("/dev/dri/"):  # noqa: PTH115, as a Path for each costs most
                        found.append(self._proc / f"{pid}/fdinfo/{link.name}")
        return found

"""Linux's small files under /sys and /proc. Any may be missing, forbidden, or gone with its device or process.

They include a container's limits (cgroups, versions 1 and 2), which llama.cpp and psutil both overlook.
"""

from collections.abc import Iterator
from pathlib import Path

_CGROUP_V2 = ""  # Version 2 has a single hierarchy, which names no controller.


def text_of(path: Path) -> str:
    """Return a file's text without the space around it, or "" if it cannot be read."""
    try:
        return path.read_text(encoding="utf-8", errors="replace").strip()
    except OSError:
        return ""


def number_in(path: Path) -> int | None:
    text = text_of(path)
    return int(text) if text.isdecimal() else None


def numbers_in(path: Path) -> set[int]:
    """Read a list of ranges, such as 0-3,8."""
    numbers: set[int] = set()
    for span in text_of(path).split(","):
        if span:
            first, _, last = span.partition("-")
            numbers.update(range(int(first), int(last or first) + 1))
    return numbers


def entries_of(folder: Path) -> list[Path]:
    try:
        return sorted(folder.iterdir())
    except OSError:
        return []


def memory_limit_bytes(root: Path = Path("/")) -> int | None:
    """Return the tightest limit on this process's memory, or None if it has none."""
    limits = [number_in(group / "memory.max") for group in _cgroups(root, _CGROUP_V2)]
    limits += [number_in(group / "memory.limit_in_bytes") for group in _cgroups(root, "memory")]
    return min((limit for limit in limits if limit is not None), default=None)


def cpu_quota(root: Path = Path("/")) -> float | None:
    """Return the tightest limit on this process's CPU time, in cores, or None if it has none."""
    cores = []
    for group in _cgroups(root, _CGROUP_V2):
        quota, _, period = text_of(group / "cpu.max").partition(" ")
        if quota.isdecimal():  # Without a limit it is "max".
            cores.append(int(quota) / int(period))
    for group in _cgroups(root, "cpu"):
        quota_us = number_in(group / "cpu.cfs_quota_us")
        period_us = number_in(group / "cpu.cfs_period_us")
        if quota_us and period_us:
            cores.append(quota_us / period_us)
    return min(cores, default=None)


def _cgroups(root: Path, controller: str) -> Iterator[Path]:
    """Yield the folders of this process's own group and of every group above it."""
    for membership in text_of(root / "proc/self/cgroup").splitlines():
        _, controllers, group = membership.split(":", 2)
        if controller in controllers.split(","):
            own = Path(group.lstrip("/"))
            for folder in (own, *own.parents):
                yield root / "sys/fs/cgroup" / controller / folder

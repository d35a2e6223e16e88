"""A container's limits, which llama.cpp and psutil both overlook."""

from collections.abc import Iterator
from pathlib import Path


def _values(root: Path, controller: str, name: str) -> Iterator[list[str]]:
    """The words of one control file, in our own group and in every group above it."""
    try:
        memberships = (root / "proc/self/cgroup").read_text().splitlines()
    except OSError:
        return
    for line in memberships:
        _, controllers, group = line.split(":", 2)
        if controller in controllers.split(","):
            for folder in (Path(group), *Path(group).parents):
                try:
                    yield (root / "sys/fs/cgroup" / controller / str(folder).lstrip("/") / name).read_text().split()
                except OSError:
                    continue


def memory_limit_bytes(root: Path = Path("/")) -> int | None:
    files = [*_values(root, "", "memory.max"), *_values(root, "memory", "memory.limit_in_bytes")]
    return min((int(words[0]) for words in files if words and words[0].isdigit()), default=None)


def cpu_quota(root: Path = Path("/")) -> float | None:
    """In cores."""
    first = zip(_values(root, "cpu", "cpu.cfs_quota_us"), _values(root, "cpu", "cpu.cfs_period_us"), strict=False)
    files = [*_values(root, "", "cpu.max"), *(quota + period for quota, period in first)]
    return min((int(words[0]) / int(words[1]) for words in files if words and words[0].isdigit()), default=None)

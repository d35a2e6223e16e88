"""One run at a time, as two would spoil each other's measurements. The lock dies with the process that holds it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from tuner.errors import JobError
from tuner.hardware.awake import staying_awake
from tuner.paths import data_dir
from tuner.sessions.database import unusable

_GLANCE_SECONDS = 1.0  # is_tuning_elsewhere() holds the lock for a moment
_held_here: set[Path] = set()


def _path() -> Path:
    return data_dir() / "tuning.lock"


@contextlib.contextmanager
def sole_run() -> Iterator[None]:
    """Also keeps the PC awake."""
    path = _path()
    lock = FileLock(path, thread_local=False)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(_GLANCE_SECONDS)
    except Timeout:
        raise JobError(
            "Another GGUF Tuner is tuning, and two runs would spoil each other's measurements. Wait for it, or stop it."
        ) from None
    except OSError as error:
        raise unusable(path, error) from None
    _held_here.add(path)
    try:
        with staying_awake():
            yield
    finally:
        lock.release()
        _held_here.discard(path)


def is_tuning_elsewhere() -> bool:
    """Whether another process is tuning."""
    path = _path()
    if path in _held_here or not path.exists():
        return False
    try:
        with FileLock(path, timeout=0):
            return False
    except OSError as error:
        return isinstance(error, Timeout) and path not in _held_here

"""One run at a time, as two would spoil each other's measurements. The lock dies with the process that holds it."""

import contextlib
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from tuner.errors import JobError
from tuner.hardware.awake import staying_awake
from tuner.paths import data_dir
from tuner.sessions.database import unusable

_GLANCE_SECONDS = 1.0  # _is_locked() holds the lock for a moment
_held_here: set[Path] = set()


def _path() -> Path:
    return data_dir() / "tuning.lock"


def _serving_path() -> Path:
    return data_dir() / "serving.lock"


@contextlib.contextmanager
def sole_run() -> Iterator[None]:
    """Also keeps the PC awake."""
    path = _path()
    lock = FileLock(path, thread_local=False)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        lock.acquire(_GLANCE_SECONDS)
    except Timeout:
        raise JobError(f"{occupation()}, and two jobs would spoil the measurements. Wait for it, or stop it.") from None
    except OSError as error:
        raise unusable(path, error) from None
    _held_here.add(path)
    try:
        with staying_awake():
            yield
    finally:
        lock.release()
        _held_here.discard(path)


@contextlib.contextmanager
def sole_server() -> Iterator[None]:
    """A run that lets its server be probed."""
    with sole_run(), FileLock(_serving_path(), thread_local=False):
        yield


def is_serving() -> bool:
    return _is_locked(_serving_path())


def is_occupied() -> bool:
    """Whether the run is held, by this process or another."""
    return _is_locked(_path())


def is_tuning_elsewhere() -> bool:
    """Whether another process holds the run."""
    path = _path()
    return path not in _held_here and _is_locked(path) and path not in _held_here


def occupation() -> str:
    """What holds the run, as the start of a sentence."""
    if is_serving():
        return "GGUF Tuner is running a server"
    return "GGUF Tuner is already measuring" if _path() in _held_here else "Another GGUF Tuner is tuning"


def _is_locked(path: Path) -> bool:
    if not path.exists():
        return False
    try:
        with FileLock(path, timeout=0):
            return False
    except OSError as error:
        return isinstance(error, Timeout)

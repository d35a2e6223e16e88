"""One run at a time, as two would spoil each other's measurements. The lock dies with the process that holds it."""

import contextlib
import secrets
import shutil
import threading
from collections.abc import Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from tuner.core.errors import JobError
from tuner.core.paths import data_dir, make_data_dir
from tuner.hardware.awake import staying_awake
from tuner.sessions.database import unusable

_GLANCE_SECONDS = 1.0  # _is_locked() holds the lock for a moment
_PRIVATE_PREFIX, _PRIVATE_DIGITS = "private-", 32
_held_here: set[Path] = set()
_glancing = threading.Lock()  # else one thread could take the glance of another for a run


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
        make_data_dir()
        lock.acquire(_GLANCE_SECONDS)
    except Timeout:
        raise JobError(f"{occupation()}, and two jobs would spoil the measurements. Wait for it, or stop it.") from None
    except OSError as error:
        raise unusable(path, error) from None
    _held_here.add(path)
    try:
        _sweep_private_folders()
        with staying_awake():
            yield
    finally:
        lock.release()
        _held_here.discard(path)


@contextlib.contextmanager
def private_folder() -> Iterator[Path]:
    """For whoever holds the run, to keep what must not outlast it. After a kill, the next run removes it."""
    folder = data_dir() / f"{_PRIVATE_PREFIX}{secrets.token_hex(_PRIVATE_DIGITS // 2)}"
    try:
        folder.mkdir(mode=0o700)
    except OSError as error:
        raise unusable(folder, error) from None
    try:
        yield folder
    finally:
        shutil.rmtree(folder, ignore_errors=True)


def _sweep_private_folders() -> None:
    for folder in data_dir().glob(_PRIVATE_PREFIX + "[0-9a-f]" * _PRIVATE_DIGITS):
        shutil.rmtree(folder, ignore_errors=True)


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
        with _glancing, FileLock(path, timeout=0):
            return False
    except OSError as error:
        return isinstance(error, Timeout)

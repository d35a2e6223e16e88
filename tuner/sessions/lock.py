"""The lock that allows one run at a time, since two would spoil each other's measurements.

It is a file lock, so it dies with the process that holds it.
"""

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

_WAIT_SECONDS = 1.0  # long enough to outlast _is_locked(), which takes the lock for a moment
_PRIVATE_PREFIX = "private-"
_PRIVATE_DIGITS = 32
_held_here: set[Path] = set()  # the lock files that this process holds
_checking = threading.Lock()  # without it, one thread could mistake another's _is_locked() for a run


def _run_lock_path() -> Path:
    return data_dir() / "tuning.lock"


def _server_lock_path() -> Path:
    return data_dir() / "serving.lock"


@contextlib.contextmanager
def sole_run() -> Iterator[None]:
    """Holds the lock and keeps the PC awake. Raises JobError if another run has the lock."""
    path = _run_lock_path()
    lock = FileLock(path, thread_local=False)
    try:
        make_data_dir()
        lock.acquire(_WAIT_SECONDS)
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
    """Gives the lock's holder a folder for files that must not outlast the run. The next run removes any leftovers."""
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
    """Holds the lock for a server that the user runs, and lets other jobs see that they may probe it."""
    with sole_run(), FileLock(_server_lock_path(), thread_local=False):
        yield


def is_serving() -> bool:
    """Returns whether the lock is held for a server that the user runs."""
    return _is_locked(_server_lock_path())


def is_occupied() -> bool:
    """Returns whether the lock is held, by this process or by another."""
    return _is_locked(_run_lock_path())


def is_tuning_elsewhere() -> bool:
    """Returns whether another process holds the lock."""
    path = _run_lock_path()
    if path in _held_here:
        return False
    # Another thread of this process may take the lock during the check.
    return _is_locked(path) and path not in _held_here


def occupation() -> str:
    """Returns what holds the lock, as the start of a sentence."""
    if is_serving():
        return "GGUF Tuner is running a server"
    if _run_lock_path() in _held_here:
        return "GGUF Tuner is already measuring"
    return "Another GGUF Tuner is tuning"


def _is_locked(path: Path) -> bool:
    if not path.exists():
        return False
    try:
        with _checking, FileLock(path, timeout=0):
            return False
    except Timeout:
        return True
    except OSError:
        return False

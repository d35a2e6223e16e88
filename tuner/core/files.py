"""Writing files: whole or not at all, and never over a file of the user's without consent.

A file is ours while it holds exactly what we last wrote at that path. The data folder keeps a digest of each, so the
test is the same for every format, and one line that the user has added makes the file theirs.
"""

import contextlib
import errno
import hashlib
import os
import secrets
import shutil
import stat
from collections.abc import Iterator
from pathlib import Path

from tuner.core.errors import InputError, JobError
from tuner.core.paths import AnyPath, data_dir, make_data_dir, user_path

_STDOUT = 1
_STDERR = 2


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yield a temporary file to write, which replaces `path` in one step if the block raises nothing."""
    partial = path.with_name(f".{secrets.token_hex(8)}.partial")
    try:
        partial.touch(exist_ok=False)
        if path.exists():
            shutil.copymode(path, partial)
            _copy_owner(path, partial)
        yield partial
        with partial.open("rb+") as file:
            os.fsync(file.fileno())  # Otherwise a power cut could leave an empty file in place of both.
        partial.replace(path)
    finally:
        with contextlib.suppress(OSError):
            partial.unlink()


def save(content: bytes, path: AnyPath, *, force: bool = False, executable: bool = False, ours: bool = True) -> None:
    """Write a file that the user named. A link is followed and stays a link, and a terminal or a pipe is written to.

    Unless it is `ours`, it holds something of the user's own, and replacing it will need consent again.
    """
    path = user_path(path)
    with _explaining_failure(path):
        if _is_stream(path):
            with path.open("ab") as stream:
                stream.write(content)
            return
        target = _real(path)
        if not (target.is_file() and _holds(target, content)):
            require_writable(path, force=force)
        with replacing(target) as partial:
            partial.write_bytes(content)
            if executable:
                _make_executable(partial)
    if not ours:
        return
    # Without the record, the next export to this path only asks for consent.
    with contextlib.suppress(OSError):
        make_data_dir()
        _record_of(target).parent.mkdir(exist_ok=True)
        _record_of(target).write_bytes(hashlib.sha256(content).digest())


def require_writable(path: AnyPath, *, force: bool = False) -> None:
    """Raise what save() would, so that a long job can be refused before it starts."""
    path = user_path(path)
    with _explaining_failure(path):
        if _is_stream(path):
            return
        target = _real(path)
        if not target.parent.is_dir():
            raise OSError(errno.ENOENT, "its folder does not exist")
        if not target.exists():
            return
        if not target.is_file():
            raise OSError(errno.EISDIR, "it is a folder" if target.is_dir() else "it is not an ordinary file")
        is_empty = target.stat().st_size == 0
        if not force and not is_empty and not _is_ours(target):
            raise InputError(
                f"{path} exists, and GGUF Tuner did not write it as it is now. "
                "Choose another name, or add --force to replace it."
            )
        if not os.access(target, os.W_OK):  # Replacing it by a rename would get round its permissions.
            raise OSError(errno.EACCES, "it is read-only")


@contextlib.contextmanager
def _explaining_failure(path: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise JobError(f"{path} cannot be written: {error.strerror}. Choose another place.") from None


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))


def _is_stream(path: Path) -> bool:
    """Whether a path is a terminal, a pipe, or our own output. That may be a file, as in `-o /dev/stdout >> log`."""
    try:
        status = path.stat()
    except FileNotFoundError:
        return False
    for descriptor in (_STDOUT, _STDERR):
        with contextlib.suppress(OSError):  # A windowed process may have neither.
            if os.path.samestat(status, os.fstat(descriptor)):
                return True
    return stat.S_ISCHR(status.st_mode) or stat.S_ISFIFO(status.st_mode)


def _holds(file: Path, content: bytes) -> bool:
    return file.stat().st_size == len(content) and file.read_bytes() == content


def _record_of(file: Path) -> Path:
    """Return where the digest of what we last wrote to `file` is kept."""
    name = hashlib.sha256(os.fsencode(os.path.normcase(file))).hexdigest()
    return data_dir() / "written-files" / name


def _is_ours(file: Path) -> bool:
    try:
        written = _record_of(file).read_bytes()
    except OSError:
        return False
    with file.open("rb") as now:
        return hashlib.file_digest(now, "sha256").digest() == written


def _make_executable(file: Path) -> None:
    """Let whoever may read a file run it."""
    mode = file.stat().st_mode
    read_bits = mode & 0o444
    file.chmod(mode | (read_bits >> 2))


def _copy_owner(source: Path, target: Path) -> None:
    """Keep a file's group and user, since a service may rely on them to read its config."""
    status = source.stat()
    # Only root can give a file away, and Windows has no such call.
    with contextlib.suppress(OSError, AttributeError):
        shutil.chown(target, group=status.st_gid)
        shutil.chown(target, user=status.st_uid)

"""Unpacking a release's archive, so that nothing in it can reach beyond its folder."""

import errno
import sys
import tarfile
import tempfile
import zipfile
import zlib
from pathlib import Path, PureWindowsPath

from tuner.core.control import Control
from tuner.core.errors import JobError
from tuner.engines.first_launch import stop_if_asked

MAX_BYTES = 8 << 30
MAX_MEMBERS = 5000
_BAD_ARCHIVE = tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, KeyError, RuntimeError, ValueError
# These come from members whose names clash. Any other OSError is the disk's fault.
_NAME_CLASHES = [errno.EEXIST, errno.ENOENT, errno.EISDIR, errno.ENOTDIR, errno.ELOOP]
if sys.platform == "win32":  # Writing to a folder's name gives this there.
    _NAME_CLASHES.append(errno.EACCES)


def unpack(archive: Path, name: str, folder: Path, scratch: Path, control: Control) -> None:
    """Put an archive's files into `folder`, without the folders that wrap them. A refused archive adds nothing.

    `name` is the asset's name, which tells the archive's kind. `scratch` is a folder on the same disk as `folder`.
    """
    with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as temporary:
        root = Path(temporary)
        try:
            _extract(archive, name, root, control)
        except (*_BAD_ARCHIVE, OSError) as error:
            if isinstance(error, OSError) and error.errno not in _NAME_CLASHES:
                raise
            raise JobError(f"{name} is not unpacked: {error}. Try again when there is a newer release.") from None
        _move_files(_unwrapped(root), folder)


def _extract(archive: Path, name: str, root: Path, control: Control) -> None:
    admit = _Admission(control)
    if name.endswith(".zip"):
        with zipfile.ZipFile(archive) as zipped:
            zipped.extractall(root, map(admit.zip_member, zipped.infolist()))
    else:
        with tarfile.open(archive, "r|gz") as tar:
            tar.extractall(root, map(admit.tar_member, tar), filter="data")


class _Admission:
    """Checks each member just before it is extracted, and raises ValueError if it is to be refused."""

    def __init__(self, control: Control) -> None:
        self._control = control
        self._members = 0
        self._bytes = 0

    def zip_member(self, member: zipfile.ZipInfo) -> zipfile.ZipInfo:
        self._check(member.file_size, member.filename)
        return member

    def tar_member(self, member: tarfile.TarInfo) -> tarfile.TarInfo:
        # The data filter allows a link to climb within the archive, but the folders that wrap it are then removed.
        self._check(member.size, member.name, member.linkname)
        return member

    def _check(self, size: int, *paths: str) -> None:
        stop_if_asked(self._control)
        self._members += 1
        self._bytes += size
        if self._members > MAX_MEMBERS or self._bytes > MAX_BYTES:
            raise ValueError(f"it holds more than {MAX_MEMBERS} files or {MAX_BYTES >> 30} GiB")
        for path in paths:
            if _may_climb(path):
                raise ValueError(f"{path[:100]!r} leads out of its folder")


def _may_climb(path: str) -> bool:
    """Whether a path could leave its folder on any system. Windows ignores dots and spaces at the end of a name."""
    parsed = PureWindowsPath(path)  # It splits at both kinds of slash.
    has_dots_only_part = any(not part.strip(". ") for part in parsed.parts)
    return bool(parsed.anchor) or ":" in path or has_dots_only_part


def _unwrapped(folder: Path) -> Path:
    """Descend for as long as a folder holds nothing but one other folder."""
    entries = list(folder.iterdir())
    if len(entries) == 1 and _is_real_folder(entries[0]):
        return _unwrapped(entries[0])
    return folder


def _move_files(source: Path, destination: Path) -> None:
    files = [path for path in source.rglob("*") if not _is_real_folder(path)]
    for file in files:
        if not file.is_symlink():
            file.chmod(0o755)  # Files from a zip come without their modes.
        target = destination / file.relative_to(source)
        target.parent.mkdir(parents=True, exist_ok=True)
        file.replace(target)


def _is_real_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()

"""Unpacking a release's archive, so that nothing in it can reach beyond its folder."""

import stat
import tarfile
import tempfile
import zipfile
import zlib
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path, PurePosixPath, PureWindowsPath
from typing import IO

from tuner.core.control import Control
from tuner.core.errors import JobError
from tuner.engines.first_launch import stop_if_asked

MOST_BYTES, MOST_MEMBERS = 8 << 30, 5000
_DAMAGE = tarfile.TarError, zipfile.BadZipFile, zlib.error, EOFError, NotImplementedError, RuntimeError, ValueError
_CLASHES = FileExistsError, FileNotFoundError, IsADirectoryError, NotADirectoryError  # among the members' names


class _Refused(Exception):
    pass


@dataclass(frozen=True)
class _Member:
    name: str
    size: int
    content: IO[bytes] | None = None
    link: str | None = None  # from the member's own folder


def unpack(archive: Path, name: str, folder: Path, scratch: Path, control: Control) -> None:
    """Without the folders that wrap its files. A refused archive adds nothing. `scratch` is on the same disk."""
    with tempfile.TemporaryDirectory(dir=scratch, ignore_cleanup_errors=True) as temporary:
        root = Path(temporary)
        try:
            _extract(_zip_members(archive) if name.endswith(".zip") else _tar_members(archive), root, control)
        except (_Refused, *_DAMAGE, *_CLASHES) as error:
            raise JobError(f"{name} is not unpacked: {error}. Try again when there is a newer release.") from None
        while len(inside := list(root.iterdir())) == 1 and inside[0].is_dir() and not inside[0].is_symlink():
            root = inside[0]
        for path in [path for path in root.rglob("*") if path.is_symlink() or not path.is_dir()]:
            target = folder / path.relative_to(root)
            target.parent.mkdir(parents=True, exist_ok=True)
            path.replace(target)


def _extract(members: Iterator[_Member], root: Path, control: Control) -> None:
    links, total = {}, 0
    for count, member in enumerate(members, 1):
        total += member.size
        if count > MOST_MEMBERS or total > MOST_BYTES:
            raise _Refused(f"it holds more than {MOST_MEMBERS} files or {MOST_BYTES >> 30} GiB")
        path = root / _downwards(member.name)
        path.parent.mkdir(parents=True, exist_ok=True)
        if member.link is not None:
            links[path] = _downwards(member.link)
        elif member.content:
            with path.open("wb") as file:
                while chunk := member.content.read(1 << 20):
                    file.write(chunk)
                    stop_if_asked(control)
            path.chmod(0o755)  # a zip may carry no modes, and a tar may carry set-user-id
    for path, target in links.items():  # last, so that nothing is written through one
        path.symlink_to(target)


def _downwards(name: str) -> Path:
    """A path that cannot climb on any system. Neither can any chain of links that is made of such paths."""
    parts = PureWindowsPath(name).parts  # it splits at both kinds of slash
    if PureWindowsPath(name).anchor or ":" in name or any(not part.strip(". ") for part in parts):
        raise _Refused(f"{name[:100]!r} leads out of its folder")
    return Path(*parts)


def _tar_members(archive: Path) -> Iterator[_Member]:
    with tarfile.open(archive, "r|gz") as tar:
        for member in tar:
            if member.issym():
                yield _Member(member.name, 0, link=member.linkname)
            elif member.islnk():  # named from the archive's root
                link = PurePosixPath(member.linkname).relative_to(PurePosixPath(member.name).parent)
                yield _Member(member.name, 0, link=str(link))
            elif member.isfile() or member.isdir():
                yield _Member(member.name, member.size, tar.extractfile(member))
            else:
                raise _Refused(f"{member.name[:100]!r} is a device or a pipe")


def _zip_members(archive: Path) -> Iterator[_Member]:
    with zipfile.ZipFile(archive) as zipped:
        for member in zipped.infolist():
            with zipped.open(member) as content:
                if stat.S_ISLNK(member.external_attr >> 16):
                    yield _Member(member.filename, 0, link=content.read(1024).decode())
                else:
                    yield _Member(member.filename, member.file_size, None if member.is_dir() else content)

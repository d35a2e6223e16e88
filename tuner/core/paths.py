"""Where the app keeps its data, and paths as users give them."""

import contextlib
import os
import re
import stat
from pathlib import Path

import platformdirs

from tuner.core.errors import InputError

AnyPath = str | os.PathLike[str]

_FOR_OTHERS = stat.S_IRWXG | stat.S_IRWXO
_OUR_ENTRY = re.compile(
    r"sessions\..*|window\.(log|ini).*|\w+\.lock|sample-moe-.*|model-folders\..*|llama\.cpp|written-files|handoff"
    r"|gguf-tuner\.log.*|private-[0-9a-f]+|\..*\.partial"
)


def data_dir() -> Path:
    """Return the folder of all stored data, which may not exist yet."""
    moved = os.environ.get("GGUF_TUNER_HOME")
    return Path(moved).expanduser().absolute() if moved else _usual_data_dir()


def make_data_dir() -> Path:
    """Make and return the data folder. Only its owner may read it, as it holds paths, logs and the names of programs.

    GGUF_TUNER_HOME may name a folder that the user has other things in. That one keeps its permissions.
    """
    folder = data_dir()
    folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    with contextlib.suppress(OSError):
        if folder.stat().st_mode & _FOR_OTHERS and _is_all_ours(folder):
            make_private(folder)
    return folder


def make_private(path: Path) -> None:
    """Remove others' permissions from a file or folder, unless it is another user's or on a read-only disk."""
    with contextlib.suppress(OSError):
        mode = stat.S_IMODE(path.stat().st_mode)
        if mode & _FOR_OTHERS:
            path.chmod(mode & ~_FOR_OTHERS)


def user_path(path: AnyPath) -> Path:
    """Return a Path for a string or path from the user, in which ~ stands for the home folder. Raises InputError."""
    text = os.fspath(path) if isinstance(path, os.PathLike) else path
    if not isinstance(text, str) or not text or "\0" in text:
        raise InputError(f"{path!r} is not a path. Give a file's name, as a string or a Path.")
    return Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises for an unknown user)


def _usual_data_dir() -> Path:
    return platformdirs.user_data_path("gguf-tuner", appauthor=False)


def _is_all_ours(folder: Path) -> bool:
    return folder == _usual_data_dir() or all(_OUR_ENTRY.fullmatch(entry.name) for entry in folder.iterdir())

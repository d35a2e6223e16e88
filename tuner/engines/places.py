"""Where a llama-server may be. Nothing is started here."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tuner.core.errors import InputError
from tuner.core.paths import data_dir

CHECKED = "checked.txt"  # in a fetched build's folder, written each time that it passes its check
_NAMES = "llama-server", "llama"  # the second serves as `llama serve`
_WITHIN = ".", "bin", "build/bin", "build/bin/Release"  # an unpacked release, an installation or a checkout
_IN_HOME = (
    ".llama-app",
    ".local/bin",
    "bin",
    "llama.cpp",
    "src/llama.cpp",
    ".nix-profile/bin",
    ".pixi/bin",
    "scoop/shims",
    "AppData/Local/Microsoft/WinGet/Packages/ggml.llamacpp_*",
)
# A window started from a menu lacks what a shell's profile adds to PATH.
SYSTEM_FOLDERS = "/usr/local/bin", "/opt/llama.cpp", "/opt/homebrew/bin", "/home/linuxbrew/.linuxbrew/bin"


@dataclass(frozen=True)
class FoundServer:
    program: str
    source: str


def builds_dir() -> Path:
    """Holds a folder for each fetched build."""
    return data_dir() / "llama.cpp"


def find_servers() -> list[FoundServer]:
    """In order of preference: the one fetched last, those on PATH, those in the usual places."""
    found: dict[str, FoundServer] = {}
    for source, folder in _folders():
        if program := server_in(folder, within=(".",) if source == "PATH" else _WITHIN):
            found.setdefault(os.path.realpath(program), FoundServer(program, source))
    return list(found.values())


def chosen_server(chosen: str) -> str:
    """The full path of what the user named: a program, a folder that holds one, or a command on PATH."""
    as_copied = re.sub(r"\s+server?$", "", chosen.strip()).strip("\"'")  # as in `"C:\llama.exe" serve`
    for text in (chosen, as_copied):
        path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises for an unknown user)
        if found := server_in(path) or shutil.which(str(path.absolute())) or shutil.which(str(path)):
            return str(Path(found).absolute())
    raise InputError(f"{chosen} is not a program that can be run. Give the path of llama-server.")


def server_in(folder: Path, within: tuple[str, ...] = _WITHIN) -> str | None:
    suffix = ".exe" if os.name == "nt" else ""
    paths = (folder.absolute() / below / (name + suffix) for name in _NAMES for below in within)
    return next((str(path) for path in paths if shutil.which(str(path))), None)


def _folders() -> Iterator[tuple[str, Path]]:
    if checked := _matches(builds_dir(), f"*/{CHECKED}"):
        yield "fetched", checked[0].parent
    # A relative entry would run whatever lies in the folder that the app was started from.
    yield from (("PATH", Path(entry)) for entry in os.get_exec_path() if Path(entry).is_absolute())
    usual = [folder for pattern in _IN_HOME for folder in _matches(Path.home(), pattern)]
    usual += [] if os.name == "nt" else map(Path, SYSTEM_FOLDERS)
    yield from (("usual place", folder) for folder in usual)


def _matches(folder: Path, pattern: str) -> list[Path]:
    """The newest first."""
    try:
        return sorted(folder.glob(pattern), key=lambda path: -path.stat().st_mtime_ns)
    except OSError:
        return []

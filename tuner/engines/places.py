"""Where a llama-server may be. Nothing is started here."""

import os
import re
import shutil
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path

from tuner.core.errors import InputError
from tuner.core.paths import data_dir

# This file is written in a fetched build's folder each time that the build passes its check.
CHECKED = "checked.txt"
# The single program `llama` holds all the tools, and serves as `llama serve`.
_PROGRAM_NAMES = ("llama-server", "llama")
# A folder may be an unpacked release, an installation or a checkout.
_SUBFOLDERS = (".", "bin", "build/bin", "build/bin/Release")
# A window that is started from a menu lacks what a shell's profile adds to PATH, so the usual places are tried too.
_HOME_FOLDERS = (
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
SYSTEM_FOLDERS = ("/usr/local/bin", "/opt/llama.cpp", "/opt/homebrew/bin", "/home/linuxbrew/.linuxbrew/bin")


@dataclass(frozen=True)
class FoundServer:
    """A program's path, and in words where it was found, such as "fetched" or "PATH"."""

    program: str
    source: str


def builds_dir() -> Path:
    """Return the folder that holds a folder for each fetched build."""
    return data_dir() / "llama.cpp"


def find_servers() -> list[FoundServer]:
    """Return the llama-servers in order of preference: the one fetched last, those on PATH, those in usual places."""
    by_real_path: dict[str, FoundServer] = {}
    for source, folder in _folders_to_search():
        subfolders = (".",) if source == "PATH" else _SUBFOLDERS
        if program := server_in(folder, subfolders):
            by_real_path.setdefault(os.path.realpath(program), FoundServer(program, source))
    return list(by_real_path.values())


def chosen_server(chosen: str) -> str:
    """Return the full path of what the user named: a program, a folder that holds one, or a command on PATH."""
    # The user may have copied the start of a command, such as `"C:\llama.exe" serve`.
    program_only = re.sub(r"\s+server?$", "", chosen.strip()).strip("\"'")
    for text in (chosen, program_only):
        path = Path(os.path.expanduser(text))  # noqa: PTH111 (Path's raises for an unknown user)
        program = server_in(path) or shutil.which(str(path.absolute())) or shutil.which(str(path))
        if program:
            return str(Path(program).absolute())
    raise InputError(f"{chosen} is not a program that can be run. Give the path of llama-server.")


def server_in(folder: Path, subfolders: tuple[str, ...] = _SUBFOLDERS) -> str | None:
    """Return the path of the llama-server in a folder, or None if it holds none that can be run."""
    suffix = ".exe" if os.name == "nt" else ""
    for name in _PROGRAM_NAMES:
        for subfolder in subfolders:
            path = str(folder.absolute() / subfolder / (name + suffix))
            if shutil.which(path):
                return path
    return None


def _folders_to_search() -> Iterator[tuple[str, Path]]:
    """Yield each folder's source in words, and the folder, in order of preference."""
    if markers := _newest_first(builds_dir(), f"*/{CHECKED}"):
        yield "fetched", markers[0].parent
    for entry in os.get_exec_path():
        # A relative entry would run whatever lies in the folder that the app was started from.
        if Path(entry).is_absolute():
            yield "PATH", Path(entry)
    for pattern in _HOME_FOLDERS:
        for folder in _newest_first(Path.home(), pattern):
            yield "usual place", folder
    if os.name != "nt":
        for entry in SYSTEM_FOLDERS:
            yield "usual place", Path(entry)


def _newest_first(folder: Path, pattern: str) -> list[Path]:
    try:
        return sorted(folder.glob(pattern), key=lambda path: path.stat().st_mtime_ns, reverse=True)
    except OSError:
        return []

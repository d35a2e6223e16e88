"""Finding a llama-server and asking it what it can do."""

import os
import re
import shutil
from collections.abc import Sequence
from pathlib import Path

from tuner.engines.info import Device, Dialect, EngineInfo
from tuner.engines.llama_log import error_line
from tuner.engines.process import Child, describe_exit
from tuner.errors import InputError

_PATIENCE_SECONDS = 120  # a first launch may be scanned for viruses and compile shaders
_OPTION = re.compile(r"^(-{1,2}[A-Za-z][\w.-]*(?:, +-{1,2}[A-Za-z][\w.-]*)*)( \S)?", re.MULTILINE)
_DEVICE = re.compile(r"^ +(\S+): (.*) \((\d{1,9}) MiB, (\d{1,9}) MiB free\)$", re.MULTILINE)
_VERSION = re.compile(r"^version: (.*)$", re.MULTILINE)
_HELP_COLUMN = 40


def clean_environment() -> dict[str, str]:
    """Without the variables that set llama-server's flags unseen, so that the command alone decides."""
    return {name: value for name, value in os.environ.items() if not name.startswith(("LLAMA_ARG_", "LLAMA_API_KEY"))}


def find_server(chosen: str | None) -> str | None:
    """The full path of the chosen program or folder's llama-server, or of the one on PATH."""
    if not chosen:
        found = shutil.which("llama-server")
    else:
        path = Path(chosen).expanduser()
        found = shutil.which(path.absolute() / "llama-server" if path.is_dir() else path.absolute()) or shutil.which(
            path
        )
        if not found:
            raise InputError(f"{chosen} is not a program that can be run. Give the path of llama-server.")
    return found and str(Path(found).absolute())


def inspect_server(program: str) -> EngineInfo:
    usage = _ask([program, "--help"])
    flags = read_flags(usage)
    if not {"--port", "--ubatch-size"} <= flags.keys():
        cause = error_line(usage) or "its --help lacks llama-server's flags"
        raise InputError(f"{program} is not a working llama-server: {cause}. Choose another, or the embedded engine.")
    named = _VERSION.search(_ask([program, "--version"]))
    devices = _ask([program, "--list-devices"])
    return EngineInfo(
        "server", named[1] if named else "unknown version", read_devices(devices), Dialect(program, flags)
    )


def read_flags(usage: str) -> dict[str, bool]:
    flags: dict[str, bool] = {}
    for option in _OPTION.finditer(usage):
        # A value's name follows after one space; so does the description, if the flags just fill their column.
        takes_value = bool(option[2]) and len(option[1]) + 1 != _HELP_COLUMN
        flags |= dict.fromkeys(re.split(", +", option[1]), takes_value)
    return flags


def read_devices(listing: str) -> tuple[Device, ...]:
    found = (Device(name, text, float(total), float(free)) for name, text, total, free in _DEVICE.findall(listing))
    return tuple(device for device in found if device.total_mib)  # BLAS and the like have no memory of their own


def _ask(argv: Sequence[str]) -> str:
    try:
        child = Child(argv, clean_environment())
    except OSError as error:
        raise InputError(f"{argv[0]} cannot be started: {error.strerror}. Choose another llama-server.") from None
    try:
        code = child.wait(_PATIENCE_SECONDS)
    finally:
        child.kill()
    if code is None:
        raise InputError(f"{argv[0]} does not answer {argv[1]}. Choose another llama-server, or the embedded engine.")
    return child.log + (f"\nfailed with {describe_exit(code)}" if code else "")

"""Starts a llama-server, and asks it what it can do."""

import logging
import os
import re
import time
from collections.abc import Callable, Sequence

from tuner.core.control import Control
from tuner.core.errors import InputError
from tuner.engines.first_launch import FIRST_LAUNCH, SLOW_SECONDS, stop_if_asked
from tuner.engines.process import Child, Environment, describe_exit
from tuner.llamacpp import log as llama_log
from tuner.llamacpp.config_files import check_config_files
from tuner.records.engine_info import Device, Dialect, EngineInfo

_LOG = logging.getLogger(__name__)
_TIMEOUT_SECONDS = 180  # this is enough for a first launch
_POLL_SECONDS = 0.1
_HELP_ENTRY = re.compile(r"^(?P<spellings>-{1,2}[A-Za-z][\w.-]*(?:, +-{1,2}[A-Za-z][\w.-]*)*)(?P<next> \S)?", re.M)
_LONG_FLAG = re.compile(r"--[a-z][a-z-]*")
_DEVICE = re.compile(r"^ +(\S+): (.*) \((\d{1,9}) MiB, (\d{1,9}) MiB free\)$", re.MULTILINE)
_VERSION = re.compile(r"^version: (.*)$", re.MULTILINE)
_SERVE_COMMAND = re.compile(r"^ +serve +HTTP", re.MULTILINE)  # in the help of `llama`, which holds all the tools
_HELP_COLUMN = 40  # where the descriptions start
_DLL_NOT_FOUND = 0xC0000135  # an exit code of Windows


class UnusableServer(InputError):
    """The program does not start, does not answer, or is no llama-server."""

    def __init__(self, program: str, cause: str) -> None:
        super().__init__(f"{program} is not a working llama-server: {cause}. Choose another, or the embedded engine.")
        self.program = program
        self.cause = cause


class OtherServer(UnusableServer):
    """The program is a llama-server that works, but of a kind that trials cannot drive."""

    def __str__(self) -> str:
        return f"{self.program} cannot be tuned on: {self.cause}. Choose a current llama.cpp, or the embedded engine."


def start_server(
    argv: Sequence[str], environment: Environment | None = None, on_line: Callable[[str], None] | None = None
) -> Child:
    """Starts a llama-server. Every start goes through here, because even for --help it acts on config.ini.

    Raises ConfigRefused if that file is not safe, and OSError if the program cannot be started.
    """
    check_config_files()
    # These variables set llama-server's flags unseen. They are unset, so that the command alone decides.
    unset = {name: "" for name in os.environ if name.startswith(("LLAMA_ARG_", "LLAMA_API_KEY"))}
    return Child(argv, unset | dict(environment or {}), on_line=on_line)


def inspect_server(program: str, control: Control | None = None, environment: Environment | None = None) -> EngineInfo:
    """Asks the program for its flags, version and devices. Raises UnusableServer if it is no llama-server."""
    start: tuple[str, ...] = (program,)
    usage = ask([program, "--help"], control, environment)
    if _SERVE_COMMAND.search(usage):
        start += ("serve",)
        usage = ask([*start, "--help"], control, environment)
    flags = read_flags(usage)
    if not {"--port", "--ubatch-size"} <= flags.keys():
        raise _refusal(program, usage)
    found_version = _VERSION.search(ask([*start, "--version"], control, environment))
    devices = read_devices(ask([*start, "--list-devices"], control, environment))
    version = found_version[1] if found_version else "unknown version"
    return EngineInfo("server", version, devices, Dialect(program, flags, subcommand=start[1:]))


def _refusal(program: str, usage: str) -> UnusableServer:
    """Says what a program is whose --help is not that of a current llama-server."""
    mentioned = set(_LONG_FLAG.findall(usage))
    if {"--port", "--run-time-repack"} <= mentioned:
        return OtherServer(program, "it is ik_llama.cpp, a fork that lists no devices and reports its work differently")
    if {"--port", "--ctx-size"} <= mentioned:
        return OtherServer(program, "it is a llama.cpp of 2024 or before, or a fork of one")
    is_help_text = len(mentioned) > 1  # any line of which may speak of errors
    error = None if is_help_text else llama_log.parse(usage).error_line
    return UnusableServer(program, error or "its --help lacks llama-server's flags")


def read_flags(usage: str) -> dict[str, bool]:
    """Returns each flag in the text of --help, and whether it takes a value."""
    flags: dict[str, bool] = {}
    for entry in _HELP_ENTRY.finditer(usage):
        # A value's name follows after one space. So does the description, if the flags just fill their column.
        fills_column = len(entry["spellings"]) + 1 == _HELP_COLUMN
        takes_value = bool(entry["next"]) and not fills_column
        flags |= dict.fromkeys(re.split(", +", entry["spellings"]), takes_value)
    return flags


def read_devices(listing: str) -> tuple[Device, ...]:
    """Returns the GPUs in the text of --list-devices."""
    found = (Device(name, text, float(total), float(free)) for name, text, total, free in _DEVICE.findall(listing))
    return tuple(device for device in found if device.total_mib)  # BLAS and the like have no memory of their own


def ask(argv: Sequence[str], control: Control | None = None, environment: Environment | None = None) -> str:
    """Returns what the program prints, and a last line on how it failed if it did."""
    code, log = run_to_end(argv, control, environment)
    if code != 0:
        log += f"\nfailed with {describe_exit(code)}"
    if code == _DLL_NOT_FOUND:
        log += ": a DLL that it needs is missing"
    return log


def run_to_end(argv: Sequence[str], control: Control | None, environment: Environment | None = None) -> tuple[int, str]:
    """Runs a llama-server that exits by itself, and returns its exit code and its log."""
    try:
        child = start_server(argv, environment)
    except OSError as error:
        raise UnusableServer(argv[0], f"it cannot be started ({error.strerror})") from None
    began = time.monotonic()
    has_warned = False
    try:
        while (code := child.wait(_POLL_SECONDS)) is None:
            waited = time.monotonic() - began
            stop_if_asked(control)
            if waited > _TIMEOUT_SECONDS:
                raise UnusableServer(argv[0], f"it does not answer {argv[-1]}")
            if waited > SLOW_SECONDS and not has_warned:
                has_warned = True
                _LOG.warning("Waiting for %s. %s", argv[0], FIRST_LAUNCH)
    finally:
        child.kill()
    return code, child.log

"""Starting a llama-server, and asking it what it can do."""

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
_PATIENCE_SECONDS = 180  # enough for a first launch
_OPTION = re.compile(r"^(-{1,2}[A-Za-z][\w.-]*(?:, +-{1,2}[A-Za-z][\w.-]*)*)( \S)?", re.MULTILINE)
_DEVICE = re.compile(r"^ +(\S+): (.*) \((\d{1,9}) MiB, (\d{1,9}) MiB free\)$", re.MULTILINE)
_VERSION = re.compile(r"^version: (.*)$", re.MULTILINE)
_SERVE_COMMAND = re.compile(r"^ +serve +HTTP", re.MULTILINE)  # in the help of `llama`, which holds all the tools
_HELP_COLUMN = 40
_DLL_NOT_FOUND = 0xC0000135


class UnusableServer(InputError):
    def __init__(self, program: str, cause: str) -> None:
        super().__init__(f"{program} is not a working llama-server: {cause}. Choose another, or the embedded engine.")
        self.cause = cause


def start_server(
    argv: Sequence[str], environment: Environment | None = None, on_line: Callable[[str], None] | None = None
) -> Child:
    """The one place where a llama-server starts. Even for --help, it acts on config.ini. Raises OSError too."""
    check_config_files()
    # These variables set llama-server's flags unseen. They are unset, so that the command alone decides.
    unset = {name: "" for name in os.environ if name.startswith(("LLAMA_ARG_", "LLAMA_API_KEY"))}
    return Child(argv, unset | dict(environment or {}), on_line=on_line)


def inspect_server(program: str, control: Control | None = None, environment: Environment | None = None) -> EngineInfo:
    start: tuple[str, ...] = (program,)
    usage = ask([program, "--help"], control, environment)
    if _SERVE_COMMAND.search(usage):
        start += ("serve",)
        usage = ask([*start, "--help"], control, environment)
    flags = read_flags(usage)
    if not {"--port", "--ubatch-size"} <= flags.keys():
        raise UnusableServer(program, llama_log.parse(usage).error_line or "its --help lacks llama-server's flags")
    named = _VERSION.search(ask([*start, "--version"], control, environment))
    devices = read_devices(ask([*start, "--list-devices"], control, environment))
    return EngineInfo("server", named[1] if named else "unknown version", devices, Dialect(program, flags, start[1:]))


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


def ask(argv: Sequence[str], control: Control | None = None, environment: Environment | None = None) -> str:
    """What the program prints, and how it failed if it did."""
    code, log = run_to_end(argv, control, environment)
    ending = f"\nfailed with {describe_exit(code)}" if code else ""
    return log + ending + (": a DLL that it needs is missing" if code == _DLL_NOT_FOUND else "")


def run_to_end(argv: Sequence[str], control: Control | None, environment: Environment | None = None) -> tuple[int, str]:
    """The exit code and the log."""
    try:
        child = start_server(argv, environment)
    except OSError as error:
        raise UnusableServer(argv[0], f"it cannot be started ({error.strerror})") from None
    began, has_told = time.monotonic(), False
    try:
        while (code := child.wait(0.1)) is None:
            waited = time.monotonic() - began
            stop_if_asked(control)
            if waited > _PATIENCE_SECONDS:
                raise UnusableServer(argv[0], f"it does not answer {argv[-1]}")
            if waited > SLOW_SECONDS and not has_told:
                has_told = True
                _LOG.warning("Waiting for %s. %s", argv[0], FIRST_LAUNCH)
    finally:
        child.kill()
    return code, child.log

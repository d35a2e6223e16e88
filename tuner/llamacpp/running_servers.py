"""The command of a llama-server that is running now, taken from its process. The process is only ever looked at."""

import contextlib
import re
import sys
import time
from dataclasses import dataclass
from pathlib import Path

import psutil

from tuner.core.control import Control
from tuner.core.errors import InputError
from tuner.llamacpp.flags import MODEL_SOURCES, Option, is_flag_variable, last_values, words_of
from tuner.llamacpp.pasted import PastedCommand, command_of
from tuner.llamacpp.pasted.launch import Launch
from tuner.llamacpp.pasted.options import launch_options
from tuner.llamacpp.pasted.paths import file_name
from tuner.llamacpp.pasted.routers import behind_router
from tuner.llamacpp.variables import is_harmless

_SERVER = re.compile(r"llama[-_]server[\w.-]*", re.IGNORECASE)
_ROUTER_VARIABLE = "LLAMA_SERVER_ROUTER_PORT"  # a router sets it for each model's server
_INTERNAL_VARIABLES = ("LLAMA_SERVER_", "LLAMA_APP_")
_FIRST_EPHEMERAL_PORT = 32768
_POLL_SECONDS = 0.1
_START_TIME_TOLERANCE_SECONDS = 2  # setting the clock moves the start times that Linux reports
_PASTE_INSTEAD = "Paste the command or file that starts it instead."


@dataclass(frozen=True)
class RunningServer:
    """A llama-server that is running on this machine.

    Attributes:
        pid: Its process id.
        started: When it started, in seconds since 1970. With the id, that tells it from a later process.
        program: The path of its program, which is empty if that is inside a container.
        folder: Its working folder.
        command: Its command, without secrets.
    """

    pid: int
    started: float
    program: str
    folder: str
    command: PastedCommand

    def describe(self) -> str:
        """Returns its process id and the name of its model, for a list to choose from."""
        model = file_name(str(self.command.settings.get("model", "")))
        return f"{self.pid} ({model})"


def running_servers() -> list[RunningServer]:
    """Returns the user's own llama-servers that have a model loaded and can be read, the oldest first."""
    servers, _ = _read_all([process for process in _server_processes() if _is_the_users(process)])
    return servers


def running_server(pid: int | None = None) -> RunningServer:
    """Returns a llama-server that is running now. A router stands for the model that it has loaded.

    Args:
        pid: The server's process id. It can be left out if the user has only one server.

    Raises:
        InputError: There is no such server, it cannot be read, or there are several.
    """
    if pid is None:
        found = _server_processes()
        processes = [process for process in found if _is_the_users(process)]
        if found and not processes:
            raise _unreadable(found[0].pid)
    else:
        processes = _named_by(pid)
    servers, refusals = _read_all(processes)
    if len(servers) > 1:
        listed = ", ".join(server.describe() for server in servers)
        raise InputError(f"{len(servers)} llama-servers are running: {listed}. Choose one by its process id.")
    if servers:
        return servers[0]
    if refusals:
        raise refusals[0]
    raise InputError("No llama-server of yours is running. Start it first, or paste its command.")


def wait_until_stopped(server: RunningServer, control: Control) -> bool:
    """Waits for the user to stop the server. Returns False if `control` was stopped first."""
    while is_running(server):
        if control.stopped:
            return False
        time.sleep(_POLL_SECONDS)
    return True


def is_running(server: RunningServer) -> bool:
    try:
        process = psutil.Process(server.pid)
        is_the_same = abs(process.create_time() - server.started) < _START_TIME_TOLERANCE_SECONDS
        return is_the_same and process.status() != psutil.STATUS_ZOMBIE
    except psutil.Error:
        return False


def _server_processes() -> list[psutil.Process]:
    found = []
    for process in psutil.process_iter():
        with contextlib.suppress(psutil.Error):
            if _arguments(process) is not None and not _is_trial(process):
                found.append(process)
    return found


def _named_by(pid: int) -> list[psutil.Process]:
    """Returns that process, and the servers that it has started."""
    try:
        process = psutil.Process(pid)
        if _arguments(process) is None:
            raise InputError(f"Process {pid} is not a llama-server. Give the id of the server itself, or none.")
        if _is_trial(process):
            raise InputError(f"Process {pid} is a trial of GGUF Tuner. Give the id of your own server, or none.")
        return [process, *(child for child in process.children() if _arguments(child) is not None)]
    except psutil.AccessDenied:
        raise _unreadable(pid) from None
    except (psutil.Error, ValueError, OverflowError):
        raise InputError(f"No process has the id {pid}. Check the id, or give none.") from None


def _arguments(process: psutil.Process) -> list[str] | None:
    """Returns the words after the program, or None if it is not a llama-server."""
    argv = process.cmdline()
    if not argv:
        return None
    name = Path(argv[0]).name.lower().removesuffix(".exe")
    if name == "llama" and argv[1:2] in (["serve"], ["server"]):
        return argv[2:]
    is_old_server = name == "server" and any(word.endswith(".gguf") for word in argv)
    return argv[1:] if _SERVER.fullmatch(name) or is_old_server else None


def _is_the_users(process: psutil.Process) -> bool:
    try:
        return process.username() == psutil.Process().username()
    except psutil.Error:
        return False


def _is_trial(process: psutil.Process) -> bool:
    """A trial ends in a free port on loopback, and has a random key in its environment: see LoopbackServer."""
    match process.cmdline():
        case [*_, "--host", "127.0.0.1", "--port", port] if port.isdecimal() and int(port) >= _FIRST_EPHEMERAL_PORT:
            return bool(re.fullmatch("[0-9a-f]{32}", process.environ().get("LLAMA_API_KEY", "")))
    return False


def _read_all(processes: list[psutil.Process]) -> tuple[list[RunningServer], list[InputError]]:
    """Returns the servers that can be read, the oldest first, and the reason for each that cannot."""
    servers = []
    refusals = []
    for process in processes:
        try:
            servers.append(_read(process))
        except InputError as refusal:
            refusals.append(refusal)
        except psutil.NoSuchProcess:
            continue
        except (psutil.Error, OSError):
            refusals.append(_unreadable(process.pid))
    return sorted(servers, key=lambda server: server.started), refusals


def _unreadable(pid: int) -> InputError:
    return InputError(f"Process {pid} belongs to another user or a container, and cannot be read. {_PASTE_INSTEAD}")


def _read(process: psutil.Process) -> RunningServer:
    environment = process.environ()
    folder = process.cwd()
    program = process.exe()
    options = _options(process)
    given = last_values(options)
    if not any(given.get(flag) for flag in MODEL_SOURCES):
        raise InputError(
            f"The llama-server with the id {process.pid} has no model loaded. If it is a router, load one first."
        )
    words = words_of(options)
    if _ROUTER_VARIABLE in environment and (router := process.parent()):
        words = behind_router(options, _options(router))
    if _is_in_container(process.pid):
        _require_shared(process.pid, Path(folder, given.get("--model", "")))
        if not _is_shared(process.pid, Path(program)):
            program = ""
    variables = {name: value for name, value in environment.items() if _bears_on_speed(name, value)}
    launch = Launch(words, program=program, environment=variables, folder=folder)
    return RunningServer(process.pid, process.create_time(), program, folder, command_of(launch))


def _options(process: psutil.Process) -> list[Option]:
    """Returns the process's options, including those that its variables set, without secrets."""
    variables = {name: value for name, value in process.environ().items() if value}
    return launch_options(Launch(_arguments(process) or [], environment=variables))


def _bears_on_speed(name: str, value: str) -> bool:
    """Returns whether a variable is for a back end. One that cannot be carried over counts, so a remark names it."""
    if is_flag_variable(name) or name.startswith(_INTERNAL_VARIABLES):
        return False
    return is_harmless(name, value) or name.startswith("GGML_") or name.endswith("_VISIBLE_DEVICES")


def _is_in_container(pid: int) -> bool:
    return sys.platform == "linux" and not _is_shared(pid, Path("/"))


def _is_shared(pid: int, path: Path) -> bool:
    """Returns whether the path names the same file for that process as for this one."""
    try:
        return path.samefile(f"/proc/{pid}/root{path}")
    except OSError:
        return False


def _require_shared(pid: int, model: Path) -> None:
    """Toolbox and Distrobox share the user's folders and network. Other containers hide where both lead."""
    shares_network = Path(f"/proc/{pid}/ns/net").readlink() == Path("/proc/self/ns/net").readlink()
    if not (shares_network and _is_shared(pid, model)):
        raise InputError(
            f"The llama-server with the id {pid} runs in a container with paths or ports of its own. {_PASTE_INSTEAD}"
        )

"""A child process that cannot outlive the app, however the app ends."""

import contextlib
import logging
import os
import queue
import signal
import subprocess
import sys
import sysconfig
import threading
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import IO, Any

from tuner.core.logs import command_for_log, secrets_of, without_secrets

# The variables that a child gets on top of this process's own. An empty value unsets one.
Environment = Mapping[str, str]

_LOG = logging.getLogger(__name__)
_KEPT_LINES = 4000
_LOGGED_LINES = 20
_LOGGED_LINES_WITH_DEBUG = 400
_LONGEST_LINE = 2000
_LARGEST_READ_BYTES = 1 << 20
# A process that is stuck in a driver cannot be ended, so the wait for it has a limit.
_EXIT_WAIT_SECONDS = 30
_READER_WAIT_SECONDS = 2
# This script leaves a watchdog behind, and then becomes the child. The watchdog waits on a pipe that only the app
# holds open. The kernel closes that pipe even after SIGKILL, and the watchdog then ends its whole process group,
# which covers servers behind wrapper scripts too.
_WATCHDOG_SCRIPT = '(read -r _ <"$0"; kill -s KILL 0) >/dev/null 2>&1 & exec "$@"'


class Child:
    """A running program whose output is collected. Whoever starts one calls kill() in the end, even if it has exited.

    Args:
        argv: The program and its arguments.
        environment: Its variables, on top of this process's own.
        interactive: Whether it takes lines from send(). Its standard output then goes to `replies`, and only its
            standard error to `log`.
        folder: Its working folder.
        on_line: Is called with each line of its log, on another thread.

    Attributes:
        is_output_private: Set this if it may print a user's prompt. Its last lines then stay out of the log file.
    """

    def __init__(
        self,
        argv: Sequence[str],
        environment: Environment | None = None,
        interactive: bool = False,
        folder: str | None = None,
        on_line: Callable[[str], None] | None = None,
    ) -> None:
        self.replies: queue.Queue[str] = queue.Queue()
        self.is_output_private = False
        self._on_line = on_line
        self._lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self._is_killed = False
        self._cleanup = contextlib.ExitStack()

        environment = environment or {}
        self._secrets = secrets_of(argv, environment)
        command = command_for_log(argv, environment)
        try:
            self._process = _spawn(
                argv,
                self._cleanup,
                env=_whole_environment(environment),
                cwd=folder,
                stdin=subprocess.PIPE if interactive else subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.PIPE if interactive else subprocess.STDOUT,
            )
        except OSError as error:
            _LOG.info("Could not start (%s): %s", error.strerror, command)
            raise

        if interactive:
            self._readers = [
                _start_reader(self._process.stdout, self.replies.put),
                _start_reader(self._process.stderr, self._add_line),
            ]
        else:
            self._readers = [_start_reader(self._process.stdout, self._add_line)]
        _LOG.info("Child %d started: %s", self.pid, command)

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def log(self) -> str:
        """The last few thousand lines that it printed."""
        return "\n".join(self._lines.copy())

    def send(self, line: str) -> None:
        """Write a line to an interactive child. If it has died, whoever waits for its reply will notice."""
        assert self._process.stdin
        with contextlib.suppress(OSError, ValueError):  # The latter comes if kill() has closed the pipe.
            self._process.stdin.write(line.encode() + b"\n")
            self._process.stdin.flush()

    def wait(self, seconds: float) -> int | None:
        """Return the exit code, or None if it still runs after that long."""
        try:
            return self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None

    def kill(self) -> None:
        """End it and all that it started. This returns once its memory is released and `log` is complete."""
        own_exit_code = self._process.poll()
        self._cleanup.close()
        self.wait(_EXIT_WAIT_SECONDS)
        if self._process.stdin:
            with contextlib.suppress(OSError):
                self._process.stdin.close()
        for reader in self._readers:
            reader.join(_READER_WAIT_SECONDS)
        if not self._is_killed:
            self._is_killed = True
            self._log_exit(own_exit_code)

    def _add_line(self, line: str) -> None:
        line = line[:_LONGEST_LINE]
        self._lines.append(line)
        if self._on_line:
            self._on_line(line)

    def _log_exit(self, own_exit_code: int | None) -> None:
        ending = "was stopped" if own_exit_code is None else f"ended with {describe_exit(own_exit_code)}"
        if self.is_output_private:
            _LOG.info("Child %d %s. Its output is left out, as it may quote a prompt.", self.pid, ending)
            return
        count = _LOGGED_LINES_WITH_DEBUG if _LOG.isEnabledFor(logging.DEBUG) else _LOGGED_LINES
        last_lines = "\n".join(list(self._lines.copy())[-count:]) or "(none)"
        _LOG.info("Child %d %s. Its last lines:\n%s", self.pid, ending, without_secrets(last_lines, self._secrets))


def describe_exit(code: int) -> str:
    """Return an exit code in words: a signal's name, a Windows status in hexadecimal, or the plain number."""
    if code < 0:
        with contextlib.suppress(ValueError):
            return signal.Signals(-code).name
    if code > 255:
        return f"exit code {code:#x}"
    return f"exit code {code}"


def _whole_environment(environment: Environment) -> dict[str, str]:
    """Return a copy of this process's variables with `environment` applied to it."""
    whole = dict(os.environ)
    for name, value in environment.items():
        if value:
            whole[name] = value
        else:
            whole.pop(name, None)
    if "PATH" in whole:
        whole["PATH"] = _without_pyside(whole["PATH"])
    return whole


def _without_pyside(search_path: str) -> str:
    """On Windows, PySide6 adds itself to PATH. A llama-server could then start on its DLLs here, and nowhere else."""
    pyside = Path(sysconfig.get_path("platlib")).resolve() / "PySide6"
    return os.pathsep.join(entry for entry in search_path.split(os.pathsep) if Path(entry) != pyside)


def _start_reader(pipe: IO[bytes] | None, on_line: Callable[[str], None]) -> threading.Thread:
    """Start a thread that passes on each line from the pipe, until the pipe ends."""

    def read_lines() -> None:
        assert pipe
        with pipe:
            while line := pipe.readline(_LARGEST_READ_BYTES):
                on_line(line.decode(errors="replace").rstrip())

    reader = threading.Thread(target=read_lines, daemon=True)
    reader.start()
    return reader


def _spawn(argv: Sequence[str], cleanup: contextlib.ExitStack, **options: Any) -> "subprocess.Popen[bytes]":
    """Start the process. Closing `cleanup` ends it and all that it started."""
    if sys.platform == "win32":
        from tuner.engines.windows_job import spawn_in_job

        return spawn_in_job(argv, cleanup, **options)
    read_end, write_end = os.pipe()
    try:
        command = ["/bin/sh", "-c", _WATCHDOG_SCRIPT, f"/dev/fd/{read_end}", *argv]
        process = subprocess.Popen(command, pass_fds=[read_end], start_new_session=True, **options)
    except BaseException:
        os.close(write_end)
        raise
    finally:
        os.close(read_end)
    cleanup.callback(os.close, write_end)
    cleanup.callback(_kill_group, process.pid)
    return process


def _kill_group(group: int) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)

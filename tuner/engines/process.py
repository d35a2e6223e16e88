"""A child process that cannot outlive the app, however the app ends."""

import contextlib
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

import psutil

# The variables that a child gets on top of this process's own. An empty value unsets one.
Environment = Mapping[str, str]

_KEPT_LINES = 4000
_LONGEST_LINE = 2000
# A watcher waits on a pipe that only the app holds open. The kernel closes it even after SIGKILL, and the watcher
# then ends its whole process group, which covers servers behind wrapper scripts too.
_WATCHED = '(read -r _ <"$0"; kill -s KILL 0) >/dev/null 2>&1 & exec "$@"'


class Child:
    """What it prints goes to `log`. With `converses`, its standard output goes to `replies` instead.

    `log` holds only the last lines. `on_line` is given each one, on another thread.
    """

    def __init__(
        self,
        argv: Sequence[str],
        environment: Environment | None = None,
        converses: bool = False,
        folder: str | None = None,
        on_line: Callable[[str], None] | None = None,
    ) -> None:
        self._on_line = on_line
        self._lines: deque[str] = deque(maxlen=_KEPT_LINES)
        self.replies: queue.Queue[str] = queue.Queue()
        self._ties = contextlib.ExitStack()
        self._process = _spawn(
            argv,
            self._ties,
            env=_without_own_libraries(_whole_environment(environment or {})),
            cwd=folder,
            stdin=subprocess.PIPE if converses else subprocess.DEVNULL,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE if converses else subprocess.STDOUT,
        )
        output, errors = self._process.stdout, self._process.stderr
        sinks = [(output, self.replies.put), (errors, self._note)] if converses else [(output, self._note)]
        self._readers = [threading.Thread(target=_drain, args=sink, daemon=True) for sink in sinks]
        for reader in self._readers:
            reader.start()

    @property
    def pid(self) -> int:
        return self._process.pid

    @property
    def log(self) -> str:
        return "\n".join(self._lines.copy())

    def is_busy(self) -> bool:
        """Whether it wants a core or waits for the disk. Other systems call every process running."""
        with contextlib.suppress(psutil.Error):
            busy = psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP
            return sys.platform == "linux" and psutil.Process(self.pid).status() in busy
        return False

    def _note(self, line: str) -> None:
        self._lines.append(line[:_LONGEST_LINE])
        if self._on_line:
            self._on_line(line[:_LONGEST_LINE])

    def send(self, line: str) -> None:
        assert self._process.stdin
        with contextlib.suppress(OSError):  # a dead child is noticed by whoever waits for its reply
            self._process.stdin.write(line.encode() + b"\n")
            self._process.stdin.flush()

    def wait(self, seconds: float) -> int | None:
        """The exit code, or None if it still runs after that long."""
        try:
            return self._process.wait(seconds)
        except subprocess.TimeoutExpired:
            return None

    def kill(self) -> None:
        """Returns once the memory is released and the log is complete."""
        self._ties.close()
        self._process.kill()
        self.wait(30)  # a process stuck in a driver cannot be ended; do not join it there
        if self._process.stdin:
            with contextlib.suppress(OSError):
                self._process.stdin.close()
        for reader in self._readers:
            reader.join(2)


def _whole_environment(environment: Environment) -> dict[str, str]:
    """Return a copy of this process's variables with `environment` applied to it."""
    whole = dict(os.environ)
    for name, value in environment.items():
        if value:
            whole[name] = value
        else:
            whole.pop(name, None)
    return whole


def _without_own_libraries(env: Mapping[str, str]) -> dict[str, str]:
    """On Windows, PySide6 adds itself to PATH. A llama-server could start on its DLLs here, and nowhere else."""
    if "PATH" not in env:
        return dict(env)
    packages = Path(sysconfig.get_path("platlib")).resolve()
    kept = [entry for entry in env["PATH"].split(os.pathsep) if Path(entry) != packages / "PySide6"]
    return {**env, "PATH": os.pathsep.join(kept)}


def _drain(pipe: IO[bytes], take: Callable[[str], None]) -> None:
    with pipe:
        while line := pipe.readline(1 << 20):
            take(line.decode(errors="replace").rstrip())


def _spawn(argv: Sequence[str], ties: contextlib.ExitStack, **options: Any) -> "subprocess.Popen[bytes]":
    """Closing `ties` ends the process and all that it started."""
    if sys.platform == "win32":
        from tuner.engines.windows_job import spawn_in_job

        return spawn_in_job(argv, ties, **options)
    watched, held = os.pipe()
    try:
        command = ["/bin/sh", "-c", _WATCHED, f"/dev/fd/{watched}", *argv]
        process = subprocess.Popen(command, pass_fds=[watched], start_new_session=True, **options)
    except BaseException:
        os.close(held)
        raise
    finally:
        os.close(watched)
    ties.callback(os.close, held)
    ties.callback(_kill_group, process.pid)
    return process


def _kill_group(group: int) -> None:
    if sys.platform != "win32":
        with contextlib.suppress(ProcessLookupError, PermissionError):
            os.killpg(group, signal.SIGKILL)


def describe_exit(code: int) -> str:
    if code < 0:
        with contextlib.suppress(ValueError):
            return signal.Signals(-code).name
    return f"exit code {code:#x}" if code > 255 else f"exit code {code}"

"""Keeping the PC from going to sleep. The request ends with this process, however that ends."""

import contextlib
import ctypes
import shutil
import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

SYSTEMD_IS_RUNNING = Path("/run/systemd/system")
_REASON = "GGUF Tuner is at work"
# cat holds the inhibitor until its input closes, which the kernel sees to even after SIGKILL. A remote login may
# not block sleep, but may block idling.
_INHIBIT = """exec 3<&0
hold() { "$0" --what="$1" --who="GGUF Tuner" --why="$2" --mode=block cat <&3; }
{ hold idle:sleep "$1" || hold idle "$1"; } &"""
_SIMPLE_STRING, _SYSTEM_REQUIRED = 1, 1


@contextlib.contextmanager
def staying_awake() -> Iterator[None]:
    """The screen may still turn off. Where the system refuses, the work goes on regardless."""
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):
            _request(held)
        yield


def can_stay_awake() -> bool:
    return sys.platform == "win32" or bool(_inhibitor())


def _inhibitor() -> str | None:
    return shutil.which("systemd-inhibit") if SYSTEMD_IS_RUNNING.exists() else None


def _request(held: contextlib.ExitStack) -> None:
    if sys.platform == "win32":
        # Unlike SetThreadExecutionState, a power request belongs to no thread.
        kernel, reason = ctypes.WinDLL("kernel32"), ctypes.create_unicode_buffer(_REASON)
        kernel.PowerCreateRequest.restype = ctypes.c_void_p
        context = struct.pack("<IIQ16x", 0, _SIMPLE_STRING, ctypes.addressof(reason))  # the 64-bit REASON_CONTEXT
        request = ctypes.c_void_p(kernel.PowerCreateRequest(context))
        held.callback(kernel.CloseHandle, request)
        held.callback(kernel.PowerClearRequest, request, _SYSTEM_REQUIRED)
        kernel.PowerSetRequest(request, _SYSTEM_REQUIRED)
    elif program := _inhibitor():
        shell = subprocess.Popen(
            ["/bin/sh", "-c", _INHIBIT, program, _REASON],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        held.enter_context(shell).wait()

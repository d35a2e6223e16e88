"""Keeping the PC from going to sleep. The request ends with this process, however that ends.

wakepy is not used, since on Linux it asks only a desktop session, and many machines are tuned over SSH.
"""

import contextlib
import ctypes
import logging
import shutil
import struct
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

SYSTEMD_IS_RUNNING = Path("/run/systemd/system")
_LOG = logging.getLogger(__name__)
_REASON = "GGUF Tuner is at work"
# cat holds the inhibitor until its input closes, which the kernel sees to even after SIGKILL. A remote login may
# not block sleep, but may block idling.
_INHIBIT_SCRIPT = """exec 3<&0
hold() { "$0" --what="$1" --who="GGUF Tuner" --why="$2" --mode=block cat <&3; }
{ hold idle:sleep "$1" || hold idle "$1"; } &"""
_POWER_REQUEST_CONTEXT_SIMPLE_STRING = 1
_POWER_REQUEST_SYSTEM_REQUIRED = 1
_REASON_CONTEXT = struct.Struct("<IIQ16x")  # version, flags and the address of the reason, on 64-bit Windows


@contextlib.contextmanager
def staying_awake() -> Iterator[None]:
    """Keep the PC awake during the block. The screen may turn off. If the system refuses, the block still runs."""
    with contextlib.ExitStack() as cleanup:
        with contextlib.suppress(OSError):
            _request_wakefulness(cleanup)
        yield


def can_stay_awake() -> bool:
    return sys.platform == "win32" or _find_systemd_inhibit() is not None


def _find_systemd_inhibit() -> str | None:
    return shutil.which("systemd-inhibit") if SYSTEMD_IS_RUNNING.exists() else None


def _request_wakefulness(cleanup: contextlib.ExitStack) -> None:
    if sys.platform == "win32":
        # Unlike SetThreadExecutionState, a power request belongs to no thread.
        kernel = ctypes.WinDLL("kernel32")
        kernel.PowerCreateRequest.restype = ctypes.c_void_p
        reason = ctypes.create_unicode_buffer(_REASON)
        context = _REASON_CONTEXT.pack(0, _POWER_REQUEST_CONTEXT_SIMPLE_STRING, ctypes.addressof(reason))
        request = ctypes.c_void_p(kernel.PowerCreateRequest(context))
        cleanup.callback(kernel.CloseHandle, request)
        cleanup.callback(kernel.PowerClearRequest, request, _POWER_REQUEST_SYSTEM_REQUIRED)
        kernel.PowerSetRequest(request, _POWER_REQUEST_SYSTEM_REQUIRED)
    elif program := _find_systemd_inhibit():
        shell = subprocess.Popen(
            ["/bin/sh", "-c", _INHIBIT_SCRIPT, program, _REASON],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        cleanup.enter_context(shell)  # Leaving it closes the pipe.
        shell.wait()  # It exits at once, having put the inhibitor in the background.
        _LOG.info("Started %s to keep the PC awake.", program)

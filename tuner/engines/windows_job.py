"""On Windows a job object ties a child to the app: when its last handle closes, all in it are ended."""

import contextlib
import ctypes
import struct
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import psutil

assert sys.platform == "win32"

_CREATE_SUSPENDED = 0x4
_EXTENDED_LIMIT_INFORMATION = 9
_KILL_ON_CLOSE, _NO_CRASH_DIALOG = 0x2000, 0x400
_SET_QUOTA_AND_TERMINATE = 0x101
# The 64-bit JOBOBJECT_EXTENDED_LIMIT_INFORMATION, with only LimitFlags set.
_LIMITS = struct.pack("<16xI124x", _KILL_ON_CLOSE | _NO_CRASH_DIALOG)

_kernel = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel.CreateJobObjectW.restype = _kernel.OpenProcess.restype = ctypes.c_void_p


def _checked(result: int | None) -> ctypes.c_void_p:
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return ctypes.c_void_p(result)


def spawn_in_job(argv: Sequence[str], ties: contextlib.ExitStack, **options: Any) -> "subprocess.Popen[bytes]":
    with contextlib.ExitStack() as undo:
        job = _checked(_kernel.CreateJobObjectW(None, None))
        undo.callback(_kernel.CloseHandle, job)
        _checked(_kernel.SetInformationJobObject(job, _EXTENDED_LIMIT_INFORMATION, _LIMITS, len(_LIMITS)))
        # Suspended, so that it cannot start anything before it is in the job.
        process = subprocess.Popen(argv, creationflags=_CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW, **options)
        undo.callback(process.kill)
        handle = _checked(_kernel.OpenProcess(_SET_QUOTA_AND_TERMINATE, False, process.pid))
        undo.callback(_kernel.CloseHandle, handle)
        _checked(_kernel.AssignProcessToJobObject(job, handle))
        psutil.Process(process.pid).resume()
        ties.push(undo.pop_all())
    return process

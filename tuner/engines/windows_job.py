"""On Windows a job object ties a child to the app: when its last handle closes, all processes in it are ended.

This calls kernel32 through ctypes. pywin32 has the same functions, but would add 15 MB to the installed app.
"""

import contextlib
import ctypes
import struct
import subprocess
import sys
from collections.abc import Sequence
from typing import Any

import psutil

assert sys.platform == "win32"

# These are the names and values in Windows' own headers.
_CREATE_SUSPENDED = 0x4
_JOB_OBJECT_BASIC_PROCESS_ID_LIST = 3
_JOB_OBJECT_EXTENDED_LIMIT_INFORMATION = 9
_JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION = 0x400  # A crash then opens no dialog.
_JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE = 0x2000
_PROCESS_TERMINATE = 0x1
_PROCESS_SET_QUOTA = 0x100
_SYNCHRONIZE = 0x100000
_SEM_FAILCRITICALERRORS = 0x1  # A missing DLL then ends a program at once, and opens no dialog.

_MOST_PROCESSES = 64
_EXIT_WAIT_MILLISECONDS = 30_000  # A process that is stuck in a driver cannot be ended.

# This is the 64-bit JOBOBJECT_EXTENDED_LIMIT_INFORMATION, all zeros but for LimitFlags at byte 16.
_LIMITS = struct.pack("<16xI124x", _JOB_OBJECT_LIMIT_KILL_ON_JOB_CLOSE | _JOB_OBJECT_LIMIT_DIE_ON_UNHANDLED_EXCEPTION)

_kernel32 = ctypes.WinDLL("kernel32", use_last_error=True)
_kernel32.CreateJobObjectW.restype = ctypes.c_void_p
_kernel32.OpenProcess.restype = ctypes.c_void_p


class _ProcessList(ctypes.Structure):  # JOBOBJECT_BASIC_PROCESS_ID_LIST
    _fields_ = (("assigned", ctypes.c_uint32), ("listed", ctypes.c_uint32), ("pids", ctypes.c_size_t * _MOST_PROCESSES))


def spawn_in_job(argv: Sequence[str], cleanup: contextlib.ExitStack, **options: Any) -> "subprocess.Popen[bytes]":
    """Start the process in a job of its own. Closing `cleanup` ends it and all that it started."""
    _kernel32.SetErrorMode(_kernel32.GetErrorMode() | _SEM_FAILCRITICALERRORS)  # Children inherit it.
    with contextlib.ExitStack() as undo:
        job = _checked(_kernel32.CreateJobObjectW(None, None))
        undo.callback(_kernel32.CloseHandle, job)
        _checked(_kernel32.SetInformationJobObject(job, _JOB_OBJECT_EXTENDED_LIMIT_INFORMATION, _LIMITS, len(_LIMITS)))

        # It starts suspended, so that it cannot start anything else before it is in the job.
        process = subprocess.Popen(argv, creationflags=_CREATE_SUSPENDED | subprocess.CREATE_NO_WINDOW, **options)
        try:
            handle = _checked(_kernel32.OpenProcess(_PROCESS_SET_QUOTA | _PROCESS_TERMINATE, False, process.pid))
            undo.callback(_kernel32.CloseHandle, handle)
            _checked(_kernel32.AssignProcessToJobObject(job, handle))
        except OSError:
            process.kill()
            raise
        undo.callback(_end_processes, job)
        psutil.Process(process.pid).resume()

        # Nothing failed, so the undoing is left to the caller.
        cleanup.push(undo.pop_all())
    return process


def _end_processes(job: ctypes.c_void_p) -> None:
    """End all processes in the job, and wait until they are gone. They have exit codes before their memory is free."""
    members = _ProcessList()
    _kernel32.QueryInformationJobObject(
        job, _JOB_OBJECT_BASIC_PROCESS_ID_LIST, ctypes.byref(members), ctypes.sizeof(members), None
    )
    opened = [_kernel32.OpenProcess(_SYNCHRONIZE, False, pid) for pid in members.pids[: members.listed]]
    _kernel32.TerminateJobObject(job, 1)
    for handle in map(ctypes.c_void_p, filter(None, opened)):
        _kernel32.WaitForSingleObject(handle, _EXIT_WAIT_MILLISECONDS)
        _kernel32.CloseHandle(handle)


def _checked(result: int | None) -> ctypes.c_void_p:
    """Return a call's result as a handle, or raise the OSError for which it is zero."""
    if not result:
        raise ctypes.WinError(ctypes.get_last_error())
    return ctypes.c_void_p(result)

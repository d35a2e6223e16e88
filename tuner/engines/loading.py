"""Telling a slow load from a hung one. llama.cpp reports no progress while it loads, so its process is watched."""

import contextlib
import sys
import time
from dataclasses import dataclass

import psutil

from tuner.core.generators import Running
from tuner.core.units import MIB
from tuner.engines.process import Child
from tuner.engines.protocol import Job, Progress, T
from tuner.hardware.processes import descendants

_LOOK_SECONDS = 0.5
# A hung process may spin or print for ever, so those signs count only for this long. Data that comes in always counts.
_BUSY_SECONDS = 120
# Answering health checks takes far less than these.
_NOTABLE_CPU_SECONDS = 0.2
_NOTABLE_BYTES = 16 * MIB


@dataclass
class _Work:
    """What a child and the processes that it started have done so far."""

    log: str = ""
    cpu_seconds: float = 0.0
    resident_bytes: int = 0  # Windows does not count the pages of a mapped file as read.
    read_bytes: int = 0
    is_waiting_to_run: bool = False  # for a core or the disk; only Linux tells


def with_signs_of_life(child: Child, job: Job[T]) -> Job[T]:
    """Run a job that waits for the child to load or warm up, and report progress whenever it has done some work."""
    began = looked_at = time.monotonic()
    noted = _Work()
    with Running(job) as running:
        for progress in running:
            now = time.monotonic()
            if now - looked_at >= _LOOK_SECONDS:
                looked_at = now
                work = _work_of(child)
                if _has_loaded_more(work, noted) or (now - began < _BUSY_SECONDS and _is_busy(work, noted)):
                    noted = work
                    progress = Progress(now, now)  # Any growing figure tells the caller that this is not a hang.
            yield progress
    return running.result


def _has_loaded_more(work: _Work, noted: _Work) -> bool:
    return max(work.resident_bytes - noted.resident_bytes, work.read_bytes - noted.read_bytes) > _NOTABLE_BYTES


def _is_busy(work: _Work, noted: _Work) -> bool:
    has_computed = work.cpu_seconds - noted.cpu_seconds > _NOTABLE_CPU_SECONDS
    return has_computed or work.is_waiting_to_run or work.log != noted.log


def _work_of(child: Child) -> _Work:
    work = _Work(child.log)
    with contextlib.suppress(psutil.Error):  # It may end at any moment.
        first = psutil.Process(child.pid)
        for process in [first, *descendants(first)]:  # The server may be behind a script.
            times = process.cpu_times()
            work.cpu_seconds += times.user + times.system
            work.resident_bytes += process.memory_info().rss
            if hasattr(process, "io_counters"):  # macOS and some Linux kernels have none
                work.read_bytes += process.io_counters().read_bytes
            if sys.platform == "linux":
                work.is_waiting_to_run |= process.status() in (psutil.STATUS_RUNNING, psutil.STATUS_DISK_SLEEP)
    return work

"""Whether other programs competed with llama.cpp for the cores during a stretch of work."""

import contextlib
import os
import sys
import time

import psutil

from tuner.hardware.cpu import Cpu

_SHORTEST_SECONDS = 0.2  # systems count CPU time in ticks of 10 ms or more
_FULL_SHARE = 0.9
_OTHERS_SHARE = 0.2


class CoreWatch:
    """It watches from the moment that it is made."""

    def __init__(self, cpu: Cpu, engine_pid: int | None) -> None:
        self._cores = cpu.cores
        self._ours = [psutil.Process()]
        if engine_pid is not None:
            with contextlib.suppress(psutil.Error):
                engine = psutil.Process(engine_pid)
                self._ours += [engine, *engine.children(recursive=True)]  # the server may be behind a script
        self._began = time.monotonic()
        self._all_before, self._ours_before = _busy_seconds(), self._our_seconds()

    def were_contended(self) -> bool:
        """True if the cores were all but full, and other programs had a good part of them.

        Load on cores that llama.cpp leaves idle does not count, as it hardly slows it.
        """
        seconds = time.monotonic() - self._began
        if seconds < _SHORTEST_SECONDS:
            return False
        busy_cores = (_busy_seconds() - self._all_before) / seconds
        our_cores = (self._our_seconds() - self._ours_before) / seconds
        return busy_cores >= _FULL_SHARE * self._cores and busy_cores - our_cores >= _OTHERS_SHARE * self._cores

    def _our_seconds(self) -> float:
        seconds = 0.0
        for process in self._ours:
            with contextlib.suppress(psutil.Error):
                times = process.cpu_times()
                seconds += times.user + times.system
        return seconds


def _busy_seconds() -> float:
    """Of the logical CPUs that this process may use: a container sees the host's others too."""
    each_cpu = psutil.cpu_times(percpu=True)
    if sys.platform == "linux":
        allowed = os.sched_getaffinity(0)
        each_cpu = [times for number, times in enumerate(each_cpu) if number in allowed]
    parts = "user", "nice", "system", "irq", "softirq", "steal"  # not every system has them all
    return float(sum(getattr(times, part, 0.0) for times in each_cpu for part in parts))

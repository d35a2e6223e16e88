"""From timings at several thread counts to where a speed stops growing, and the likely reason."""

import math
import statistics
from collections.abc import Mapping, Sequence

from scipy.special import stdtrit

from tuner.core.estimate import Estimate
from tuner.features.threads.records import Boundary, Cause, Change, Point, Scaling
from tuner.hardware.cpu import Cpu
from tuner.records.trials import Phase
from tuner.search.thread_counts import thread_counts

_PRIOR_NOISE, _PRIOR_FREEDOM = 0.02, 2
_MUCH_FASTER, _STEEP_FALL = 1.15, 0.7
# Shares of a proportional gain: the least that is still scaling, and one that needs no second look.
_WORTHWHILE, _PLAIN = 0.3, 0.6
_NEARLY_ALL = 0.95
_CACHED_BYTES = 64 << 20  # weights this small stay in the CPU's caches
_SLOWEST_RAM_GIB_PER_SECOND = 6.0


def usual_threads(cpu: Cpu) -> int:
    return max(1, min(cpu.fast_cores, math.floor(cpu.quota or cpu.fast_cores)))


def counts_to_measure(cpu: Cpu) -> list[int]:
    """The most telling first, in case the time runs out."""
    usual = usual_threads(cpu)
    # llama.cpp ignores a quota, so its own choice of the fast cores is always among them.
    ends = [cpu.fast_cores] if cpu.quota and cpu.quota < cpu.threads else [cpu.threads, cpu.cores]
    counts = [usual, *ends, usual // 2, usual // 4, *reversed(thread_counts(cpu)), usual // 8]
    return [count for count in dict.fromkeys(counts) if count]


class _Timings:
    def __init__(self, speeds: Mapping[int, Sequence[float]]) -> None:
        self._logs = {threads: [math.log(speed) for speed in speeds[threads]] for threads in sorted(speeds)}
        self.counts = list(self._logs)
        # The noise is taken to be the same at every count, so a few repeats of each add up to a fair estimate.
        freedom = _PRIOR_FREEDOM + sum(len(logs) - 1 for logs in self._logs.values())
        squares = sum(len(logs) * statistics.pvariance(logs) for logs in self._logs.values())
        self.noise = math.sqrt((_PRIOR_FREEDOM * _PRIOR_NOISE**2 + squares) / freedom)
        self._reach = float(stdtrit(freedom, 0.975)) * self.noise

    def speed(self, threads: int) -> Estimate:
        logs = self._logs[threads]
        return self._estimate(statistics.fmean(logs), 1 / len(logs))

    def ratio(self, before: int, after: int) -> Estimate:
        was, now = self._logs[before], self._logs[after]
        return self._estimate(statistics.fmean(now) - statistics.fmean(was), 1 / len(was) + 1 / len(now))

    def _estimate(self, log: float, variance: float) -> Estimate:
        half = self._reach * math.sqrt(variance)
        return Estimate(math.exp(log), math.exp(log - half), math.exp(log + half))


def judge(phase: Phase, speeds: Mapping[int, Sequence[float]], cpu: Cpu, on_gpu: bool, ram_bytes: float) -> Scaling:
    """`on_gpu`: a GPU does all of this phase. `ram_bytes`: the weights in RAM that one token uses."""
    timings = _Timings(speeds)
    counts = timings.counts

    def scales(fewer: int, more: int) -> bool:
        ratio = timings.ratio(fewer, more)
        share = math.log(ratio.value) / math.log(more / fewer)
        if ratio.low > 1:
            return ratio.value > _MUCH_FASTER or share > _WORTHWHILE
        return share > _PLAIN and more <= cpu.fast_cores  # two close counts cannot differ by more than the noise

    def collapses(fewer: int, more: int) -> bool:
        """Full memory levels a speed off. A steep fall means that threads wait for one that has no core."""
        ratio = timings.ratio(fewer, more)
        return ratio.high < 1 and ratio.value < _STEEP_FALL

    stops_at = next(count for count in counts if not any(scales(count, more) for more in counts if more > count))
    fastest, usual = max(counts, key=lambda count: timings.speed(count).value), usual_threads(cpu)
    as_fast = [count for count in counts if timings.ratio(count, fastest).low <= 1]
    if usual in counts and usual not in as_fast:
        as_fast = [count for count in as_fast if timings.ratio(usual, count).low > 1]
    streamed = ram_bytes * timings.speed(fastest).value / (1 << 30) if phase == "tg" and not on_gpu else None
    if on_gpu and stops_at == counts[0] < counts[-1]:
        cause: Cause = "gpu"
    elif stops_at < usual and usual in counts and ram_bytes >= _CACHED_BYTES and collapses(stops_at, usual):
        cause = "contention"
    else:
        cause = _cause(stops_at, counts, cpu, ram_bytes, streamed)
    return Scaling(
        phase,
        tuple(Point(count, timings.speed(count), len(speeds[count])) for count in counts),
        stops_at,
        cause,
        min(as_fast, key=lambda count: abs(count - usual)),
        tuple(
            Change(kind, fewer, more, timings.ratio(fewer, more))
            for kind, fewer, more in _boundaries(cpu)
            if fewer < more and {fewer, more} <= speeds.keys()
        ),
        timings.noise,
        streamed,
    )


def _cause(stops_at: int, counts: Sequence[int], cpu: Cpu, ram_bytes: float, streamed: float | None) -> Cause:
    if cpu.quota and cpu.quota < cpu.threads and stops_at >= math.floor(cpu.quota):
        return "quota"
    if stops_at >= _NEARLY_ALL * cpu.threads:
        return "no_limit"
    if stops_at == counts[-1]:
        return "unknown"
    if stops_at >= cpu.cores:
        return "smt"
    if stops_at >= cpu.fast_cores:
        return "slow_cores"
    if ram_bytes < _CACHED_BYTES:
        return "small_model"
    return "bandwidth" if streamed and streamed >= _SLOWEST_RAM_GIB_PER_SECOND else "contention"


def _boundaries(cpu: Cpu) -> list[tuple[Boundary, int, int]]:
    usual = usual_threads(cpu)
    return [
        ("cores", usual // 2, usual),
        ("quota", usual, cpu.fast_cores),
        ("slow_cores", cpu.fast_cores, cpu.cores),
        ("smt", cpu.cores, cpu.threads),
    ]

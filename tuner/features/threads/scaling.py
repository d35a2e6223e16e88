"""From timings at several thread counts to where a speed stops growing, and the likely reason."""

import math
from collections.abc import Mapping, Sequence

from tuner.features.threads.records import Boundary, Cause, Change, Point, Scaling
from tuner.hardware.cpu import Cpu
from tuner.measure.statistics import RepeatedSpeeds
from tuner.records.trials import Phase
from tuner.search.candidates import thread_counts

_MUCH_FASTER = 1.15
_STEEP_FALL = 0.7
# An efficiency of 1 means that the speed grows in proportion to the threads.
_WORTHWHILE_EFFICIENCY = 0.3
_CLEAR_EFFICIENCY = 0.6
_NEARLY_ALL = 0.95
_GIB = 1 << 30
_CACHED_BYTES = 64 << 20  # weights this small stay in the CPU's caches
_SLOWEST_RAM_GIB_PER_SECOND = 6.0


def usual_threads(cpu: Cpu) -> int:
    """Return the number of fast cores, or a container's quota if that is lower."""
    return max(1, min(cpu.fast_cores, math.floor(cpu.quota or cpu.fast_cores)))


def counts_to_measure(cpu: Cpu) -> list[int]:
    """Return the thread counts, the most informative first in case the time runs out."""
    usual = usual_threads(cpu)
    highest = [cpu.threads, cpu.cores]
    if cpu.quota and cpu.quota < cpu.threads:
        highest = [cpu.fast_cores]  # llama.cpp ignores a quota, so this is what it would choose
    counts = [usual, *highest, usual // 2, usual // 4, *reversed(thread_counts(cpu)), usual // 8]
    return [count for count in dict.fromkeys(counts) if count]


def judge(phase: Phase, speeds: Mapping[int, Sequence[float]], cpu: Cpu, on_gpu: bool, ram_bytes: float) -> Scaling:
    """Work out where the speed of one phase stops growing, and why.

    `speeds` holds the tokens/s of each run, by thread count. `on_gpu` says that a GPU does all of this phase, and
    `ram_bytes` is the size of the weights in RAM that one token uses.
    """
    timings = RepeatedSpeeds(speeds)
    counts = sorted(speeds)
    stops_at = _where_scaling_stops(timings, counts, cpu)
    fastest = max(counts, key=lambda count: timings.speed(count).value)
    streamed = None
    if phase == "tg" and not on_gpu:
        streamed = ram_bytes * timings.speed(fastest).value / _GIB

    usual = usual_threads(cpu)
    cause: Cause
    if on_gpu and stops_at == counts[0] < counts[-1]:
        cause = "gpu"
    elif stops_at < usual and usual in counts and ram_bytes >= _CACHED_BYTES and _collapses(timings, stops_at, usual):
        cause = "contention"
    else:
        cause = _likely_cause(stops_at, counts, cpu, ram_bytes, streamed)

    changes = [
        Change(kind, fewer, more, timings.ratio(fewer, more))
        for kind, fewer, more in _boundaries(cpu)
        if fewer < more and fewer in speeds and more in speeds
    ]
    return Scaling(
        phase=phase,
        points=tuple(Point(count, timings.speed(count), len(speeds[count])) for count in counts),
        stops_at=stops_at,
        likely_cause=cause,
        best_threads=_best_count(timings, counts, fastest, usual),
        changes=tuple(changes),
        noise=timings.noise,
        streamed_gib_per_second=streamed,
    )


def _where_scaling_stops(timings: RepeatedSpeeds[int], counts: Sequence[int], cpu: Cpu) -> int:
    """Return the lowest count that no higher one is worth moving to."""
    for index, count in enumerate(counts):
        if not any(_scales(timings, count, more, cpu) for more in counts[index + 1 :]):
            return count
    return counts[-1]


def _scales(timings: RepeatedSpeeds[int], fewer: int, more: int, cpu: Cpu) -> bool:
    ratio = timings.ratio(fewer, more)
    efficiency = math.log(ratio.value) / math.log(more / fewer)
    if ratio.low > 1:
        return ratio.value > _MUCH_FASTER or efficiency > _WORTHWHILE_EFFICIENCY
    # Two close counts cannot differ by more than the noise, even where the speed scales well.
    return efficiency > _CLEAR_EFFICIENCY and more <= cpu.fast_cores


def _collapses(timings: RepeatedSpeeds[int], fewer: int, more: int) -> bool:
    """Say whether the speed falls steeply, as it does when threads wait for one that has no core.

    The limit of memory bandwidth only levels a speed off.
    """
    ratio = timings.ratio(fewer, more)
    return ratio.high < 1 and ratio.value < _STEEP_FALL


def _best_count(timings: RepeatedSpeeds[int], counts: Sequence[int], fastest: int, usual: int) -> int:
    """Of the counts that only noise tells from the fastest, return the nearest to the usual one."""
    as_fast = [count for count in counts if timings.ratio(count, fastest).low <= 1]
    if usual in counts and usual not in as_fast:
        as_fast = [count for count in as_fast if timings.ratio(usual, count).low > 1]
    return min(as_fast, key=lambda count: abs(count - usual))


def _likely_cause(stops_at: int, counts: Sequence[int], cpu: Cpu, ram_bytes: float, streamed: float | None) -> Cause:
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
    if streamed and streamed >= _SLOWEST_RAM_GIB_PER_SECOND:
        return "bandwidth"
    return "contention"


def _boundaries(cpu: Cpu) -> list[tuple[Boundary, int, int]]:
    """Return the pairs of counts between which a new kind of thread is added."""
    usual = usual_threads(cpu)
    return [
        ("cores", usual // 2, usual),
        ("quota", usual, cpu.fast_cores),
        ("slow_cores", cpu.fast_cores, cpu.cores),
        ("smt", cpu.cores, cpu.threads),
    ]

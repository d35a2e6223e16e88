"""vLLM's throughput lines, turned back into counts of tokens.

vLLM counts tokens, and each time that it logs it divides the counts by the time since the last line
(LoggingStatLogger in vllm/v1/metrics/loggers.py). It logs every VLLM_LOG_STATS_INTERVAL seconds, 10 by default.
"""

import itertools
import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from tuner.core.log_text import LogText, parse_decimal

DEFAULT_WINDOW_SECONDS = 10
_OLD_WINDOW_SECONDS = 5  # of the V0 engine, whose lines count swapped requests
_DAY_SECONDS = 86400
_LINE = (
    "Avg prompt throughput: <number> tokens/s,? Avg generation throughput: <number> tokens/s"
    r"(?:,? Running: <int> reqs,?( Swapped: \d{1,9} reqs,?)?(?: (?:Waiting|Pending): <int> reqs)?)?"
)
_CLOCK = re.compile(r"(\d\d):(\d\d):(\d\d)")
_ENGINE = re.compile(r"Engine (\d{1,4})")


@dataclass(frozen=True)
class Window:
    clock: int | None  # seconds since midnight, at its end
    prompt_rate: float
    generation_rate: float
    running: int
    waiting: int
    is_old: bool


@dataclass(frozen=True)
class Burst:
    """Windows in a row, until nothing is left running."""

    windows: list[Window]
    window_seconds: float

    @property
    def prompt_tokens(self) -> int:
        return round(sum(window.prompt_rate for window in self.windows) * self.window_seconds)

    @property
    def generated_tokens(self) -> int:
        return round(sum(window.generation_rate for window in self.windows) * self.window_seconds)

    @property
    def is_unfinished(self) -> bool:
        return self.windows[-1].running > 0

    @property
    def most_running(self) -> int:
        return max(window.running for window in self.windows)

    @property
    def is_one_request(self) -> bool:
        """As far as the log can tell. A long prompt may span two windows."""
        prompts = [window.prompt_rate > 0 for window in self.windows]
        return self.most_running <= 1 and prompts[0] and not any(prompts[2:])

    @property
    def steady_rate(self) -> float | None:
        """Generation speed in the windows that were busy from end to end and read no prompt."""
        rates = [
            window.generation_rate
            for before, window in itertools.pairwise(self.windows)
            if window.running == before.running and before.generation_rate and not window.prompt_rate
        ]
        return sum(rates) / len(rates) if any(rates) else None


def read_windows(log: LogText) -> list[list[Window]]:
    """For each engine."""
    engines = defaultdict(list)
    for line in log.find_all(_LINE):
        start = log.text[max(0, line.start() - 200) : line.start()].rpartition("\n")[2]
        clock, engine = _CLOCK.search(start), _ENGINE.search(start)
        seconds = int(clock[1]) * 3600 + int(clock[2]) * 60 + int(clock[3]) if clock else None
        counts = int(line[3] or 0), int(line[5] or 0)
        engines[engine and engine[1]].append(
            Window(seconds, parse_decimal(line[1]), parse_decimal(line[2]), *counts, bool(line[4]))
        )
    return list(engines.values())


def window_seconds(log: LogText, windows: list[Window]) -> tuple[float, str]:
    """And how that is known."""
    if stated := log.number("VLLM_LOG_STATS_INTERVAL[\"']? ?[=:] ?[\"']?<number>"):
        return stated, "as set by VLLM_LOG_STATS_INTERVAL"
    default = _OLD_WINDOW_SECONDS if windows[0].is_old else DEFAULT_WINDOW_SECONDS
    # Idle windows are not logged, so only the line after a busy one is sure to be the next, unless some were cut.
    pairs = [(one, other) for one, other in itertools.pairwise(windows) if one.prompt_rate or one.generation_rate]
    gaps = Counter(gap for one, other in pairs if (gap := _gap(one, other)) and (one.running or _is_idle(other)))
    for gap, count in gaps.most_common(1):
        if abs(gap - default) > 1 and (count > 1 or gap < default):
            return gap, "going by the times of the lines"
    return default, "vLLM's default"


def bursts_of(windows: list[Window], seconds: float) -> list[Burst]:
    groups: list[list[Window]] = []
    for window in windows:
        if groups and groups[-1][-1].running and (_gap(groups[-1][-1], window) or 0) <= 2 * seconds + 1:
            groups[-1].append(window)
        else:
            groups.append([window])
    return [Burst(group, seconds) for group in groups if not all(map(_is_idle, group))]


def _is_idle(window: Window) -> bool:
    return not (window.prompt_rate or window.generation_rate)


def _gap(one: Window, other: Window) -> int | None:
    return None if one.clock is None or other.clock is None else (other.clock - one.clock) % _DAY_SECONDS

"""Turns vLLM's throughput lines back into counts of tokens.

vLLM counts tokens, and each time that it logs it divides the counts by the time since the last line
(LoggingStatLogger in vllm/v1/metrics/loggers.py). It logs every VLLM_LOG_STATS_INTERVAL seconds, 10 by default.
The time between two lines is called a window here.
"""

import itertools
import re
from collections import Counter, defaultdict
from dataclasses import dataclass

from tuner.core.log_text import LogText, parse_decimal

_DEFAULT_WINDOW_SECONDS = 10
_V0_WINDOW_SECONDS = 5
_DAY_SECONDS = 86400
_THROUGHPUT_LINE = (
    "Avg prompt throughput: <number> tokens/s,? Avg generation throughput: <number> tokens/s"
    r"(?:,? Running: <int> reqs,?( Swapped: \d{1,9} reqs,?)?(?: (?:Waiting|Pending): <int> reqs)?)?"
)
_LONGEST_PREFIX = 200
_CLOCK = re.compile(r"(\d\d):(\d\d):(\d\d)")
_ENGINE = re.compile(r"Engine (\d{1,4})")


@dataclass(frozen=True)
class Window:
    clock: int | None  # seconds since midnight, at its end
    prompt_rate: float
    generation_rate: float
    running: int
    waiting: int
    is_from_v0: bool  # only vLLM's old V0 engine counts swapped requests

    @property
    def is_idle(self) -> bool:
        return not (self.prompt_rate or self.generation_rate)


@dataclass(frozen=True)
class BusySpell:
    """A run of windows that ends when no request is left running."""

    windows: list[Window]
    window_seconds: float

    @property
    def prompt_tokens(self) -> int:
        return round(sum(window.prompt_rate for window in self.windows) * self.window_seconds)

    @property
    def generated_tokens(self) -> int:
        return round(sum(window.generation_rate for window in self.windows) * self.window_seconds)

    @property
    def least_seconds(self) -> float:
        """The time that it surely took. It may have filled next to nothing of its first and last windows."""
        return max(len(self.windows) - 2, 0) * self.window_seconds

    @property
    def is_unfinished(self) -> bool:
        return self.windows[-1].running > 0

    @property
    def most_running(self) -> int:
        return max(window.running for window in self.windows)

    @property
    def is_one_request(self) -> bool:
        """Whether it looks like a lone request, whose prompt is read in the first window or the first two."""
        reads_prompt = [window.prompt_rate > 0 for window in self.windows]
        return self.most_running <= 1 and reads_prompt[0] and not any(reads_prompt[2:])

    @property
    def steady_rate(self) -> float | None:
        """The speed of generation in the windows that were busy from end to end and read no prompt."""
        rates = [
            window.generation_rate
            for previous, window in itertools.pairwise(self.windows)
            if window.running == previous.running and previous.generation_rate and not window.prompt_rate
        ]
        return sum(rates) / len(rates) if any(rates) else None


def read_windows(log: LogText) -> list[list[Window]]:
    """Returns the windows of each of the server's engines."""
    by_engine = defaultdict(list)
    for match in log.find_all(_THROUGHPUT_LINE):
        prompt_rate, generation_rate, running, swapped, waiting = match.groups()
        prefix = log.text[max(0, match.start() - _LONGEST_PREFIX) : match.start()].rpartition("\n")[2]
        window = Window(
            clock=_clock_seconds(prefix),
            prompt_rate=parse_decimal(prompt_rate),
            generation_rate=parse_decimal(generation_rate),
            running=int(running or 0),
            waiting=int(waiting or 0),
            is_from_v0=bool(swapped),
        )
        engine = _ENGINE.search(prefix)
        by_engine[engine[1] if engine else None].append(window)
    return list(by_engine.values())


def _clock_seconds(text: str) -> int | None:
    clock = _CLOCK.search(text)
    if not clock:
        return None
    hours, minutes, seconds = map(int, clock.groups())
    return 3600 * hours + 60 * minutes + seconds


def window_length(log: LogText, windows: list[Window]) -> tuple[float, str]:
    """Returns the seconds of a window, and a phrase that says how they are known."""
    if stated := log.number("VLLM_LOG_STATS_INTERVAL[\"']? ?[=:] ?[\"']?<number>"):
        return stated, "as set by VLLM_LOG_STATS_INTERVAL"

    # Idle windows are not logged, so only the line after a busy one is sure to be the next, unless some were cut.
    gaps: Counter[int] = Counter()
    for window, following in itertools.pairwise(windows):
        gap = _seconds_between(window, following)
        if gap and not window.is_idle and (window.running or following.is_idle):
            gaps[gap] += 1

    default = _V0_WINDOW_SECONDS if windows[0].is_from_v0 else _DEFAULT_WINDOW_SECONDS
    if gaps:
        gap, count = gaps.most_common(1)[0]
        is_reliable = count > 1 or gap < default  # cut lines can only make a gap longer
        if is_reliable and abs(gap - default) > 1:
            return gap, "going by the times of the lines"
    return default, "vLLM's default"


def busy_spells(windows: list[Window], window_seconds: float) -> list[BusySpell]:
    longest_gap = 2 * window_seconds + 1
    groups = [windows[:1]]
    for previous, window in itertools.pairwise(windows):
        gap = _seconds_between(previous, window) or 0
        if previous.running and gap <= longest_gap:
            groups[-1].append(window)
        else:
            groups.append([window])
    return [BusySpell(group, window_seconds) for group in groups if not all(window.is_idle for window in group)]


def _seconds_between(earlier: Window, later: Window) -> int | None:
    if earlier.clock is None or later.clock is None:
        return None
    return (later.clock - earlier.clock) % _DAY_SECONDS

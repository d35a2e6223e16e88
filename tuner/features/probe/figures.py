"""What a probe found, and the arithmetic from replies to figures. Seconds and rates are timed at the client."""

import itertools
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tuner.features.probe.replies import Outcome, Reply
from tuner.measure.batching import Verdict
from tuner.measure.statistics import ratio_range

Round = Sequence[Reply]  # sent together
_REAL_OVERLAP = 0.25  # of a reply's length; less may be one stream's end read together with the next one's start


@dataclass(frozen=True)
class Request:
    """Seconds from the start of its round."""

    first_token_s: float | None
    ended_s: float
    tokens: int
    outcome: Outcome


@dataclass(frozen=True, kw_only=True)
class Level:
    """Some users at once, with prompts of one length. Medians over the rounds, or over the whole replies."""

    users: int
    prompt_tokens: int  # aimed at
    counted_prompt_tokens: int | None  # by the server
    total_s: float
    request_s: float | None
    first_token_s: float | None
    slowest_first_token_s: float | None
    user_tokens_per_s: float | None  # while that user's reply is arriving
    total_tokens_per_s: float  # all generated tokens, over the total time
    gain: float | None  # over one user's total tokens/s
    gain_low: float | None  # the range that the rounds allow; None where neither side was repeated
    gain_high: float | None
    at_once: int | None  # the most replies that were arriving together; None if the streams cannot show it
    streaming_share: float  # of the total time, in which some reply was arriving
    failed: int
    rounds: tuple[tuple[Request, ...], ...]


@dataclass(frozen=True, kw_only=True)
class Stall:
    """What one user's long prompt does to another user."""

    prompt_tokens: int
    pause_s: float | None = None  # the longest gap in a reply that was under way
    usual_gap_s: float | None = None  # in that reply, before the long prompt was sent
    cuts_off: bool = False  # that reply
    queued: bool = False  # the long prompt was answered only after that reply had ended
    wait_s: float | None = None  # for the first token of a short request sent just after the long one
    usual_wait_s: float | None = None


@dataclass(frozen=True)
class Finding:
    id: str
    text: str
    level: Literal["answer", "caveat"] = "answer"


@dataclass(frozen=True, kw_only=True)
class ProbeReport:
    url: str  # without credentials
    model: str
    verdict: Verdict | None  # None without enough whole replies
    headline: str
    findings: tuple[Finding, ...]
    levels: tuple[Level, ...]
    stall: Stall | None
    requests_sent: int
    max_requests: int
    tokens_counted_by: Literal["server", "stream"]  # a stream's pieces are taken for a token each


def median(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None


def whole(rounds: Iterable[Round]) -> list[Reply]:
    return [reply for each in rounds for reply in each if reply.outcome == "ok"]


def make_level(prompt_tokens: int, rounds: Sequence[Round], alone: Sequence[Round], is_streamed: bool) -> Level:
    """`alone` are the rounds of one user with such a prompt."""
    replies, users = whole(rounds), len(rounds[0])
    rates = [_throughput(each) for each in _cleanest(rounds)]
    bases = [_throughput([reply]) for reply in whole(alone) if reply.tokens]
    gain_range = ratio_range(rates, bases) if users > 1 else None
    counted = median(reply.prompt_tokens for reply in replies)
    waits = [[r.arrivals[0] - r.sent for r in whole([each]) if r.arrivals and is_streamed] for each in rounds]
    overlaps = [_overlap(each) for each in rounds]
    return Level(
        users=users,
        prompt_tokens=prompt_tokens,
        counted_prompt_tokens=round(counted) if counted else None,
        total_s=statistics.median(map(_seconds, _cleanest(rounds))),
        request_s=median(reply.seconds for reply in replies),
        first_token_s=median(itertools.chain(*waits)),
        slowest_first_token_s=median(max(each, default=None) for each in waits),
        user_tokens_per_s=median(reply.rate for reply in replies) if is_streamed else None,
        total_tokens_per_s=statistics.median(rates),
        gain=statistics.median(rates) / statistics.median(bases) if bases else None,
        gain_low=gain_range[0] if gain_range else None,
        gain_high=gain_range[1] if gain_range else None,
        at_once=(max(most for most, _ in overlaps) or None) if is_streamed else None,
        streaming_share=statistics.fmean(share for _, share in overlaps),
        failed=users * len(rounds) - len(replies),
        rounds=tuple(map(_requests, rounds)),
    )


def _cleanest(rounds: Sequence[Round]) -> list[Round]:
    """A round with failures did less work, so it counts only where there is no better one."""
    most = max(len(whole([each])) for each in rounds)
    return [each for each in rounds if len(whole([each])) == most]


def _seconds(replies: Round) -> float:
    return max(reply.ended for reply in replies) - min(reply.sent for reply in replies)


def _throughput(replies: Round) -> float:
    return sum(reply.tokens for reply in replies) / _seconds(replies)


def _requests(replies: Round) -> tuple[Request, ...]:
    start = min(reply.sent for reply in replies)
    return tuple(
        Request(reply.arrivals[0] - start if reply.arrivals else None, reply.ended - start, reply.tokens, reply.outcome)
        for reply in replies
    )


def _overlap(replies: Round) -> tuple[int, float]:
    """The most replies that were arriving together, and the share of the round in which any was."""
    streams = [reply for reply in replies if reply.streaming_seconds]
    edges = sorted(edge for reply in streams for edge in ((reply.arrivals[0], 1), (reply.arrivals[-1], -1)))
    seconds_with = [0.0] * (len(streams) + 1)
    open_now = 0
    for (at, change), (until, _) in itertools.pairwise(edges):
        open_now += change
        seconds_with[open_now] += until - at
    least = _REAL_OVERLAP * (median(reply.streaming_seconds for reply in whole([streams])) or _seconds(replies))
    most = max((count for count in range(1, len(streams) + 1) if sum(seconds_with[count:]) >= least), default=0)
    return most, sum(seconds_with[1:]) / _seconds(replies)


def make_stall(prompt_tokens: int, pause: Round | None, wait: Round | None, usual_wait: float | None) -> Stall | None:
    """Each round is the other user's reply, and then the long prompt's, which must have been read."""
    stall = unknown = Stall(prompt_tokens=prompt_tokens)
    if pause and len(pause) == 2 and pause[1].arrivals:
        listener, long = pause
        gaps = list(itertools.pairwise(listener.arrivals))
        before = [end - start for start, end in gaps if end <= long.sent]
        during = [end - start for start, end in gaps if end > long.sent and start < long.arrivals[0]]
        if listener.outcome == "cut off":
            stall = replace(stall, cuts_off=True)
        elif listener.outcome == "ok" and before and during:
            queued = listener.arrivals[-1] < long.arrivals[0]
            stall = replace(stall, pause_s=max(during), usual_gap_s=statistics.fmean(before), queued=queued)
    if wait and wait[0].arrivals and wait[1].outcome in ("ok", "cut off"):
        stall = replace(stall, wait_s=wait[0].first_token_seconds, usual_wait_s=usual_wait)
    return None if stall == unknown else stall

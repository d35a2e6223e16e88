"""What a probe found, and the arithmetic from replies to figures. Seconds and rates are timed at the client."""

import itertools
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from typing import Literal

from tuner.features.probe.replies import Outcome, Reply
from tuner.features.probe.triton.figures import TritonFigures
from tuner.measure.batching import Verdict
from tuner.measure.statistics import ratio_range

# The replies to requests that were sent together.
Round = Sequence[Reply]
# Replies overlap only if they do for this share of their length. Less may be one stream's end that was read
# together with the next one's start.
_LEAST_OVERLAP_SHARE = 0.25


@dataclass(frozen=True)
class Request:
    """One request in a report. Its times are seconds from the start of its round."""

    first_token_s: float | None
    ended_s: float
    tokens: int
    outcome: Outcome


@dataclass(frozen=True, kw_only=True)
class Level:
    """The figures for one number of users and one length of prompt, as medians over rounds or successful replies."""

    users: int
    prompt_tokens: int  # the length that was aimed at
    counted_prompt_tokens: int | None  # the length as the server counts it
    total_s: float
    request_s: float | None
    first_token_s: float | None
    slowest_first_token_s: float | None
    user_tokens_per_s: float | None  # while that user's reply is arriving
    total_tokens_per_s: float  # all generated tokens, over the total time
    gain: float | None  # total_tokens_per_s, over that of one user
    gain_low: float | None  # the range that the rounds allow; None where neither side was repeated
    gain_high: float | None
    at_once: int | None  # the most replies that were arriving together; None if the streams cannot show it
    streaming_share: float  # the share of the total time in which some reply was arriving
    failed: int
    rounds: tuple[tuple[Request, ...], ...]


@dataclass(frozen=True, kw_only=True)
class Stall:
    """What one user's long prompt does to another user."""

    prompt_tokens: int
    pause_s: float | None = None  # the longest gap in a reply that was under way
    usual_gap_s: float | None = None  # the mean gap in that reply before the long prompt was sent
    cuts_off: bool = False  # whether the long prompt ended that reply
    queued: bool = False  # whether the long prompt was answered only after that reply had ended
    wait_s: float | None = None  # the wait for the first token of a short request sent just after the long one
    usual_wait_s: float | None = None  # the same wait on an idle server


@dataclass(frozen=True)
class Finding:
    """A few sentences of a report. `id` names their kind, for programs that read it."""

    id: str
    text: str
    level: Literal["answer", "caveat"] = "answer"


@dataclass(frozen=True, kw_only=True)
class ProbeReport:
    """What probe() found.

    Attributes:
        url: The API's address, without credentials.
        model: The model that was asked.
        verdict: "batched", "partly batched" or "serial", or None if too few replies came whole.
        headline: The verdict in a sentence.
        findings: The evidence and the caveats, in words.
        levels: The figures for each length of prompt and number of users, rising in that order. It is empty for
            Triton's own protocol.
        stall: What a long prompt does to another user, if that could be timed.
        requests_sent: The number of requests, counting warm-ups and retries.
        max_requests: The cap on that number.
        tokens_counted_by: "server", or "stream" where each streamed piece was taken for one token. It is None for
            Triton's own protocol.
        triton: The configuration, the figures and the causes, if the server spoke Triton's own protocol.
    """

    url: str
    model: str
    verdict: Verdict | None
    headline: str
    findings: tuple[Finding, ...]
    levels: tuple[Level, ...] = ()
    stall: Stall | None = None
    requests_sent: int
    max_requests: int
    tokens_counted_by: Literal["server", "stream"] | None = None
    triton: TritonFigures | None = None


@dataclass(frozen=True)
class Progress:
    """The step that comes next, in words, and the report so far. At the end, `doing` is empty."""

    doing: str
    report: ProbeReport


def median(values: Iterable[float | None]) -> float | None:
    """Return the median of the values that are known, or None if none is."""
    known = [value for value in values if value is not None]
    return statistics.median(known) if known else None


def successful(*rounds: Round) -> list[Reply]:
    """Return the replies of these rounds that came whole."""
    return [reply for replies in rounds for reply in replies if reply.outcome == "ok"]


def make_level(
    prompt_tokens: int, rounds: Sequence[Round], single_user_rounds: Sequence[Round], is_streamed: bool
) -> Level:
    """Return the figures of `rounds`. The gain is over `single_user_rounds`, whose prompts were as long."""
    users = len(rounds[0])
    replies = successful(*rounds)
    best_rounds = _with_fewest_failures(rounds)
    throughputs = [_throughput(each) for each in best_rounds]
    single_user_throughputs = [_throughput([reply]) for reply in successful(*single_user_rounds) if reply.tokens]
    gain = None
    if single_user_throughputs:
        gain = statistics.median(throughputs) / statistics.median(single_user_throughputs)
    gain_range = ratio_range(throughputs, single_user_throughputs) if users > 1 else None

    counted_prompt_tokens = median(reply.prompt_tokens for reply in replies)
    first_token_waits = [_first_token_waits(each) for each in rounds] if is_streamed else []
    most_at_once = max(_most_at_once(each) for each in rounds) if is_streamed else 0
    return Level(
        users=users,
        prompt_tokens=prompt_tokens,
        counted_prompt_tokens=round(counted_prompt_tokens) if counted_prompt_tokens else None,
        total_s=statistics.median(_duration(each) for each in best_rounds),
        request_s=median(reply.seconds for reply in replies),
        first_token_s=median(itertools.chain.from_iterable(first_token_waits)),
        slowest_first_token_s=median(max(waits, default=None) for waits in first_token_waits),
        user_tokens_per_s=median(reply.rate for reply in replies) if is_streamed else None,
        total_tokens_per_s=statistics.median(throughputs),
        gain=gain,
        gain_low=gain_range[0] if gain_range else None,
        gain_high=gain_range[1] if gain_range else None,
        at_once=most_at_once or None,
        streaming_share=statistics.fmean(_streaming_share(each) for each in rounds),
        failed=users * len(rounds) - len(replies),
        rounds=tuple(_requests(each) for each in rounds),
    )


def make_stall(
    prompt_tokens: int, pause_round: Round | None, wait_round: Round | None, usual_wait: float | None
) -> Stall | None:
    """Return what the two rounds show, or None. Each has the other user's reply, and then the long prompt's."""
    nothing_known = Stall(prompt_tokens=prompt_tokens)
    stall = nothing_known
    # A round counts only if the server has read the long prompt.
    if pause_round and len(pause_round) == 2 and pause_round[1].arrivals:
        stall = _with_pause(stall, *pause_round)
    if wait_round:
        newcomer, long_reply = wait_round
        if newcomer.arrivals and long_reply.outcome in ("ok", "cut off"):
            stall = replace(stall, wait_s=newcomer.first_token_seconds, usual_wait_s=usual_wait)
    return None if stall == nothing_known else stall


def _with_pause(stall: Stall, interrupted: Reply, long_reply: Reply) -> Stall:
    if interrupted.outcome == "cut off":
        return replace(stall, cuts_off=True)
    reading_began = long_reply.sent
    reading_ended = long_reply.arrivals[0]
    gaps = list(itertools.pairwise(interrupted.arrivals))
    gaps_before = [end - start for start, end in gaps if end <= reading_began]
    gaps_during = [end - start for start, end in gaps if end > reading_began and start < reading_ended]
    if interrupted.outcome != "ok" or not gaps_before or not gaps_during:
        return stall
    queued = interrupted.arrivals[-1] < reading_ended
    return replace(stall, pause_s=max(gaps_during), usual_gap_s=statistics.fmean(gaps_before), queued=queued)


def _with_fewest_failures(rounds: Sequence[Round]) -> list[Round]:
    """A round with failures did less work, so it counts only where there is no better one."""
    most_successes = max(len(successful(each)) for each in rounds)
    return [each for each in rounds if len(successful(each)) == most_successes]


def _duration(replies: Round) -> float:
    return max(reply.ended for reply in replies) - min(reply.sent for reply in replies)


def _throughput(replies: Round) -> float:
    return sum(reply.tokens for reply in replies) / _duration(replies)


def _first_token_waits(replies: Round) -> list[float]:
    return [reply.arrivals[0] - reply.sent for reply in successful(replies) if reply.arrivals]


def _requests(replies: Round) -> tuple[Request, ...]:
    start = min(reply.sent for reply in replies)
    requests = []
    for reply in replies:
        first_token = reply.arrivals[0] - start if reply.arrivals else None
        requests.append(Request(first_token, reply.ended - start, reply.tokens, reply.outcome))
    return tuple(requests)


def _seconds_with_streams(replies: Round, at_least: int) -> float:
    """Return the time during which at least that many of the replies were arriving."""
    changes = []
    for reply in replies:
        if reply.streaming_seconds:
            changes += [(reply.arrivals[0], +1), (reply.arrivals[-1], -1)]
    seconds = 0.0
    open_streams = 0
    for (time, change), (next_time, _) in itertools.pairwise(sorted(changes)):
        open_streams += change
        if open_streams >= at_least:
            seconds += next_time - time
    return seconds


def _streaming_share(replies: Round) -> float:
    return _seconds_with_streams(replies, at_least=1) / _duration(replies)


def _most_at_once(replies: Round) -> int:
    """Return the most replies that were arriving together for long enough to count."""
    streams = [reply for reply in replies if reply.streaming_seconds]
    usual_length = median(reply.streaming_seconds for reply in successful(streams)) or _duration(replies)
    for count in range(len(streams), 0, -1):
        if _seconds_with_streams(streams, at_least=count) >= _LEAST_OVERLAP_SHARE * usual_length:
            return count
    return 0

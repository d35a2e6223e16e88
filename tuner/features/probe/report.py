"""A probe's replies so far, made into its report."""

import collections
from collections.abc import Iterator, Mapping, Sequence

from tuner.features.probe.client import Client
from tuner.features.probe.figures import (
    Finding,
    Level,
    ProbeReport,
    Round,
    Stall,
    make_level,
    make_stall,
    median,
    whole,
)
from tuner.features.probe.judgement import judge, stall_findings
from tuner.features.probe.opening import failure_text
from tuner.features.probe.plan import Step
from tuner.features.probe.replies import Reply

_LEAST_STREAMING = 0.05  # of a request's time. With less, something between us and the model holds the text back
_MOST_FAILURES_NAMED = 3


def make_report(client: Client, done: Sequence[tuple[Step, Round]], caveats: Sequence[Finding]) -> ProbeReport:
    together: dict[tuple[int, int], list[Round]] = collections.defaultdict(list)
    for step, replies in done:
        if step.kind == "together":
            together[step.prompt_tokens, step.users].append(replies)
    short = min((length for length, _ in together), default=0)
    shares = (reply.streaming_seconds / reply.seconds for reply in whole(together.get((short, 1), ())))
    is_streamed = (median(shares) or 0) >= _LEAST_STREAMING
    levels = [
        make_level(length, rounds, together.get((length, 1), ()), is_streamed)
        for (length, _), rounds in sorted(together.items(), key=lambda item: item[0])
    ]
    verdict, headline, findings = judge([level for level in levels if level.prompt_tokens == short])
    stall = _stall({step.kind: (step, replies) for step, replies in done}, levels) if is_streamed else None
    replies = whole(replies for _, replies in done)
    is_counted = 2 * sum(bool(reply.counted_tokens) for reply in replies) > len(replies)
    findings += [*(stall_findings(stall) if stall else ()), *_failures(client, done), *caveats]
    findings += _doubts(replies, is_streamed, is_counted) if replies else ()
    return ProbeReport(
        url=client.address.shown,
        model=client.address.clean(client.model),
        verdict=verdict,
        headline=headline,
        findings=tuple(findings),
        levels=tuple(levels),
        stall=stall,
        requests_sent=client.sent,
        max_requests=client.cap,
        tokens_counted_by="server" if is_counted else "stream",
    )


def _stall(by_kind: Mapping[str, tuple[Step, Round]], levels: Sequence[Level]) -> Stall | None:
    (step, pause), (other, wait) = (by_kind.get(kind, (None, None)) for kind in ("pause", "wait"))
    step = step or other
    return make_stall(step.prompt_tokens, pause, wait, levels[0].first_token_s) if step else None


def _failures(client: Client, done: Sequence[tuple[Step, Round]]) -> Iterator[Finding]:
    replies = [reply for _, each in done for reply in each]
    kinds: dict[tuple[str, int], list[Reply]] = collections.defaultdict(list)
    for reply in replies:
        if reply.outcome != "ok":
            kinds[reply.outcome, reply.status].append(reply)
    if kinds:
        commonest = sorted(kinds.values(), key=len, reverse=True)
        named = ", ".join(f"{len(each)} {failure_text(client, each[0])}" for each in commonest[:_MOST_FAILURES_NAMED])
        text = f"{sum(map(len, commonest))} of {len(replies)} timed requests failed: {named}."
        yield Finding("failures", f"{text} Times per request leave them out.", "caveat")


def _doubts(replies: Sequence[Reply], is_streamed: bool, is_counted: bool) -> Iterator[Finding]:
    if not is_streamed:
        text = (
            "The text did not arrive bit by bit, so first tokens, speeds per user and stalls cannot be timed. A proxy "
            "may be buffering it, or the replies are too short (--gen-tokens)."
        )
        yield Finding("not-streamed", text, "caveat")
    if not is_counted:
        text = (
            "The server gives no token counts. Each streamed piece is counted as one token, which may understate the "
            "rates, and prompt lengths are estimates."
        )
        yield Finding("no-usage", text, "caveat")
    if early := sum(reply.finish_reason != "length" and reply.tokens < reply.asked_tokens / 2 for reply in replies):
        text = f"{early} of {len(replies)} replies ended early. Rates use the tokens that came, but the gain is rough."
        yield Finding("early-ends", text, "caveat")
    # A chat template's opening is the same in every prompt, so the shortest prompt's worth may be reused.
    shortest = min(reply.prompt_tokens or 0 for reply in replies)
    if (cached := max(reply.cached_tokens or 0 for reply in replies)) > shortest > 0:
        text = f"The server says that it had {cached:,} tokens of a new prompt cached, so first tokens may be early."
        yield Finding("cached", text, "caveat")

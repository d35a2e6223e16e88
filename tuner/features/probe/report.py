"""A probe's replies so far, made into its report."""

import collections
from collections.abc import Iterator, Sequence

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
    successful,
)
from tuner.features.probe.judgement import judge, stall_findings
from tuner.features.probe.plan import Step
from tuner.features.probe.replies import Reply
from tuner.features.probe.warm_up import failure_text

# If text arrives during less than this share of a request, something between us and the model holds it back.
_LEAST_STREAMING_SHARE = 0.05
_MOST_FAILURES_NAMED = 3


def make_report(client: Client, rounds: Sequence[tuple[Step, Round]], caveats: Sequence[Finding]) -> ProbeReport:
    """Return the report on the steps that have been run, each of which comes with its replies."""
    by_length_and_users: dict[tuple[int, int], list[Round]] = collections.defaultdict(list)
    for step, replies in rounds:
        if step.kind == "together":
            by_length_and_users[step.prompt_tokens, step.users].append(replies)
    shortest = min((length for length, _ in by_length_and_users), default=0)
    is_streamed = _is_streamed(successful(*by_length_and_users.get((shortest, 1), ())))
    levels = []
    for length, users in sorted(by_length_and_users):
        single_user_rounds = by_length_and_users.get((length, 1), ())
        levels.append(make_level(length, by_length_and_users[length, users], single_user_rounds, is_streamed))

    all_replies = [reply for _, replies in rounds for reply in replies]
    good_replies = successful(all_replies)
    counted_replies = [reply for reply in good_replies if reply.counted_tokens]
    is_counted = len(counted_replies) > len(good_replies) / 2
    stall = _stall(rounds, levels) if is_streamed else None

    verdict, headline, findings = judge([level for level in levels if level.prompt_tokens == shortest])
    if stall:
        findings += stall_findings(stall)
    findings += failure_findings(client, all_replies)
    findings += caveats
    if good_replies:
        findings += _accuracy_caveats(good_replies, is_streamed, is_counted)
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


def _is_streamed(replies: Sequence[Reply]) -> bool:
    share = median(reply.streaming_seconds / reply.seconds for reply in replies)
    return share is not None and share >= _LEAST_STREAMING_SHARE


def _stall(rounds: Sequence[tuple[Step, Round]], levels: Sequence[Level]) -> Stall | None:
    long_prompt_steps = [step for step, _ in rounds if step.kind != "together"]
    if not long_prompt_steps:
        return None
    by_kind = {step.kind: replies for step, replies in rounds}
    usual_wait = levels[0].first_token_s
    return make_stall(long_prompt_steps[0].prompt_tokens, by_kind.get("pause"), by_kind.get("wait"), usual_wait)


def failure_findings(client: Client, replies: Sequence[Reply]) -> Iterator[Finding]:
    """Yield one finding on the timed requests that failed, if any did."""
    failures = [reply for reply in replies if reply.outcome != "ok"]
    if not failures:
        return
    by_kind: dict[tuple[str, int], list[Reply]] = collections.defaultdict(list)
    for reply in failures:
        by_kind[reply.outcome, reply.status].append(reply)
    commonest = sorted(by_kind.values(), key=len, reverse=True)[:_MOST_FAILURES_NAMED]
    named = ", ".join(f"{len(group)} {failure_text(client, group[0])}" for group in commonest)
    text = f"{len(failures)} of {len(replies)} timed requests failed: {named}. Times per request leave them out."
    yield Finding("failures", text, "caveat")


def _accuracy_caveats(replies: Sequence[Reply], is_streamed: bool, is_counted: bool) -> Iterator[Finding]:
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

    early = sum(reply.finish_reason != "length" and reply.tokens < reply.asked_tokens / 2 for reply in replies)
    if early:
        text = f"{early} of {len(replies)} replies ended early. Rates use the tokens that came, but the gain is rough."
        yield Finding("early-ends", text, "caveat")

    # A chat template's opening is the same in every prompt, so as many tokens as the shortest has may be reused.
    shortest = min(reply.prompt_tokens or 0 for reply in replies)
    cached = max(reply.cached_tokens or 0 for reply in replies)
    if cached > shortest > 0:
        text = f"The server says that it had {cached:,} tokens of a new prompt cached, so first tokens may be early."
        yield Finding("cached", text, "caveat")

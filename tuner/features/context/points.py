"""A point's command and speeds, from the trials of its own length and of the others."""

import statistics
from collections.abc import Sequence
from dataclasses import replace

from tuner.predict.physics import Physics, Segment
from tuner.predict.request_times import segment_of
from tuner.predict.speed_model import PHASES
from tuner.records.jobs import ContextPoint
from tuner.records.trials import Phase, Timing, speed_without_luck
from tuner.search.state import SearchState
from tuner.sessions.session import Session

# This is a share of the last reply's depth. The speed of a shallower reply would be more predicted than measured.
_NEAR_THE_END = 0.85


def point_from(point: ContextPoint, session: Session, state: SearchState) -> ContextPoint:
    """Return the point with its session's command, and with the speeds of its last request if the context was full."""
    result = session.result
    assert result
    (request,) = session.setup.workload.requests
    point = replace(
        point,
        config=result.config,
        argv=result.argv,
        environment=session.environment,
        request=request,
        filled=result.proved_tokens,
        verified=result.verified,
        weights_in_ram=Physics.of(session.setup).describe(Segment(result.config, "tg", 1, 0)).offloaded,
    )
    prompts = _timings_at_the_end(session, "pp")
    if not prompts:
        return replace(point, basis="predicted")
    reply = _timings_at_the_end(session, "tg")[-1]
    runs = [[prompt, reply] for prompt in prompts]
    # A stall can only slow a timing, so the median leans to the faster one.
    pp = statistics.median_high(speeds.pp for speeds in state.objective.speeds_of_runs(result.config, runs))
    return replace(point, basis="measured", pp=pp, tg=reply.tokens / reply.seconds)


def updated(point: ContextPoint, state: SearchState, sessions: Sequence[Session]) -> ContextPoint:
    """Return the point in the light of all lengths so far, from which `state` has learnt."""
    if not (point.config and point.request):
        return point
    if point.basis == "predicted":
        segments = [segment_of(point.config, point.request, phase) for phase in PHASES]
        pp, tg = (segment.tokens / state.model.forecast([segment]).seconds.item() for segment in segments)
        return replace(point, pp=pp, tg=tg)

    speculation_of = state.model.acceptance.speculation
    speculation = speculation_of(point.config)
    if speculation.ngram_length:  # What a reply happens to repeat decides its speed, so a median would pick luck.
        return point
    (own,) = (session for session in sessions if session.id == point.session)
    replies = _timings_at_the_end(own, "tg")
    if own.config != point.config or not replies:  # The user has since resumed that session.
        return point
    replies = [reply for reply in replies if reply.depth >= _NEAR_THE_END * replies[-1].depth]
    alike = [trial for each in sessions for trial in each.trials if speculation_of(trial.config) == speculation]
    segments = [Segment(point.config, "tg", 1, reply.depth + reply.tokens // 2) for reply in replies]
    token_seconds = state.model.forecast(segments).seconds
    to_last_depth = token_seconds / token_seconds[-1]
    speeds = [speed_without_luck(reply, alike) * scale for reply, scale in zip(replies, to_last_depth, strict=True)]
    return replace(point, tg=float(statistics.median_high(speeds)))


def _timings_at_the_end(session: Session, phase: Phase) -> list[Timing]:
    """Return the timings that stand for the request, from the trial that filled the context with the result."""
    result = session.result
    if not (result and result.full_depth):
        return []
    proofs = [trial for trial in session.trials if trial.role == "proof" and trial.outcome == "ok"]
    fills = [trial for trial in proofs if trial.config == result.config]
    if not fills or fills[-1].depth != result.proved_tokens:
        return []
    timings = [timing for timing in fills[-1].timings if timing.request is not None]
    # The fill's first prompt and its reply stand for the request too, but they ran in an almost empty context.
    depths = [timing.depth for timing in timings if timing.phase == "pp"]
    least_depth = min(depths[1:], default=0)
    return [timing for timing in timings if timing.phase == phase and timing.depth >= least_depth]

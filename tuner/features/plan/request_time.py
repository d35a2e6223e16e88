"""A request's time against the length of its prompt, in three parts.

Overhead is the part of reading that a shorter prompt does not shorten: a pass reads every weight, or sends it to the
GPU, however few its tokens. It is where the line through two very short prompts meets zero.
"""

import math
from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tuner.core.estimate import SIGMAS, Estimate
from tuner.core.knobs import Config
from tuner.core.workload import Request
from tuner.features.plan.calibration import Source
from tuner.features.plan.figures import Part, RequestTimes, TimedRequest
from tuner.features.plan.levers import levers, verdict
from tuner.features.plan.situation import Situation
from tuner.features.plan.sizing import Layout, Sizer
from tuner.features.plan.speed import Speedometer
from tuner.features.plan.what_if import WhatIf
from tuner.features.plan.words import basis

_SHORT = 32  # the shortest prompt that llama.cpp reads as it reads long ones
_POINTS = 16


def request_times(situation: Situation, sizer: Sizer, speedometer: Speedometer) -> RequestTimes:
    """For the workload's first request, under the command that a session found for it if there is one."""
    request, tuned_in = sizer.setup.workload.requests[0], None
    if tuned := _tuned(situation, request, speedometer.sources):
        sizer, tuned_in = tuned
    layout = sizer.lay_out()
    setup, config = layout.setup, layout.config
    longest = max(request.prompt, setup.workload.ctx - request.cached - request.gen)
    lengths = _lengths(request.prompt, longest)

    requests = [replace(request, prompt=length) for length in (*lengths, 1, _SHORT, 2 * _SHORT)]
    reading = speedometer.times(setup, config, "pp", requests)
    writing = speedometer.times(setup, config, "tg", requests[: len(lengths)])
    one, short, twice = reading.seconds[-3:].tolist()
    overhead = max(one, 2 * short - twice)

    def timed(index: int) -> TimedRequest:
        read, written = float(reading.seconds[index]), float(writing.seconds[index])
        parts: dict[Part, float] = {
            "overhead": min(read, overhead),
            "prompt": max(0.0, read - overhead),
            "generation": written,
        }
        variance = float(reading.covariance[index, index] + writing.covariance[index, index])
        seconds = read + written
        return TimedRequest(lengths[index], parts, Estimate.log_normal(seconds, math.sqrt(variance) / seconds))

    curve, at = [timed(index) for index in range(len(lengths))], lengths.index(request.prompt)
    asked = curve[at]
    dominant = max(asked.parts, key=asked.parts.__getitem__)
    doubt = math.hypot(*(math.sqrt(max(0, t.covariance[at, at])) / t.seconds[at] for t in (reading, writing)))
    rival = (
        max(asked.parts["prompt"], asked.parts["overhead"]) if dominant == "generation" else asked.parts["generation"]
    )
    is_sure = asked.parts[dominant] > rival * math.exp(SIGMAS * doubt)
    is_calibrated = reading.is_calibrated or writing.is_calibrated
    sessions = tuple(source.session.id for source in speedometer.sources) if is_calibrated else ()
    even_at = _even_at(curve)
    return RequestTimes(
        request=request,
        ctx=setup.workload.ctx,
        argv=layout.argv,
        tuned_in=tuned_in,
        sessions=sessions,
        asked=asked,
        by_prompt=tuple(curve),
        measured=tuple(sorted(_measured(situation, layout, request, speedometer.sources, longest))),
        dominant=dominant,
        is_sure=is_sure,
        even_at=even_at,
        verdict=verdict(setup.workload, asked, curve[0], dominant, is_sure, even_at),
        levers=tuple(levers(sizer, speedometer, request, may_retune=tuned_in is None)),
        basis=basis(layout, speedometer, situation.what_if, sessions),
    )


def _lengths(asked: int, longest: int) -> list[int]:
    """Round ones, up to the end of the context."""
    step = min(n * 10**power for power in range(8) for n in (1, 2, 5) if n * 10**power * _POINTS >= longest)
    short = (n for n in (_SHORT, 100, 1000) if n < min(step, longest))
    return sorted({1, max(1, asked // 10), asked, longest, *short, *range(step, longest, step)})


def _even_at(curve: Sequence[TimedRequest]) -> int | None:
    excess = [each.parts["prompt"] + each.parts["overhead"] - each.parts["generation"] for each in curve]
    index = next((index for index, seconds in enumerate(excess) if seconds >= 0), None)
    if not index:
        return None
    around = slice(index - 1, index + 1)
    return round(float(np.interp(0, excess[around], [each.prompt_tokens for each in curve[around]])))


def _tuned(situation: Situation, request: Request, sources: Sequence[Source]) -> tuple[Sizer, str] | None:
    asked = situation.setup
    if situation.what_if != WhatIf() or asked.options.fixed_flags or asked.options.command:
        return None
    for source in sources:
        session, workload = source.session, source.session.setup.workload
        holds = asked.options.ctx in (None, workload.ctx) and request.length <= workload.ctx
        if source.same_model and session.result and holds and workload.users == asked.workload.users:
            ran = (trial.effective for trial in session.trials if trial.config == session.result.config)
            # A plan's command does not insist on the session's key, so it must not have the session's address either.
            fixed = replace(session.setup.fixed, pinned=next(ran, session.result.config), export_only=())
            setup = replace(asked, fixed=fixed, workload=replace(workload, requests=asked.workload.requests))
            return Sizer(setup, bool(setup.engine.devices)), session.id
    return None


def _measured(
    situation: Situation, layout: Layout, request: Request, sources: Sequence[Source], longest: int
) -> Iterator[tuple[int, float]]:
    """A trial reads its prompt in steps, so its timings add up to those of ever longer prompts."""
    if request.cached or replace(situation.what_if, ram_gib=None) != WhatIf():
        return
    for source in sources:
        if not source.same_model or source.session.setup.workload.users != layout.setup.workload.users:
            continue
        for trial in source.trials:
            tokens, seconds = 0, 0.0
            for timing in trial.timings if trial.outcome == "ok" and _alike(trial.effective, layout.config) else ():
                if timing.phase == "pp" and timing.depth <= 1.25 * tokens + 1 and tokens + timing.tokens <= longest:
                    tokens, seconds = tokens + timing.tokens, seconds + timing.seconds
                    yield tokens, seconds


def _alike(one: Config, other: Config) -> bool:
    """-t does not move a prompt."""
    return replace(one, threads=None) == replace(other, threads=None)

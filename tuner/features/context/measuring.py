"""Tuning each length of context, timing it as full as the time allows, and proving the longest that keeps a speed."""

import math
import time
from collections.abc import Generator
from dataclasses import replace
from pathlib import Path

from tuner.core.control import Control
from tuner.core.errors import InputError
from tuner.core.knobs import Config
from tuner.core.options import Options
from tuner.core.text import printable
from tuner.core.workload import PRESETS
from tuner.engines.first_launch import Stopped
from tuner.events import Notice
from tuner.features.context.lengths import keeps_floors, lengths_up_to, next_towards_longest, unfilled_longest
from tuner.features.context.one_length import Fill, PointStages, clearly_better_lesson
from tuner.features.context.points import point_from, updated
from tuner.features.context.wording import headline_of, length_text, notes_of
from tuner.llamacpp.context_size import longest_context, workload_for
from tuner.llamacpp.file_paths import locate_model
from tuner.models.model import open_model
from tuner.records.jobs import PLAIN_CACHE, QUANTISED_CACHE, ContextCurve, ContextPoint, Progress
from tuner.records.setup import Setup
from tuner.sessions.jobs import load_job_as, timestamp
from tuner.sessions.lock import sole_run
from tuner.sessions.session import Session
from tuner.sessions.store import Store, new_id
from tuner.tuning.job_options import cache_types_in, require_budget, saveable, with_cache
from tuner.tuning.job_run import JobRun, Work
from tuner.tuning.lessons import timings_only
from tuner.tuning.runs import prepare_in_time

USUAL_SECONDS = 545
_USUAL_LONGEST = 131072
_HARD_LIMIT = 4  # times its share of a budget, for a point whose trials take far longer than expected
_PROOF_SHARE = 0.4  # of a budget, which is kept for proving the longest context
_LEAST_DEEP_FILL_SHARE = 0.15  # of the curve's time, since a prediction needs timings from some depth
_SECOND_TRY_SECONDS = 15  # for the trials of a length that gets another's setting, before it is filled again
_MOST_PROOFS = 4
_MOST_ADDED = 8  # points between the lengths of the curve
_ADDED_POINT_SECONDS = 25
_SPARE_TOKENS = 32  # between the end of the timed request and the end of the context


def context_curve(
    options: Options, control: Control | None = None, began: float | None = None
) -> Generator[Notice | Progress | ContextCurve, None, None]:
    """Measure speed against context length, each length with its own best command and its own session.

    Args:
        options: `ctx` is the longest context to try, which is 128k by default. With `min_tg` or `min_pp`, the longest
            context that keeps those speeds when full is found and proved. `allow_cache_quantisation` adds a curve for
            a q8_0 cache. The budget is for the whole job.
        control: Stops or pauses the job from another thread.
        began: The `time.monotonic()` from which the budget counts.

    Yields:
        Notices, progress, and a `ContextCurve` after each point. The last item is the result, which is saved.

    Raises:
        InputError: For bad input, before anything is measured.
    """
    options = saveable(options)
    if options.cached_tokens is not None:
        raise InputError("Each request is timed at the end of its context, so the cached tokens cannot be given.")
    model = open_model(options.model or (locate_model(options.command) if options.command else ""))
    workload_for(options, model)  # This refuses a context that the model does not allow.
    longest = options.ctx or min(longest_context(options, model) or _USUAL_LONGEST, _USUAL_LONGEST)
    own_cache = "/".join(dict.fromkeys(cache_types_in(options)))
    caches = [own_cache]
    if options.allow_cache_quantisation and own_cache == PLAIN_CACHE:
        caches.append(QUANTISED_CACHE)
    request_tokens = (options.prompt_tokens or 0) + (options.gen_tokens or 0)
    job = ContextCurve(
        id=new_id(),
        created=timestamp(),
        name=printable(Path(model.path).stem),
        options=replace(options, model=model.path, ctx=longest, budget=None),
        points=tuple(
            ContextPoint(ctx=ctx, cache_type=cache)
            for ctx in lengths_up_to(longest, request_tokens)
            for cache in caches
        ),
    )
    yield from _run(job, control, options.budget, began)


def resume_context_curve(
    job_id: str, control: Control | None = None, budget: float | None = None, began: float | None = None
) -> Generator[Notice | Progress | ContextCurve, None, None]:
    """Go on where the saved context curve `job_id` stopped. `budget` is for this run alone."""
    job = load_job_as(job_id, ContextCurve)
    if job.status == "finished":
        yield job
    else:
        yield from _run(job, control, budget, began)


def _run(
    job: ContextCurve, control: Control | None, budget: float | None, began: float | None
) -> Work[ContextCurve, None]:
    began = began or time.monotonic()
    require_budget(budget)
    with sole_run():
        yield from _Measuring(JobRun(job, control or Control(), budget, began)).work()


class _Measuring:
    def __init__(self, run: JobRun[ContextCurve]) -> None:
        self._run = run
        self._has_floor = bool(run.job.options.min_pp or run.job.options.min_tg)

    def work(self) -> Work[ContextCurve, None]:
        run = self._run
        options = run.job.options
        # Options that not even the shortest context can run with are refused here, before anything is saved.
        first = self._setup_for(run.job.points[0])
        points = tuple(replace(point, problem="") for point in run.job.points)
        yield run.update(points=points, has_gpu=bool(first.engine.devices) and not options.cpu_only)

        ends_at: float = USUAL_SECONDS
        if run.has_budget:
            ends_at = run.clock.deadline * (1 - _PROOF_SHARE * self._has_floor)
        waiting = [point for point in run.job.points if not point.is_done]
        for done, point in enumerate(waiting):
            if run.may_go_on():
                left = max(0, ends_at - run.clock.now())
                run.expect(left)
                fill: Fill = "within its time" if point is waiting[-1] else "in about its time"
                yield from self._measure(point, left / (len(waiting) - done), fill, self._nearest_setting(point))
        has_all = all(point.is_done for point in run.job.points)
        if has_all:
            yield from self._share_settings(ends_at)
            has_all = not run.control.stopped
        if has_all:
            yield from self._fill_deeply(ends_at)
            has_all = not (run.control.stopped and unfilled_longest(run.job))
        if has_all and self._has_floor:
            yield from self._find_longest()
        yield self._conclude(has_all)

    def _share_settings(self, ends_at: float) -> Work[ContextCurve, None]:
        """Let each length try what the longer ones found after it. Otherwise the curve could rise with the context."""
        run = self._run
        if unfilled_longest(run.job):
            ends_at *= 1 - _LEAST_DEEP_FILL_SHARE
        for point in run.job.points:
            lessons = {each.config for each in run.job.curve(point.cache_type) if each.config and each.ctx > point.ctx}
            if not (point.pp and lessons and run.may_go_on()):
                continue
            is_measured = point.basis == "measured"
            fill_seconds = point.ctx / point.pp if is_measured else 0
            if run.clock.now() + _SECOND_TRY_SECONDS + fill_seconds > ends_at:
                continue
            taught = [timings_only(other.trials) for other in self._other_sessions(point)]
            lesson = clearly_better_lesson(Store().load(point.session, telemetry=False), lessons, taught)
            if lesson:
                yield from self._measure(point, _SECOND_TRY_SECONDS, "whole" if is_measured else "none", lesson)

    def _fill_deeply(self, ends_at: float) -> Work[ContextCurve, None]:
        """Spend what time is left on the longest context, if that could not be filled.

        Every fill starts from an empty context, so one deep fill tells more about depth than several short ones.
        """
        run = self._run
        points = unfilled_longest(run.job)
        seconds = max(ends_at - run.clock.now(), _LEAST_DEEP_FILL_SHARE * ends_at)
        run.expect(seconds)
        for point in points:
            if run.may_go_on():
                yield from self._measure(point, seconds / len(points), "as deep as time allows")

    def _find_longest(self) -> Work[ContextCurve, None]:
        """Close in by short tunings and predictions, since filling a long context takes minutes. Then prove it."""
        run = self._run
        added = 0
        proofs = 0
        while proofs < _MOST_PROOFS and run.may_go_on():
            point = next_towards_longest(run.job, may_add=added < _MOST_ADDED)
            if point is None:
                return
            slowest = min(each.pp or math.inf for each in run.job.points if each.ctx <= point.ctx)
            if point in run.job.points:
                proofs += 1
                run.expect(point.ctx / slowest)
                yield from self._measure(point, _ADDED_POINT_SECONDS, "whole")
            else:
                added += 1
                run.update(points=tuple(sorted([*run.job.points, point], key=lambda each: each.ctx)))
                run.expect(_ADDED_POINT_SECONDS + point.ctx / slowest)
                seconds = min(_ADDED_POINT_SECONDS, run.clock.left() / _MOST_ADDED)
                yield from self._measure(point, seconds, "none", self._nearest_setting(point))

    def _conclude(self, has_all: bool) -> ContextCurve:
        run = self._run
        proved = [point for point in run.job.points if point.basis == "measured" and keeps_floors(point, run.job)]
        longest = max(proved, key=lambda point: point.ctx) if proved and self._has_floor else None
        is_open = self._has_floor and has_all and next_towards_longest(run.job, may_add=False) is not None
        status = run.status_at_end(has_all and not is_open)
        if has_all and not any(point.tg for point in run.job.points):
            status = "failed"
        job = replace(run.job, longest=longest, status=status)
        return run.update(longest=longest, status=status, headline=headline_of(job), notes=tuple(notes_of(job)))

    def _setup_for(self, point: ContextPoint) -> Setup:
        """The workload is one request at the end of the context, so that the search's floors hold when it is full."""
        options = self._run.job.options
        preset = PRESETS[options.preset]
        prompt = options.prompt_tokens or max(1, min(preset.prompt, point.ctx // 4))
        gen = options.gen_tokens or max(1, min(preset.gen, point.ctx // 4))
        cached = max(0, point.ctx - prompt - gen - _SPARE_TOKENS)
        options = replace(options, ctx=point.ctx, prompt_tokens=prompt, gen_tokens=gen, cached_tokens=cached)
        if len(self._run.job.cache_types) > 1:
            options = with_cache(options, point.cache_type)
        return prepare_in_time(replace(options, allow_cache_quantisation=False), self._run.control, 0)

    def _replace(self, point: ContextPoint) -> ContextCurve:
        place = point.ctx, point.cache_type
        points = [point if (each.ctx, each.cache_type) == place else each for each in self._run.job.points]
        return self._run.update(points=tuple(points))

    def _other_sessions(self, point: ContextPoint) -> list[Session]:
        session_ids = [each.session for each in self._run.job.points if each.session and each.session != point.session]
        return [Store().load(session_id, telemetry=False) for session_id in session_ids]

    def _nearest_setting(self, point: ContextPoint) -> Config | None:
        job = self._run.job
        tuned = [each for each in job.curve(point.cache_type) or job.points if each.config]
        nearest = min(tuned, key=lambda each: abs(each.ctx - point.ctx), default=None)
        return nearest.config if nearest else None

    def _measure(
        self, point: ContextPoint, seconds: float, fill: Fill, lesson: Config | None = None
    ) -> Work[ContextCurve, None]:
        """Tune a length in about that many seconds, `lesson` first, and fill its context as far as `fill` says."""
        run = self._run
        label = f"{run.job.name} at {length_text(point.ctx)}"
        if len(run.job.cache_types) > 1:
            label += f" with {point.cache_type} cache"
        try:
            setup = self._setup_for(point)
        except Stopped:
            return
        except InputError as error:
            yield Notice(run.clock.now(), "warning", f"{label}: {error}")
            yield self._replace(replace(point, problem=str(error)))
            return
        others = self._other_sessions(point)
        taught = [timings_only(other.trials) for other in others]
        stages = PointStages(run, seconds, lesson, fill, taught)
        setup = run.within_budget(setup, math.inf if fill == "whole" else _HARD_LIMIT * seconds)
        session = yield from run.tune(
            setup, stages.run, label, point.session, lambda new: self._replace(replace(point, session=new)), taught
        )
        point = replace(point, session=session.id)
        if session.status == "failed":
            yield Notice(run.clock.now(), "warning", f"{label}: {session.reason}")
            yield self._replace(replace(point, problem=session.reason, pp=None, tg=None, argv=(), config=None))
        elif session.result and stages.state and not run.control.stopped:
            self._replace(point_from(point, session, stages.state))
            points = [updated(each, stages.state, [*others, session]) for each in run.job.points]
            yield run.update(points=tuple(points))

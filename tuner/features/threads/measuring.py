"""Measuring speed against CPU threads, within the time allowed."""

import contextlib
import math
import time
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import TypeVar

from tuner.core.control import Control
from tuner.core.conversion import convert
from tuner.core.errors import InputError, JobError
from tuner.core.options import Options
from tuner.core.units import figure_text
from tuner.events import Notice
from tuner.features.threads.records import ThreadScaling
from tuner.features.threads.scaling import counts_to_measure
from tuner.features.threads.sweep import Sweep
from tuner.features.threads.target import against_target, forecast
from tuner.measure.clock import Clock
from tuner.measure.watcher import Watched
from tuner.records.trials import OUTCOME_TEXT, Trial
from tuner.search.preparation import prepare
from tuner.search.state import SearchState
from tuner.search.tuning_run import TuningRun
from tuner.sessions.lock import sole_run

T = TypeVar("T")
Told = Generator[Notice | ThreadScaling, None, T]
USUAL_SECONDS = 120
_ROUNDS = 3
_ALWAYS_REPEATED = 3  # counts, from which the noise is known
_CPU_CONTEXT = 8192
_DEEP_SHARE = 0.2
_MOST_COUNTS, _MOST_THREADS = 64, 512  # the latter is ggml's limit


def measure_threads(
    options: Options,
    target_seconds: float | None = None,
    counts: Sequence[int] = (),
    control: Control | None = None,
    began: float | None = None,
) -> Told[None]:
    """Yields progress, and the findings so far after each trial. The last item is the result. Nothing is saved.

    Of `options`, it uses the model, the one request, the engine, the fixed flags, the command and the budget.
    """
    clock = Clock(time.monotonic() - began if began else 0.0)
    target_seconds = convert(target_seconds, float | None, "target_seconds")
    counts = convert(counts, list[int], "counts")
    if target_seconds is not None and not 0 < target_seconds < math.inf:
        raise InputError(f"The target cannot be {target_seconds:g}. Give a number of seconds above 0.")
    if len(counts) > _MOST_COUNTS or not all(0 < count <= _MOST_THREADS for count in counts):
        raise InputError(f"Give at most {_MOST_COUNTS} thread counts, each from 1 to {_MOST_THREADS}.")
    wants_forecast = (target_seconds, options.prompt_tokens, options.gen_tokens) != (None, None, None)
    with sole_run():
        # Naming a cached part asks for one request. With this goal and reserve, no trial is given up as slow or tight.
        single = replace(options, cached_tokens=options.cached_tokens or 0, users=1, ranges={})
        setup = prepare(replace(single, goal="tg", vram_reserve=0), control, needs_consent=False)
        if setup.fixed.pinned.threads or setup.fixed.pinned.batch_threads:
            raise InputError("-t and -tb are what is measured, so they cannot be held fixed. Use --threads 4,8,16.")
        if not setup.engine.devices:  # then the context moves no weights, and a long one only slows every load
            setup = replace(setup, workload=replace(setup.workload, ctx=min(setup.workload.ctx, _CPU_CONTEXT)))
        tuning = TuningRun(SearchState(setup), clock, control or Control())
        with contextlib.closing(tuning):
            ordered = list(dict.fromkeys(counts)) or counts_to_measure(setup.machine.cpu)
            yield from _Run(tuning, ordered, wants_forecast).run(target_seconds)


class _Run:
    def __init__(self, tuning: TuningRun, counts: list[int], wants_forecast: bool) -> None:
        self._tuning, self._counts, self._wants_forecast = tuning, counts, wants_forecast
        self._is_hard = tuning.schedule.is_hard
        self._ends_at = tuning.clock.deadline if self._is_hard else USUAL_SECONDS
        self._deep_seconds = _DEEP_SHARE * self._ends_at * wants_forecast
        self._warnings = list(tuning.state.setup.warnings)

    def run(self, target_seconds: float | None) -> Told[None]:
        tuning, state = self._tuning, self._tuning.state
        yield from self._heeding(tuning.check_memory(state.space.like_defaults()))
        sweep = Sweep(tuning, state.space.like_defaults(), self._counts)
        yield from self._sweep(sweep)
        if not (found := sweep.so_far()):
            raise JobError(_why_nothing(state.trials, tuning.control.stopped))
        if self._wants_forecast:
            if tuning.may_go_on():
                yield Notice(tuning.clock.now(), "info", "Reading as much of your request as the time allows.")
                ends_at = self._ends_at if self._is_hard else math.inf
                ends_at = min(ends_at, max(self._ends_at, tuning.clock.now() + self._deep_seconds))
                yield from self._heeding(sweep.go_deep(found.config, ends_at))
            expected = forecast(state, found.config)
            target = against_target(state, found.config, expected, target_seconds) if target_seconds else None
            found = replace(found, forecast=expected, target=target)
        yield replace(found, warnings=tuple(dict.fromkeys(self._warnings)), elapsed_s=tuning.clock.now(), is_final=True)

    def _sweep(self, sweep: Sweep) -> Told[None]:
        """The counts are not in order of size, so heat and drift draw no slope."""
        tuning, counts = self._tuning, list(self._counts)
        for number in range(1, _ROUNDS + 1):
            for place, threads in enumerate(list(counts)):
                ends_at = tuning.clock.now() + sweep.seconds_for(threads)
                is_needed = number == 1 or (number == 2 and place < _ALWAYS_REPEATED)
                is_owed = not tuning.state.trials or (is_needed and not self._is_hard)
                if not tuning.may_go_on() or (ends_at > self._ends_at - self._deep_seconds and not is_owed):
                    continue
                trial = yield from self._heeding(sweep.measure(threads))
                if trial.outcome == "ok" and trial.pp and trial.tg and (found := sweep.so_far()):
                    speeds = f"pp {figure_text(trial.pp)}/s, tg {figure_text(trial.tg)}/s"
                    yield from (Notice(trial.ended, "info", f"Round {number}, -t {threads}: {speeds}"), found)
                elif trial.outcome != "stopped":
                    counts.remove(threads)
                    self._warnings.append(f"With -t {threads}: {OUTCOME_TEXT[trial.outcome]} ({trial.detail}).")
                    if trial.outcome in ("out_of_memory", "spill"):  # no other count would fare better
                        return

    def _heeding(self, work: Watched[T]) -> Told[T]:
        """Keeps its warnings, and drops its telemetry."""
        while True:
            try:
                event = next(work)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]
            if isinstance(event, Notice):
                self._warnings.append(event.text)
                yield event


def _why_nothing(trials: Sequence[Trial], stopped: bool) -> str:
    if failed := [trial for trial in trials if trial.outcome != "stopped"]:
        cause = f"{OUTCOME_TEXT[failed[-1].outcome]} ({failed[-1].detail})"
        return f"The model did not run: {cause}. Check the fixed flags, or try another engine."
    if stopped:
        return "Stopped before anything was measured."
    return "The time ran out before anything was measured. Give a larger budget."

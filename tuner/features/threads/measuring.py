"""Measuring speed against CPU threads, within the time allowed."""

import contextlib
import functools
import math
from collections.abc import Generator, Sequence
from dataclasses import replace
from typing import TypeVar

from tuner.core.control import Control
from tuner.core.conversion import convert
from tuner.core.errors import InputError, JobError
from tuner.core.generators import Running
from tuner.core.knobs import FIRST_KNOBS
from tuner.core.options import Options
from tuner.core.units import figure_text
from tuner.events import Notice
from tuner.features.threads.records import ThreadScaling
from tuner.features.threads.scaling import counts_to_measure
from tuner.features.threads.sweep import Sweep
from tuner.features.threads.target import against_target, forecast
from tuner.measure.clock import Clock, seconds_since
from tuner.measure.compare import Contender, compare
from tuner.measure.watcher import Watched
from tuner.records.trials import OUTCOME_TEXT, Trial
from tuner.search.preparation import prepare
from tuner.search.state import SearchState
from tuner.search.tuning_run import TuningRun
from tuner.sessions.lock import sole_run

T = TypeVar("T")
Progress = Generator[Notice | ThreadScaling, None, T]  # a generator that reports as it works, and returns a T
USUAL_SECONDS = 120
_ROUNDS = 3
_ALWAYS_REPEATED = 3  # this many counts run twice in any case, so that the noise is known
_CPU_CONTEXT = 8192
_FORECAST_SHARE = 0.2  # of the time, for reading the user's own request
_MOST_COUNTS = 64
_MOST_THREADS = 512  # ggml's limit


def measure_threads(
    options: Options,
    target_seconds: float | None = None,
    counts: Sequence[int] = (),
    control: Control | None = None,
    began: float | None = None,
) -> Progress[None]:
    """Measure how prompt and generation speed grow with the number of CPU threads. Nothing is saved.

    Args:
        options: Its model, request, engine, fixed flags, command and budget are used.
        target_seconds: How long the request should take. The result then says what that would need.
        counts: The thread counts to measure. By default they are chosen for this CPU.
        control: Stops or pauses the measurement from another thread.
        began: The `time.monotonic()` from which the budget counts. By default it counts from the first item.

    Yields:
        Notices of progress, and a `ThreadScaling` with the findings so far after each run. The last item is the result.
    """
    clock = Clock(seconds_since(began))
    target_seconds = convert(target_seconds, float | None, "target_seconds")
    counts = convert(counts, list[int], "counts")
    if target_seconds is not None and not 0 < target_seconds < math.inf:
        raise InputError(f"The target cannot be {target_seconds:g}. Give a number of seconds above 0.")
    if len(counts) > _MOST_COUNTS or not all(0 < count <= _MOST_THREADS for count in counts):
        raise InputError(f"Give at most {_MOST_COUNTS} thread counts, each from 1 to {_MOST_THREADS}.")
    wants_forecast = (target_seconds, options.prompt_tokens, options.gen_tokens) != (None, None, None)
    with sole_run():
        # Giving cached_tokens selects a single request in place of the preset's mix.
        single = replace(options, cached_tokens=options.cached_tokens or 0, users=1, ranges={})
        # With this goal and reserve, no trial is given up for being slow or for leaving little VRAM.
        setup = prepare(replace(single, goal="tg", vram_reserve=0), control, needs_consent=False, knobs=FIRST_KNOBS)
        if setup.fixed.pinned.threads or setup.fixed.pinned.batch_threads:
            raise InputError("-t and -tb are what is measured, so they cannot be held fixed. Use --threads 4,8,16.")
        if not setup.engine.devices:
            # Without a GPU the context moves no weights, and a long one only slows every load.
            setup = replace(setup, workload=replace(setup.workload, ctx=min(setup.workload.ctx, _CPU_CONTEXT)))
        tuning = TuningRun(SearchState(setup), clock, control or Control())
        with contextlib.closing(tuning):
            ordered = list(dict.fromkeys(counts)) or counts_to_measure(setup.machine.cpu)
            yield from _Measurement(tuning, ordered, wants_forecast).run(target_seconds)


class _Measurement:
    """One whole measurement. It is also the rules by which compare() runs the thread counts in turns."""

    def __init__(self, tuning: TuningRun, counts: list[int], wants_forecast: bool) -> None:
        self._tuning = tuning
        self._counts = counts
        self._wants_forecast = wants_forecast
        self._is_hard = tuning.schedule.is_hard
        self._ends_at = tuning.clock.deadline if self._is_hard else USUAL_SECONDS
        self._forecast_seconds = _FORECAST_SHARE * self._ends_at if wants_forecast else 0.0
        self._warnings = list(tuning.state.setup.warnings)
        self._sweep: Sweep
        self._round = 0
        self._line_up: list[int] = []  # the counts of the present round
        self._failed: set[int] = set()

    def run(self, target_seconds: float | None) -> Progress[None]:
        tuning = self._tuning
        state = tuning.state
        yield from self._with_notices_only(tuning.check_memory(state.space.like_defaults()))
        self._sweep = Sweep(tuning, state.space.like_defaults(), self._counts)
        yield from compare(self)
        found = self._sweep.findings()
        if not found:
            raise JobError(_why_nothing(state.trials, tuning.control.stopped))
        if self._wants_forecast:
            found = yield from self._with_forecast(found, target_seconds)
        yield replace(found, warnings=tuple(dict.fromkeys(self._warnings)), elapsed_s=tuning.clock.now(), is_final=True)

    def next_round(self) -> list[Contender[int, Notice | ThreadScaling]]:
        """The counts are not in order of size, so heat and drift cannot pass for an effect of the threads."""
        if self._round == _ROUNDS:
            return []
        self._round += 1
        self._line_up = [threads for threads in self._counts if threads not in self._failed]
        return [Contender(threads, functools.partial(self._measure, threads)) for threads in self._line_up]

    def may_run(self, name: int) -> bool:
        tuning = self._tuning
        if name in self._failed or not tuning.may_go_on():
            return False
        if not tuning.state.trials:
            return True
        is_needed = self._round == 1 or (self._round == 2 and name in self._line_up[:_ALWAYS_REPEATED])
        if is_needed and not self._is_hard:
            return True
        return tuning.clock.now() + self._sweep.seconds_for(name) <= self._ends_at - self._forecast_seconds

    def _measure(self, threads: int) -> Progress[None]:
        trial = yield from self._with_notices_only(self._sweep.measure(threads))
        if trial.outcome == "ok" and trial.pp and trial.tg:
            speeds = f"pp {figure_text(trial.pp)}/s, tg {figure_text(trial.tg)}/s"
            yield Notice(trial.ended, "info", f"Round {self._round}, -t {threads}: {speeds}")
            if found := self._sweep.findings():
                yield found
        elif trial.outcome != "stopped":
            self._failed.add(threads)
            self._warnings.append(f"With -t {threads}: {OUTCOME_TEXT[trial.outcome]} ({trial.detail}).")
            if trial.outcome in ("out_of_memory", "spill"):
                self._failed.update(self._counts)  # no other count would fare better

    def _with_forecast(self, found: ThreadScaling, target_seconds: float | None) -> Progress[ThreadScaling]:
        tuning = self._tuning
        if tuning.may_go_on():
            yield Notice(tuning.clock.now(), "info", "Reading as much of your request as the time allows.")
            ends_at = self._ends_at
            if not self._is_hard:
                ends_at = max(ends_at, tuning.clock.now() + self._forecast_seconds)
            yield from self._with_notices_only(self._sweep.measure_request(found.config, ends_at))
        expected = forecast(tuning.state, found.config)
        target = against_target(tuning.state, found.config, expected, target_seconds) if target_seconds else None
        return replace(found, forecast=expected, target=target)

    def _with_notices_only(self, work: Watched[T]) -> Progress[T]:
        """Pass on the work's notices and keep them as warnings, but drop its telemetry."""
        with Running(work) as running:
            for event in running:
                if isinstance(event, Notice):
                    self._warnings.append(event.text)
                    yield event
        return running.result


def _why_nothing(trials: Sequence[Trial], stopped: bool) -> str:
    failed = [trial for trial in trials if trial.outcome != "stopped"]
    if failed:
        cause = f"{OUTCOME_TEXT[failed[-1].outcome]} ({failed[-1].detail})"
        return f"The model did not run: {cause}. Check the fixed flags, or try another engine."
    if stopped:
        return "Stopped before anything was measured."
    return "The time ran out before anything was measured. Give a larger budget."

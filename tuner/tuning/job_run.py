"""One run of a job that owns several tunings: its time, its progress, and saving it as it goes."""

import contextlib
import math
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace
from typing import Any, Generic, TypeVar

from tuner.core.control import Control
from tuner.core.generators import Running
from tuner.core.knobs import Config
from tuner.events import Ended, Finished, Notice, Paused, Started, TrialStarted
from tuner.measure.clock import Clock, seconds_since
from tuner.measure.watcher import Watched
from tuner.records.jobs import Job, JobStatus, Progress
from tuner.records.setup import Setup
from tuner.records.trials import OUTCOME_TEXT, Trial
from tuner.search.preparation import MIN_BUDGET_SECONDS
from tuner.search.tuning_run import TuningRun
from tuner.search.verdict import result_for
from tuner.sessions.jobs import save_job
from tuner.sessions.session import Session
from tuner.sessions.store import Store
from tuner.tuning.runs import require_unchanged, run_stages

J = TypeVar("J", bound=Job)
T = TypeVar("T")
# The work of a job yields notices, its progress, and the job itself whenever it has found something.
Work = Generator[Notice | Progress | J, None, T]
_CLOSING_SECONDS = 1.0
_PROGRESS_SECONDS = 1.0
_LEAST_SECONDS_LEFT = 5.0  # shown while a job runs over its estimate


class JobRun(Generic[J]):
    """Holds the job as it stands. The caller holds the lock."""

    def __init__(self, job: J, control: Control, budget: float | None, began: float | None) -> None:
        self.job = replace(job, status="unfinished")
        self.control = control
        self.clock = Clock(seconds_since(began))
        self.has_budget = budget is not None
        if budget:
            self.clock.deadline = budget - _CLOSING_SECONDS
        self._earlier_seconds = job.elapsed_s
        self._ends_at = 0.0
        self._warnings: set[str] = set()

    def update(self, **changes: Any) -> J:
        """Change some of the job's fields, save it, and return it."""
        self.job = replace(self.job, **changes, elapsed_s=round(self._earlier_seconds + self.clock.now(), 1))
        save_job(self.job)
        return self.job

    def status_at_end(self, is_complete: bool) -> JobStatus:
        if is_complete:
            return "finished"
        return "stopped" if self.control.stopped else "incomplete"

    def may_go_on(self) -> bool:
        """Say whether there is time to start an engine, and the user has not asked to stop."""
        return not self.control.stopped and self.clock.left() >= MIN_BUDGET_SECONDS

    def expect(self, seconds: float) -> None:
        """Say how long the rest of the job should take."""
        self._ends_at = self.clock.now() + seconds

    def progress(self, text: str) -> Progress:
        left = max(_LEAST_SECONDS_LEFT, self._ends_at - self.clock.now())
        return Progress(text, round(max(0, min(left, self.clock.left()))))

    def within_budget(self, setup: Setup, seconds: float = math.inf) -> Setup:
        """Give a set-up that much of the job's budget as its own hard limit. Without a budget it has none either."""
        budget = None
        if self.has_budget:
            budget = max(MIN_BUDGET_SECONDS, min(seconds, self.clock.left()))
        return replace(setup, options=replace(setup.options, budget=budget))

    def follow(self, work: Watched[T], label: str, on_start: Callable[[str], None] | None = None) -> Work[J, T]:
        """Turn the events of a tuning into progress and warnings. `on_start` is told the id of its session."""
        text = f"{label}: preparing."
        shown_at = -math.inf
        paused_at = 0.0
        with Running(work) as running:
            for event in running:
                now = self.clock.now()
                if isinstance(event, Started) and on_start:
                    on_start(event.session)
                elif isinstance(event, Notice) and event.level == "warning" and event.text not in self._warnings:
                    self._warnings.add(event.text)
                    yield Notice(now, "warning", event.text)
                elif isinstance(event, Paused) and event.paused:
                    paused_at = now
                elif isinstance(event, Paused):
                    self.clock.give_back(now - paused_at)
                elif isinstance(event, TrialStarted):
                    text = f"{label}: {event.why}"
                    shown_at = -math.inf
                if now - shown_at >= _PROGRESS_SECONDS and not isinstance(event, Started | Notice):
                    shown_at = now
                    yield self.progress(text)
        return running.result

    def tune(
        self,
        setup: Setup,
        stages: Callable[[TuningRun], Watched[Finished | Ended]],
        label: str,
        session_id: str,
        on_start: Callable[[str], object],
        taught: Sequence[Sequence[Trial]] = (),
    ) -> Work[J, Session]:
        """Run some stages of a tuning, in a new session if `session_id` is empty. Return the session afterwards."""
        store = Store()
        past = store.load(session_id, telemetry=False) if session_id else None
        if past:
            require_unchanged(past, setup)

        def run(tuning: TuningRun) -> Watched[None]:
            with contextlib.closing(tuning):
                ending = yield from stages(tuning)
            yield ending

        def started(new_id: str) -> None:
            nonlocal session_id
            session_id = new_id
            if not past:
                store.rename(new_id, label)
                on_start(new_id)

        yield from self.follow(run_stages(setup, run, self.control, past, taught=taught), label, started)
        return store.load(session_id, telemetry=False)


def ending(tuning: TuningRun, pick: Config | None, purpose: str) -> Finished | Ended:
    """Return the last event of a tuning that a job has run, which skips the confirmation against the defaults."""
    now = tuning.clock.now()
    stopped = tuning.control.stopped
    if pick:
        # As a choice, the pick is exported whatever the defaults did. It is not the user's, so resuming searches on.
        result = result_for(tuning.state, pick, now, stopped, chosen=True, vram_loss=tuning.vram_loss)
        headline = f"Tuned for {purpose}, and not confirmed against the defaults. Resume the session to confirm it."
        return Finished(now, replace(result, headline=headline, complete=False, chosen=False))
    failure = last_failure(tuning.state.trials)
    if stopped or not failure:
        return Ended(now, "stopped", "It ended before any trial had finished well. Resume it to go on.")
    return Ended(now, "failed", f"No setting ran well. The last trial: {failure}.")


def last_failure(trials: Sequence[Trial]) -> str:
    """Describe the latest trial that failed, or return an empty string if none did."""
    failed = [trial for trial in trials if trial.outcome not in ("ok", "stopped")]
    return f"{OUTCOME_TEXT[failed[-1].outcome]} ({failed[-1].detail})" if failed else ""

"""The stages of a comparison: tuning each entry, sharing what they found, the rounds, the proofs and the quality.

Each stage skips what the saved job has done, so running them again resumes it.
"""

import functools
import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

from tuner.core.errors import TunerError
from tuner.core.knobs import Config
from tuner.events import Ended, Finished, Notice
from tuner.features.compare.quality import READING_SECONDS, QualityMeter
from tuner.features.compare.wording import headline_of, notes_of
from tuner.measure.watcher import Watched
from tuner.records.jobs import Comparison, Entry
from tuner.records.setup import Setup
from tuner.records.trials import Gain, Speeds
from tuner.search.comparison import MANY_ROUNDS, USUAL_ROUNDS
from tuner.search.proving import prove, prove_best
from tuner.search.searching import measure_defaults, measure_yours, try_best_guess
from tuner.search.tuning_run import TuningRun
from tuner.sessions.session import Session
from tuner.sessions.store import Store
from tuner.tuning.job_run import JobRun, Work, ending
from tuner.tuning.lessons import expected_gain, lesson_of, pick_alike, search_until, try_lesson
from tuner.tuning.match import LEAST_ROUNDS, Match, Side, is_tie
from tuner.tuning.runs import require_unchanged

# An entry's search ends when no trial is expected to gain this much. One that is far behind settles for less.
_WORTH_A_TRIAL = 0.008
_WORTH_A_TRIAL_WHEN_BEHIND = 0.02
_FAR_BEHIND = 1.15
_SAME_SIZE = 0.05  # Files that differ by less than this share call for the same settings.
# A tuning ends within about this standard deviation of the best command, so a smaller lead may be its luck.
_TUNING_DOUBT = 0.015
_PROMPT_SCALE = 2  # Compared runs read this much more than a search's trials, so that less has to be scaled.
# The work of each stage, in trials. These share out a budget, and give the time that is left.
_FIRST_TUNING_TRIALS = 8
_LATER_TUNING_TRIALS = 4
_SHARING_TRIALS = 0.5
_PROOF_TRIALS = 3
_OVERRUN = 2  # A tuning's hard limit is this many times its share of the budget.


class Comparing:
    """One run of a comparison. `setups` has one for each entry, or none if only quality is measured."""

    def __init__(self, run: JobRun[Comparison], setups: Sequence[Setup], server: str | None) -> None:
        self._run = run
        self._setups = setups
        self._server = server
        self._trial_seconds = 8.0
        self._match: Match[Comparison] | None = None
        self._rounds_here = 0
        self._is_settled = not setups
        self._troubles: list[str] = []

    @property
    def _entries(self) -> tuple[Entry, ...]:
        return self._run.job.entries

    def work(self) -> Work[Comparison, None]:
        run = self._run
        yield run.update(entries=tuple(replace(entry, problem="") for entry in self._entries))
        if run.job.measures == "tuned speed":
            yield from self._tune_all()
            yield from self._share_settings()
        if self._setups and all(entry.is_tuned or entry.problem for entry in self._entries):
            yield from self._play()
            while run.job.measures == "tuned speed" and (yield from self._prove_finalists()):
                yield from self._play()
        if run.job.wants_quality and all(
            entry.is_tuned or entry.problem or not self._setups for entry in self._entries
        ):
            try:
                yield from QualityMeter(run, self._server).measure()
            except TunerError as error:
                self._troubles.append(f"Quality was not measured. {error}")
        yield self._conclude()

    def _conclude(self) -> Comparison:
        run = self._run
        running = [entry for entry in self._entries if not entry.problem]
        lacks_quality = run.job.wants_quality and any(entry.quality is None for entry in running)
        is_complete = self._is_settled and not lacks_quality and not self._unproved_finalists()
        status = run.status_at_end(is_complete)
        if len(running) < 2 or (self._troubles and not self._setups):
            status = "failed"
        job = replace(run.job, status=status)
        headline = self._troubles[0] if self._troubles and not self._setups else headline_of(job, self._is_settled)
        notes = [note for note in (*self._troubles, *self._notes(), *notes_of(job)) if note != headline]
        return run.update(status=status, headline=headline, notes=tuple(notes))

    def _notes(self) -> list[str]:
        notes = []
        if len({setup.workload.ctx for setup in self._setups}) > 1:
            notes.append("The sessions have different contexts, and each command runs with its own.")
        if self._match:
            notes += self._match.disturbance_notes()
        for index in self._running():
            if self._misses_floors(index):
                notes.append(f"{self._entries[index].label} misses your lowest speeds.")
        return notes

    def _change(self, index: int, **changes: Any) -> Comparison:
        entries = list(self._entries)
        entries[index] = replace(entries[index], **changes)
        return self._run.update(entries=tuple(entries))

    def _running(self) -> list[int]:
        return [index for index, entry in enumerate(self._entries) if entry.config and not entry.problem]

    def _session(self, index: int) -> Session:
        return Store().load(self._entries[index].session, telemetry=False)

    # Time.

    def _trials_left(self) -> float:
        job = self._run.job
        count = len(self._entries)
        trials: float = USUAL_ROUNDS * count * (not self._is_settled)
        if job.measures == "tuned speed":
            trials += _PROOF_TRIALS + _SHARING_TRIALS * count * (not job.has_shared)
            trials += sum(self._trials_for(index) for index, entry in enumerate(self._entries) if not entry.is_tuned)
        if job.wants_quality:
            return trials + count * READING_SECONDS / self._trial_seconds
        return trials

    def _trials_for(self, index: int) -> int:
        return _LATER_TUNING_TRIALS if index else _FIRST_TUNING_TRIALS

    def _plan(self, trials: float) -> float:
        """Update the time that is left, and return the part of the budget for a stage of that many trials."""
        self._run.expect(self._trials_left() * self._trial_seconds)
        return self._run.clock.left() * trials / self._trials_left()

    # Tuning.

    def _tune_all(self) -> Work[Comparison, None]:
        for index, entry in enumerate(self._entries):
            if not entry.is_tuned and self._run.may_go_on():
                seconds = self._plan(self._trials_for(index))
                yield from self._tune(index, functools.partial(self._search, index, seconds), _OVERRUN * seconds)
                if self._entries[index].config and not self._run.control.stopped:
                    yield self._change(index, is_tuned=True)

    def _tune(
        self, index: int, stages: Callable[[TuningRun], Watched[Config | None]], seconds: float = math.inf
    ) -> Work[Comparison, None]:
        """Run stages that return their pick in the entry's session, and take over the session's result."""
        run = self._run
        entry = self._entries[index]

        def with_ending(tuning: TuningRun) -> Watched[Finished | Ended]:
            pick = yield from stages(tuning)
            if pick:
                self._trial_seconds = tuning.state.durations.trial_seconds(pick, tuning.schedule.duration())
            return ending(tuning, pick, f"comparison {run.job.id}")

        def remember(session_id: str) -> None:
            self._change(index, session=session_id)

        setup = run.within_budget(self._setups[index], seconds)
        session = yield from run.tune(setup, with_ending, entry.label, entry.session, remember)
        result = session.result
        if session.status == "failed":
            yield Notice(run.clock.now(), "warning", f"{entry.label} does not run. {session.reason}")
            yield self._change(index, problem=session.reason, config=None, argv=(), speeds=None, is_tuned=False)
        elif result:
            if result.config != entry.config:
                run.update(turns=tuple(turn for turn in run.job.turns if turn.side != index))
                self._change(
                    index, config=result.config, speeds=result.best, gain=None, quality=None, cache_quality=None
                )
            yield self._change(index, argv=result.argv, environment=session.environment, verified=result.full_depth)

    def _search(self, index: int, seconds: float, tuning: TuningRun) -> Watched[Config | None]:
        state = tuning.state
        ends_at = tuning.clock.now() + seconds
        leader = self._fastest_other(index, state.objective.goal_seconds)

        def is_enough() -> bool:
            if tuning.clock.now() > ends_at:
                return True
            if leader is None:
                return False
            best = state.best()
            ours = state.speeds(best) if best else None
            theirs = self._entries[leader].speeds
            assert ours and theirs
            is_behind = state.objective.goal_seconds(ours) > _FAR_BEHIND * state.objective.goal_seconds(theirs)
            return expected_gain(state) < (_WORTH_A_TRIAL_WHEN_BEHIND if is_behind else _WORTH_A_TRIAL)

        lesson = yield from self._learn_from(leader, tuning)
        yield from try_best_guess(tuning)
        yield from measure_defaults(tuning)
        yield from measure_yours(tuning)
        yield from search_until(tuning, is_enough)
        return pick_alike(state, [lesson])

    def _fastest_other(self, index: int, seconds_of: Callable[[Speeds], float]) -> int | None:
        times = {}
        for other in self._running():
            speeds = self._entries[other].speeds
            if other != index and speeds:
                times[other] = seconds_of(speeds)
        return min(times, key=times.__getitem__, default=None)

    def _learn_from(self, teacher: int | None, tuning: TuningRun) -> Watched[Config | None]:
        """Try the teacher's setting. Return it as tried if the two models are of a size, and so should share it."""
        lesson = None if teacher is None else lesson_of(self._session(teacher))
        if teacher is None or lesson is None:
            return None
        tried = yield from try_lesson(tuning, lesson, self._entries[teacher].label)
        sizes = self._entries[teacher].file_bytes, tuning.state.setup.model.file_bytes
        return tried if math.isclose(*sizes, rel_tol=_SAME_SIZE) else None

    def _share_settings(self) -> Work[Comparison, None]:
        """Let each entry try what the later ones found. Otherwise the last would win for being taught the most."""

        def try_later_settings(index: int, tuning: TuningRun) -> Watched[Config | None]:
            lessons = []
            for later in self._running():
                if later > index:
                    lessons.append((yield from self._learn_from(later, tuning)))
            return pick_alike(tuning.state, lessons)

        run = self._run
        if run.job.has_shared or not all(entry.is_tuned or entry.problem for entry in self._entries):
            return
        for index in self._running()[:-1]:
            if run.may_go_on():
                yield from self._tune(index, functools.partial(try_later_settings, index))
        if run.may_go_on():
            run.update(has_shared=True)

    # The rounds.

    def _play(self) -> Work[Comparison, None]:
        sides = {}
        for index in self._running():
            entry = self._entries[index]
            assert entry.config
            session = self._session(index)
            if self._run.job.measures == "tuned speed":
                require_unchanged(session, self._setups[index])
            sides[index] = Side(entry.label, self._setups[index], entry.config, session.trials)
        self._is_settled = False
        self._rounds_here = 0
        if len(sides) > 1 and self._run.may_go_on():
            # If many rounds have left the answer open, scaling up short prompts is the likely cause.
            rounds = max((turn.round for turn in self._run.job.turns), default=0)
            prompt_scale = _PROMPT_SCALE * (MANY_ROUNDS if rounds >= MANY_ROUNDS else 1)
            self._match = Match(self._run, sides, self._line_up, self._standings, prompt_scale)
            self._standings()
            self._plan(0)
            yield from self._match.play()
            yield self._standings()

    def _line_up(self) -> list[int]:
        """Every entry runs until it is beaten, but a budget must still have room for the proofs."""
        if self._is_settled or self._rounds_here >= MANY_ROUNDS:
            return []
        proof_seconds = len(self._unproved_finalists()) * _PROOF_TRIALS * self._trial_seconds
        if self._rounds_here >= USUAL_ROUNDS and self._run.clock.left() < proof_seconds:
            return []
        self._rounds_here += 1
        first = self._running()[0]
        # The gains are over the first entry, so it runs until each other has one.
        lacks_gain = [index for index in self._running() if index != first and not self._gain(index, first)]
        wanted = {*self._finalists(), *lacks_gain, *([first] if lacks_gain else [])}
        return sorted(wanted)

    def _gain(self, index: int, over: int) -> Gain | None:
        assert self._match
        return self._match.gain(index, over, _TUNING_DOUBT if self._run.job.measures == "tuned speed" else 0.0)

    def _finalists(self) -> list[int]:
        return [index for index in self._running() if not self._entries[index].dropped]

    def _misses_floors(self, index: int) -> bool:
        options = self._run.job.options
        speeds = self._entries[index].speeds
        return speeds is not None and (speeds.pp < (options.min_pp or 0) or speeds.tg < (options.min_tg or 0))

    def _standings(self) -> Comparison:
        """Work out from the rounds so far who is beaten, and whether further rounds could change the answer."""
        match = self._match
        assert match
        for index in self._running():
            if failure := match.failure(index):
                self._change(index, problem=f"Its command failed in the rounds: {failure}.")
            elif speeds := match.speeds(index):
                self._change(index, speeds=speeds)
        running = self._running()
        eligible = [index for index in running if not self._misses_floors(index)] or running
        gains = {(one, other): self._gain(one, other) for one in eligible for other in eligible if one != other}
        beaten = {other for (_, other), gain in gains.items() if gain and gain.low > 1}
        finalists = [index for index in eligible if index not in beaten]
        for index in running:
            gain = None
            if 0 in running:
                gain = self._gain(index, 0) if index else Gain(1.0, 1.0, 1.0)
            self._change(index, gain=gain, dropped=index not in finalists)
        open_pairs = [gain for (one, other), gain in gains.items() if one in finalists and other in finalists]
        has_run = all(len(match.runs(index)) >= LEAST_ROUNDS for index in running)
        self._is_settled = has_run and all(gain and is_tie(gain) for gain in open_pairs)
        has_winner = has_run and len(finalists) == 1 and len(running) > 1
        return self._run.update(fastest=finalists[0] if has_winner else None)

    # The proofs.

    def _unproved_finalists(self) -> list[int]:
        if self._run.job.measures != "tuned speed":
            return []
        return [index for index in self._finalists() if not self._entries[index].verified]

    def _prove_finalists(self) -> Work[Comparison, bool]:
        """Fill the context of each entry that may be the fastest. Say whether a command had to change for that."""
        before = [entry.config for entry in self._entries]
        unproved = self._unproved_finalists()
        for done, index in enumerate(unproved):
            if self._run.may_go_on():
                self._plan(0)
                seconds = self._run.clock.left() / (len(unproved) - done)
                yield from self._tune(index, functools.partial(_prove, self._entries[index].config), seconds)
        return before != [entry.config for entry in self._entries]


def _prove(config: Config | None, tuning: TuningRun) -> Watched[Config | None]:
    """Prove the command that ran in the rounds. If it does not hold, step back as a tuning does."""
    state = tuning.state
    if config and not state.is_proved(config):
        yield from prove(tuning, config, again=True)
    if config and state.is_usable(config):
        return config
    return (yield from prove_best(tuning, again=True))

"""One tuning run: measure the defaults, search, prove the pick at full depth, and confirm its gain.

The proof comes before the confirmation, so that the gain reported is that of the command that held.
"""

import math
from collections.abc import Sequence

from tuner.commands.knobs import Config
from tuner.control import Control
from tuner.engines.protocol import Engine
from tuner.events import Ended, Finished, Notice, Planned
from tuner.records import OUTCOME_TEXT, Trial
from tuner.search.acquisition import Choice
from tuner.search.bench import Bench
from tuner.search.clock import Clock
from tuner.search.confirmation import Confirmation
from tuner.search.knowledge import Knowledge
from tuner.search.probes import Effort
from tuner.search.reasons import reason_for
from tuner.search.runner import Runner, Watched
from tuner.search.schedule import Schedule
from tuner.search.verdict import deepest_proof, is_proved, result_for
from tuner.units import duration_text

_WORTH_A_TRIAL = 0.003  # expected relative gain; the bar rises as trials go by
_FAILURES_IN_A_ROW = 5
_DRY_RUNS_PER_TRIAL = 4
_LONGEST_CONFIRM_SECONDS = 70  # of probing, where there is time to spare


class Run:
    def __init__(
        self,
        knowledge: Knowledge,
        engine: Engine,
        clock: Clock,
        control: Control,
        begins_at: float,
        past: Sequence[Trial],
    ) -> None:
        self._knowledge, self._engine, self._clock, self._control = knowledge, engine, clock, control
        setup = knowledge.setup
        self._schedule = Schedule(knowledge, clock, begins_at, setup.options.budget)
        self._bench = Bench(knowledge, Runner(setup, engine, clock, control), self._schedule, clock)
        knowledge.tell(*past)
        knowledge.memory.learn_room({device.name: device.free_mib for device in setup.engine.devices})
        self._resumed_at = len(past)
        self._finishes_proof = any(trial.role == "proof" for trial in past)

    def events(self) -> Watched[None]:
        try:
            yield Planned(self._clock.now(), self._schedule.ends_at)
            yield from self._measure_defaults()
            if not self._finishes_proof:
                yield from self._search()
            pick = yield from self._prove_best()
            if pick:
                pick = yield from self._confirm(pick)
        finally:
            self._engine.close()
        now, stopped = self._clock.now(), self._control.stopped
        result = pick and result_for(self._knowledge, pick, now, stopped)
        yield Finished(now, result) if result else Ended(now, "stopped" if stopped else "failed", self._why_nothing())

    def _may_go_on(self) -> bool:
        recent = self._knowledge.trials[self._resumed_at :][-_FAILURES_IN_A_ROW:]
        hopeless = sum(trial.outcome in ("crash", "timeout", "out_of_memory") for trial in recent) == _FAILURES_IN_A_ROW
        return not (self._control.stopped or hopeless) and self._clock.left() > 0

    def _measure_defaults(self) -> Watched[None]:
        knowledge, config = self._knowledge, Config()
        tried = [trial for trial in knowledge.trials if trial.role == "baseline" and trial.outcome != "stopped"]
        if knowledge.baseline or (tried and knowledge.best()):
            return
        if not knowledge.setup.engine.fits_itself:
            for _ in range(_DRY_RUNS_PER_TRIAL):
                if not (yield from self._bench.check_memory(knowledge.space.like_defaults())):
                    break
            config = knowledge.space.like_defaults()
        why = "Measuring llama-server's defaults, which are the ones to beat."
        # A hang or crash may be chance, and without the defaults there is no gain to report.
        for _ in range(2):
            if self._may_go_on():
                trial = yield from self._bench.probe("baseline", config, why, self._schedule.effort())
                if trial.outcome not in ("crash", "timeout"):
                    break

    def _search(self) -> Watched[None]:
        knowledge, schedule = self._knowledge, self._schedule
        while self._may_go_on() and (choice := (yield from self._choose())):
            best, done = knowledge.best(), sum(trial.role == "search" for trial in knowledge.trials)
            if done < 3 and any(trial.timings for trial in knowledge.trials) and schedule.stretch_for(choice.config):
                yield Planned(self._clock.now(), schedule.ends_at)
                estimate = duration_text(schedule.span)
                yield Notice(
                    self._clock.now(), "info", f"Loading or running this model is slow, so tuning may take {estimate}."
                )
            if best and choice.best_expected_gain < _WORTH_A_TRIAL * (1 + done / 20) and (done or knowledge.is_warm):
                return
            promising = choice.config if choice.predicted_gain > 0 else best
            if best and promising and not schedule.has_time_for(choice.config, promising):
                if done or knowledge.trial_seconds(choice.config, schedule.effort()) > schedule.left():
                    return
            why = reason_for(choice, best and knowledge.explicit(best))
            yield from self._bench.probe("search", choice.config, why, schedule.effort())

    def _choose(self) -> Watched[Choice | None]:
        """A dry run can move the edge of what fits, and with it the choice."""
        knowledge, effort = self._knowledge, self._schedule.effort()
        for _ in range(_DRY_RUNS_PER_TRIAL):
            choice = knowledge.ask(effort)
            if not choice or not self._may_go_on() or not (yield from self._bench.check_memory(choice.config)):
                return choice
        return knowledge.ask(effort)

    def _prove_best(self) -> Watched[Config | None]:
        """If the pick fails or eats into the reserve, steps back and proves again."""
        knowledge = self._knowledge
        proofs = [trial for trial in knowledge.trials if trial.role == "proof" and knowledge.is_usable(trial.config)]
        pick = proofs[-1].config if proofs else knowledge.pick()
        while pick and self._may_go_on() and not is_proved(knowledge, pick):
            trial = yield from self._prove(pick)
            if trial is None or trial.outcome in ("ok", "stopped"):
                break
            pick = yield from self._step_back()
        return pick if pick and knowledge.is_usable(pick) else knowledge.pick()

    def _step_back(self) -> Watched[Config | None]:
        """The nearest that fits was perhaps never tried; the proof then is its first trial."""
        choice = yield from self._choose()
        pick = self._knowledge.pick()
        return choice.config if choice and (not pick or choice.predicted_gain > _WORTH_A_TRIAL) else pick

    def _prove(self, config: Config) -> Watched[Trial | None]:
        knowledge, schedule, clock = self._knowledge, self._schedule, self._clock
        yield from self._bench.show_best(config)
        full, confirmed = schedule.full_proof_seconds(config), Confirmation(knowledge, config).rounds_done
        # Full depth matters more than a narrow interval, so it may take the time of all rounds but one.
        allowed = schedule.left() - (0 if confirmed else schedule.confirm_seconds(config, rounds=1))
        if not schedule.is_hard and (self._finishes_proof or full <= schedule.proof_seconds(config)):
            allowed = math.inf
            schedule.ends_at = max(
                schedule.ends_at, clock.now() + full + (0 if confirmed else schedule.confirm_seconds(config))
            )
            yield Planned(clock.now(), schedule.ends_at)
        elif full > 1.3 * allowed and not confirmed:
            allowed = max(
                schedule.left() - schedule.confirm_seconds(config, rounds=8),
                min(allowed, schedule.proof_seconds(config)),
            )
        if allowed < knowledge.trial_seconds(config, schedule.effort()):
            return None
        until, earlier = clock.now() + allowed, deepest_proof(knowledge, config)
        effort = Effort(min(20.0, allowed / 5), schedule.effort().gen_seconds)
        steps = knowledge.probes.proof(config, effort, self._bench.depth, lambda: until - clock.now())
        why = f"Proving the {'same ' if earlier else ''}command: filling all {knowledge.setup.workload.ctx:,} tokens of context to find its peak memory."
        return (yield from self._bench.run("proof", config, why, steps))

    def _confirm(self, pick: Config) -> Watched[Config | None]:
        knowledge, schedule = self._knowledge, self._schedule
        confirmation = Confirmation(knowledge, pick)
        contenders, done = confirmation.contenders, confirmation.rounds_done
        wanted = done if done >= 2 else confirmation.rounds_wanted()
        if not schedule.is_hard:
            schedule.ends_at = max(schedule.ends_at, self._clock.now() + 2.2 * schedule.round_seconds(contenders))
        rounds = min(wanted - done, int(schedule.left() / schedule.round_seconds(contenders)) or 1)
        effort = self._confirm_effort(contenders, rounds)
        for index in range(rounds):
            if schedule.round_seconds(contenders, effort) > schedule.left():
                effort = schedule.effort()
                if index and schedule.round_seconds(contenders) > schedule.left():
                    break
            # Each round starts with the one that ended the last, so that drift favours neither.
            for config in contenders if index % 2 else contenders[::-1]:
                if self._may_go_on():
                    side = "the pick" if config != contenders[-1] or not knowledge.baseline else "the defaults"
                    yield from self._bench.probe(
                        "confirm", config, f"Confirming, round {index + 1} of {rounds}: {side}, afresh.", effort
                    )
        if not knowledge.is_usable(pick):  # it failed this time, so it cannot be trusted
            other = yield from self._prove_best()
            return (yield from self._confirm(other)) if other and self._may_go_on() else other
        return (yield from self._better_of(confirmation))

    def _confirm_effort(self, contenders: list[Config], rounds: int) -> Effort:
        """The longest probes that the time allows, since what is run whole need not be scaled."""
        schedule, usual = self._schedule, self._schedule.effort()
        loads = rounds * sum(map(self._knowledge.load_seconds, contenders))
        seconds = min(0.9 * schedule.left(), loads + _LONGEST_CONFIRM_SECONDS / (2 if self._knowledge.is_warm else 1))
        longer = (
            Effort(usual.prompt_seconds * scale, usual.gen_seconds * min(scale, 2)) for scale in (6, 4, 3, 2, 1.5)
        )
        return next(
            (effort for effort in longer if rounds * schedule.round_seconds(contenders, effort) <= seconds), usual
        )

    def _better_of(self, confirmation: Confirmation) -> Watched[Config]:
        """Where the defaults turn out faster after all, they are the result."""
        pick, defaults = confirmation.contenders[0], confirmation.contenders[-1]
        comparison = confirmation.compare()
        gain = comparison.gain if comparison else None
        if not gain or gain.ratio >= 1 or not self._knowledge.is_usable(defaults):
            return pick
        can_prove = self._may_go_on() and self._schedule.full_proof_seconds(defaults) < self._schedule.left()
        if can_prove:
            yield from self._prove(defaults)
        return defaults if (can_prove or gain.high < 1) and self._knowledge.is_usable(defaults) else pick

    def _why_nothing(self) -> str:
        failed = [trial for trial in self._knowledge.trials if trial.outcome not in ("ok", "stopped")]
        if self._control.stopped:
            return "Stopped before any trial had finished well. Resume the session to go on."
        if not failed:
            return "The time budget ran out before any trial had finished. Resume the session with a larger budget."
        last = failed[-1]
        remedy = (
            "Try a newer llama-server"
            if last.outcome in ("crash", "timeout")
            else "Shorten the context or lower the reserve"
        )
        return f"No setting ran well. The last trial {'ran ' * (last.outcome == 'out_of_memory')}{OUTCOME_TEXT[last.outcome]} ({last.detail}). {remedy}, or use another model."

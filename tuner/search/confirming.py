"""The last stage of a run: the pick and the baselines afresh, in turns, until the answer is known or the time is up."""

import functools
import math

from tuner.core.knobs import Config
from tuner.events import Event, Notice, Planned
from tuner.measure.compare import Contender, compare
from tuner.measure.probes import ProbeDuration, Step
from tuner.measure.statistics import expected_half_width
from tuner.measure.watcher import Watched
from tuner.records.trials import Role
from tuner.search.comparison import MANY_ROUNDS, USUAL_ROUNDS, Contest
from tuner.search.tuning_run import TuningRun

_LONGEST_PROBING_SECONDS = 70  # over all the rounds of a plan, where there is time to spare
_PROBE_SCALES = 60, 20, 10, 6, 4, 3, 2, 1.5  # of a search trial's probe, the longest first
_LONGEST_GENERATION_SCALE = 2
_PLANNED_SHARE = 0.9  # of the time that is left
_CLEAR_SHARE = 0.7  # an interval this much narrower than the gain will very likely exclude no change
_MOST_FAILURES = 2
_LONGEST_COOLING_SECONDS = 20
# While other programs keep the cores busy for this many runs and this long, further rounds cannot settle anything.
_HOPELESS_RUNS = 6
_HOPELESS_SECONDS = 15


def confirm(tuning: TuningRun, pick: Config, chosen: bool = False) -> Watched[Contest]:
    """Run rounds while the answer is open, and return what they show. The rounds end early if the pick fails."""
    confirmation = _Confirmation(tuning, pick, chosen)
    if confirmation.contest.needs_rounds:
        yield from _measure_while_hot(tuning, confirmation.contest)
        yield from _extend_schedule(tuning, confirmation.contest)
    yield from compare(confirmation)
    return confirmation.contest


def _extend_schedule(tuning: TuningRun, contest: Contest) -> Watched[None]:
    """Let a run with no budget go past its aim, for the rounds that a verdict needs."""
    schedule = tuning.schedule
    earlier_end = schedule.ends_at
    schedule.make_room_for((USUAL_ROUNDS + 0.5) * schedule.round_seconds(contest.contenders))
    if schedule.ends_at != earlier_end:
        yield Planned(tuning.clock.now(), schedule.ends_at)


def _measure_while_hot(tuning: TuningRun, contest: Contest) -> Watched[None]:
    """Time each command straight after the proof, since the rounds let a GPU cool and so hide its sustained speed."""
    state, schedule = tuning.state, tuning.schedule
    if not state.runs_hot:
        return
    for config in contest.contenders:
        needed = schedule.round_seconds([config]) + USUAL_ROUNDS * schedule.round_seconds(contest.contenders)
        has_time = needed < schedule.left() or not schedule.is_hard
        if has_time and not state.hot_speeds(config) and tuning.may_go_on():
            role: Role = "baseline" if config in state.rivals else "search"
            yield from tuning.probe(role, config, "Timing this command while the GPU is hot.", schedule.duration())
    yield Notice(tuning.clock.now(), "info", "The GPU runs hot, so it gets time to cool before each compared run.")


class _Confirmation:
    """The rules by which compare() runs a confirmation."""

    def __init__(self, tuning: TuningRun, pick: Config, chosen: bool) -> None:
        self._tuning = tuning
        self._state = tuning.state
        self.contest = Contest(tuning.state, pick, chosen)
        # A command runs the same steps in every round of a plan, so that a slow run can be told from a normal one.
        self._steps: dict[Config, list[Step]] = {}
        self._plan_ends_after = 0  # rounds
        self._failures = 0
        self._has_given_up = False

    def next_round(self) -> list[Contender[Config, Event]]:
        if not self._goes_on():
            return []
        if len(self.contest.rounds.whole) >= self._plan_ends_after or not self._plan_holds():
            self._plan_rounds()
        return [Contender(config, functools.partial(self._run, config)) for config in self._still_to_run()]

    def may_run(self, name: Config) -> bool:
        return self._goes_on() and self._plan_holds() and name in self._still_to_run()

    def _run(self, config: Config) -> Watched[None]:
        if self._state.runs_hot:
            yield from self._tuning.cool_down(self._cooling_seconds())
            if not self._tuning.may_go_on():
                return
        trial = yield from self._tuning.run("confirm", config, self._reason(config), self._steps[config].copy)
        pick = self.contest.pick
        self.contest = Contest(self._state, pick, self.contest.chosen)
        if trial.outcome != "ok":
            self._failures += 1
            self._has_given_up = self._failures == _MOST_FAILURES or not self._state.is_usable(pick)

    def _cooling_seconds(self) -> float:
        """Return each run's share of the time that the planned rounds leave over, so that all cool alike."""
        contest = self.contest
        rounds = max(1, self._plan_ends_after - len(contest.rounds.whole))
        round_seconds = sum(self._state.durations.run_seconds(config, steps) for config, steps in self._steps.items())
        spare = _PLANNED_SHARE * self._seconds_for_rounds() - rounds * round_seconds
        share = spare / (rounds * len(contest.contenders))
        return min(max(share, self._tuning.schedule.least_cooling_seconds()), _LONGEST_COOLING_SECONDS)

    def _goes_on(self) -> bool:
        if self._has_given_up or self._is_crowded_out():
            return False
        return self.contest.needs_rounds and self._tuning.may_go_on()

    def _still_to_run(self) -> list[Config]:
        """Return the contenders that lack an undisturbed run in this round.

        Every other round runs backwards, so that drift favours neither side.
        """
        rounds = self.contest.rounds
        order = list(self.contest.contenders)
        if len(rounds.whole) % 2 == 0:
            order.reverse()
        return [config for config in order if config not in rounds.begun]

    def _reason(self, config: Config) -> str:
        if self._state.is_defaults(config):
            side = "the defaults"
        elif self._state.is_yours(config):
            side = "your command"
        elif config == self.contest.pick:
            side = "the best command"
        else:
            side = "the runner-up"
        rounds = self.contest.rounds
        reason = f"Confirming, round {len(rounds.whole) + 1}: {side}"
        if any(trial.config == config for trial in rounds.wasted):
            return f"{reason} again, since the last run was disturbed."
        return f"{reason}."

    def _is_crowded_out(self) -> bool:
        sitting = self._tuning.sitting
        crowded = [trial for trial in self.contest.rounds.wasted if trial.crowded and trial.sitting == sitting]
        if len(crowded) < _HOPELESS_RUNS:
            return False
        return crowded[-1].ended - crowded[0].started >= _HOPELESS_SECONDS

    def _plan_holds(self) -> bool:
        """Say whether the plan is for these contenders and the rest of the round fits. Half a round is of no use."""
        if list(self._steps) != self.contest.contenders:
            return False
        cooling = self._tuning.schedule.least_cooling_seconds()
        seconds = sum(
            cooling + self._state.durations.run_seconds(config, self._steps[config]) for config in self._still_to_run()
        )
        return seconds <= self._seconds_for_rounds()

    def _plan_rounds(self) -> None:
        count = self._rounds_expected()
        duration = self._longest_probe(count)
        self._plan_ends_after = len(self.contest.rounds.whole) + count
        self._steps = {config: self._state.probes.fixed_probe(config, duration) for config in self.contest.contenders}

    def _seconds_for_rounds(self) -> float:
        """Return the time left, less what it takes to prove the command that would be exported now."""
        schedule = self._tuning.schedule
        left = schedule.left()
        # On a busy machine no round may ever count, and then the winner stays as it is.
        is_winner_likely = self.contest.is_paired or bool(self.contest.rounds.wasted)
        if not (is_winner_likely and schedule.is_hard) or self._state.deepest_proof(self.contest.winner):
            return left
        proof = schedule.full_proof_seconds(self.contest.winner)
        return left - proof if proof < left else left

    def _rounds_expected(self) -> int:
        """Return how many more rounds should settle the answer.

        This only sizes the probes. The rounds themselves end when the answer is settled.
        """
        contest = self.contest
        if len(contest.contenders) == 1:
            return USUAL_ROUNDS
        smallest_gain = min(abs(math.log(comparison.ratio)) for comparison in contest.comparisons)
        noise = contest.expected_noise()
        needed = USUAL_ROUNDS
        while needed < MANY_ROUNDS and expected_half_width(needed, noise) >= _CLEAR_SHARE * smallest_gain:
            needed += 1
        return max(USUAL_ROUNDS, needed - len(contest.rounds.whole))

    def _longest_probe(self, rounds: int) -> ProbeDuration:
        """Return the longest probe that there is time for. It is less noisy, and what runs whole needs no scaling."""
        schedule = self._tuning.schedule
        contenders = self.contest.contenders
        usual = schedule.duration()
        seconds = _PLANNED_SHARE * self._seconds_for_rounds()
        if not any(comparison.is_limited_by_scaling for comparison in self.contest.comparisons):
            # A short run is the likelier to fall between two disturbances.
            if self._state.is_warm or self._state.disturbed:
                return usual
            if self.contest.has_large_gain:
                return usual
            if self._state.runs_hot:  # the time is better spent on cooling
                return usual
            loading = rounds * sum(self._state.durations.load_seconds(config) for config in contenders)
            seconds = min(seconds, loading + _LONGEST_PROBING_SECONDS)
        for scale in _PROBE_SCALES:
            gen_scale = min(scale, _LONGEST_GENERATION_SCALE)
            duration = ProbeDuration(usual.prompt_seconds * scale, usual.gen_seconds * gen_scale)
            if rounds * schedule.round_seconds(contenders, duration) <= seconds:
                return duration
        return usual

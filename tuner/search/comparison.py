"""What the rounds show: each command's speeds, the gain over each baseline with its verdict, and what to export.

The figures come from fresh runs in turns, since the search's own trials would flatter the command that it picked.
"""

import functools
import math
from dataclasses import dataclass

from tuner.core.knobs import Config
from tuner.measure.rounds import group_into_rounds, had_same_room
from tuner.measure.statistics import is_mostly_scaling_doubt, repeated_interval, standard_error
from tuner.predict.speed_model import PHASES
from tuner.records.trials import NEGLIGIBLE_GAIN, Gain, Speeds, Timing, Trial, Verdict
from tuner.search.state import SearchState

USUAL_ROUNDS = 3  # the fewest after which the rounds may end while time is left, unless the gain is large
MANY_ROUNDS = 8
_LEAST_ROUNDS = 2  # a single round has no spread of its own
# A busy program can slow two or three runs of one command alike. Only a gain larger than any slowdown needs fewer.
_LEAST_ROUNDS_IF_DISTURBED = 4
_NEGLIGIBLE_AFTER_MANY = 1.06  # on a noisy machine, ruling out less would take hundreds of rounds
_LARGE_GAIN = 1.25
_WORTH_A_RISK = 1.02  # an unconfirmed gain below this is no reason to leave the command that the user knows
_PRECISE_SPEED = 0.02  # the standard error of pp and tg that the rounds aim for
_FAIR_SPEED = 0.03  # the same after a large gain; it still keeps a speed within 5% nine times in ten
_STEADY_SPEED = 0.04


@dataclass(frozen=True)
class Comparison:
    """One command against a baseline."""

    config: Config
    ratio: float  # how many times as fast it seemed, whether or not that is confirmed
    gain: Gain | None  # None until enough rounds have counted
    verdict: Verdict
    is_limited_by_scaling: bool = False  # longer probes would narrow the interval more than further rounds


class Contest:
    """The search's pick against the baselines, which are the defaults and the user's own command.

    The challenger is the command that the baselines are compared with. That is the pick, or the runner-up where the
    pick is itself a baseline. The contenders are the baselines and the challenger, and the winner is exported.

    With `chosen`, the user asked for the pick, so it is exported whatever the rounds show.
    """

    def __init__(self, state: SearchState, pick: Config, chosen: bool = False) -> None:
        self._state = state
        self.pick = pick
        self.chosen = chosen
        rivals = state.rivals
        self.challenger: Config | None = pick
        if pick in rivals:
            self.challenger = None if chosen else state.runner_up(pick)
        self.contenders = list(rivals)
        if self.challenger is not None:
            # With two baselines the challenger runs between them, next to each.
            self.contenders.insert(-1, self.challenger)
        self.rounds = group_into_rounds(state.trials, self.contenders, state.disturbed)
        self.is_paired = len(self.rounds.whole) >= _LEAST_ROUNDS
        self.runs = {config: self._runs_of(config) for config in self.contenders}
        self._comparisons: dict[tuple[Config, Config], Comparison] = {}

    @functools.cached_property
    def winner(self) -> Config:
        """The command to export. The user's own comes first, and each other must beat the one before it."""
        if self.chosen:
            return self.pick
        candidates = [rival for rival in self._state.rivals if self.keeps_limits(rival)]
        if self.challenger is not None and self._state.answers.is_trusted(self.challenger):
            candidates.append(self.challenger)
        if not candidates:
            return self.pick
        winner = candidates[0]
        for config in candidates[1:]:
            if self._replaces(config, winner):
                winner = config
        return winner

    def against(self, baseline: Trial | None) -> Comparison | None:
        """Compare the winner with a baseline, or the challenger if that baseline is the winner."""
        if baseline is None:
            return None
        config = self.challenger if self.winner == baseline.config else self.winner
        return None if config is None else self._compare(config, baseline.config)

    @property
    def comparisons(self) -> list[Comparison]:
        baselines = self._state.yours, self._state.baseline
        return [comparison for comparison in map(self.against, baselines) if comparison]

    @property
    def is_open(self) -> bool:
        """Whether any comparison is still inconclusive."""
        return any(comparison.verdict == "inconclusive" for comparison in self.comparisons)

    @property
    def has_large_gain(self) -> bool:
        """Whether the winner seems so much faster than each baseline that neither long nor many runs are needed."""
        comparisons = self.comparisons
        return bool(comparisons) and all(comparison.ratio > _LARGE_GAIN for comparison in comparisons)

    @property
    def least_rounds(self) -> int:
        """The fewest rounds that can settle it. Two replies with drafts say too little about their usual speed."""
        rests_on_luck = self._drafts(self.winner) and not self._has_pooled_luck(self.winner)
        return _LEAST_ROUNDS if self.has_large_gain and not rests_on_luck else USUAL_ROUNDS

    @property
    def needs_rounds(self) -> bool:
        """Whether a verdict, or the precision of the reported speeds, calls for another round."""
        done = len(self.rounds.whole)
        if done < self.least_rounds or self.is_open:
            return True
        allowed_error = _FAIR_SPEED if self.has_large_gain else _PRECISE_SPEED
        return done < MANY_ROUNDS and self._speed_error() > allowed_error

    @property
    def is_steady(self) -> bool:
        """Whether the winner's speeds repeated well, in runs that nothing disturbed."""
        is_undisturbed = all(run.number not in self._state.disturbed for run in self.runs[self.winner])
        return is_undisturbed and self._speed_error() <= _STEADY_SPEED

    @functools.cached_property
    def speeds(self) -> dict[Config, Speeds]:
        """Each contender's speeds for the typical request."""
        objective = self._state.objective
        speeds = self._speeds_in_rounds
        if not self._takes_level_from_all_trials:
            return speeds
        level = objective.level_against(self.pick, speeds[self.pick])
        level_of_others = dict(level)
        if self._drafts(self.pick):
            level_of_others["tg"] = 1.0  # The pick's luck with drafts says nothing about the others.
        return {
            config: objective.slowed(each, level if config == self.pick else level_of_others)
            for config, each in speeds.items()
        }

    @functools.cached_property
    def _speeds_in_rounds(self) -> dict[Config, Speeds]:
        speeds = {}
        for config in self.contenders:
            measured = self._state.objective.speeds(config, self._timings_of(config))
            assert measured, "a contender has run well at least once"
            speeds[config] = measured
        return speeds

    @property
    def _takes_level_from_all_trials(self) -> bool:
        """A few short probes give the ratio, but on a steady machine the long proof knows the level better."""
        is_uneven = self._state.disturbed or self._state.runs_hot
        return not is_uneven and all(each.basis == "scaled" for each in self._speeds_in_rounds.values())

    def _drafts(self, config: Config) -> bool:
        return self._state.model.acceptance.speculation(self._state.explicit(config)).is_on

    def _has_pooled_luck(self, config: Config) -> bool:
        """Say whether its tg rests on the drafts of all trials, to which one more round would add little."""
        return config == self.pick and self._drafts(config) and self._takes_level_from_all_trials

    def expected_noise(self) -> float:
        """Return the spread of one round's log ratio, going by the noise of all trials."""
        shares = self._state.objective.goal_shares(self.speeds[self.pick])
        model = self._state.model
        noise = math.sqrt(2) * sum(share * model.noise(phase) for phase, share in shares.items())
        # With speculation, each run also has its own luck with the drafts.
        lucks = []
        for config, runs in self.runs.items():
            replies = [each for each in runs[-1].timings if each.phase == "tg" and each.request is not None]
            lucks += [shares["tg"] * model.acceptance.luck(config, reply) / len(replies) for reply in replies]
        return math.hypot(noise, *lucks)

    def _runs_of(self, config: Config) -> list[Trial]:
        """Return its runs in whole rounds. Until there are enough rounds, return its most comparable runs."""
        if self.is_paired:
            return [each[config] for each in self.rounds.whole]
        runs = self._state.good_runs(config)
        picks_runs = self._state.good_runs(self.pick)
        with_same_room = [run for run in runs if had_same_room(run, picks_runs[-1])]
        runs = with_same_room or runs
        undisturbed = [run for run in runs if run.number not in self._state.disturbed]
        return undisturbed or runs

    def _timings_of(self, config: Config) -> list[Timing]:
        return [timing for run in self.runs[config] for timing in run.timings]

    @functools.cached_property
    def _speeds_by_run(self) -> dict[Config, list[Speeds]]:
        objective = self._state.objective
        return {
            config: objective.speeds_of_runs(config, [run.timings for run in runs])
            for config, runs in self.runs.items()
        }

    def _speed_error(self) -> float:
        """Return the relative standard error of the winner's pp or tg, whichever is larger."""
        runs = self._speeds_by_run[self.winner]
        phases = ["pp"] if self._has_pooled_luck(self.winner) else PHASES
        return max(standard_error([math.log(getattr(speeds, phase)) for speeds in runs]) for phase in phases)

    def keeps_limits(self, rival: Config) -> bool:
        """Say whether a baseline keeps the user's reserve, ranges and lowest speeds."""
        return self._state.is_usable(rival) and not self._is_further_below_floors(rival)

    def _is_further_below_floors(self, config: Config) -> bool:
        """Say whether it misses one of the user's lowest speeds by more than the pick does."""
        own = self.speeds[config]
        picks = self.speeds[self.pick]
        missed = self._state.objective.floors_missed(own)
        return any(getattr(own, phase) < getattr(picks, phase) for phase in missed)

    def _replaces(self, config: Config, incumbent: Config) -> bool:
        if self._is_further_below_floors(config):
            return False
        comparison = self._compare(config, incumbent)
        if comparison.verdict != "inconclusive":
            return comparison.verdict == "gain"
        # One lucky trial is not enough to overrule the search, which has weighed all of them.
        return comparison.ratio > _WORTH_A_RISK and (self.is_paired or config == self.pick)

    def _compare(self, config: Config, baseline: Config) -> Comparison:
        if (config, baseline) not in self._comparisons:
            self._comparisons[config, baseline] = self._work_out(config, baseline)
        return self._comparisons[config, baseline]

    def _work_out(self, config: Config, baseline: Config) -> Comparison:
        state = self._state
        objective = state.objective
        ratio = objective.goal_seconds(self.speeds[baseline]) / objective.goal_seconds(self.speeds[config])
        done = len(self.rounds.whole)
        if not self.is_paired:
            return Comparison(config, ratio, None, "inconclusive")
        rounds = [
            math.log(objective.goal_seconds(theirs) / objective.goal_seconds(ours))
            for ours, theirs in zip(self._speeds_by_run[config], self._speeds_by_run[baseline], strict=True)
        ]
        scaling = objective.scaling_variance(
            [(each, self._timings_of(each), self.speeds[each]) for each in (config, baseline)]
        )
        challengers = state.challengers
        attempt = challengers.index(config) + 1 if config in challengers else 1
        gain = repeated_interval(math.log(ratio), rounds, self.expected_noise(), scaling, attempt)
        if state.disturbed and done < _LEAST_ROUNDS_IF_DISTURBED and gain.low <= state.worst_slowdown:
            return Comparison(config, ratio, None, "inconclusive")
        is_limited_by_scaling = is_mostly_scaling_doubt(gain, scaling)
        verdict = gain.verdict(_NEGLIGIBLE_AFTER_MANY if done >= MANY_ROUNDS else NEGLIGIBLE_GAIN)
        return Comparison(config, ratio, gain, verdict, is_limited_by_scaling)


def best_founded_contest(state: SearchState, pick: Config) -> Contest:
    """Return the pick's contest, unless an earlier pick has better evidence.

    That way, a confirmed gain is not given up for a later guess.
    """

    def evidence(contest: Contest) -> tuple[bool, bool, bool]:
        verdicts = {comparison.verdict for comparison in contest.comparisons}
        has_gain = contest.winner == contest.challenger and verdicts == {"gain"}
        return has_gain, contest.is_paired, state.is_proved(contest.winner)

    earlier = [trial.config for trial in reversed(state.trials) if trial.role == "proof"]
    usable = [config for config in earlier if state.is_usable(config)]
    picks = dict.fromkeys([pick, *usable])
    return max((Contest(state, config) for config in picks), key=evidence)

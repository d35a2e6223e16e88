"""The gain over a baseline, from fresh runs in pairs. The search's own trials would flatter the winner."""

import math
import statistics
from collections.abc import Sequence
from dataclasses import dataclass

from scipy.special import stdtrit

from tuner.commands.knobs import Config
from tuner.records import Gain, Speeds, Timing, Trial
from tuner.search.knowledge import Knowledge

_PRIOR_ROUNDS = 2  # the noise seen in the search counts as this many rounds
_ROUNDS = 3, 8  # the fewest and the most
_SLIGHT_GAIN = 0.035  # not worth the many rounds that it would take to tell it from noise
_WARM_ROUNDS = 2, 3  # after an earlier session, a run should be short


def interval(log_ratio: float, rounds: Sequence[float], noise: float, extra_variance: float = 0.0) -> Gain:
    """Student's 95% interval. `rounds` are the log ratios of the pairs; `noise` is the expected spread of one."""
    count = len(rounds)
    freedom = _PRIOR_ROUNDS + count - 1
    variance = (_PRIOR_ROUNDS * noise**2 + count * statistics.pvariance(rounds)) / freedom
    half = math.sqrt(stdtrit(freedom, 0.975) ** 2 * variance / count + 1.96**2 * extra_variance)
    return Gain(math.exp(log_ratio), math.exp(log_ratio - half), math.exp(log_ratio + half))


@dataclass(frozen=True)
class Comparison:
    best: Speeds
    baseline: Speeds | None
    gain: Gain | None


class Pairing:
    def __init__(self, knowledge: Knowledge, config: Config, yours: bool = False) -> None:
        """Against the defaults, or with `yours` against the user's own command."""
        self._knowledge, self._config = knowledge, config
        self._baseline = baseline = knowledge.yours if yours else knowledge.baseline
        self.contenders = list(dict.fromkeys([config, baseline.config] if baseline else [config]))

    def runs_of(self, config: Config) -> list[Trial]:
        """Only from whole rounds, whose runs followed each other closely and so share any drift."""
        runs: list[Trial] = []
        current: dict[Config, Trial] = {}
        for trial in self._knowledge.trials:
            is_turn = (trial.role, trial.outcome) == ("confirm", "ok")
            if is_turn and trial.config not in self.contenders and len(self._knowledge.rivals) > 1:
                continue  # the round's third contender
            counts = is_turn and trial.config in self.contenders
            current = current | {trial.config: trial} if counts else {}
            if len(current) == len(self.contenders):
                runs.append(current[config])
                current = {}
        return runs

    @property
    def rounds_done(self) -> int:
        return len(self.runs_of(self._config))

    def rounds_wanted(self) -> int:
        """Fixed before the first round: going on until the gain looks real would find one that is not."""
        speeds = self._knowledge.speeds(self._config)
        if len(self.contenders) == 1 or not speeds:
            return 0 if self._knowledge.is_warm else 2
        least, most = _WARM_ROUNDS if self._knowledge.is_warm else _ROUNDS
        gain, _ = self._knowledge.predicted_gain(*self.contenders)
        if gain < _SLIGHT_GAIN:
            return least
        narrow_enough = (
            count
            for count in range(least, most)
            if stdtrit(_PRIOR_ROUNDS + count - 1, 0.975) * self._pair_noise(speeds) / math.sqrt(count) <= 0.7 * gain
        )
        return next(narrow_enough, most)

    def compare(self) -> Comparison | None:
        knowledge, objective, rounds = self._knowledge, self._knowledge.objective, self.rounds_done
        paired = rounds and len(self.contenders) == 2
        sides: list[tuple[Config, Sequence[Timing], Speeds]] = []
        for config in self.contenders:
            fresh = [timing for trial in self.runs_of(config) for timing in trial.timings]
            timings = fresh if paired else knowledge.timings_of(config)
            if not (speeds := objective.speeds(config, timings)):
                return None
            sides.append((config, timings, speeds))
        if all(speeds.basis == "scaled" for *_, speeds in sides):
            # A few short probes give the ratio, but the long proof knows the level better.
            level = objective.level_against(sides[0][0], sides[0][2])
            sides = [(config, timings, objective.slowed(speeds, level)) for config, timings, speeds in sides]
        best, baseline = sides[0][2], sides[-1][2] if self._baseline else None
        if not baseline or not paired:
            return Comparison(best, baseline, Gain(1.0, 1.0, 1.0) if baseline and len(sides) == 1 else None)
        ratios = [
            self._log_seconds(slow) - self._log_seconds(fast)
            for fast, slow in zip(*map(self.runs_of, self.contenders), strict=True)
        ]
        log_ratio = math.log(objective.goal_seconds(baseline) / objective.goal_seconds(best))
        return Comparison(
            best, baseline, interval(log_ratio, ratios, self._pair_noise(best), objective.scaling_variance(sides))
        )

    def _log_seconds(self, trial: Trial) -> float:
        objective = self._knowledge.objective
        speeds = objective.speeds(trial.config, trial.timings)
        assert speeds
        return math.log(objective.goal_seconds(speeds))

    def _pair_noise(self, speeds: Speeds) -> float:
        shares = self._knowledge.objective.goal_shares(speeds)
        return math.sqrt(2) * sum(share * self._knowledge.model.noise(phase) for phase, share in shares.items())

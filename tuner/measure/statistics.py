"""Telling a difference from noise. Every interval and every tie between measured speeds is worked out here.

Noise multiplies a speed rather than adding to it, so the intervals are calculated on logarithms.
"""

import math
import statistics
from collections.abc import Iterable, Mapping, Sequence
from typing import Generic, TypeVar

from tuner.core.estimate import SIGMAS, Estimate
from tuner.records.trials import Gain

Setting = TypeVar("Setting")

_ERROR_RATE = 0.05
# A few runs can agree by chance, so the noise that is expected beforehand counts as this many further runs.
_PRIOR_RUNS = 2
_USUAL_NOISE = 0.02  # between runs on a quiet PC

# A comparison looks at its interval after every round and stops when it is sure, so each look may take only a part of
# the 5% of error. These give a repeated confidence interval: Pocock's equal levels for the first looks, and shrinking
# ones after them, so that the chance that any look ever misses the truth stays under 5%. The tests simulate that.
_ERROR_RATE_PER_LOOK = 0.012
_EQUAL_LOOKS = 10
# A command's timings also err in ways that repeat in every round, such as where its probes happen to end.
_SYSTEMATIC_ERROR = 0.008


def interval(log_ratio: float, rounds: Sequence[float], noise: float) -> Gain:
    """Return Student's 95% interval of a ratio, for a number of rounds that was fixed beforehand.

    `rounds` are the log ratios of the single rounds, and `noise` is the spread that one is expected to have.
    """
    half_width = _half_width_of_mean(rounds, noise, _ERROR_RATE)
    return Gain(*_bounds(log_ratio, half_width))


def repeated_interval(
    log_ratio: float, rounds: Sequence[float], noise: float, scaling_variance: float = 0.0, attempt: int = 1
) -> Gain:
    """Return a 95% interval of a ratio that holds however the number of rounds was chosen.

    `scaling_variance` is the doubt from scaling short probes, which no further round lessens. `attempt` counts the
    commands that have been compared with this baseline. Each is another chance of a false gain, so later ones must
    clear a higher bar.
    """
    error_rate = _error_rate_at_look(len(rounds)) / attempt**2
    random_part = _half_width_of_mean(rounds, noise, error_rate)
    fixed_part = SIGMAS * math.sqrt(scaling_variance + _SYSTEMATIC_ERROR**2)
    return Gain(*_bounds(log_ratio, math.hypot(random_part, fixed_part)))


def expected_half_width(rounds: int, noise: float) -> float:
    """Return the half width, as a log ratio, that repeated_interval() should have after that many rounds."""
    quantile = _student_quantile(_PRIOR_RUNS + rounds - 1, _error_rate_at_look(rounds))
    return quantile * noise / math.sqrt(rounds)


def is_mostly_scaling_doubt(gain: Gain, scaling_variance: float) -> bool:
    """Say whether the scaling of short probes accounts for over half of an interval's variance."""
    half_width = math.log(gain.high / gain.ratio)
    return SIGMAS**2 * scaling_variance > half_width**2 / 2


class RepeatedSpeeds(Generic[Setting]):
    """The speeds of several settings, each measured a few times.

    The noise is taken to be the same for every setting, so a few repeats of each add up to a fair estimate of it.
    """

    def __init__(self, speeds: Mapping[Setting, Sequence[float]]) -> None:
        self._logs = {setting: [math.log(speed) for speed in runs] for setting, runs in speeds.items()}
        self.noise, degrees_of_freedom = _pooled_noise(self._logs.values(), _USUAL_NOISE)
        self._half_width_of_one_run = _student_quantile(degrees_of_freedom, _ERROR_RATE) * self.noise

    def speed(self, setting: Setting) -> Estimate:
        """Return the geometric mean of one setting's speeds."""
        logs = self._logs[setting]
        half_width = self._half_width_of_one_run / math.sqrt(len(logs))
        return Estimate(*_bounds(statistics.fmean(logs), half_width))

    def ratio(self, before: Setting, after: Setting) -> Estimate:
        """Return how many times as fast `after` is as `before`."""
        logs_before = self._logs[before]
        logs_after = self._logs[after]
        log_ratio = statistics.fmean(logs_after) - statistics.fmean(logs_before)
        half_width = self._half_width_of_one_run * math.sqrt(1 / len(logs_before) + 1 / len(logs_after))
        return Estimate(*_bounds(log_ratio, half_width))


def ratio_range(speeds: Sequence[float], baseline_speeds: Sequence[float]) -> tuple[float, float] | None:
    """Return the lowest and highest ratio that any pairing of the runs gives, or None if neither side was repeated.

    This suits another's server, where a run or two is all that can be asked for and nothing is known of the noise.
    """
    if not speeds or not baseline_speeds or len(speeds) == len(baseline_speeds) == 1:
        return None
    return min(speeds) / max(baseline_speeds), max(speeds) / min(baseline_speeds)


def is_tie(speed: float, deviation: float, other_speed: float, other_deviation: float) -> bool:
    """Say whether two speeds that another program reported, each with a standard deviation, differ only by noise.

    The deviation within one benchmark run understates the noise between runs, so the usual noise is the least allowed.
    """
    noise = max(2 * math.hypot(deviation, other_deviation), _USUAL_NOISE * speed)
    return abs(speed - other_speed) <= noise


def standard_error(values: Sequence[float]) -> float:
    """Return the standard error of the values' mean, which is infinite for a single value."""
    if len(values) < 2:
        return math.inf
    return statistics.stdev(values) / math.sqrt(len(values))


def _pooled_noise(groups: Iterable[Sequence[float]], expected_noise: float) -> tuple[float, int]:
    """Return the standard deviation within the groups, and its degrees of freedom."""
    squares = _PRIOR_RUNS * expected_noise**2
    degrees_of_freedom = _PRIOR_RUNS
    for values in groups:
        mean = statistics.fmean(values)
        squares += sum((value - mean) ** 2 for value in values)
        degrees_of_freedom += len(values) - 1
    return math.sqrt(squares / degrees_of_freedom), degrees_of_freedom


def _half_width_of_mean(values: Sequence[float], expected_noise: float, error_rate: float) -> float:
    noise, degrees_of_freedom = _pooled_noise([values], expected_noise)
    return _student_quantile(degrees_of_freedom, error_rate) * noise / math.sqrt(len(values))


def _error_rate_at_look(look: int) -> float:
    return _ERROR_RATE_PER_LOOK * min(1.0, (_EQUAL_LOOKS / look) ** 2)


def _student_quantile(degrees_of_freedom: int, error_rate: float) -> float:
    # The window imports this module as it starts, and SciPy would delay that.
    from scipy.special import stdtrit

    return float(stdtrit(degrees_of_freedom, 1 - error_rate / 2))


def _bounds(log_value: float, half_width: float) -> tuple[float, float, float]:
    """Return the value itself, and the low and high ends of its interval."""
    return math.exp(log_value), math.exp(log_value - half_width), math.exp(log_value + half_width)

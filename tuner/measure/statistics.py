"""Intervals for the ratio of two speeds that were measured in turns."""

import math
import statistics
from collections.abc import Sequence

from scipy.special import stdtrit

from tuner.records.trials import Gain

_PRIOR_ROUNDS = 2  # the noise that is expected beforehand counts as this many rounds

# A comparison looks at its interval after every round and stops when it is sure, so each look may take only a part of
# the 5% of error. These give a repeated confidence interval: Pocock's equal levels for the first looks, and shrinking
# ones after them, so that the chance that any look ever misses the truth stays under 5%. The tests simulate that.
_ERROR_PER_LOOK = 0.012
_EQUAL_LOOKS = 10
# A command's timings also err in ways that repeat in every round, such as where its probes happen to end.
_SYSTEMATIC_ERROR = 0.008


def interval(log_ratio: float, rounds: Sequence[float], noise: float) -> Gain:
    """Student's 95% interval, for a number of rounds that was fixed beforehand.

    `rounds` are the log ratios of the single rounds, and `noise` is the spread that one is expected to have.
    """
    return _around(log_ratio, _half_width(rounds, noise, error=0.05))


def repeated_interval(
    log_ratio: float, rounds: Sequence[float], noise: float, scaling_variance: float = 0.0, attempt: int = 1
) -> Gain:
    """A 95% interval that holds however the number of rounds was chosen.

    `scaling_variance` is doubt that no further round lessens. `attempt` counts the commands that have been compared
    with this baseline. Each is another chance of a false gain, so later ones must clear a higher bar.
    """
    half_width = _half_width(rounds, noise, _error_at(len(rounds)) / attempt**2)
    return _around(log_ratio, math.sqrt(half_width**2 + 1.96**2 * (scaling_variance + _SYSTEMATIC_ERROR**2)))


def expected_half_width(count: int, noise: float) -> float:
    """Of repeated_interval() after that many rounds, as a log ratio."""
    return _student(count, _error_at(count)) * noise / math.sqrt(count)


def standard_error(values: Sequence[float]) -> float:
    """Of their mean. It is infinite for a single value."""
    if len(values) < 2:
        return math.inf
    return statistics.stdev(values) / math.sqrt(len(values))


def _error_at(count: int) -> float:
    return _ERROR_PER_LOOK * min(1.0, (_EQUAL_LOOKS / count) ** 2)


def _student(count: int, error: float) -> float:
    return float(stdtrit(_PRIOR_ROUNDS + count - 1, 1 - error / 2))


def _half_width(rounds: Sequence[float], noise: float, error: float) -> float:
    count = len(rounds)
    mean = statistics.fmean(rounds)
    squares = _PRIOR_ROUNDS * noise**2 + sum((each - mean) ** 2 for each in rounds)
    variance = squares / (_PRIOR_ROUNDS + count - 1)
    return _student(count, error) * math.sqrt(variance / count)


def _around(log_ratio: float, half_width: float) -> Gain:
    return Gain(math.exp(log_ratio), math.exp(log_ratio - half_width), math.exp(log_ratio + half_width))

"""Which of some candidates to try: the one with the most expected improvement per second of trial."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from tuner.core.knobs import Config
from tuner.predict.gp import Array
from tuner.predict.objective import Objective

_FAR_SLOWER = 0.15  # a candidate that is predicted to lose this much has its standard deviation halved
_LEAST_SD = 1e-9


@dataclass(frozen=True)
class Choice:
    """The candidate to try. Gains are log ratios, so that 0.02 is about 2%."""

    config: Config
    best_expected_gain: float  # the largest expected improvement of any candidate
    predicted_gain: float  # of this one over the incumbent


def expected_improvement(gain: Array, sd: Array) -> Array:
    """Return the mean of max(0, g), where g is normal with that mean and standard deviation."""
    sd = np.maximum(sd, _LEAST_SD)
    z = gain / sd
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    improvement: Array = gain * ndtr(z) + sd * density
    return improvement


def choose(
    objective: Objective,
    candidates: Sequence[Config],
    incumbent: Config | None,
    trial_seconds: Array | float = 1.0,
    handicap: Callable[[Config], float] = lambda _: 0.0,
) -> Choice:
    """Choose among the candidates. Without an incumbent, that is the one which is predicted to be the fastest."""
    handicaps = np.array([handicap(config) for config in candidates])
    if incumbent is None:
        fastest = int(np.argmin(objective.log_costs(candidates) + handicaps))
        return Choice(candidates[fastest], best_expected_gain=np.inf, predicted_gain=0.0)

    gains, sds = objective.gains_over(incumbent, candidates)
    gains += handicap(incumbent) - handicaps
    # A far slower candidate is uncertain only in how much slower it is: the terms that it adds cannot be negative.
    losses = np.maximum(-gains, 0)
    sds /= 1 + (losses / _FAR_SLOWER) ** 2
    improvements = expected_improvement(gains, sds)
    index = int(np.argmax(improvements / trial_seconds if improvements.any() else gains))
    return Choice(candidates[index], float(improvements.max()), float(gains[index]))

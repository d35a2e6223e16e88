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
    """A candidate for the next trial. Gains are log ratios, so that 0.02 is about 2%."""

    config: Config
    best_expected_gain: float  # the largest expected improvement of any candidate that it was compared with
    predicted_gain: float  # of this one over the incumbent


def expected_improvement(gain: Array, sd: Array) -> Array:
    """Return the mean of max(0, g), where g is normal with that mean and standard deviation."""
    sd = np.maximum(sd, _LEAST_SD)
    z = gain / sd
    density = np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)
    improvement: Array = gain * ndtr(z) + sd * density
    return improvement


def rank(
    objective: Objective,
    candidates: Sequence[Config],
    incumbent: Config | None,
    trial_seconds: Array | float = 1.0,
    handicap: Callable[[Config], float] = lambda _: 0.0,
    chance_of_spill: Callable[[Config], float] = lambda _: 0.0,
) -> list[Choice]:
    """Return the candidates, the most promising first. Without an incumbent, that is the fastest by prediction."""
    handicaps = np.array([handicap(config) for config in candidates])
    if incumbent is None:
        fastest_first = np.argsort(objective.log_costs(candidates) + handicaps, kind="stable").tolist()
        return [Choice(candidates[index], best_expected_gain=np.inf, predicted_gain=0.0) for index in fastest_first]

    gains, sds = objective.gains_over(incumbent, candidates)
    gains += handicap(incumbent) - handicaps
    # A far slower candidate is uncertain only in how much slower it is: the terms that it adds cannot be negative.
    losses = np.maximum(-gains, 0)
    sds /= 1 + (losses / _FAR_SLOWER) ** 2
    improvements = expected_improvement(gains, sds)
    improvements *= [1 - chance_of_spill(config) for config in candidates]
    rates = improvements / trial_seconds
    order = sorted(range(len(candidates)), key=lambda index: (rates[index], gains[index]), reverse=True)
    best_expected_gain = float(improvements.max())
    return [Choice(candidates[index], best_expected_gain, float(gains[index])) for index in order]

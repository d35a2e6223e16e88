"""Which configuration to try next: the one with the most expected improvement per second of trial."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np
from scipy.special import ndtr

from tuner.core.knobs import Config
from tuner.predict.gp import Array
from tuner.predict.objective import Objective

_FAR_SLOWER = 0.15


@dataclass(frozen=True)
class Choice:
    config: Config
    best_expected_gain: float  # relative, among all candidates; an upside that may not come counts by its chance
    predicted_gain: float


def expected_improvement(gain: Array, sd: Array) -> Array:
    """The mean of max(0, g) for g normal with that mean and deviation."""
    sd = np.maximum(sd, 1e-9)
    z = gain / sd
    return gain * ndtr(z) + sd * np.exp(-(z**2) / 2) / np.sqrt(2 * np.pi)  # type: ignore[no-any-return]


def choose(
    objective: Objective,
    candidates: Sequence[Config],
    incumbent: Config | None,
    trial_seconds: Array | float = 1.0,
    handicap: Callable[[Config], float] = lambda _: 0.0,
) -> Choice:
    """Candidates are compared with the incumbent jointly, so doubt that they share with it does not count."""
    configs = [*candidates, incumbent or candidates[0]]
    costs = objective.costs(configs)
    log = costs.log + [handicap(config) for config in configs]
    if incumbent is None:
        return Choice(candidates[int(np.argmin(log[:-1]))], np.inf, 0.0)
    gain = log[-1] - log[:-1]
    variance = np.diag(costs.covariance)[:-1] + costs.covariance[-1, -1] - 2 * costs.covariance[-1, :-1]
    # Doubt about a far slower candidate is doubt about how much slower: the terms that it adds cannot be negative.
    sd = np.sqrt(np.maximum(variance, 0)) / (1 + (np.minimum(gain, 0) / _FAR_SLOWER) ** 2)
    expected = expected_improvement(gain, sd)
    index = int(np.argmax(expected / trial_seconds if expected.any() else gain))
    return Choice(candidates[index], float(expected.max()), float(gain[index]))

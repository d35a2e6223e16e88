"""A sum of positive terms with a Gaussian process on its log residual. Arrays only.

    log seconds(x) = log sum_k terms[x, k] * exp(w[k] + sum_j flags[x, j] * v[j] * applies[j, k]) + f(x) + noise

n observations, m queries, K terms, J factors; the parameters are (w, v), with a normal prior.
They are fitted by Gauss-Newton with f's covariance as the noise. The posterior is then that of the model
linearised at the fit, so uncertainty about the parameters and about f come out in one covariance.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.linalg import cho_factor, cho_solve, solve_triangular

Array = NDArray[np.float64]
_STEPS = 30
_OUTLIER_SIGMAS = 3.5


@dataclass(frozen=True)
class Prior:
    mean: Array  # (K + J,)
    sd: Array  # (K + J,)
    applies: Array  # (J, K)

    def curve(self, parameters: Array, terms: Array, flags: Array) -> tuple[Array, Array]:
        """Log seconds (n,) and its gradient (n, K + J), whose first K columns are the terms' shares."""
        count = terms.shape[1]
        parts = terms * np.exp(parameters[:count] + (flags * parameters[count:]) @ self.applies)
        total = parts.sum(axis=1)
        shares = parts / total[:, None]
        return np.log(total), np.hstack([shares, flags * (shares @ self.applies.T)])


def _fit_parameters(
    prior: Prior, terms: Array, flags: Array, observed: Array, covariance: Array, start: Array
) -> Array:
    lower = np.linalg.cholesky(covariance)

    def misfit(parameters: Array) -> tuple[Array, Array]:
        value, gradient = prior.curve(parameters, terms, flags)
        whitened = solve_triangular(
            lower, np.column_stack([observed - value, gradient]), lower=True, check_finite=False
        )
        residual = np.concatenate([whitened[:, 0], (prior.mean - parameters) / prior.sd])
        return residual, np.vstack([whitened[:, 1:], np.diag(1 / prior.sd)])

    parameters, (residual, slope) = start, misfit(start)
    for _ in range(_STEPS):
        step = np.linalg.solve(slope.T @ slope, slope.T @ residual)
        step /= max(1.0, np.abs(step).max())
        while (trial := misfit(parameters + step))[0] @ trial[0] > residual @ residual and np.abs(step).max() > 1e-3:
            step /= 3
        gained = residual @ residual - trial[0] @ trial[0]
        parameters, (residual, slope) = parameters + step, trial
        if gained < 0.02:
            break
    return parameters


class Posterior:
    """`settings` are candidate (scale of f, scale of the noise, log prior) triples; the evidence picks one.

    `same` (n, n) marks observations of one configuration. One that lies far from all the rest is taken for a
    cliff and gets variance of its own, so that it does not bend the curve for its neighbours.
    """

    def __init__(
        self,
        prior: Prior,
        terms: Array,
        flags: Array,
        observed: Array,
        smooth: Array,
        noise: Array,
        same: Array,
        settings: Sequence[tuple[float, float, float]],
        start: Array | None = None,
    ) -> None:
        self._prior = prior
        self.parameters = prior.mean if start is None else start
        self.scale, self.noise, _ = settings[0]
        self.cliffs = np.zeros(len(observed))  # extra variance, shared within `same`
        self._factor: tuple[Array, bool] | None = None
        if not len(observed):
            return

        def residual_covariance() -> Array:
            return self.scale**2 * smooth + self.noise**2 * noise + same * self.cliffs

        def linearise() -> tuple[Array, Array]:
            self.parameters = _fit_parameters(prior, terms, flags, observed, residual_covariance(), self.parameters)
            value, gradient = prior.curve(self.parameters, terms, flags)
            self._loadings = gradient * prior.sd
            return observed - value + gradient @ (self.parameters - prior.mean), self._loadings @ self._loadings.T

        def evidence(setting: tuple[float, float, float]) -> float:
            self.scale, self.noise, log_prior = setting
            factor = cho_factor(linear + residual_covariance(), lower=True, check_finite=False)
            return float(log_prior - centred @ cho_solve(factor, centred) / 2 - np.log(np.diag(factor[0])).sum())

        centred, linear = linearise()
        self.scale, self.noise, _ = max(settings, key=evidence)
        centred, linear = linearise()
        inverse = np.linalg.inv(linear + residual_covariance())
        left_out, sd = inverse @ centred / np.diag(inverse), np.diag(inverse) ** -0.5
        # Only slowness can be a cliff, and only the worst is marked: it makes its neighbours look odd as well.
        if (left_out / sd).max() > _OUTLIER_SIGMAS:
            worst = np.argmax(left_out / sd)
            self.cliffs = same[worst] * left_out[worst] ** 2
            centred, linear = linearise()
            self.scale, self.noise, _ = max(settings, key=evidence)
        self._factor = cho_factor(linear + residual_covariance(), lower=True, check_finite=False)
        self._weights = cho_solve(self._factor, centred)

    def mean(self, terms: Array, flags: Array, smooth: Array, same: Array) -> Array:
        """(m,), from the queries' (m, n) covariance and sameness with the observations."""
        value, gradient = self._prior.curve(self.parameters, terms, flags)
        if self._factor is None:
            return value
        shift = self._cross(gradient, smooth, same) @ self._weights
        return value - gradient @ (self.parameters - self._prior.mean) + shift  # type: ignore[no-any-return]

    def covariance(self, terms: Array, flags: Array, smooth: Array, same: Array, mix: Array, own: Array) -> Array:
        """(r, r), of the r combinations `mix` (r, m) of the queries; `own` (m, m) is f's covariance among them."""
        _, gradient = self._prior.curve(self.parameters, terms, flags)
        loadings = mix @ (gradient * self._prior.sd)
        covariance = loadings @ loadings.T + self.scale**2 * mix @ own @ mix.T
        if self._factor is not None:
            on_cliff = mix @ np.sqrt((same * self.cliffs).max(axis=1))
            covariance += np.outer(on_cliff, on_cliff)
            cross = mix @ self._cross(gradient, smooth, same)
            explained = solve_triangular(self._factor[0], cross.T, lower=True, check_finite=False)
            covariance -= explained.T @ explained
        return covariance

    def _cross(self, gradient: Array, smooth: Array, same: Array) -> Array:
        return (gradient * self._prior.sd) @ self._loadings.T + self.scale**2 * smooth + same * self.cliffs

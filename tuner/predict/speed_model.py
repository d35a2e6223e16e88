"""What the trials so far say about the time of any stretch of prompt or generation, with its uncertainty."""

import functools
import itertools
import math
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import dataclass, replace

import numpy as np
from threadpoolctl import threadpool_limits

from tuner.core.knobs import Config
from tuner.predict.gp import Array, Posterior, Prior
from tuner.predict.physics import CPU_TERMS, FACTORS, TERMS, Physics, Segment
from tuner.records.trials import Phase, Timing, Trial

PHASES: tuple[Phase, ...] = ("pp", "tg")
# How far the formula may be off (as a multiple of the kernel below), and the noise of a timing of one second.
_SETTINGS = [
    (scale, noise, -((math.log(scale) / 0.6) ** 2) / 2 - (math.log(noise / 0.015) / 0.9) ** 2 / 2)
    for scale, noise in itertools.product((1.0, 3.0), (0.015, 0.006, 0.035, 0.08))
]
_DRIFT_SECONDS = 90  # heat and background load change about this slowly
_CROWDED_NOISE = 4  # times as noisy as a timing that had the cores to itself
_MOST_OBSERVATIONS = 160  # per phase, the latest; fitting grows with the cube of it


@dataclass(frozen=True)
class Observation:
    config: Config
    timing: Timing
    run: int  # timings of one trial err together
    approximate: bool = False  # llama.cpp placed the weights, and the configuration is only the nearest to that
    crowded: bool = False  # other programs competed for the cores


def observations_of(trials: Iterable[Trial], left_out: Collection[Timing] = ()) -> list[Observation]:
    return [
        Observation(trial.effective, timing, index, trial.config != trial.effective, trial.crowded)
        for index, trial in enumerate(trials)
        if trial.outcome != "spill"
        for timing in trial.timings
        if timing.tokens > 0 and timing.seconds > 0 and timing not in left_out
    ]


def _of_distance(shape: Callable[[Array], Array], one: Array, other: Array) -> Array:
    """Knobs take few values, so the shape is worked out once for each pair of them."""
    (rows, row_index), (columns, column_index) = (np.unique(side, return_inverse=True) for side in (one, other))
    return shape(np.abs(rows[:, None] - columns[None, :]))[row_index][:, column_index]


def _smooth(one: Array, other: Array, length: float) -> Array:
    return _of_distance(lambda distance: np.exp(-0.5 * (distance / length) ** 2), one, other)


def _rough(one: Array, other: Array, length: float) -> Array:
    return _of_distance(lambda distance: (1 + distance / length) * np.exp(-distance / length), one, other)


class _Points:
    """Stretches of one phase, as arrays."""

    def __init__(
        self, physics: Physics, prior: Prior, segments: Sequence[Segment], approximate: Sequence[bool]
    ) -> None:
        rows = [physics.describe(segment) for segment in segments]
        self.terms = np.array([row.terms for row in rows]).reshape(-1, len(TERMS))
        self.flags = np.array([row.factors for row in rows]).reshape(-1, len(FACTORS))
        self.offloaded = np.array([row.offloaded for row in rows])
        self.width = np.log2([row.pass_tokens for row in rows])
        self.threads = np.log2([row.threads for row in rows])
        self.depth = np.log2([256 + segment.depth + segment.tokens / 2 for segment in segments])
        shares = prior.curve(prior.mean, self.terms, self.flags)[1]
        self.on_cpu = shares[:, [list(TERMS).index(name) for name in CPU_TERMS]].sum(axis=1)
        self.approximate = np.array(approximate, float) * np.minimum(1, 20 * self.offloaded) * (self.offloaded < 1)
        self.identity = np.array([row.identity for row in rows])

    def same(self, other: "_Points") -> Array:
        return np.array(np.equal.outer(self.identity, other.identity), float)

    def kernel(self, other: "_Points") -> Array:
        """What the formula may miss: smooth in placement, pass width and depth; rough in threads."""
        placement, width = _smooth(self.offloaded, other.offloaded, 0.3), _smooth(self.width, other.width, 1.3)
        kernel = placement * (0.03**2 + 0.025**2 * width) + 0.08**2 * width
        kernel += 0.015**2 * _smooth(self.depth, other.depth, 2.0)
        kernel += np.outer(0.12**2 * self.on_cpu, other.on_cpu) * _rough(self.threads, other.threads, 0.45)
        kernel += 0.002**2 * self.same(other)
        if self.approximate.any():
            kernel += np.outer(0.02**2 * self.approximate, other.approximate)
        return kernel


class _PhaseModel:
    def __init__(
        self, physics: Physics, phase: Phase, observations: Sequence[Observation], start: Array | None
    ) -> None:
        self._physics = physics
        means = [factor.pp_mean if phase == "pp" else factor.tg_mean for factor in FACTORS.values()]
        self._prior = Prior(
            np.array([0.0] * len(TERMS) + means),
            np.array([*TERMS.values(), *(factor.sd for factor in FACTORS.values())]),
            np.array([[term in factor.terms for term in TERMS] for factor in FACTORS.values()], float),
        )
        segments = [Segment(seen.config, phase, seen.timing.tokens, seen.timing.depth) for seen in observations]
        self._seen = points = self._points(segments, [seen.approximate for seen in observations])
        seconds = np.array([seen.timing.seconds for seen in observations])
        at, runs = np.array([seen.timing.at for seen in observations]), [seen.run for seen in observations]
        own = 0.5 + 0.3 / np.maximum(seconds, 0.01)  # a short timing is a noisy one
        own *= [_CROWDED_NOISE**2 if seen.crowded else 1 for seen in observations]
        noise = np.diag(own) + 0.3 * np.equal.outer(runs, runs) + _smooth(at, at, _DRIFT_SECONDS)
        self.posterior = Posterior(
            self._prior, points.terms, points.flags, np.log(seconds), points.kernel(points), noise, points.same(points),
            _SETTINGS, start,
        )  # fmt: skip

    def _points(self, segments: Sequence[Segment], approximate: Sequence[bool]) -> _Points:
        return _Points(self._physics, self._prior, segments, approximate)

    def query(self, segments: Sequence[Segment], approximate: Sequence[bool]) -> "Forecast":
        points = self._points(segments, approximate)
        return Forecast(self.posterior, points, points.kernel(self._seen), points.same(self._seen))


class Forecast:
    def __init__(self, posterior: Posterior, points: _Points, smooth: Array, same: Array) -> None:
        self._posterior, self._points = posterior, points
        self._inputs = points.terms, points.flags, smooth, same
        self.seconds: Array = np.exp(posterior.mean(*self._inputs))

    def covariance(self, mix: Array) -> Array:
        """Of the combinations `mix` (r, m) of the m stretches' log times."""
        return self._posterior.covariance(*self._inputs, mix, self._points.kernel(self._points))


@functools.cache
def _limit_blas_to_one_thread() -> None:
    """Stop BLAS from spinning on the cores that a trial is timing. These matrices are too small to gain by threads.

    The limit is never lifted. It belongs to the whole process, so lifting it after one job would lift it for another.
    """
    threadpool_limits(1, user_api="blas")


class SpeedModel:
    def __init__(self, physics: Physics) -> None:
        _limit_blas_to_one_thread()
        self._physics = physics
        self._phases: dict[Phase, _PhaseModel] = {}
        self._used: dict[Phase, list[Observation]] = {}
        self.defaults: Config | None = None  # the explicit setting that stands for Config()
        self.fit([])

    def fit(self, observations: Sequence[Observation]) -> None:
        for phase in PHASES:
            own = [seen for seen in observations if seen.timing.phase == phase][-_MOST_OBSERVATIONS:]
            if own != self._used.get(phase):
                start = self._phases[phase].posterior.parameters if self._used.get(phase) and own else None
                self._phases[phase], self._used[phase] = _PhaseModel(self._physics, phase, own, start), own

    def noise(self, phase: Phase) -> float:
        """Relative, of a timing of about a second."""
        return self._phases[phase].posterior.noise

    def forecast(self, segments: Sequence[Segment]) -> Forecast:
        """All stretches must be of one phase."""
        stands_in = [segment.config == Config() and self.defaults is not None for segment in segments]
        spelt_out = [
            replace(segment, config=self.defaults) if swap and self.defaults else segment
            for segment, swap in zip(segments, stands_in, strict=True)
        ]
        return self._phases[segments[0].phase].query(spelt_out, stands_in)

    def seconds(self, config: Config, phase: Phase, tokens: int, depth: int) -> float:
        return float(self.forecast([Segment(config, phase, tokens, depth)]).seconds[0])

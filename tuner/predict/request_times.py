"""The speed model's predictions for whole requests. The search, its analyses and `plan` all ask through this module.

In the shapes of arrays, r counts configurations and s kinds of request. The typical request is the mean of those
kinds, weighted by their shares. Variances are those of logs, and are carried from segments to requests by the delta
method.
"""

from collections.abc import Mapping, Sequence

import numpy as np

from tuner.core.estimate import MEASURES, Estimate, Estimates, Measure
from tuner.core.knobs import Config
from tuner.core.workload import Request
from tuner.predict.gp import Array
from tuner.predict.physics import Segment
from tuner.predict.speed_model import PHASES, Forecast, SpeedModel
from tuner.records.trials import Phase

# The derivative of the log of some figure with respect to the log time of each phase, for each configuration.
Gradient = Mapping[Phase, Array | float]


def segment_of(config: Config, request: Request, phase: Phase) -> Segment:
    """Return the request's prompt or its reply, at the depth where it starts."""
    if phase == "pp":
        return Segment(config, phase, request.prompt, request.cached)
    return Segment(config, phase, request.gen, request.cached + request.prompt)


def typical_tokens(requests: Sequence[Request], phase: Phase) -> float:
    """Return the tokens of prompt or of reply in the typical request."""
    return sum(request.share * (request.prompt if phase == "pp" else request.gen) for request in requests)


class PredictedTimes:
    """The predicted times of some requests under each of r configurations. A phase is predicted on first use."""

    def __init__(self, model: SpeedModel, configs: Sequence[Config], requests: Sequence[Request]) -> None:
        self._model = model
        self._configs = configs
        self._requests = requests
        self._shares = np.array([request.share for request in requests])
        self._forecasts: dict[Phase, Forecast] = {}

    def forecast(self, phase: Phase) -> Forecast:
        """Return the forecast of that phase of every request, for one configuration after another."""
        if phase not in self._forecasts:
            segments = [segment_of(config, request, phase) for config in self._configs for request in self._requests]
            self._forecasts[phase] = self._model.forecast(segments)
        return self._forecasts[phase]

    def seconds(self, phase: Phase) -> Array:
        """Return the time (r,) that the typical request spends in that phase."""
        seconds: Array = self._weighted_seconds(phase).sum(axis=1)
        return seconds

    def values(self, measure: Measure) -> Array:
        """Return the typical request's time, prompt speed or generation speed (r,)."""
        if measure == "seconds":
            return self.seconds("pp") + self.seconds("tg")
        return typical_tokens(self._requests, measure) / self.seconds(measure)

    def estimates(self) -> list[Estimates]:
        """Return each configuration's figures with their intervals."""
        each_alone = np.arange(len(self._configs))[:, None]
        return self._estimates(each_alone, np.ones(each_alone.shape))

    def ratios_to_last(self) -> list[Estimates]:
        """Return each configuration's figures over those of the last. Uncertainty that the two share cancels."""
        return self._estimates(*self._differences_from_last())

    def products(self, exponents: Array) -> list[Estimates]:
        """Return, for each row of `exponents` (any, r), the product of the configurations' figures to those powers."""
        all_configs = np.broadcast_to(np.arange(len(self._configs)), exponents.shape)
        return self._estimates(all_configs, exponents)

    def variances_against_last(self, gradient: Gradient) -> Array:
        """Return the variance (r,) of the log of some figure of each configuration, less that of the last."""
        return self._variances(*self._differences_from_last(), gradient)

    def _weighted_seconds(self, phase: Phase) -> Array:
        """Return what each kind of request adds to the typical request's time, (r, s)."""
        weighted: Array = self.forecast(phase).seconds.reshape(len(self._configs), -1) * self._shares
        return weighted

    def _differences_from_last(self) -> tuple[np.ndarray, Array]:
        count = len(self._configs)
        indices = np.column_stack([np.arange(count), np.full(count, count - 1)])
        return indices, np.broadcast_to([1.0, -1.0], indices.shape)

    def _gradient_of(self, measure: Measure) -> Gradient:
        if measure == "seconds":
            return {phase: self.seconds(phase) / self.values("seconds") for phase in PHASES}
        return {measure: -1.0}

    def _estimates(self, indices: np.ndarray, weights: Array) -> list[Estimates]:
        """Each row of the two arguments gives the configurations and the weights of one sum of log figures."""
        found: list[Estimates] = [{} for _ in indices]
        for measure in MEASURES:
            logs = (weights * np.log(self.values(measure))[indices]).sum(axis=1)
            sds = np.sqrt(self._variances(indices, weights, self._gradient_of(measure)))
            for estimates, value, sd in zip(found, np.exp(logs).tolist(), sds.tolist(), strict=True):
                estimates[measure] = Estimate.log_normal(value, sd)
        return found

    def _variances(self, indices: np.ndarray, weights: Array, gradient: Gradient) -> Array:
        """Return the variance of each weighted sum of log figures. The two phases are independent."""
        sums = len(indices)
        segments_of_config = np.arange(len(self._configs) * len(self._requests)).reshape(len(self._configs), -1)
        segment_indices = segments_of_config[indices].reshape(sums, -1)
        variances = np.zeros(sums)
        for phase, derivative in gradient.items():
            by_segment = self._weighted_seconds(phase) * (derivative / self.seconds(phase))[:, None]
            segment_weights = (weights[:, :, None] * by_segment[indices]).reshape(sums, -1)
            variances += self.forecast(phase).variances(segment_indices, segment_weights)
        return variances

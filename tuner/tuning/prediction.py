"""The speed model's figures for the typical request, with intervals.

r configurations, s stretches each, c combinations. A combination is a weighted sum of the configurations' log
figures: one weight of 1 gives a figure itself, and 1 with -1 a ratio, in which doubt common to both cancels.
"""

from collections.abc import Sequence

import numpy as np

from tuner.core.estimate import MEASURES, SIGMAS, Estimate, Estimates
from tuner.core.knobs import Config
from tuner.predict.gp import Array
from tuner.predict.speed_model import PHASES
from tuner.records.trials import Trial
from tuner.search.state import SearchState
from tuner.sessions.compatibility import warm_start_of
from tuner.sessions.session import Session

_AT_ONCE = 32  # configurations; the work grows with the cube of it


def replay(session: Session, earlier: Sequence[Sequence[Trial]] | None = None) -> SearchState:
    """`earlier` holds other sessions' trials: by default, those that this session would start from."""
    state = SearchState(session.setup, warm_start_of(session) if earlier is None else earlier)
    state.tell(*session.trials)
    return state


class Prediction:
    def __init__(self, state: SearchState, configs: Sequence[Config]) -> None:
        requests, objective = state.setup.workload.requests, state.objective
        shares = np.array([request.share for request in requests])
        self._forecasts = [
            state.model.forecast([stretch for config in configs for stretch in objective.segments(config, phase)])
            for phase in PHASES
        ]
        prompt, gen = (forecast.seconds.reshape(len(configs), -1) * shares for forecast in self._forecasts)  # (r, s)
        self.values = {
            "seconds": (prompt + gen).sum(axis=1),
            "pp": shares @ [request.prompt for request in requests] / prompt.sum(axis=1),
            "tg": shares @ [request.gen for request in requests] / gen.sum(axis=1),
        }
        self._parts = prompt, gen

    def combine(self, weights: Array) -> list[Estimates]:
        """`weights` is (c, r)."""
        count, total = len(weights), self.values["seconds"][:, None]
        own, of_total = [], []
        for forecast, parts in zip(self._forecasts, self._parts, strict=True):
            slopes = (parts / parts.sum(axis=1, keepdims=True), parts / total)
            mix = np.vstack([(weights[:, :, None] * slope).reshape(count, -1) for slope in slopes])
            variances = np.maximum(0, np.diag(forecast.covariance(mix)))
            own.append(variances[:count])
            of_total.append(variances[count:])
        columns = []
        for measure, variance in zip(MEASURES, (of_total[0] + of_total[1], *own), strict=True):
            log, half = weights @ np.log(self.values[measure]), SIGMAS * np.sqrt(variance)
            columns.append([Estimate(*row) for row in np.exp([log, log - half, log + half]).T.tolist()])
        return [dict(zip(MEASURES, row, strict=True)) for row in zip(*columns, strict=True)]


def against(state: SearchState, configs: Sequence[Config], result: Config) -> list[tuple[Estimates, Estimates]]:
    """For each configuration: its figures, and their ratios to the result's."""
    found: list[tuple[Estimates, Estimates]] = []
    for start in range(0, len(configs), _AT_ONCE):
        some = configs[start : start + _AT_ONCE]
        alone = np.eye(len(some) + 1)
        estimates = Prediction(state, [*some, result]).combine(np.vstack([alone[:-1], alone[:-1] - alone[-1]]))
        found += zip(estimates[: len(some)], estimates[len(some) :], strict=True)
    return found

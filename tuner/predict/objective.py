"""What the search minimises, and how measured probes become figures for the user's typical request."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Literal

import numpy as np

from tuner.core.knobs import Config
from tuner.core.options import Options
from tuner.core.workload import Workload
from tuner.predict.gp import Array
from tuner.predict.physics import Segment
from tuner.predict.speed_model import PHASES, SpeedModel
from tuner.records.trials import Phase, RequestTime, Speeds, Timing

_TIE_BREAK = 0.01  # the weight of the phase that is not the goal
_FLOOR_STEEPNESS = 25  # each 1% below a floor costs as much as being 25% slower
_FLOOR_MARGIN = 1.02  # so that noise does not take a result that just meets a floor below it


@dataclass(frozen=True)
class Costs:
    """For r configurations."""

    log: Array  # (r,)
    seconds: dict[Phase, Array]  # (r,) each, of the typical request
    _work_out_covariance: Callable[[], Array]

    @functools.cached_property
    def covariance(self) -> Array:
        """(r, r)"""
        return self._work_out_covariance()


class Objective:
    def __init__(self, model: SpeedModel, workload: Workload, options: Options) -> None:
        self._model, self._requests, self._goal = model, workload.requests, options.goal
        self._shares = np.array([request.share for request in self._requests])
        self._tokens: dict[Phase, float] = {
            "pp": sum(request.share * request.prompt for request in self._requests),
            "tg": sum(request.share * request.gen for request in self._requests),
        }
        self._floors: dict[Phase, float | None] = {"pp": options.min_pp, "tg": options.min_tg}

    def segments(self, config: Config, phase: Phase) -> list[Segment]:
        if phase == "pp":
            return [Segment(config, phase, request.prompt, request.cached) for request in self._requests]
        return [Segment(config, phase, request.gen, request.cached + request.prompt) for request in self._requests]

    def costs(self, configs: Sequence[Config]) -> Costs:
        count = len(configs)
        forecasts = {
            phase: self._model.forecast([segment for config in configs for segment in self.segments(config, phase)])
            for phase in PHASES
        }
        parts = {phase: forecasts[phase].seconds.reshape(count, -1) * self._shares for phase in PHASES}
        seconds = {phase: parts[phase].sum(axis=1) for phase in PHASES}
        log, slopes = self._log_cost(seconds)

        def covariance(phase: Phase) -> Array:
            weights = parts[phase] * (slopes[phase] / seconds[phase])[:, None]
            return forecasts[phase].covariance((np.eye(count)[:, :, None] * weights).reshape(count, -1))

        return Costs(log, seconds, lambda: covariance("pp") + covariance("tg"))

    def _log_cost(self, seconds: dict[Phase, Array]) -> tuple[Array, dict[Phase, Array]]:
        """With its slope against each phase's log time."""
        total = seconds["pp"] + seconds["tg"]
        if self._goal == "request":
            log, slopes = np.log(total), {phase: seconds[phase] / total for phase in PHASES}
        else:
            slopes = {phase: np.full(len(total), 1.0 if phase == self._goal else _TIE_BREAK) for phase in PHASES}
            log = slopes["pp"] * np.log(seconds["pp"]) + slopes["tg"] * np.log(seconds["tg"])
        for phase, floor in self._floors.items():
            if floor:
                short = np.log(seconds[phase] * floor * _FLOOR_MARGIN / self._tokens[phase])
                log = log + _FLOOR_STEEPNESS * np.maximum(0, short)
                slopes[phase] = slopes[phase] + _FLOOR_STEEPNESS * (short > 0)
        return log, slopes

    def floors_missed(self, speeds: Speeds) -> dict[Phase, float]:
        return {phase: floor for phase, floor in self._floors.items() if floor and getattr(speeds, phase) < floor}

    def goal_seconds(self, speeds: Speeds) -> float:
        """The time that a gain is a ratio of."""
        return speeds.seconds if self._goal == "request" else self._tokens[self._goal] / getattr(speeds, self._goal)

    def goal_shares(self, speeds: Speeds) -> dict[Phase, float]:
        if self._goal != "request":
            return {phase: float(phase == self._goal) for phase in PHASES}
        return {phase: self._tokens[phase] / getattr(speeds, phase) / speeds.seconds for phase in PHASES}

    def speeds(self, config: Config, timings: Sequence[Timing]) -> Speeds | None:
        """The level is the timings' own. The model adds only how time grows with length and depth."""
        if not all(_probes(timings, phase) for phase in PHASES):
            return None
        return self.speeds_of_runs(config, [timings])[0]

    def speeds_of_runs(self, config: Config, runs: Sequence[Sequence[Timing]]) -> list[Speeds]:
        """As speeds() for each run, with one question to the model for them all. Each must have timed both phases."""
        times: list[dict[Phase, Array]] = [{} for _ in runs]
        for phase in PHASES:
            probes = [_probes(timings, phase) for timings in runs]
            scalings = [self._scaling(config, each) for each in probes]
            distinct = list(dict.fromkeys(segment for segments, _, _ in scalings for segment in segments))
            modelled = dict(zip(distinct, np.log(self._model.forecast(distinct).seconds), strict=True))
            for own, timed, (segments, stretching, averaging) in zip(times, probes, scalings, strict=True):
                shape = stretching @ [modelled[segment] for segment in segments]
                level = averaging @ np.log([probe.seconds for probe in timed])
                own[phase] = np.exp(shape + level)
        return [
            self._speeds(own, "measured" if self._covers_requests(timings) else "scaled")
            for own, timings in zip(times, runs, strict=True)
        ]

    def level_against(self, config: Config, speeds: Speeds) -> dict[Phase, float]:
        """By what factor all that was measured puts each phase's time above that of `speeds`."""
        seconds = self.costs([config]).seconds
        return {phase: float(seconds[phase][0]) * getattr(speeds, phase) / self._tokens[phase] for phase in PHASES}

    def slowed(self, speeds: Speeds, factors: dict[Phase, float]) -> Speeds:
        return self._speeds({phase: factors[phase] * _times(speeds, phase) for phase in PHASES}, speeds.basis)

    def _speeds(self, times: dict[Phase, Array], basis: Literal["measured", "scaled"]) -> Speeds:
        prompt, gen = (float(self._shares @ times[phase]) for phase in PHASES)
        requests = tuple(
            RequestTime(request.name, float(times["pp"][index]), float(times["tg"][index]))
            for index, request in enumerate(self._requests)
        )
        return Speeds(self._tokens["pp"] / prompt, self._tokens["tg"] / gen, prompt + gen, requests, basis)

    def scaling_variance(self, pair: Sequence[tuple[Config, Sequence[Timing], Speeds]]) -> float:
        """Of the log ratio of two goal times, from stretching probes to requests. Doubt common to both cancels."""
        variance = 0.0
        for phase in PHASES:
            segments, mixes = [], []
            for sign, (config, timings, speeds) in zip((1, -1), pair, strict=True):
                own, stretching, _ = self._scaling(config, _probes(timings, phase))
                weights = self._shares * _times(speeds, phase)
                segments += own
                mixes.append(sign * self.goal_shares(speeds)[phase] * weights / weights.sum() @ stretching)
            variance += max(0.0, float(self._model.forecast(segments).covariance(np.concatenate(mixes)[None, :])[0, 0]))
        return variance

    def _scaling(self, config: Config, probes: Sequence[Timing]) -> tuple[list[Segment], Array, Array]:
        """log request times = stretching @ log modelled times of the stretches + averaging @ log probe times."""
        phase = probes[0].phase
        own = np.equal.outer(range(len(self._requests)), [probe.request or 0 for probe in probes])
        own[~own.any(axis=1)] = True  # a request without a probe of its own leans on all of them
        averaging = own / own.sum(axis=1, keepdims=True)
        segments = self.segments(config, phase) + [Segment(config, phase, p.tokens, p.depth) for p in probes]
        return segments, np.hstack([np.eye(len(self._requests)), -averaging]), averaging

    def _covers_requests(self, timings: Sequence[Timing]) -> bool:
        return all(
            any(
                (t.phase, t.request) == ("pp", index)
                and t.tokens >= 0.95 * request.prompt
                and t.depth >= 0.5 * request.cached
                for t in timings
            )
            for index, request in enumerate(self._requests)
        )


def _times(speeds: Speeds, phase: Phase) -> Array:
    return np.array([request.prompt_seconds if phase == "pp" else request.gen_seconds for request in speeds.requests])


def _probes(timings: Sequence[Timing], phase: Phase) -> list[Timing]:
    return [timing for timing in timings if timing.phase == phase and timing.request is not None and timing.seconds > 0]

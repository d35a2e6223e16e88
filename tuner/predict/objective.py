"""What the search minimises, and how measured probes become figures for the user's typical request."""

from collections.abc import Sequence
from typing import Literal, NamedTuple

import numpy as np

from tuner.core.estimate import Estimates
from tuner.core.knobs import Config
from tuner.core.options import Options
from tuner.core.workload import Request, Workload
from tuner.predict.gp import Array
from tuner.predict.physics import Segment
from tuner.predict.request_times import PredictedTimes, segment_of, typical_tokens
from tuner.predict.speed_model import PHASES, SpeedModel
from tuner.records.trials import Phase, RequestTime, Speeds, Timing

_TIE_BREAK = 0.01  # the weight of the phase that is not the goal
_FLOOR_STEEPNESS = 25  # each 1% below a floor costs as much as being 25% slower
_FLOOR_MARGIN = 1.02  # so that noise does not take a result that just meets a floor below it
# A probe counts as the request itself if it has these shares of its prompt and of its cached tokens.
_WHOLE_PROMPT = 0.95
_DEEP_ENOUGH = 0.5


class _Scaling(NamedTuple):
    """How one phase's probes are scaled to the requests.

    log request times = averaging @ log probe times + correction @ log predicted times of the segments
    """

    segments: list[Segment]  # the requests, and then the probes
    averaging: Array  # (requests, probes)
    correction: Array  # (requests, segments)


class Objective:
    """The user's goal and floors, applied to predicted and to measured times."""

    def __init__(self, model: SpeedModel, workload: Workload, options: Options) -> None:
        self._model = model
        self._requests = workload.requests
        self._goal = options.goal
        self._floors: dict[Phase, float | None] = {"pp": options.min_pp, "tg": options.min_tg}
        self._shares = np.array([request.share for request in self._requests])
        self._tokens = {phase: typical_tokens(self._requests, phase) for phase in PHASES}

    def predict(self, configs: Sequence[Config]) -> PredictedTimes:
        """Return the predicted times of the workload's requests under each configuration."""
        return PredictedTimes(self._model, configs, self._requests)

    def compare(self, configs: Sequence[Config], reference: Config) -> tuple[list[Estimates], list[Estimates]]:
        """Return the predicted figures of each configuration, and their ratios to those of the reference."""
        times = self.predict([*configs, reference])
        return times.estimates()[:-1], times.ratios_to_last()[:-1]

    def ratios(self, config: Config, reference: Config) -> Estimates:
        """Return one configuration's predicted figures over those of the reference."""
        return self.predict([config, reference]).ratios_to_last()[0]

    def log_costs(self, configs: Sequence[Config]) -> Array:
        """Return the log of what the search minimises, for each configuration."""
        log_costs, _ = self._log_costs_and_gradient(self.predict(configs))
        return log_costs

    def gains_over(self, incumbent: Config, configs: Sequence[Config]) -> tuple[Array, Array]:
        """Return how far each configuration's log cost lies below the incumbent's, and that gain's standard deviation.

        The two are predicted jointly, so uncertainty that they share does not count.
        """
        times = self.predict([*configs, incumbent])
        log_costs, gradient = self._log_costs_and_gradient(times)
        gains = log_costs[-1] - log_costs[:-1]
        return gains, np.sqrt(times.variances_against_last(gradient)[:-1])

    def _log_costs_and_gradient(self, times: PredictedTimes) -> tuple[Array, dict[Phase, Array]]:
        """The gradient is with respect to the log time of each phase."""
        seconds = {phase: times.seconds(phase) for phase in PHASES}
        total = seconds["pp"] + seconds["tg"]
        if self._goal == "request":
            gradient = {phase: seconds[phase] / total for phase in PHASES}
            log_costs = np.log(total)
        else:
            gradient = {phase: np.full(len(total), 1.0 if phase == self._goal else _TIE_BREAK) for phase in PHASES}
            log_costs = gradient["pp"] * np.log(seconds["pp"]) + gradient["tg"] * np.log(seconds["tg"])
        for phase, floor in self._floors.items():
            if floor:
                shortfall = np.log(seconds[phase] * floor * _FLOOR_MARGIN / self._tokens[phase])
                log_costs += _FLOOR_STEEPNESS * np.maximum(0, shortfall)
                gradient[phase] += np.where(shortfall > 0, _FLOOR_STEEPNESS, 0)
        return log_costs, gradient

    def floors_missed(self, speeds: Speeds) -> dict[Phase, float]:
        """Return each floor that these speeds fall below."""
        return {phase: floor for phase, floor in self._floors.items() if floor and getattr(speeds, phase) < floor}

    def goal_seconds(self, speeds: Speeds) -> float:
        """Return the time that a gain is a ratio of."""
        if self._goal == "request":
            return speeds.seconds
        return self._phase_seconds(speeds, self._goal)

    def goal_shares(self, speeds: Speeds) -> dict[Phase, float]:
        """Return each phase's share of goal_seconds()."""
        if self._goal == "request":
            return {phase: self._phase_seconds(speeds, phase) / speeds.seconds for phase in PHASES}
        return {phase: 1.0 if phase == self._goal else 0.0 for phase in PHASES}

    def speeds(self, config: Config, timings: Sequence[Timing]) -> Speeds | None:
        """Scale measured probes to the typical request. Return None unless both phases were timed.

        The level is the timings' own. The model adds only how time grows with length and depth.
        """
        if not all(_probes(timings, phase) for phase in PHASES):
            return None
        return self.speeds_of_runs(config, [timings])[0]

    def speeds_of_runs(self, config: Config, runs: Sequence[Sequence[Timing]]) -> list[Speeds]:
        """Do what speeds() does for each run, with one query for them all. Each must have timed both phases."""
        prompt_times = self._scaled_times(config, runs, "pp")
        reply_times = self._scaled_times(config, runs, "tg")
        found = []
        for timings, prompt, reply in zip(runs, prompt_times, reply_times, strict=True):
            is_whole = all(_covers(timings, index, request) for index, request in enumerate(self._requests))
            found.append(self._speeds(prompt, reply, "measured" if is_whole else "scaled"))
        return found

    def level_against(self, config: Config, speeds: Speeds) -> dict[Phase, float]:
        """Return each phase's predicted time, which rests on all the trials, over its time at these speeds."""
        times = self.predict([config])
        return {phase: float(times.seconds(phase)[0]) / self._phase_seconds(speeds, phase) for phase in PHASES}

    def slowed(self, speeds: Speeds, factors: dict[Phase, float]) -> Speeds:
        """Return the speeds with each phase's time multiplied by its factor."""
        prompt_times = factors["pp"] * _request_times(speeds, "pp")
        reply_times = factors["tg"] * _request_times(speeds, "tg")
        return self._speeds(prompt_times, reply_times, speeds.basis)

    def scaling_variance(self, pair: Sequence[tuple[Config, Sequence[Timing], Speeds]]) -> float:
        """Return the variance that scaling probes to requests adds to the log ratio of two commands' goal times."""
        variance = 0.0
        for phase in PHASES:
            segments: list[Segment] = []
            weights: list[float] = []
            for sign, (config, timings, speeds) in zip((1, -1), pair, strict=True):
                scaling = self._scaling(config, _probes(timings, phase))
                parts = self._shares * _request_times(speeds, phase)
                shares_of_goal = self.goal_shares(speeds)[phase] * parts / parts.sum()
                segments += scaling.segments
                weights.extend(sign * shares_of_goal @ scaling.correction)
            covariance = self._model.forecast(segments).covariance()
            variance += max(0.0, float(weights @ covariance @ weights))
        return variance

    def _phase_seconds(self, speeds: Speeds, phase: Phase) -> float:
        return self._tokens[phase] / (speeds.pp if phase == "pp" else speeds.tg)

    def _scaled_times(self, config: Config, runs: Sequence[Sequence[Timing]], phase: Phase) -> list[Array]:
        """Return, for each run, the time of that phase in each kind of request."""
        probes_of_runs = [_probes(timings, phase) for timings in runs]
        scalings = [self._scaling(config, probes) for probes in probes_of_runs]
        segments = list(dict.fromkeys(segment for scaling in scalings for segment in scaling.segments))
        log_predicted = dict(zip(segments, np.log(self._model.forecast(segments).seconds), strict=True))
        times = []
        for probes, scaling in zip(probes_of_runs, scalings, strict=True):
            level = scaling.averaging @ np.log([probe.seconds for probe in probes])
            correction = scaling.correction @ [log_predicted[segment] for segment in scaling.segments]
            times.append(np.exp(level + correction))
        return times

    def _scaling(self, config: Config, probes: Sequence[Timing]) -> _Scaling:
        phase = probes[0].phase
        segments = [segment_of(config, request, phase) for request in self._requests]
        segments += [Segment(config, phase, probe.tokens, probe.depth) for probe in probes]
        stands_for = np.equal.outer(range(len(self._requests)), [probe.request or 0 for probe in probes])
        stands_for[~stands_for.any(axis=1)] = True  # a request without a probe of its own leans on all of them
        averaging = stands_for / stands_for.sum(axis=1, keepdims=True)
        return _Scaling(segments, averaging, correction=np.hstack([np.eye(len(self._requests)), -averaging]))

    def _speeds(self, prompt_times: Array, reply_times: Array, basis: Literal["measured", "scaled"]) -> Speeds:
        prompt = float(self._shares @ prompt_times)
        reply = float(self._shares @ reply_times)
        requests = tuple(
            RequestTime(request.name, float(prompt_times[index]), float(reply_times[index]))
            for index, request in enumerate(self._requests)
        )
        return Speeds(self._tokens["pp"] / prompt, self._tokens["tg"] / reply, prompt + reply, requests, basis)


def _request_times(speeds: Speeds, phase: Phase) -> Array:
    """Return the time of that phase in each kind of request."""
    return np.array([request.prompt_seconds if phase == "pp" else request.gen_seconds for request in speeds.requests])


def _probes(timings: Sequence[Timing], phase: Phase) -> list[Timing]:
    """Return the timings of that phase which stand for a request."""
    return [timing for timing in timings if timing.phase == phase and timing.request is not None and timing.seconds > 0]


def _covers(timings: Sequence[Timing], index: int, request: Request) -> bool:
    """Return whether the whole prompt of the request with that index was timed."""
    return any(
        timing.tokens >= _WHOLE_PROMPT * request.prompt and timing.depth >= _DEEP_ENOUGH * request.cached
        for timing in timings
        if timing.phase == "pp" and timing.request == index
    )

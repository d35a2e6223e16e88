"""Seconds for stretches of prompt or generation, on any machine and for any number of users.

The search's speed model gives the terms. Each kind of term gets its rate from saved sessions where they tell more,
and otherwise from a bandwidth that the user gave, or from what is usual in hardware of that size.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tuner.core.estimate import SIGMAS, Estimate
from tuner.core.knobs import Config
from tuner.core.workload import Request
from tuner.features.plan.assumptions import DOUBTS, Kind, assumptions, kind_of
from tuner.features.plan.calibration import Source, same_devices
from tuner.features.plan.situation import Situation
from tuner.llamacpp.placement import devices_of
from tuner.predict.any_physics import AnyPhysics, Situated
from tuner.predict.gp import Array
from tuner.predict.physics import TERMS, Physics, Segment
from tuner.predict.speed_model import SpeedModel, observations_of
from tuner.records.setup import Setup
from tuner.records.trials import Phase

_GPU_KINDS: frozenset[Kind] = frozenset({"vram", "gpu", "bus", "links"})
_CPU_KINDS: frozenset[Kind] = frozenset({"ram", "cores"})
_BETWEEN_SESSIONS = 1e6  # seconds; keeps their heat and background load apart
# Standard deviations of log times.
_SD_UNCALIBRATED, _SD_ANOTHER_DAY, _SD_OTHER_MODEL, _SD_PER_DOUBLING_OF_USERS = 0.2, 0.05, 0.12, 0.04


class Times(NamedTuple):
    """Of m stretches."""

    seconds: Array  # (m,)
    covariance: Array  # (m, m), of the seconds
    is_calibrated: bool

    def total(self, weights: Sequence[float] | Array) -> tuple[float, float]:
        """A weighted sum, and its variance."""
        mix = np.asarray(weights)
        return float(mix @ self.seconds), max(0.0, float(mix @ self.covariance @ mix))

    def doubt(self) -> float:
        """Sessions count only where they tell clearly more than the assumptions."""
        return float(np.mean(np.diag(self.covariance) / self.seconds**2)) * (1.5 if self.is_calibrated else 1)

    def overlapped(self, other: "Times", share: float) -> "Times":
        """With that share of the other's work going on meanwhile."""
        seconds = np.hypot(self.seconds, share * other.seconds)
        own, theirs = self.seconds / seconds, share**2 * other.seconds / seconds
        covariance = np.outer(own, own) * self.covariance + np.outer(theirs, theirs) * other.covariance
        return Times(seconds, covariance, self.is_calibrated)


def estimate(value: float, variance: float) -> Estimate:
    spread = math.exp(SIGMAS * math.sqrt(variance) / value)
    return Estimate(value, value / spread, value * spread)


def span_of(request: Request, phase: Phase) -> tuple[int, int]:
    return (request.prompt, request.cached) if phase == "pp" else (request.gen, request.cached + request.prompt)


class Speedometer:
    def __init__(self, situation: Situation, sources: Sequence[Source]) -> None:
        self._situation, self.sources = situation, sources
        self._physics: dict[object, Physics] = {}
        self._blank, self._fitted = SpeedModel(AnyPhysics()), SpeedModel(AnyPhysics())
        self._fitted.fit(
            [
                replace(
                    seen,
                    config=Situated(plain=seen.config, physics=self._physics_of(source.session.setup)),
                    timing=replace(seen.timing, at=seen.timing.at + _BETWEEN_SESSIONS * index),
                    run=seen.run * len(sources) + index,
                )
                for index, source in enumerate(reversed(sources))  # the model keeps the last, if there are too many
                for seen in observations_of(source.trials)
            ]
        )

    def times(
        self, setup: Setup, config: Config, phase: Phase, spans: Sequence[tuple[int, int]], faster: Kind | None = None
    ) -> Times:
        """A span is its tokens and its depth. `faster` doubles the rate of one kind."""
        kinds = [kind_of(term, phase) for term in TERMS]

        def segments(scales: Mapping[Kind, float]) -> list[Segment]:
            each = tuple(scales.get(kind, 0) / (2 if kind == faster else 1) for kind in kinds)
            situated = Situated(plain=config, physics=self._physics_of(setup), scales=each)
            return [Segment(situated, phase, tokens, depth) for tokens, depth in spans]

        assumed = {
            kind: (self._blank.forecast(segments({kind: scale})).seconds, sd)
            for kind, (scale, sd) in assumptions(setup, self._situation.what_if, phase).items()
        }

        def with_measured(measured: frozenset[Kind]) -> Times:
            parts = [part for kind, part in assumed.items() if kind not in measured]
            seconds = sum((each for each, _ in parts), np.zeros(len(spans)))
            covariance = _SD_UNCALIBRATED**2 * np.outer(seconds, seconds)
            covariance += sum(sd**2 * np.outer(each, each) for each, sd in parts)
            if measured:
                forecast = self._fitted.forecast(segments(dict.fromkeys(measured, 1.0)))
                own = forecast.covariance(np.eye(len(spans))) + self._transfer_variance(setup)
                covariance += own * np.outer(forecast.seconds, forecast.seconds)
                seconds += forecast.seconds
            return Times(seconds, covariance, bool(measured))

        # A session that never used the CPU, say, knows less about it than the assumptions do.
        known = self._measurable(setup, phase)
        choices = dict.fromkeys([frozenset[Kind](), known, known - _GPU_KINDS, known - _CPU_KINDS])
        best = min((with_measured(choice) for choice in choices if choice != {"fixed"}), key=Times.doubt)
        # On a CPU, each further user's token costs what a prompt's does, once that outlasts reading the weights.
        users = setup.workload.users
        known_users = max(s.session.setup.workload.users for s in self.sources) if best.is_calibrated else 1
        if phase == "tg" and users > known_users and not devices_of(setup.engine.devices, config):
            return best.overlapped(self.times(setup, config, "pp", spans, faster), 1 - known_users / users)
        return best

    def rate(self, setup: Setup, config: Config, phase: Phase, faster: Kind | None = None) -> tuple[Estimate, bool]:
        """Tokens/s for each user over the workload's requests, and whether sessions calibrated that."""
        requests = setup.workload.requests
        spans, shares = [span_of(request, phase) for request in requests], [request.share for request in requests]
        times = self.times(setup, config, phase, spans, faster)
        tokens = sum(share * count for share, (count, _) in zip(shares, spans, strict=True))
        seconds = estimate(*times.total(shares))
        return Estimate(tokens / seconds.value, tokens / seconds.high, tokens / seconds.low), times.is_calibrated

    def _measurable(self, setup: Setup, phase: Phase) -> frozenset[Kind]:
        """The kinds whose hardware is that of the sessions."""
        what_if, kinds = self._situation.what_if, frozenset(DOUBTS)
        if not any(timing.phase == phase for s in self.sources for trial in s.trials for timing in trial.timings):
            return frozenset()
        if what_if.vram_bandwidth or not same_devices(setup, self._situation.found):
            kinds -= _GPU_KINDS
        if what_if.cores or (what_if.ram_bandwidth and phase == "tg"):  # generation does not tell cores from RAM
            return kinds - _CPU_KINDS
        return kinds - {"ram"} if what_if.ram_bandwidth else kinds

    def _transfer_variance(self, setup: Setup) -> float:
        """What sessions with another model or other users cannot tell."""
        return _SD_ANOTHER_DAY**2 + min(
            (_SD_OTHER_MODEL * (not source.same_model)) ** 2
            + (_SD_PER_DOUBLING_OF_USERS * math.log2(source.session.setup.workload.users / setup.workload.users)) ** 2
            for source in self.sources
        )

    def _physics_of(self, setup: Setup) -> Physics:
        rest = setup.engine.devices, setup.machine.cpu, setup.workload.users, setup.fixed.overrides
        if (key := (id(setup.model), rest)) not in self._physics:  # a model is slow to hash, and its physics keeps it
            self._physics[key] = Physics(setup.model, *rest)
        return self._physics[key]

"""Seconds for stretches of prompt or generation, on any machine and for any number of users.

The search's speed model gives the terms. Each kind of term gets its rate from saved sessions where they tell more,
and otherwise from a bandwidth that the user gave, or from what is usual in hardware of that size.
"""

import math
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

import numpy as np

from tuner.advice.figures import Estimate
from tuner.advice.plan.any_physics import AnyPhysics, CrowdPhysics, Situated
from tuner.advice.plan.calibration import Source, same_devices
from tuner.advice.plan.situation import Situation
from tuner.commands.knobs import Config
from tuner.memory.placement import is_remote
from tuner.records import Phase
from tuner.search.gp import Array
from tuner.search.physics import TERMS, Physics, Stretch
from tuner.search.speed_model import SpeedModel, observations_of
from tuner.setup import Setup
from tuner.workload import Request

Kind = Literal["vram", "gpu", "bus", "ram", "cores", "links", "fixed"]
_GPU_KINDS: frozenset[Kind] = frozenset({"vram", "gpu", "bus", "links"})
_CPU_KINDS: frozenset[Kind] = frozenset({"ram", "cores"})
_SIGMAS = 1.96
_NOMINAL_VRAM, _NOMINAL_RAM = 300, 50  # the GB/s at which Physics states its terms
_EFFICIENCY = 0.8  # of a data sheet's bandwidth, what llama.cpp usually reaches
# Cards have about this bandwidth for each GiB. Beyond that size it may be a server's card or a laptop's shared RAM.
_VRAM_GBS_PER_GIB, _FASTEST_USUAL_VRAM, _LARGEST_USUAL_GIB, _LARGE_VRAM_GBS = 36, 1000, 50, 550
_GENERATION_ARITHMETIC = 2.0  # a GPU reaches about half its rate on a batch of only a few tokens
_BETWEEN_SESSIONS = 1e6  # seconds; keeps their heat and background load apart
# Standard deviations of log times.
_SD_OF_KIND: dict[Kind, float] = {
    "vram": 0.4, "gpu": 0.8, "bus": 0.7, "ram": 0.4, "cores": 0.6, "links": 1.0, "fixed": 0.9,
}  # fmt: skip
_SD_OF_GIVEN_BANDWIDTH, _SD_OF_LARGE_VRAM = 0.2, 0.7
_SD_UNCALIBRATED, _SD_ANOTHER_DAY, _SD_OTHER_MODEL, _SD_PER_DOUBLING_OF_USERS = 0.2, 0.03, 0.12, 0.04


def _kind_of(term: str, phase: Phase) -> Kind:
    if term in ("gpu_weights", "other_reading") or (term, phase) == ("gpu_attention", "tg"):
        return "vram"
    named: dict[str, Kind] = {"transfer": "bus", "cpu_weights": "ram", "cpu_cache": "ram", "hops": "links"}
    by_start: dict[str, Kind] = {"gpu": "gpu", "other": "gpu", "cpu": "cores", "remote": "links"}
    return named.get(term) or by_start.get(term.partition("_")[0], "fixed")


def _largest_card_gib(setup: Setup) -> float:
    return max((device.total_mib for device in setup.engine.devices if not is_remote(device)), default=0) / 1024


class Times(NamedTuple):
    """Of m stretches."""

    seconds: Array  # (m,)
    covariance: Array  # (m, m), of the seconds
    is_calibrated: bool

    def total(self, weights: Sequence[float] | Array) -> tuple[float, float]:
        """A weighted sum, and its variance."""
        mix = np.asarray(weights)
        return float(mix @ self.seconds), max(0.0, float(mix @ self.covariance @ mix))


def estimate(value: float, variance: float) -> Estimate:
    spread = math.exp(_SIGMAS * math.sqrt(variance) / value)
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
        kinds = [_kind_of(term, phase) for term in TERMS]

        def stretches(scales: Mapping[Kind, float]) -> list[Stretch]:
            each = tuple(scales.get(kind, 0) / (2 if kind == faster else 1) for kind in kinds)
            situated = Situated(plain=config, physics=self._physics_of(setup), scales=each)
            return [Stretch(situated, phase, tokens, depth) for tokens, depth in spans]

        assumed = {
            kind: (self._blank.forecast(stretches({kind: scale})).seconds, sd)
            for kind, (scale, sd) in self._assumptions(setup, phase).items()
        }

        def with_measured(measured: frozenset[Kind]) -> Times:
            parts = [part for kind, part in assumed.items() if kind not in measured]
            seconds = sum((each for each, _ in parts), np.zeros(len(spans)))
            covariance = _SD_UNCALIBRATED**2 * np.outer(seconds, seconds)
            covariance += sum(sd**2 * np.outer(each, each) for each, sd in parts)
            if measured:
                forecast = self._fitted.forecast(stretches(dict.fromkeys(measured, 1.0)))
                own = forecast.covariance(np.eye(len(spans))) + self._transfer_variance(setup)
                covariance += own * np.outer(forecast.seconds, forecast.seconds)
                seconds += forecast.seconds
            return Times(seconds, covariance, bool(measured))

        # A session that never used the CPU, say, knows less about it than the assumptions do.
        known = self._measurable(setup, phase)
        choices = dict.fromkeys([frozenset[Kind](), known, known - _GPU_KINDS, known - _CPU_KINDS])
        return min(
            (with_measured(choice) for choice in choices if choice != {"fixed"}),
            key=lambda times: float(np.mean(np.diag(times.covariance) / times.seconds**2)),
        )

    def rate(self, setup: Setup, config: Config, phase: Phase, faster: Kind | None = None) -> tuple[Estimate, bool]:
        """Tokens/s for each user over the workload's requests, and whether sessions calibrated that."""
        requests = setup.workload.requests
        spans, shares = [span_of(request, phase) for request in requests], [request.share for request in requests]
        times = self.times(setup, config, phase, spans, faster)
        tokens = sum(share * count for share, (count, _) in zip(shares, spans, strict=True))
        seconds = estimate(*times.total(shares))
        return Estimate(tokens / seconds.value, tokens / seconds.high, tokens / seconds.low), times.is_calibrated

    def bandwidths(self, setup: Setup) -> tuple[float, float]:
        """Of VRAM and RAM, in GB/s: as given, or else usual for a card of that size and a CPU of that many cores."""
        what_if, gib = self._situation.what_if, max(4, _largest_card_gib(setup))
        vram = min(_VRAM_GBS_PER_GIB * gib, _FASTEST_USUAL_VRAM) if gib <= _LARGEST_USUAL_GIB else _LARGE_VRAM_GBS
        ram = 60 * math.sqrt(max(4, setup.machine.cpu.fast_cores) / 8)  # more cores come with more channels
        return what_if.vram_bandwidth or vram, what_if.ram_bandwidth or ram

    def _assumptions(self, setup: Setup, phase: Phase) -> dict[Kind, tuple[float, float]]:
        """For each kind: its time over the nominal one, and the doubt about that."""
        what_if, (vram, ram) = self._situation.what_if, self.bandwidths(setup)
        gpu = _NOMINAL_VRAM / (_EFFICIENCY * vram)  # a card's arithmetic grows with its bandwidth, roughly
        arithmetic = gpu * (_GENERATION_ARITHMETIC if phase == "tg" else 1)
        scales = {"vram": gpu, "gpu": arithmetic, "ram": _NOMINAL_RAM / (_EFFICIENCY * ram)}
        sds = {"vram": _SD_OF_LARGE_VRAM} if _largest_card_gib(setup) > _LARGEST_USUAL_GIB else {}
        given = {"vram": what_if.vram_bandwidth, "ram": what_if.ram_bandwidth}
        sds |= {kind: _SD_OF_GIVEN_BANDWIDTH for kind, bandwidth in given.items() if bandwidth}
        return {kind: (scales.get(kind, 1.0), sds.get(kind, sd)) for kind, sd in _SD_OF_KIND.items()}

    def _measurable(self, setup: Setup, phase: Phase) -> frozenset[Kind]:
        """The kinds whose hardware is that of the sessions."""
        what_if, kinds = self._situation.what_if, frozenset(_SD_OF_KIND)
        if not any(timing.phase == phase for s in self.sources for trial in s.trials for timing in trial.timings):
            return frozenset()
        if what_if.vram_bandwidth or not same_devices(setup, self._situation.found):
            kinds -= _GPU_KINDS
        return kinds - _CPU_KINDS if what_if.ram_bandwidth or what_if.cores else kinds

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
            self._physics[key] = CrowdPhysics(setup.model, *rest)
        return self._physics[key]

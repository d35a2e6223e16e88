"""How fast hardware is taken to be where no session has measured it. Doubts are standard deviations of log times."""

import math
from typing import Literal

from tuner.features.plan.what_if import WhatIf
from tuner.llamacpp.placement import is_remote
from tuner.records.setup import Setup
from tuner.records.trials import Phase

Kind = Literal["vram", "gpu", "bus", "ram", "cores", "links", "fixed"]  # what bounds a term of the speed model
DOUBTS: dict[Kind, float] = {"vram": 0.4, "gpu": 0.8, "bus": 0.7, "ram": 0.4, "cores": 0.6, "links": 1.0, "fixed": 0.9}
_DOUBT_OF_GIVEN_BANDWIDTH, _DOUBT_OF_LARGE_VRAM = 0.2, 0.7
_NOMINAL_VRAM, _NOMINAL_RAM = 300, 50  # the GB/s at which Physics states its terms
_EFFICIENCY = 0.8  # of a data sheet's bandwidth, what llama.cpp usually reaches
# Cards have about this bandwidth for each GiB. Beyond that size it may be a server's card or a laptop's shared RAM.
_VRAM_GBS_PER_GIB, _FASTEST_USUAL_VRAM, _LARGEST_USUAL_GIB, _LARGE_VRAM_GBS = 36, 1000, 50, 550
_GENERATION_ARITHMETIC = 2.0  # a GPU reaches about half its rate on a batch of only a few tokens


def kind_of(term: str, phase: Phase) -> Kind:
    if term in ("gpu_weights", "other_reading") or (term, phase) == ("gpu_attention", "tg"):
        return "vram"
    named: dict[str, Kind] = {"transfer": "bus", "cpu_weights": "ram", "cpu_cache": "ram", "hops": "links"}
    by_start: dict[str, Kind] = {"gpu": "gpu", "other": "gpu", "cpu": "cores", "remote": "links"}
    return named.get(term) or by_start.get(term.partition("_")[0], "fixed")


def bandwidths(setup: Setup, what_if: WhatIf) -> tuple[float, float]:
    """Of VRAM and RAM, in GB/s: as given, or else usual for a card of that size and a CPU of that many cores."""
    gib = max(4, _largest_card_gib(setup))
    vram = min(_VRAM_GBS_PER_GIB * gib, _FASTEST_USUAL_VRAM) if gib <= _LARGEST_USUAL_GIB else _LARGE_VRAM_GBS
    ram = 60 * math.sqrt(max(4, setup.machine.cpu.fast_cores) / 8)  # more cores come with more channels
    return what_if.vram_bandwidth or vram, what_if.ram_bandwidth or ram


def assumptions(setup: Setup, what_if: WhatIf, phase: Phase) -> dict[Kind, tuple[float, float]]:
    """For each kind: its time over the nominal one, and the doubt about that."""
    vram, ram = bandwidths(setup, what_if)
    gpu = _NOMINAL_VRAM / (_EFFICIENCY * vram)  # a card's arithmetic grows with its bandwidth, roughly
    arithmetic = gpu * (_GENERATION_ARITHMETIC if phase == "tg" else 1)
    scales = {"vram": gpu, "gpu": arithmetic, "ram": _NOMINAL_RAM / (_EFFICIENCY * ram)}
    doubts = {"vram": _DOUBT_OF_LARGE_VRAM} if _largest_card_gib(setup) > _LARGEST_USUAL_GIB else {}
    given = {"vram": what_if.vram_bandwidth, "ram": what_if.ram_bandwidth}
    doubts |= {kind: _DOUBT_OF_GIVEN_BANDWIDTH for kind, bandwidth in given.items() if bandwidth}
    return {kind: (scales.get(kind, 1.0), doubts.get(kind, usual)) for kind, usual in DOUBTS.items()}


def _largest_card_gib(setup: Setup) -> float:
    return max((device.total_mib for device in setup.engine.devices if not is_remote(device)), default=0) / 1024

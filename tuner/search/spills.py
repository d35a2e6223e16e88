"""Noticing that a driver moved part of the model to RAM although VRAM did not look full.

Windows does that instead of failing, and so may AMD's Linux driver. More weights on the GPU should never be much
slower. So where a nearly full GPU is much slower than a roomier placement, it has spilled.
"""

import math
from collections.abc import Sequence

from tuner.core.knobs import Config
from tuner.hardware.names import vendor_of
from tuner.llamacpp.gpu_matching import watched_gpus
from tuner.llamacpp.placement import is_remote
from tuner.predict.memory.predictor import MemoryPredictor
from tuner.records.setup import Setup
from tuner.records.trials import Trial
from tuner.search.space import LADDER_KNOBS, Space

_SAFE_MIB = 1536  # with this much free, no published sweep spilled
_CLIFF = 1.3  # how many times as fast a roomier placement must read prompts to show a spill
_IGNORED_KNOBS = (*LADDER_KNOBS, "split", "threads", "batch_threads")


def learn_spills(setup: Setup, memory: MemoryPredictor, trials: Sequence[Trial]) -> None:
    """Tell the memory predictor of each trial whose speed shows a spill."""
    if not may_spill_unseen(setup):
        return
    for trial in trials:
        if _is_nearly_full(memory, trial.effective) and _fell_off_a_cliff(trial, trials):
            memory.learn_spill(trial.effective)


def spill_check(
    setup: Setup, memory: MemoryPredictor, space: Space, trials: Sequence[Trial], config: Config
) -> Config | None:
    """Return the configuration with room to spare, if it could be spilling unseen and that has not been tried."""

    def is_safe_variant(other: Config) -> bool:
        return _is_roomier(other, config) and not _is_nearly_full(memory, other)

    if not (may_spill_unseen(setup) and _is_nearly_full(memory, config)):
        return None
    if any(is_safe_variant(trial.config) for trial in trials):
        return None
    for ladder in space.ladders:
        for rung in ladder:
            placed = space.on_rung(config, rung)
            if is_safe_variant(placed) and space.allows(placed):
                return placed
    return None


def may_spill_unseen(setup: Setup) -> bool:
    """Return whether a GPU of this machine could spill without any reading showing it."""
    watched = watched_gpus(setup.engine.devices, setup.machine.gpus)
    return any(
        setup.machine.has_windows_drivers or device.name not in watched or vendor_of(device.description) == "AMD"
        for device in setup.engine.devices
        if not is_remote(device)
    )


def _is_nearly_full(memory: MemoryPredictor, config: Config) -> bool:
    return min(memory.free_mib(config).values(), default=math.inf) < _SAFE_MIB


def _is_roomier(one: Config, other: Config) -> bool:
    """Return whether `one` differs, as far as prompts go, only in keeping more weights on the CPU."""
    further_on_cpu = (
        (other.ngl or 0) - (one.ngl or 0),
        (one.ncmoe or 0) - (other.ncmoe or 0),
        (one.ncffn or 0) - (other.ncffn or 0),
    )
    if min(further_on_cpu) < 0 or max(further_on_cpu) == 0:
        return False
    cleared = dict.fromkeys(_IGNORED_KNOBS)
    return one.with_settings(cleared) == other.with_settings(cleared)


def _fell_off_a_cliff(trial: Trial, trials: Sequence[Trial]) -> bool:
    """Prompts show a spill first: they slow several times over before generation moves.

    Probes differ in length, so this compares their speeds as scaled to the request.
    """
    if trial.speeds is None:
        return False
    return any(
        other.speeds.pp > _CLIFF * trial.speeds.pp
        for other in trials
        if other.speeds and _is_roomier(other.config, trial.config)
    )

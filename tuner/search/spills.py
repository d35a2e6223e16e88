"""Trials that leave more VRAM free, to show whether a driver moved part of the model to RAM.

Such a trial steps well clear of the doubtful placement. The search then closes in on the cliff by itself, because it
weighs each candidate by its chance of not spilling.
"""

from collections.abc import Callable, Collection, Iterable

from tuner.core.knobs import Config
from tuner.hardware.names import vendor_of
from tuner.llamacpp.gpu_matching import watched_gpus
from tuner.llamacpp.placement import is_remote
from tuner.predict.cliff import Cliff
from tuner.records.setup import Setup
from tuner.search.space import LADDER_KNOBS

_SAFE_MIB = 1536  # with this much really free, no published sweep spilled
_STEP_MIB = 2048
_SUSPICIOUS = 0.25  # a chance of having spilled that is checked at once
_POSSIBLE = 0.05  # and one that is checked before a command is called the best
_IGNORED_KNOBS = (*LADDER_KNOBS, "split", "threads", "batch_threads")

Placements = Callable[[Config], Iterable[Config]]  # gives those that may be tried with a configuration's other settings


def gpus_that_may_spill_unseen(setup: Setup) -> list[str]:
    """Return the names of the GPUs that could spill without any reading showing it."""
    watched = watched_gpus(setup.engine.devices, setup.machine.gpus)
    return [
        device.name
        for device in setup.engine.devices
        if not is_remote(device)
        and (setup.machine.has_windows_drivers or device.name not in watched or vendor_of(device.description) == "AMD")
    ]


def check_of_suspects(cliff: Cliff, tried: Collection[Config], placements: Placements) -> Config | None:
    """Return the trial that would explain a slow one, if there is a slow one that nothing has explained yet."""
    spilled = cliff.spilled()
    for suspect in cliff.measured:
        if suspect in spilled or cliff.chance_of_spill(suspect) < _SUSPICIOUS:
            continue
        if not any(_is_roomier(other, suspect) for other in tried):
            return _well_clear_of(suspect, cliff, tried, placements)
    return None


def check_of_best(best: Config, cliff: Cliff, tried: Collection[Config], placements: Placements) -> Config | None:
    """Return the best configuration with room to spare, if it could be spilling and that has not been tried."""
    if cliff.free_mib(best) >= _SAFE_MIB and cliff.chance_of_spill(best) < _POSSIBLE:
        return None
    if any(_is_roomier(other, best) and cliff.free_mib(other) >= _SAFE_MIB for other in tried):
        return None
    return _well_clear_of(best, cliff, tried, placements)


def _well_clear_of(config: Config, cliff: Cliff, tried: Collection[Config], placements: Placements) -> Config | None:
    """Each step is twice as long as the last, so that even a cliff that is far away is passed in a few."""
    wanted_mib = _STEP_MIB + 2 * max(0, cliff.free_mib(config))
    roomier = [other for other in placements(config) if _is_roomier(other, config) and other not in tried]
    clear = [other for other in roomier if cliff.free_mib(other) >= wanted_mib]
    if clear:
        return min(clear, key=cliff.free_mib)
    return max(roomier, key=cliff.free_mib, default=None)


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

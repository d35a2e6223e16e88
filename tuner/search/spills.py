"""Noticing that a driver moved part of the model to RAM although VRAM did not look full.

Windows does that, and so may AMD's Linux driver, instead of failing. More weights on the GPU should never be much
slower, so where they are, it did.
"""

from collections.abc import Sequence
from dataclasses import replace

from tuner.core.knobs import Config
from tuner.hardware.names import vendor_of
from tuner.llamacpp.matching import watched_gpus
from tuner.llamacpp.placement import is_remote
from tuner.records.setup import Setup
from tuner.records.trials import Trial

SAFE_MIB = 1536  # with this much free, no published sweep spilled
_CLIFF = 1.3


def may_spill_unseen(setup: Setup) -> bool:
    watched = watched_gpus(setup.engine.devices, setup.machine.gpus)
    return any(
        setup.machine.system == "Windows" or device.name not in watched or vendor_of(device.description) == "AMD"
        for device in setup.engine.devices
        if not is_remote(device)
    )


def is_roomier(one: Config, other: Config) -> bool:
    """Whether `one` differs, as far as prompts go, only in keeping more weights on the CPU."""

    def on_cpu(config: Config) -> tuple[int, int, int]:
        return -(config.ngl or 0), config.ncmoe or 0, config.ncffn or 0

    def rest(config: Config) -> Config:
        return replace(config, ngl=None, ncmoe=None, ncffn=None, split=None, threads=None, batch_threads=None)

    more = [a - b for a, b in zip(on_cpu(one), on_cpu(other), strict=True)]
    return rest(one) == rest(other) and min(more) >= 0 and any(more)


def fell_off_a_cliff(trial: Trial, trials: Sequence[Trial]) -> bool:
    """Prompts show it first: they slow several times over before generation moves."""
    speeds = trial.speeds  # scaled to the request, since probes differ in length
    roomier = (other.speeds for other in trials if other.speeds and is_roomier(other.config, trial.config))
    return speeds is not None and any(other.pp > _CLIFF * speeds.pp for other in roomier)

"""llama-server's caches in RAM, which no trial fills: they grow over hours of use."""

import re
from typing import NamedTuple

from tuner.core.knobs import Config
from tuner.core.units import MIB, size_text
from tuner.llamacpp.fixed_flags import exported_options, kept_options
from tuner.llamacpp.flags import last_values
from tuner.predict.memory.formula import bytes_per_token
from tuner.records.engine_info import Ability
from tuner.records.setup import Setup

_DEFAULT_PROMPT_CACHE_MIB = 8192
_PROMPT_CACHE_STEP_MIB = 256  # a limit is rounded down to a multiple of this
_DEFAULT_CHECKPOINTS = 32  # per slot
_FEWEST_CHECKPOINTS = 2  # a follow-up needs them, or the whole conversation is read again
_CHECKPOINTS_SHARE = 0.5  # of the RAM that is left; the prompt cache gets the rest
_OTHER_PROGRAMS_MIB = 1536


class HostCaches(NamedTuple):
    """The most that each cache grows to."""

    prompt_cache_mib: float
    checkpoints_mib: float


def host_caches(setup: Setup, config: Config) -> HostCaches:
    """Return the sizes under the user's flags. A prompt cache without a limit counts as one of the default size."""
    prompt_cache_mib = _limit(setup, "--cache-ram", _DEFAULT_PROMPT_CACHE_MIB)
    checkpoints = _limit(setup, "--ctx-checkpoints", _DEFAULT_CHECKPOINTS)
    return HostCaches(prompt_cache_mib, checkpoints * _checkpoint_mib(setup, config))


def cache_limits(setup: Setup, config: Config, spare_ram_mib: float) -> tuple[list[str], str | None]:
    """Return flags that keep both caches within the RAM that is left, and a note on them.

    There are no flags and no note where the defaults fit. A limit that the user gave stays as it is.
    """
    given = last_values(exported_options(setup))
    dialect = setup.engine.dialect
    room_mib = max(0.0, spare_ram_mib - _OTHER_PROGRAMS_MIB)
    flags = []

    checkpoint_mib = _checkpoint_mib(setup, config)
    checkpoints = _limit(setup, "--ctx-checkpoints", _DEFAULT_CHECKPOINTS)
    may_limit_checkpoints = dialect.can(Ability.CHECKPOINTS) and "--ctx-checkpoints" not in given
    if may_limit_checkpoints and checkpoints * checkpoint_mib > _CHECKPOINTS_SHARE * room_mib:
        checkpoints = max(_FEWEST_CHECKPOINTS, int(_CHECKPOINTS_SHARE * room_mib / checkpoint_mib))
        flags += ["--ctx-checkpoints", str(checkpoints)]

    left_mib = max(0, int(room_mib - checkpoints * checkpoint_mib))
    may_limit_prompt_cache = dialect.can(Ability.PROMPT_CACHE) and "--cache-ram" not in given
    if may_limit_prompt_cache and left_mib < _DEFAULT_PROMPT_CACHE_MIB:
        flags += ["--cache-ram", str(left_mib - left_mib % _PROMPT_CACHE_STEP_MIB)]

    if not flags:
        return [], None
    note = (
        f"About {size_text(max(0, spare_ram_mib))} of RAM is left beside the model, so {' '.join(flags)} "
        "keeps the server's caches from outgrowing it over hours of use (calculated)."
    )
    return flags, note


def _checkpoint_mib(setup: Setup, config: Config) -> float:
    """Return the size of one checkpoint for every user.

    A checkpoint copies what cannot be rolled back, which is recurrent state and sliding windows.
    """
    can_roll_back_windows = "--swa-full" in last_values(kept_options(setup))
    size = 0.0
    for layer in setup.model.layers:
        attention = layer.attention
        size += attention.state_bytes
        if not can_roll_back_windows:
            size += min(attention.window, setup.workload.ctx) * bytes_per_token(attention, config)
    return setup.workload.users * size / MIB


def _limit(setup: Setup, flag: str, default: int) -> int:
    """Return the user's value of the flag, or the default if they give none or ask for no limit."""
    value = last_values(exported_options(setup)).get(flag, "")
    return int(value) if re.fullmatch("[0-9]{1,9}", value) else default

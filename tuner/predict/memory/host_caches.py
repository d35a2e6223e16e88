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
_DEFAULT_CHECKPOINTS = 32  # per slot
_FEWEST_CHECKPOINTS = 2  # a follow-up needs them, or the whole conversation is read again
_OTHER_PROGRAMS_MIB = 1536


class HostCaches(NamedTuple):
    """The most that each grows to."""

    prompt_cache_mib: float
    checkpoints_mib: float


def checkpoint_mib(setup: Setup, config: Config) -> float:
    """A checkpoint copies what cannot be rolled back: recurrent state and sliding windows."""
    attentions = [layer.attention for layer in setup.model.layers]
    longest = 0 if "--swa-full" in last_values(kept_options(setup)) else setup.workload.ctx
    window = sum(min(a.window, longest) * bytes_per_token(a, config) for a in attentions)
    return (window + sum(attention.state_bytes for attention in attentions)) / MIB


def host_caches(setup: Setup, config: Config) -> HostCaches:
    """A prompt cache without a limit counts as one of the default size."""
    checkpoints = _count(setup, "--ctx-checkpoints", _DEFAULT_CHECKPOINTS) * setup.workload.users
    prompt_cache = _count(setup, "--cache-ram", _DEFAULT_PROMPT_CACHE_MIB)
    return HostCaches(prompt_cache, checkpoints * checkpoint_mib(setup, config))


def _count(setup: Setup, flag: str, default: int) -> int:
    """Returns the user's value of the flag, or the default if they give none or no limit."""
    value = last_values(exported_options(setup)).get(flag, "")
    return int(value) if re.fullmatch("[0-9]{1,9}", value) else default


def cache_limits(setup: Setup, config: Config, spare_ram_mib: float) -> tuple[list[str], str | None]:
    """Flags that keep both caches within the RAM that is left, and a note on them; none where the defaults fit."""
    given = last_values(exported_options(setup))
    dialect = setup.engine.dialect
    room = max(0.0, spare_ram_mib - _OTHER_PROGRAMS_MIB)
    each = checkpoint_mib(setup, config) * setup.workload.users
    checkpoints = _count(setup, "--ctx-checkpoints", _DEFAULT_CHECKPOINTS)
    flags = []
    if each * checkpoints > room / 2 and dialect.can(Ability.CHECKPOINTS) and "--ctx-checkpoints" not in given:
        checkpoints = max(_FEWEST_CHECKPOINTS, int(room / 2 / each))
        flags += ["--ctx-checkpoints", str(checkpoints)]
    left = max(0, int(room - each * checkpoints))
    if left < _DEFAULT_PROMPT_CACHE_MIB and dialect.can(Ability.PROMPT_CACHE) and "--cache-ram" not in given:
        flags += ["--cache-ram", str(left // 256 * 256)]
    note = (
        f"About {size_text(max(0, spare_ram_mib))} of RAM is left beside the model, so {' '.join(flags)} "
        "keeps the server's caches from outgrowing it over hours of use (calculated)."
    )
    return flags, note if flags else None

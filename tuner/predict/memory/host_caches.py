"""llama-server's caches in RAM, which no trial fills: they grow over hours of use."""

import itertools
import re
from collections.abc import Collection
from typing import NamedTuple

from tuner.core.knobs import Config
from tuner.core.units import MIB, size_text
from tuner.predict.memory.formula import bytes_per_token
from tuner.records.setup import Setup

_DEFAULT_PROMPT_CACHE_MIB = 8192
_DEFAULT_CHECKPOINTS = 32  # per slot
_FEWEST_CHECKPOINTS = 2  # a follow-up needs them, or the whole conversation is read again
_OTHER_PROGRAMS_MIB = 1536
_PROMPT_CACHE_FLAGS = {"--cache-ram", "-cram"}
_CHECKPOINT_FLAGS = {"--ctx-checkpoints", "-ctxcp", "--swa-checkpoints"}


class HostCaches(NamedTuple):
    """The most that each grows to."""

    prompt_cache_mib: float
    checkpoints_mib: float


def checkpoint_mib(setup: Setup, config: Config) -> float:
    """A checkpoint copies what cannot be rolled back: recurrent state and sliding windows."""
    attentions = [layer.attention for layer in setup.model.layers]
    longest = 0 if "--swa-full" in setup.fixed.kept else setup.workload.ctx
    window = sum(min(a.window, longest) * bytes_per_token(a, config) for a in attentions)
    return (window + sum(attention.state_bytes for attention in attentions)) / MIB


def host_caches(setup: Setup, config: Config) -> HostCaches:
    """A prompt cache without a limit counts as one of the default size."""
    checkpoints = _given(setup, _CHECKPOINT_FLAGS, _DEFAULT_CHECKPOINTS) * setup.workload.users
    prompt_cache = _given(setup, _PROMPT_CACHE_FLAGS, _DEFAULT_PROMPT_CACHE_MIB)
    return HostCaches(prompt_cache, checkpoints * checkpoint_mib(setup, config))


def _given(setup: Setup, flags: Collection[str], default: int) -> int:
    pairs = itertools.pairwise((*setup.fixed.kept, *setup.fixed.export_only))
    values = [int(value) for flag, value in pairs if flag in flags and re.fullmatch("[0-9]{1,9}", value)]
    return values[-1] if values else default


def cache_limits(setup: Setup, config: Config, spare_ram_mib: float) -> tuple[list[str], str | None]:
    """Flags that keep both caches within the RAM that is left, and a note on them; none where the defaults fit."""
    given, accepted = {*setup.fixed.kept, *setup.fixed.export_only}, setup.engine.dialect.flags
    room = max(0.0, spare_ram_mib - _OTHER_PROGRAMS_MIB)
    each = checkpoint_mib(setup, config) * setup.workload.users
    checkpoints = _given(setup, _CHECKPOINT_FLAGS, _DEFAULT_CHECKPOINTS)
    flags = []
    if each * checkpoints > room / 2 and "--ctx-checkpoints" in accepted and not given & _CHECKPOINT_FLAGS:
        checkpoints = max(_FEWEST_CHECKPOINTS, int(room / 2 / each))
        flags += ["--ctx-checkpoints", str(checkpoints)]
    left = max(0, int(room - each * checkpoints))
    if left < _DEFAULT_PROMPT_CACHE_MIB and "--cache-ram" in accepted and not given & _PROMPT_CACHE_FLAGS:
        flags += ["--cache-ram", str(left // 256 * 256)]
    note = (
        f"About {size_text(max(0, spare_ram_mib))} of RAM is left beside the model, so {' '.join(flags)} "
        "keeps the server's caches from outgrowing it over hours of use (calculated)."
    )
    return flags, note if flags else None

"""Which of a model's optional parts llama.cpp loads under the user's flags."""

from dataclasses import replace

from tuner.llamacpp.fixed_flags import kept_options
from tuner.llamacpp.flags import all_values, last_values
from tuner.llamacpp.gpu_matching import shares_ram
from tuner.records.engine_info import Ability
from tuner.records.setup import Setup

_LARGEST_RESIDENT_TABLE_BYTES = 4 << 30


def with_model_as_loaded(setup: Setup) -> Setup:
    """Returns the set-up with a model that has in memory what llama.cpp will have."""
    has_own_mtp = "draft-mtp" in speculation_types(setup) and "--model-draft" not in last_values(kept_options(setup))
    return replace(setup, model=setup.model.as_loaded(_leaves_table_on_disk(setup), has_own_mtp))


def speculation_types(setup: Setup) -> list[str]:
    """Returns the values of --spec-type."""
    return [name for names in all_values(kept_options(setup), "--spec-type") for name in names.split(",")]


def _leaves_table_on_disk(setup: Setup) -> bool:
    engine = setup.engine
    if engine.kind == "server" and not engine.dialect.can(Ability.LAZY_TABLES):
        return False
    mode = last_values(kept_options(setup)).get("--lazy-mode", "auto")
    if mode != "auto":
        return mode == "on"
    # With an integrated GPU other than Apple's, llama.cpp maps no file unless it is told to.
    is_integrated = any(shares_ram(device, setup.machine) for device in engine.devices)
    if is_integrated and setup.machine.system != "Darwin" and "mmap" not in (setup.fixed.pinned.load_mode or ""):
        return False
    return setup.model.lazy_table_bytes > _LARGEST_RESIDENT_TABLE_BYTES

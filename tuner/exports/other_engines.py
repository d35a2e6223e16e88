"""What the exports to Ollama and llama-cpp-python share: both take only some of llama-server's flags."""

import math
from collections.abc import Callable, Collection, Mapping

from tuner.exports.tuned import MODEL_FLAGS, Tuned, flags_of
from tuner.records.engine_info import Ability

Number = int | float
Table = Mapping[str, tuple[str, Callable[[str], Number]]]  # each flag's name there, and what reads its value
BY_TENSOR = ("--n-cpu-moe", "--cpu-moe", "--n-cpu-ffn", "--override-tensor")  # both place whole layers only
LOAD_FLAGS = ("--load-mode", "--mmap", "--no-mmap")
# Both exports deal with these, in one way or another.
_SETTLED = (
    *MODEL_FLAGS, *BY_TENSOR, "--ctx-size", "--parallel", "--fit", "--n-gpu-layers", "--ubatch-size", "--threads",
    "--flash-attn", "--cache-type-k", "--cache-type-v",
)  # fmt: skip


def moves_tensors(tuned: Tuned) -> bool:
    """Whether the result depends on keeping parts of layers in RAM, by its flags or by --fit's own choice."""
    config = tuned.config
    by_flag = "--override-tensor" in tuned.values or config.ncmoe or config.ncffn
    return bool(by_flag and tuned.setup.engine.devices)


def placing_flags(tuned: Tuned) -> str:
    return flags_of(tuned.only(BY_TENSOR)) or "--fit's placement"


def flash_attention(tuned: Tuned) -> bool:
    """Where -fa takes no value, it is off unless given."""
    dialect = tuned.setup.engine.dialect
    is_switch = "--flash-attn" in dialect.flags and not dialect.can(Ability.FLASH_ATTENTION_MODES)
    return "--flash-attn" in tuned.values if is_switch else tuned.config.flash_attn != "off"


def load_mode(tuned: Tuned) -> str:
    values = tuned.values
    return values.get("--load-mode") or ("none" if "--no-mmap" in values else "auto")


def numbers(tuned: Tuned, table: Table) -> dict[str, tuple[str, Number]]:
    """A flag whose value is no such number is passed over."""
    found = {}
    for flag, text in tuned.values.items():
        if flag in table:
            name, kind = table[flag]
            try:
                if math.isfinite(value := kind(text)):
                    found[flag] = name, value
            except (ValueError, OverflowError):
                continue
    return found


def left_out(tuned: Tuned, expressed: Collection[str], where: str) -> list[str]:
    """A note that names every other flag, and the secrets."""
    rest = ", ".join(filter(None, [flags_of(tuned.without({*_SETTLED, *expressed})), *tuned.setup.fixed.secrets]))
    return [f"{rest}: left out, since {where} has no such setting."] if rest else []

"""What the exports to Ollama and llama-cpp-python share. Both take only some of llama-server's settings."""

import math
from collections.abc import Callable, Collection
from dataclasses import dataclass, field
from typing import Literal

from tuner.core.knobs import KNOBS, Config
from tuner.exports.tuned import MODEL_FLAGS, Tuned, flags_of
from tuner.llamacpp.flag_table import Flag, look_up, name_of, opposite_of
from tuner.records.engine_info import Ability

# These flags move parts of layers. Neither a Modelfile nor Llama(...) has a setting for that.
TENSOR_FLAGS = ("--n-cpu-moe", "--cpu-moe", "--n-cpu-ffn", "--override-tensor")
# Both exports have a setting or a note of their own for these.
_ALWAYS_COVERED = (*MODEL_FLAGS, *TENSOR_FLAGS, "--ctx-size", "--parallel", "--fit", "--n-gpu-layers")
_OLD_LOAD_FLAGS = ("--mmap", "--no-mmap")


@dataclass
class Translated:
    """Some of a command's settings, as another program takes them."""

    parameters: dict[str, object] = field(default_factory=dict)
    flags: set[str] = field(default_factory=set)  # the flags that those parameters stand for, by name_of()


def translate_knobs(config: Config, program: Literal["ollama", "python"]) -> Translated:
    """Gives each knob the name that it declares for the program. A knob that declares none is passed over."""
    translated = Translated()
    for name, value in config.settings().items():
        knob = KNOBS[name]
        parameter = knob.ollama if program == "ollama" else knob.python
        if parameter is None or not parameter.can_express(value):
            continue
        translated.flags.update(name_of(flag) for flag in knob.flags)
        code = parameter.code_for(value)
        if code is not None:
            translated.parameters[parameter.name] = code
    if "--load-mode" in translated.flags:
        translated.flags.update(_OLD_LOAD_FLAGS)
    return translated


def translate_flags(tuned: Tuned, name_there: Callable[[Flag], str]) -> Translated:
    """Gives each of the command's flags the name that the table of flags has for it in another program.

    `name_there` reads that name from the flag's entry. A flag that has none, or an unusable value, is passed over.
    """
    translated = Translated()
    for name, text in tuned.values.items():
        flag = look_up(name)
        opposite = opposite_of(name)
        if name_there(flag):
            parameter = name_there(flag)
            value = number_for(flag, text) if flag.values else True
        elif opposite and name_there(look_up(opposite)):
            parameter = name_there(look_up(opposite))
            value = False
        else:
            continue
        if value is not None:
            translated.parameters[parameter] = value
            translated.flags.add(name)
    return translated


def number_for(flag: Flag, text: str) -> float | None:
    """Returns the number that stands for a flag's value in other programs, or None if there is none."""
    try:
        if flag.choices:
            return flag.choices.index(text)
        number = int(text) if flag.is_integer else float(text)
        return number if math.isfinite(number) else None
    except (ValueError, OverflowError):
        return None


def explicit_config(tuned: Tuned) -> Config:
    """Returns the tuned setting with flash attention and the load mode spelt out, since old builds have switches."""
    flash_attn = tuned.config.flash_attn or "auto"
    dialect = tuned.setup.engine.dialect
    if "--flash-attn" in dialect.flags and not dialect.can(Ability.FLASH_ATTENTION_MODES):
        flash_attn = "on" if "--flash-attn" in tuned.values else "off"  # the switch is off unless given
    usual_load_mode = "none" if "--no-mmap" in tuned.values else "auto"
    load_mode = tuned.values.get("--load-mode") or usual_load_mode
    return tuned.config.with_settings({"flash_attn": flash_attn, "load_mode": load_mode})


def moves_tensors(tuned: Tuned) -> bool:
    """Returns whether the result keeps parts of layers in RAM, by its flags or by --fit's own choice."""
    if not tuned.setup.engine.devices:
        return False
    return bool("--override-tensor" in tuned.values or tuned.config.ncmoe or tuned.config.ncffn)


def placing_flags(tuned: Tuned) -> str:
    """Names what keeps parts of layers in RAM, for a note."""
    return flags_of(tuned.only(TENSOR_FLAGS)) or "--fit's placement"


def left_out(tuned: Tuned, expressed: Collection[str], where: str) -> list[str]:
    """Returns a note that names the secrets and every flag that is not `expressed`, or no note if there are none."""
    flags = [option[0] for option in tuned.without({*_ALWAYS_COVERED, *expressed})]
    names = dict.fromkeys([*flags, *tuned.setup.fixed.secrets])
    if not names:
        return []
    return [f"{', '.join(names)}: left out, since {where} has no such setting."]

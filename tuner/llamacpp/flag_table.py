"""What is known of each of llama-server's flags, from the knobs' declarations and from flags.toml."""

import re
import tomllib
from collections.abc import Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Literal, get_args

from tuner.core.knobs import KNOBS, Knob

Effect = Literal["computes", "harmless", "serves", "acts"]  # flags.toml has a section for each, and explains it


@dataclass(frozen=True)
class Flag:
    """One flag in all its spellings. Each field after `effect` can be a key of its line in flags.toml."""

    name: str  # the spelling by which the rest of the code asks for it
    effect: Effect

    # How it is written.
    aliases: tuple[str, ...] = ()
    retired_aliases: tuple[str, ...] = ()  # newer builds still list these in --help, but stop at them
    python_aliases: tuple[str, ...] = ()  # only the server of llama-cpp-python has these
    values: int = 0  # how many words follow it
    value_is_optional: bool = False  # it was a switch in older builds
    variables: tuple[str, ...] = ()  # the variables that set it, unless they are simply named after it
    repeats: Literal["", "as a list", "one by one"] = ""  # giving it again adds to it; a list has commas
    is_old_load_flag: bool = False  # newer builds have --load-mode instead

    # What its value is.
    path: Literal["", "read in trials", "other"] = ""
    is_free_text: bool = False  # the user's own words, which may look like a flag and are left out of public posts
    secret_variable: str = ""  # the value is a secret, which llama-server can also read from this variable

    # What it means for a tuning.
    knob: str = ""  # the knob that it sets
    setting: str = ""  # its key among the settings of a pasted command
    refusal: str = ""  # it cannot be held fixed; this key of [refusals] says what to do instead
    affects_speed: bool = False  # although trials cannot have it, so an export with it is not what was measured
    moves_memory: bool = False  # so the embedded engine, which cannot apply it, must not measure without it
    stretches_context: bool = False  # it changes the longest context that the model allows
    protects: bool = False  # it guards the server, so it is never left out
    acts_only_later: bool = False  # it acts, but not while llama-server only parses it

    # What it becomes in the exports for other programs.
    is_routers_own: bool = False  # a router takes it for itself, and ignores or overrides it in a preset
    ollama: str = ""  # a PARAMETER of a Modelfile
    python: str = ""  # an argument of llama_cpp.Llama
    python_sampler: str = ""  # an argument of each request to llama_cpp.Llama
    is_integer: bool = False  # those programs take a whole number for it, and not a fraction
    choices: tuple[str, ...] = ()  # they take the position of its value in this list

    @property
    def spellings(self) -> tuple[str, ...]:
        """Every spelling, starting with its name."""
        return self.name, *self.aliases, *self.retired_aliases, *self.python_aliases


def read_table(text: str, knobs: Mapping[str, Knob]) -> tuple[dict[str, Flag], dict[str, str]]:
    """Returns the flags of a text like flags.toml and of the knobs, by each spelling, and the text's refusals."""
    sections = tomllib.loads(text)
    flags: dict[str, Flag] = {}
    for effect in get_args(Effect):
        for name, keys in sections.get(effect, {}).items():
            lists = {key: tuple(value) for key, value in keys.items() if isinstance(value, list)}
            flag = Flag(name, effect, **(keys | lists))
            flags |= dict.fromkeys(flag.spellings, flag)
    for name, knob in knobs.items():
        if knob.flags:
            flag = _flag_of_knob(name, knob.flags, flags)
            flags |= dict.fromkeys(flag.spellings, flag)
    return flags, sections.get("refusals", {})


def _flag_of_knob(knob: str, spellings: tuple[str, ...], listed: Mapping[str, Flag]) -> Flag:
    """Returns the flag that a knob declares, together with whatever flags.toml says of it."""
    flag = next((listed[spelling] for spelling in spellings if spelling in listed), None)
    if flag is None:
        name = next((spelling for spelling in spellings if spelling.startswith("--")), spellings[0])
        flag = Flag(name, "computes")
    new_aliases = [spelling for spelling in spellings if spelling not in flag.spellings]
    return replace(flag, effect="computes", aliases=(*flag.aliases, *new_aliases), values=1, knob=knob, refusal="")


FLAGS, REFUSALS = read_table(Path(__file__).with_name("flags.toml").read_text(encoding="utf-8"), KNOBS)


def look_up(spelling: str) -> Flag:
    """Returns the flag that has this spelling. One that is not listed could do anything, so it counts as acting."""
    return FLAGS.get(spelling) or Flag(spelling, "acts")


def name_of(spelling: str) -> str:
    """Returns the name that all spellings of a flag share, such as --ctx-size for -c."""
    return look_up(spelling).name


def opposite_of(spelling: str) -> str | None:
    """Returns a spelling of the switch that undoes this one, such as --no-mmap for --mmap, or None if there is none."""
    flag = look_up(spelling)
    if flag.values:
        return None
    for own in flag.spellings:
        other = own.replace("--no-", "--") if own.startswith("--no-") else own.replace("--", "--no-")
        if other != own and other in FLAGS and not FLAGS[other].values:
            return other
    return None


def is_preset(spelling: str) -> bool:
    """Returns whether it is a flag like --gpt-oss-20b-default, which downloads a model of its own and serves that."""
    return spelling not in FLAGS and bool(re.fullmatch(r"--fim-.+|--.+-default", spelling))

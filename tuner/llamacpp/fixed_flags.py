"""Sorting the llama-server flags that the user wants held fixed."""

from collections import deque
from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any

from tuner.core.errors import InputError
from tuner.core.knobs import KNOBS, Config, Value
from tuner.llamacpp.catalogue import FLAGS, MODEL_SOURCES, Option, effect_of, is_preset, name_of
from tuner.llamacpp.pasted.flags import without_secret
from tuner.llamacpp.translation import Translation, translate
from tuner.records.engine_info import Dialect, EngineInfo
from tuner.records.setup import FixedFlags

FITTING = ("--fit", "--fit-target", "--fit-ctx")  # tuning replaces these
CPU_ONLY = ("-dev", "none")
LOCAL_PAGES_ONLY = ("--cors-origins", "localhost")
_ADD_IT_LATER = "It would be saved with the session, so add it to the exported command"
_SET_ELSEWHERE = {
    "Give the model as the first argument": (*MODEL_SOURCES, "--hf-file", "--models-dir", "--models-preset"),
    "Use --ctx": ("--ctx-size", "--kv-unified-per-slot"),
    "Use --users": ("--parallel",),
    "Use --vram-reserve": FITTING,
    "It would be saved with the session; set LLAMA_API_KEY when you run the command": ("--api-key",),
    _ADD_IT_LATER: ("--hf-token", "--connect-code", "--mcp-servers-json"),
}
KNOB_OF = {flag: name for name, knob in KNOBS.items() for flag in knob.flags} | {"-cmoe": "ncmoe", "--cpu-moe": "ncmoe"}


def sort_flags(words: Sequence[str], engine: EngineInfo, layers: int) -> FixedFlags:
    options = checked_options(words, engine.dialect)
    fixed = sort_options(options.options, layers)
    if engine.kind == "embedded" and fixed.kept:
        raise InputError(f"The embedded engine cannot apply {fixed.kept[0]}. Tune on a llama-server, or leave it out.")
    return replace(fixed, translations=tuple(options.changes))


def sort_options(options: Sequence[Option], layers: int) -> FixedFlags:
    """For flags that the llama-server accepts as they are."""
    pinned: dict[str, Any] = {}
    kept: list[str] = []
    export_only: list[str] = []
    rules: list[str] = []
    for option in options:
        if is_knob(option):
            pinned[KNOB_OF[option[0]]] = knob_value(option, layers)
        else:
            (kept if reaches_trials(option) else export_only).extend(option)
        if name_of(option[0]) == "--override-tensor":
            rules += option[1].split(",")
    return FixedFlags(Config(**pinned), tuple(kept), tuple(export_only), overrides=tuple(rules))


def is_knob(option: Option) -> bool:
    """Not an old build's -fa, which takes no value and so cannot be varied."""
    return option[0] in KNOB_OF and (len(option) > 1 or name_of(option[0]) == "--cpu-moe")


def reaches_trials(option: Option) -> bool:
    """Also a flag that the build has and our tables lack, or the export would not be what was measured."""
    return option[0] not in FLAGS or effect_of(option[0]) in ("computes", "harmless")


def checked_options(words: Sequence[str], dialect: Dialect) -> Translation:
    options = translate(list(given_options(words, dialect)), dialect.flags)
    if options.lost:
        raise _not_accepted(options.lost[0], dialect)
    return options


def remedy_for(flag: str) -> str | None:
    """For a flag that cannot be held fixed."""
    if is_preset(flag):
        return "It downloads and serves a model of its own. Give that model's file instead"
    return next((remedy for remedy, flags in _SET_ELSEWHERE.items() if name_of(flag) in flags), None)


def _not_accepted(flag: str, dialect: Dialect) -> InputError:
    return InputError(f"{dialect.program} does not accept {flag} here. Check it against llama-server --help.")


def given_options(words: Sequence[str], dialect: Dialect) -> Iterator[Option]:
    """Each flag with its value. No message here repeats a value, which may be a secret."""
    pending = deque(words)
    while pending:
        flag, glued, value = pending.popleft().partition("=")
        flag = flag.replace("_", "-") if flag.startswith("--") else flag
        if remedy := remedy_for(flag):
            raise InputError(f"{flag} cannot be held fixed. {remedy}.")
        if not flag.startswith("-"):
            raise InputError("One of the fixed flags has a word too many after it. Quote values that hold spaces.")
        if flag not in dialect.flags and flag not in FLAGS:
            raise _not_accepted(flag, dialect)
        count = FLAGS[flag].values if flag in FLAGS else int(dialect.flags[flag])
        if glued and not count:
            raise InputError(f"{flag} takes no value. Leave out the part from '='.")
        pending.extendleft([value] if glued else [])
        if flag in FLAGS and FLAGS[flag].value_is_optional and not glued and (not pending or pending[0][:1] == "-"):
            count = 0
        if len(pending) < count:
            raise InputError(f"{flag} needs a value. Add one after it.")
        option = flag, *(pending.popleft() for _ in range(count))
        if without_secret(option) != option:
            raise InputError(f"{flag} seems to hold a secret. {_ADD_IT_LATER}.")
        yield option


def knob_value(option: Option, layers: int) -> Value | None:
    if len(option) == 1:
        return layers
    flag, text = option
    name = KNOB_OF[flag]
    knob = KNOBS[name]
    if name == "ngl" and text in ("all", "auto", "-1"):
        return layers + 1 if text == "all" else None
    value = knob.parse(text)
    if value is None and knob.is_number:
        raise InputError(f"{flag} needs {knob.wanted}.")
    if value is None:
        raise InputError(f"{flag} has no value {text[:40]!r}. Give {knob.wanted}.")
    most_layers = {"ngl": layers + 1, "ncmoe": layers, "ncffn": layers}
    return min(int(value), most_layers[name]) if name in most_layers else value

"""Sorting the user's own command into a second baseline, and the flags that every trial and the export hold fixed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tuner.core.errors import InputError
from tuner.core.knobs import DEFAULT_BATCH, KNOBS, Config, Value
from tuner.core.options import Options, OwnCommand
from tuner.llamacpp.catalogue import (
    BEARING_ON_SPEED,
    FALSE,
    FLAGS,
    SECRETS,
    Option,
    effect_of,
    is_preset,
    last_values,
    name_of,
    secret_of,
)
from tuner.llamacpp.context import written_slots
from tuner.llamacpp.fixed_flags import (
    CPU_ONLY,
    FITTING,
    KNOB_OF,
    checked_options,
    is_knob,
    knob_value,
    reaches_trials,
    remedy_for,
    sort_flags,
    sort_options,
)
from tuner.llamacpp.translation import translate
from tuner.llamacpp.variables import is_harmless
from tuner.records.engine_info import EngineInfo
from tuner.records.setup import FixedFlags, UserBaseline

_PROTECTING = ("--api-key-file", "--ssl-key-file", "--ssl-cert-file")
_TAKING_MEMORY = ("--override-tensor", "--mmproj", "--model-draft", "--rpc", "--swa-full", "--no-kv-offload")
_WHOLE_NUMBER = re.compile(r"\s*\+?(-?[0-9]{1,9})")
# Where no llama-server is at hand, commands are written for a current one.
_CURRENT = {
    spelling: bool(flag.values)
    for spelling, flag in FLAGS.items()
    if not re.search("mmap|mlock|direct-io|^--n-(ctx|u?batch|threads)", f"{spelling} {flag.spellings[0]}")
}


@dataclass(frozen=True)
class ClassifiedFlags:
    fixed: FixedFlags
    yours: UserBaseline | None = None
    warnings: tuple[str, ...] = ()
    given: tuple[Option, ...] = ()  # every flag of the user's, as this llama-server spells it
    own: tuple[Option, ...] = ()  # those of their own command that a trial may have


def classify_flags(options: Options, engine: EngineInfo, layers: int) -> ClassifiedFlags:
    words = options.fixed_flags
    if options.cpu_only and engine.devices:
        words += CPU_ONLY
    given, command = sort_flags(words, engine, layers), options.command
    extra = checked_options(words, engine.dialect).options
    if not command:
        fixed, warnings = _with_untested(given, extra)
        return ClassifiedFlags(fixed, None, warnings, tuple(extra))
    _check(command)
    accepted = engine.dialect.flags if engine.dialect.is_at_hand else _CURRENT
    written = [option for option in command.flags if not secret_of(option) and name_of(option[0]) != "--parallel"]
    if options.ctx is None:
        written += [option for option in command.context_flags if option[0] == "--kv-unified-per-slot"]
    theirs = translate(written, accepted)
    if protecting := [flag for flag in theirs.lost if name_of(flag) in _PROTECTING]:
        raise InputError(f"{protecting[0]} is incomplete, or this llama-server lacks it. Correct the command.")
    warnings = command.warnings
    if theirs.lost:
        warnings += (_left_out(theirs.lost, engine),)
    own = [_as_read(option, layers) for option in theirs.options]
    everything, in_trials = (*own, *extra), tuple(filter(reaches_trials, own))
    held = [option for option in own if not _is_tuned(option)]
    fixed = replace(
        sort_options([*held, *extra], layers),
        environment=dict(command.environment),
        secrets=tuple(dict.fromkeys(filter(None, map(secret_of, command.flags)))),
        translations=(*theirs.changes, *given.translations),
    )
    if engine.kind == "embedded" and fixed.kept:
        untested = _beyond_the_embedded_engine(held)
        if untested:
            warnings += (f"The embedded engine measures without {', '.join(untested)}; the export has that.",)
        fixed = replace(fixed, kept=(), export_only=(*fixed.kept, *fixed.export_only), untested=untested)
        own = [option for option in own if is_knob(option) or _is_tuned(option)]
    if fixed.overrides:
        warnings += ("Your -ot rules hold in every trial. Without them, the search could place those weights too.",)
    fixed, of_untested = _with_untested(fixed, [*held, *extra])
    names = last_values(everything)
    if "--model-draft" in names and "--spec-type" in accepted and "--spec-type" not in names:
        warnings += ("This llama-server may not use the draft model without --spec-type, such as draft-simple.",)
    run = [option for option in own if reaches_trials(option)]
    run += [option for option in extra if reaches_trials(option) and (option == CPU_ONLY or not is_knob(option))]
    yours = _yours(run, options, engine, fixed.pinned, layers)
    return ClassifiedFlags(fixed, yours, (*warnings, *of_untested), everything, in_trials)


def _left_out(flags: Sequence[str], engine: EngineInfo) -> str:
    if engine.dialect.is_at_hand:
        return f"This llama-server does not accept {', '.join(flags)} as written, so that is left out."
    return f"There is no llama-server here to ask whether it accepts {', '.join(flags)}, so that is left out."


def _with_untested(fixed: FixedFlags, held: Sequence[Option]) -> tuple[FixedFlags, tuple[str, ...]]:
    """Also returns a warning, if there are any."""
    flags = [option[0] for option in held if name_of(option[0]) in BEARING_ON_SPEED]
    if not flags:
        return fixed, ()
    warning = f"Trials cannot have {', '.join(flags)}. The exported command has that, unmeasured."
    return replace(fixed, untested=(*fixed.untested, *flags)), (warning,)


def _check(command: OwnCommand) -> None:
    """It may come from a program or a session file rather than from our reader."""
    for option in command.flags:
        name = name_of("".join(option[:1]))
        if is_preset(name):
            raise InputError(f"{name} cannot be tuned. {remedy_for(name)}.")
        is_refused = remedy_for(name) and name not in (*FITTING, "--parallel") and not secret_of(option)
        if not name.startswith("-") or is_refused:
            cause = "would be saved with the session" if name in SECRETS else "cannot be among the command's flags"
            raise InputError(f"{name if name in FLAGS else 'A word'} {cause}. Build the command with read_command().")
    if command.source[::2] not in ((), ("-hf",), ("-hf", "-hff")) or len(command.source) % 2:
        raise InputError("The command names its model in an unknown way. Build it with read_command().")
    if not all(is_harmless(*variable) for variable in command.environment.items()):
        raise InputError("The command sets a variable that trials cannot be given. Build it with read_command().")


def _is_tuned(option: Option) -> bool:
    return name_of(option[0]) in FITTING or (is_knob(option) and not KNOBS[KNOB_OF[option[0]]].keeps_users_value)


def _as_read(option: Option, layers: int) -> Option:
    """llama-server reads a number up to its first other character. Raises InputError where it would stop."""
    if not is_knob(option) or len(option) == 1:
        return option
    if KNOBS[KNOB_OF[option[0]]].kind == "whole number" and (number := _WHOLE_NUMBER.match(option[1])):
        option = option[0], number[1]
    _setting(option, layers)
    return option


def _setting(option: Option, layers: int) -> Value | None:
    knob = KNOBS[KNOB_OF[option[0]]]
    if knob.is_number and option[1:] and re.fullmatch("-?[0-9]+", option[1]) and int(option[1]) < knob.least:
        return layers + 1 if option == (option[0], "-2") and knob is KNOBS["ngl"] else None  # left to llama.cpp
    return knob_value(option, layers)


def _beyond_the_embedded_engine(held: Sequence[Option]) -> tuple[str, ...]:
    in_trials = [option[0] for option in held if reaches_trials(option) and not is_knob(option)]
    if heavy := [flag for flag in in_trials if name_of(flag) in _TAKING_MEMORY]:
        raise InputError(f"The embedded engine cannot apply {heavy[0]}. Tune on a llama-server, or leave it out.")
    return tuple(flag for flag in in_trials if effect_of(flag) != "harmless")


def _yours(run: Sequence[Option], options: Options, engine: EngineInfo, pinned: Config, layers: int) -> UserBaseline:
    assert options.command
    settings: dict[str, Any] = {}
    for option in filter(is_knob, run):
        knob, value = KNOB_OF[option[0]], _setting(option, layers)
        settings[knob] = max(settings.get(knob) or 0, int(value or 0)) or None if knob in ("ncmoe", "ncffn") else value
    fitting = {name: value for name, value in last_values(run).items() if name in FITTING}
    if fitting.get("--fit") in FALSE and settings.get("ngl") is None:
        settings["ngl"] = layers + 1
    config = Config(**settings)
    own_slots = written_slots(options.command)
    users = options.users or own_slots or 1
    has_slots = users > 1 or own_slots is not None
    flags = tuple(word for option in run for word in option)
    if has_slots:
        flags = "-np", str(users), *flags
    is_plain = config == pinned and not fitting and has_slots == (users > 1)
    if is_plain and (engine.fits_itself or not engine.devices):
        return UserBaseline(Config(), flags)
    return UserBaseline(Config(batch=DEFAULT_BATCH) if config == Config() else config, flags)

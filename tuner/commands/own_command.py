"""Sorting the user's own command into a second baseline, and the flags that every trial and the export hold fixed."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

from tuner.commands.catalogue import FALSE, FLAGS, SECRETS, Option, effect_of, last_values, name_of, secret_of
from tuner.commands.fixed_flags import (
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
from tuner.commands.knobs import DEFAULT_BATCH, KNOBS, Config
from tuner.commands.translation import translate
from tuner.commands.variables import is_harmless
from tuner.engines.info import EngineInfo
from tuner.errors import InputError
from tuner.options import Options, OwnCommand
from tuner.setup import FixedFlags, Yours

_HELD_KNOBS = ("cache_type_k", "cache_type_v", "load_mode", "devices")  # choices about more than speed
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
class Sorted:
    fixed: FixedFlags
    yours: Yours | None = None
    warnings: tuple[str, ...] = ()


def sort_all(options: Options, engine: EngineInfo, layers: int) -> Sorted:
    """A function of its arguments alone, so that an imported session can be checked against it."""
    given, command = sort_flags(options.fixed_flags, engine, layers), options.command
    if not command:
        return Sorted(given)
    _check(command)
    accepted = engine.dialect.flags if "--help" in engine.dialect.flags else _CURRENT
    theirs = translate([o for o in command.flags if not secret_of(o) and name_of(o[0]) != "--parallel"], accepted)
    if protecting := [flag for flag in theirs.lost if name_of(flag) in _PROTECTING]:
        raise InputError(f"{protecting[0]} is incomplete, or this llama-server lacks it. Correct the command.")
    warnings = list(command.warnings)
    if theirs.lost:
        warnings.append(f"This llama-server does not accept {', '.join(theirs.lost)} as written, so that is left out.")
    own = [_as_read(option, layers) for option in theirs.options]
    extra = checked_options(options.fixed_flags, engine.dialect).options
    held = [option for option in own if not _is_tuned(option)]
    fixed = replace(
        sort_options([*held, *extra], layers),
        environment=dict(command.environment),
        secrets=tuple(dict.fromkeys(filter(None, map(secret_of, command.flags)))),
        translations=(*theirs.changes, *given.translations),
    )
    if engine.kind == "embedded" and fixed.kept:
        warnings += _beyond_the_embedded_engine(held)
        fixed = replace(fixed, kept=(), export_only=(*fixed.kept, *fixed.export_only))
        own = [option for option in own if is_knob(option) or _is_tuned(option)]
    if fixed.overrides:
        warnings.append("Your -ot rules hold in every trial. Without them, the search could place those weights too.")
    if acting := [option[0] for option in held if effect_of(option[0]) == "acts"]:
        warnings.append(f"Trials run without {', '.join(acting)}. The exported command has that, unmeasured.")
    if (
        "--model-draft" in (names := last_values(own + theirs.options[-1:]))
        and "--spec-type" in accepted.keys() - names
    ):
        warnings.append("This llama-server may not use the draft model without --spec-type, such as draft-simple.")
    run = [
        *filter(reaches_trials, own),
        *(option for option in extra if reaches_trials(option) and not is_knob(option)),
    ]
    return Sorted(fixed, _yours(run, options, engine, fixed.pinned, layers), tuple(warnings))


def _check(command: OwnCommand) -> None:
    """It may come from a program or a session file rather than from our reader."""
    for option in command.flags:
        name = name_of("".join(option[:1]))
        is_refused = remedy_for(name) and name not in (*FITTING, "--parallel") and not secret_of(option)
        if not name.startswith("-") or is_refused:
            cause = "would be saved with the session" if name in SECRETS else "cannot be among the command's flags"
            raise InputError(f"{name if name in FLAGS else 'A word'} {cause}. Build the command with read_command().")
    if command.source[::2] not in ((), ("-hf",), ("-hf", "-hff")) or len(command.source) % 2:
        raise InputError("The command names its model in an unknown way. Build it with read_command().")
    if not all(is_harmless(*variable) for variable in command.environment.items()):
        raise InputError("The command sets a variable that trials cannot be given. Build it with read_command().")


def _is_tuned(option: Option) -> bool:
    return name_of(option[0]) in FITTING or (is_knob(option) and KNOB_OF[option[0]] not in _HELD_KNOBS)


def _as_read(option: Option, layers: int) -> Option:
    """llama-server reads a number up to its first other character. Raises InputError where it would stop."""
    if not is_knob(option) or len(option) == 1:
        return option
    if KNOBS[KNOB_OF[option[0]]].is_number and (number := _WHOLE_NUMBER.match(option[1])):
        option = option[0], number[1]
    _setting(option, layers)
    return option


def _setting(option: Option, layers: int) -> int | str | None:
    knob = KNOBS[KNOB_OF[option[0]]]
    if knob.is_number and option[1:] and re.fullmatch("-?[0-9]+", option[1]) and int(option[1]) < knob.least:
        return layers + 1 if option == (option[0], "-2") and knob is KNOBS["ngl"] else None  # left to llama.cpp
    return knob_value(option, layers)


def _beyond_the_embedded_engine(held: Sequence[Option]) -> list[str]:
    computing = [option[0] for option in held if not is_knob(option) and effect_of(option[0]) == "computes"]
    if heavy := [flag for flag in computing if name_of(flag) in _TAKING_MEMORY]:
        raise InputError(f"The embedded engine cannot apply {heavy[0]}. Tune on a llama-server, or leave it out.")
    return [f"The embedded engine measures without {', '.join(computing)}; the export has that."] * bool(computing)


def _yours(run: Sequence[Option], options: Options, engine: EngineInfo, pinned: Config, layers: int) -> Yours:
    assert options.command
    settings: dict[str, Any] = {}
    for option in filter(is_knob, run):
        knob, value = KNOB_OF[option[0]], _setting(option, layers)
        settings[knob] = max(settings.get(knob) or 0, int(value or 0)) or None if knob in ("ncmoe", "ncffn") else value
    fitting = {name: value for name, value in last_values(run).items() if name in FITTING}
    if fitting.get("--fit") in FALSE and settings.get("ngl") is None:
        settings["ngl"] = layers + 1
    config = Config(**settings)
    has_slots = options.users > 1 or last_values(options.command.flags).get("--parallel", "-1") != "-1"
    flags = (*["-np", str(options.users)] * has_slots, *(word for option in run for word in option))
    is_plain = config == pinned and not fitting and has_slots == (options.users > 1)
    if is_plain and (engine.fits_itself or not engine.devices):
        return Yours(Config(), flags)
    return Yours(Config(batch=DEFAULT_BATCH) if config == Config() else config, flags)

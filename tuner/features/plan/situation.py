"""From what is asked to the Setup that is planned for, on this machine or an imagined one."""

import re
import shlex
from dataclasses import dataclass, replace

from tuner.core.errors import InputError
from tuner.core.knobs import DEFAULT_BATCH
from tuner.core.options import Options
from tuner.engines.asking import as_the_server_takes_it
from tuner.engines.embedded import OWN_DIALECT
from tuner.features.plan.what_if import WhatIf
from tuner.llamacpp.fixed_flags import kept_options
from tuner.llamacpp.flag_table import name_of
from tuner.llamacpp.flags import FALSE, last_values, parse, words_of
from tuner.llamacpp.pasted import read_command
from tuner.llamacpp.placement import devices_of
from tuner.llamacpp.translation import with_every_flag
from tuner.models.model import Model
from tuner.records.engine_info import EngineInfo
from tuner.records.setup import Setup, Survey
from tuner.search.preparation import assemble, with_paths_found
from tuner.sessions.lock import is_occupied

_CONTEXT, _USERS, _FIT = ("-c", "--ctx-size"), ("-np", "--parallel"), ("-fit", "--fit")
# With no llama-server to ask, any flag that some build has will do.
_ANY_BUILD = with_every_flag(OWN_DIALECT)
_SIZING = {"--fit-ctx", "--fit-target", "--kv-unified-per-slot"}
_LEAST_RESERVE_MIB = 256  # a placement of the user's own fits if it leaves this much


@dataclass(frozen=True)
class Situation:
    setup: Setup
    found: Survey  # the real machine and engine
    what_if: WhatIf
    is_fixed: bool  # llama-server would not move the weights to make them fit
    notes: tuple[str, ...]


def with_sizing_flags_as_command(options: Options) -> Options:
    """Flags that leave the context or the slots to llama-server are planned for as a pasted command is."""
    given = last_values(parse(options.fixed_flags))
    is_left_open = given.get("--ctx-size") == "0" or given.get("--parallel") == "-1"
    if options.command or not (is_left_open or given.keys() & _SIZING):
        return options
    command = read_command(shlex.join(["llama-server", "-m", options.model, *options.fixed_flags])).for_tuning()
    return replace(options, command=command, fixed_flags=())


def ask_the_server(options: Options, model: Model, found: Survey) -> Options:
    """With the context that the user's command gets. Raises InputError for a value that llama-server refuses."""
    engine = found.engine
    if engine.kind != "server" or is_occupied():  # a server would take VRAM from a measurement
        engine = EngineInfo("server", engine.version, engine.devices, _ANY_BUILD)
    own, _ = _take_own_flags(options)
    taken = as_the_server_takes_it(with_paths_found(own, model, engine), model, engine, None)
    return replace(options, command=taken.command)


def situate(options: Options, model: Model, found: Survey, what_if: WhatIf) -> Situation:
    options, fit_is_off = _take_own_flags(options)
    planned = what_if.applied_to(found)
    engine = planned.engine
    if engine.kind != "server":
        engine = EngineInfo("server", engine.version, engine.devices, _ANY_BUILD)
    setup = assemble(options, model, replace(planned, engine=engine, warnings=()))
    if options.command and setup.yours:  # the plan is for that command as it is
        pinned = replace(setup.yours.config, **setup.fixed.pinned.settings())  # type: ignore[arg-type]
        setup = replace(setup, fixed=replace(setup.fixed, pinned=pinned, export_only=()), yours=None)
        fit_is_off = fit_is_off or last_values(options.command.flags).get("--fit") in FALSE
    setup = _on_main_gpu(setup)
    notes = [warning for warning in setup.warnings if model.architecture not in warning or model.is_known]
    pinned, names = setup.fixed.pinned, [device.name for device in engine.devices]
    placing = pinned.ngl, pinned.ncmoe, pinned.ncffn, pinned.split
    is_fixed = fit_is_off or any(value is not None for value in placing) or bool(setup.fixed.overrides)
    if is_fixed and options.vram_reserve is None:
        setup = replace(setup, reserve_mib=(_LEAST_RESERVE_MIB,) * len(names))
    if (pinned.ubatch or 0) > (batch := pinned.batch or DEFAULT_BATCH):
        notes.append(f"llama.cpp cuts -ub {pinned.ubatch} to the batch, {batch}. Add -b {pinned.ubatch} to prevent it.")
    if planned.machine.gpus and not names:
        gpu = planned.machine.gpus[0]
        notes.append(
            f"This engine cannot use your {gpu.name}, so the plan is for the CPU. "
            f"To plan for the card, give {round((gpu.total_mib or 0) / 1024)} GiB as the what-if VRAM."
        )
    if what_if.vram_bandwidth and not names:
        raise InputError("There is no GPU for that VRAM bandwidth. Give the what-if VRAM too.")
    return Situation(setup, found, what_if, is_fixed and bool(names), tuple(notes))


def _take_own_flags(options: Options) -> tuple[Options, bool]:
    """A command that is run already has -c, -np and --fit among its flags. Also says whether --fit is off."""
    own, rest = {}, []
    for flag, *values in parse(options.fixed_flags):
        if spellings := next((each for each in (_CONTEXT, _USERS, _FIT) if flag in each), None):
            own[spellings] = "".join(values)
        else:
            rest += [flag, *values]
    for spellings, text in own.items():
        if not re.fullmatch("on|off" if spellings == _FIT else "[1-9][0-9]{0,9}", text):
            raise InputError(f"{spellings[0]} needs {'on or off' if spellings == _FIT else 'a whole number above 0'}.")
    users = int(own[_USERS]) if _USERS in own else options.users
    ctx = int(own[_CONTEXT]) // max(1, users or 1) if _CONTEXT in own else options.ctx
    if options.users not in (None, 1, users):
        raise InputError(f"-np {users} contradicts {options.users} users. Leave one of them out.")
    if options.ctx not in (None, ctx):
        raise InputError(f"-c gives each user {ctx:,} tokens, not {options.ctx:,}. Leave one of them out.")
    return replace(options, ctx=ctx, users=users, fixed_flags=tuple(rest)), own.get(_FIT) == "off"


def _on_main_gpu(setup: Setup) -> Setup:
    """-sm none leaves every device but one idle."""
    fixed = setup.fixed
    used, given = devices_of(setup.engine.devices, fixed.pinned), last_values(kept_options(setup))
    if given.get("--split-mode") != "none" or not used:
        return setup
    main = given.get("--main-gpu", "0")
    if main not in map(str, range(len(used))):
        raise InputError(f"-mg names a GPU that is not here. Give a number from 0 to {len(used) - 1}.")
    kept = words_of(option for option in kept_options(setup) if name_of(option[0]) != "--main-gpu")
    return replace(
        setup, fixed=replace(fixed, pinned=replace(fixed.pinned, devices=used[int(main)].name), kept=(*kept,))
    )

"""From what the user asks for to a checked Setup. All bad input is refused here, before anything is stored."""

import math
from dataclasses import replace

from tuner.commands.argv import flag_for
from tuner.commands.companions import with_companions
from tuner.commands.hidden import check_config_files, hidden_variables
from tuner.commands.knobs import KNOBS, Config
from tuner.commands.locating import locate_model, with_files_found
from tuner.commands.own_command import sort_all
from tuner.commands.variables import inherited
from tuner.control import Control
from tuner.engines.info import Device, EngineInfo
from tuner.engines.remote import addresses_for
from tuner.errors import InputError
from tuner.hardware.machine import Machine
from tuner.hardware.matching import match_gpus
from tuner.memory.placement import NO_DEVICES
from tuner.memory.predictor import MemoryPredictor
from tuner.models.model import Model, open_model
from tuner.options import Options
from tuner.search.space import Space
from tuner.setup import Setup, Survey
from tuner.surveying import survey
from tuner.workload import Workload, make_workload

MIN_BUDGET_SECONDS = 5
_SHARED_RESERVE_MIB, _OWN_RESERVE_MIB = 1024, 256


def prepare(options: Options, control: Control | None = None) -> Setup:
    _check_numbers(options)
    if options.command and not options.model:
        options = replace(options, model=locate_model(options.command))
    model = open_model(options.model)
    _workload(options, model)  # refuses what it can before any engine is started
    of_files = check_config_files() if options.engine != "embedded" else []
    with inherited(options.command.environment if options.command else {}):
        setup = assemble(options, model, survey(options.engine, options.server, control, addresses_for(options)))
    cleared, of_variables = hidden_variables()
    fixed = replace(setup.fixed, environment=setup.fixed.environment | cleared)
    setup = replace(setup, fixed=fixed, warnings=(*setup.warnings, *of_files, *of_variables))
    Space(setup, MemoryPredictor(setup)).require_room()
    return setup


def assemble(options: Options, model: Model, found: Survey) -> Setup:
    """Starts no process, so a form can call it as the user types."""
    _check_numbers(options)
    workload, engine = _workload(options, model), found.engine
    if options.command:
        options = replace(options, command=with_files_found(options.command, model.path))
    flags = sort_all(options, engine, len(model.layers))
    fixed = flags.fixed
    names = [*(device.name for device in engine.devices), NO_DEVICES]
    if fixed.pinned.devices and not set(fixed.pinned.devices.split(",")) <= set(names):
        raise InputError(f"-dev names a device that is not here. Choose from {', '.join(names)}.")
    options = replace(options, ranges=_usable_ranges(options, model, engine, fixed.pinned))
    asked = options.vram_reserve
    reserve = _default_reserve(found.machine, engine.devices) if asked is None else (asked,) * len(engine.devices)
    warnings = (*found.warnings, *flags.warnings)
    if options.command and not options.ctx and options.command.ctx != workload.ctx:
        cause = "sets no context" if not options.command.ctx else "asks for more context than the model was trained for"
        warnings += (f"Your command {cause}, so it is run with {workload.ctx:,} tokens, like all the others.",)
    if not model.is_known:
        warnings += (
            f"The memory formula does not know {model.architecture}, so the engine's dry runs decide what fits.",
        )
    return with_companions(
        Setup(options, model, found.machine, engine, workload, fixed, reserve, warnings, flags.yours)
    )


def _usable_ranges(options: Options, model: Model, engine: EngineInfo, pinned: Config) -> dict[str, tuple[int, int]]:
    """Without those that cannot matter here, and cut to the model's layers, as llama.cpp reads -ngl 99."""
    layers = len(model.layers) if engine.devices else None
    most = {
        "ngl": layers and layers + 1,
        "ncmoe": layers if model.is_moe else None,
        "ncffn": None if model.is_moe else layers,
    }
    ranges = {}
    for knob, (low, high) in options.ranges.items():
        flag = KNOBS[knob].flags[0]
        if knob in pinned.settings():
            raise InputError(f"{flag} is held fixed and has a range too. Leave one of them out.")
        if not flag_for(knob, engine.dialect):
            raise InputError(f"{engine.dialect.program} has no {flag}. Leave its range out.")
        if (limit := most.get(knob, high)) is not None:
            ranges[knob] = min(low, limit), min(high, limit)
    return ranges


def _workload(options: Options, model: Model) -> Workload:
    request = options.prompt_tokens, options.gen_tokens, options.cached_tokens
    return make_workload(
        model.trained_context, options.preset, options.context(model.trained_context), options.users, *request
    )


def _default_reserve(machine: Machine, devices: tuple[Device, ...]) -> tuple[int, ...]:
    gpus = match_gpus(devices, machine.gpus)
    return tuple(
        _OWN_RESERVE_MIB if device.name in gpus and not gpus[device.name].shared else _SHARED_RESERVE_MIB
        for device in devices
    )


def _check_numbers(options: Options) -> None:
    if options.budget is not None and not MIN_BUDGET_SECONDS <= options.budget < math.inf:
        raise InputError(f"The time budget cannot be {options.budget:g}. Give at least {MIN_BUDGET_SECONDS} seconds.")
    if options.vram_reserve is not None and options.vram_reserve < 0:
        raise InputError(f"The VRAM reserve cannot be {options.vram_reserve}. Give 0 MiB or more.")
    for floor in (options.min_pp, options.min_tg):
        if floor is not None and not 0 < floor < math.inf:
            raise InputError(f"A lowest speed cannot be {floor:g}. Give tokens per second above 0.")
    numeric = [name for name, knob in KNOBS.items() if knob.is_number and name != "batch"]
    for knob, (low, high) in options.ranges.items():
        if knob not in numeric:
            raise InputError(f"There is no range for {knob!r}. Choose from {', '.join(numeric)}.")
        if not KNOBS[knob].least <= low <= high:
            raise InputError(
                f"The range of {knob} cannot be {low} to {high}. Count up from {KNOBS[knob].least} or more."
            )

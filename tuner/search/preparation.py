"""From what the user asks for to a checked Setup. All bad input is refused here, before anything is stored."""

import math
from collections.abc import Collection
from dataclasses import replace
from pathlib import Path

from tuner.core.control import Control
from tuner.core.errors import InputError
from tuner.core.knobs import KNOBS, Config
from tuner.core.options import Options
from tuner.core.units import size_text
from tuner.engines.asking import as_the_server_takes_it
from tuner.engines.remote import addresses_for
from tuner.engines.surveying import survey
from tuner.hardware.disturbances import largest_vram_holder
from tuner.hardware.machine import Machine
from tuner.llamacpp.argv import build_has, can_vary
from tuner.llamacpp.config_files import check_config_files, config_warning
from tuner.llamacpp.context_size import longest_context, workload_for
from tuner.llamacpp.file_paths import locate_model, with_absolute_paths, with_files_found
from tuner.llamacpp.fixed_flags import checked_options
from tuner.llamacpp.flag_table import FLAGS
from tuner.llamacpp.flag_variables import variable_options, variables_to_unset
from tuner.llamacpp.flags import last_values, parse
from tuner.llamacpp.gpu_matching import match_gpus
from tuner.llamacpp.network_exposure import guarded
from tuner.llamacpp.own_command import classify_flags
from tuner.llamacpp.placement import NO_DEVICES
from tuner.llamacpp.variables import command_variables, shell_variables
from tuner.models.model import Model, open_model
from tuner.predict.companions import with_companions
from tuner.predict.memory.predictor import MemoryPredictor
from tuner.records.engine_info import Device, EngineInfo
from tuner.records.setup import Setup, Survey
from tuner.search.space import Space

MIN_BUDGET_SECONDS = 5
_SHARED_RESERVE_MIB, _OWN_RESERVE_MIB = 1024, 256


def prepare(
    options: Options, control: Control | None = None, needs_consent: bool = True, knobs: Collection[str] = KNOBS
) -> Setup:
    """Without `needs_consent`, an engine that cannot use the GPU is taken as it is, for a run that exports nothing."""
    options, model, found = checked(options, control, needs_consent)
    options = as_the_server_takes_it(
        with_paths_found(options, model, found.engine), model, found.engine, control, knobs
    )
    setup = _with_surroundings(assemble(options, model, found, knobs))
    for knob in setup.options.ranges:
        if not can_vary(knob, setup):
            raise InputError(
                f"{KNOBS[knob].spelling} cannot be varied, since your environment sets it or the engine cannot "
                "apply it. Leave its range out."
            )
    space = Space(setup, MemoryPredictor(setup))
    space.require_room()
    warnings = [_too_full_warning(device, setup.machine) for device in space.full_devices]
    return replace(setup, warnings=(*setup.warnings, *warnings))


def _too_full_warning(device: Device, machine: Machine) -> str:
    warning = (
        f"{device.description} has {size_text(device.free_mib)} of VRAM free, "
        "which is too little to use beside the reserve, so the search leaves it out."
    )
    if device.free_mib < device.total_mib / 2:
        warning += f" Close {largest_vram_holder(machine)}, which holds its memory, and tune again."
    return warning


def checked(options: Options, control: Control | None, needs_consent: bool = True) -> tuple[Options, Model, Survey]:
    """The first half of prepare(), which does not depend on how much memory is free."""
    _check_numbers(options)
    if options.command and not options.model:
        options = replace(options, model=locate_model(options.command))
    model = open_model(options.model)
    if not options.command:  # a command's context is not known yet
        workload_for(options, model)
    on_cpu = _is_for_the_cpu(options)
    found = survey(options.engine, options.server, control, addresses_for(options), on_cpu, command_variables(options))
    if needs_consent and not on_cpu:
        _require_gpu(found)
    return options, model, found


def _is_for_the_cpu(options: Options) -> bool:
    """Whether the user has said that no GPU is to be used."""
    own = options.command.flags if options.command else ()
    fixed = parse(options.fixed_flags)
    has_no_device = last_values([*own, *fixed]).get("--device") == NO_DEVICES
    has_no_layers = last_values(fixed).get("--n-gpu-layers") == "0" or options.ranges.get("ngl") == (0, 0)
    return options.cpu_only or has_no_device or has_no_layers


def _require_gpu(found: Survey) -> None:
    if card := found.unseen_card:
        raise InputError(
            f"{found.engine.describe()} cannot use your {card.name}. Choose a llama-server that can, or fetch one "
            "(gguf-tuner fetch). To tune for the CPU alone, add --cpu-only, or tick that in Set up."
        )


def _with_surroundings(setup: Setup) -> Setup:
    """With what the shell's variables and config.ini add to every command."""
    cleared, warnings = variables_to_unset()
    dialect = setup.engine.dialect
    files = check_config_files() if setup.engine.kind == "server" else {}
    warnings += [config_warning(path, options) for path, options in files.items()]
    # The export leaves a variable alone whose flag our tables lack, as it might hold a key.
    unknown = [name for name, (flag, *_) in variable_options().items() if flag in dialect.flags and flag not in FLAGS]
    fixed = replace(
        setup.fixed,
        environment=shell_variables() | setup.fixed.environment | cleared,
        untested=(*setup.fixed.untested, *unknown),
    )
    config_flags = tuple(word for options in files.values() for option in options for word in option)
    setup = replace(setup, fixed=fixed, warnings=(*setup.warnings, *warnings), config_flags=config_flags)
    return guarded(setup, [option for options in files.values() for option in options])


def assemble(options: Options, model: Model, found: Survey, knobs: Collection[str] = KNOBS) -> Setup:
    """Starts no process, so a form can call it as the user types."""
    _check_numbers(options)
    workload, engine = workload_for(options, model), found.engine
    options = with_paths_found(options, model, engine)
    flags = classify_flags(options, engine, len(model.layers), knobs)
    fixed = flags.fixed
    names = [*(device.name for device in engine.devices), NO_DEVICES]
    if fixed.pinned.devices and not set(fixed.pinned.devices.split(",")) <= set(names):
        raise InputError(f"-dev names a device that is not here. Choose from {', '.join(names)}.")
    options = replace(options, ranges=_usable_ranges(options, model, engine, fixed.pinned))
    asked = options.vram_reserve
    reserve = _default_reserve(found.machine, engine.devices) if asked is None else (asked,) * len(engine.devices)
    warnings = (*found.warnings, *flags.warnings)
    if options.command and options.ctx is None and (options.command.ctx or 0) > longest_context(options, model) > 0:
        warnings += (
            f"Your command asks for more context than the model allows. llama-server gives a conversation "
            f"{workload.ctx:,} tokens.",
        )
    if not model.is_known:
        warnings += (
            f"The memory formula does not know {model.architecture}, so the engine's dry runs decide what fits.",
        )
    return with_companions(
        Setup(options, model, found.machine, engine, workload, fixed, reserve, warnings, flags.yours, knobs=flags.knobs)
    )


def with_paths_found(options: Options, model: Model, engine: EngineInfo) -> Options:
    """With full paths, so that the export runs, and the session resumes, from any folder."""
    given = checked_options(options.fixed_flags, engine.dialect)
    located = with_absolute_paths(given, [str(Path.cwd())]) if given else given
    if located != given:
        options = replace(options, fixed_flags=tuple(word for option in located for word in option))
    if options.command:
        options = replace(options, command=with_files_found(options.command, model.path))
    return options


def _usable_ranges(
    options: Options, model: Model, engine: EngineInfo, pinned: Config
) -> dict[str, tuple[float, float]]:
    """Without those that cannot matter here, and cut to the model's layers, as llama.cpp reads -ngl 99."""
    layers = len(model.layers) if engine.devices else None
    most = {
        "ngl": layers and layers + 1,
        "ncmoe": layers if model.is_moe else None,
        "ncffn": None if model.is_moe else layers,
    }
    ranges = {}
    for knob, (low, high) in options.ranges.items():
        flag = KNOBS[knob].spelling
        if knob in pinned.settings():
            raise InputError(f"{flag} is held fixed and has a range too. Leave one of them out.")
        if not build_has(knob, engine.dialect):
            raise InputError(f"{engine.dialect.program} has no {flag}. Leave its range out.")
        if (limit := most.get(knob, KNOBS[knob].most)) is not None:
            ranges[knob] = KNOBS[knob].typed(min(low, limit)), KNOBS[knob].typed(min(high, limit))
    return ranges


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
    numeric = [name for name, knob in KNOBS.items() if knob.takes_range]
    for knob, (low, high) in options.ranges.items():
        if knob not in numeric:
            raise InputError(f"There is no range for {knob!r}. Choose from {', '.join(numeric)}.")
        if KNOBS[knob].kind == "whole number" and (low % 1 or high % 1):
            raise InputError(f"The range of {knob} cannot be {low} to {high}. Give whole numbers.")
        if not KNOBS[knob].least <= low <= high:
            raise InputError(
                f"The range of {knob} cannot be {low} to {high}. Count up from {KNOBS[knob].least} or more."
            )

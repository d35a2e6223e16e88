"""Looking at the PC: its hardware, and the engine that would tune on it."""

import math
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path

from tuner.core.control import Control
from tuner.core.errors import InputError, JobError
from tuner.core.options import EngineChoice
from tuner.engines.binary import OtherServer, UnusableServer, inspect_server
from tuner.engines.devices_in_use import with_devices_as_loaded
from tuner.engines.embedded import OWN_DIALECT, inspect_embedded
from tuner.engines.first_launch import Stopped
from tuner.engines.places import chosen_server, find_servers
from tuner.engines.process import Environment
from tuner.engines.remote import with_remote_devices
from tuner.hardware.gpu import Gpu
from tuner.hardware.machine import find_machine
from tuner.hardware.telemetry import free_vram_mib
from tuner.llamacpp.config_files import ConfigRefused
from tuner.llamacpp.gpu_matching import possible_gpus
from tuner.records.engine_info import EngineInfo
from tuner.records.setup import Survey

UNCHECKED = "not checked on a llama-server"
_FETCH_ADVICE = "Fetch the official build from GitHub (in Set up, or by gguf-tuner fetch), or choose your own."


def survey(
    engine: EngineChoice = "auto",
    server: str | os.PathLike[str] | None = None,
    control: Control | None = None,
    rpc: Sequence[str] = (),
    cpu_only: bool = False,
    environment: Environment | None = None,
) -> Survey:
    """Find the hardware, and the engine that would tune on it.

    Args:
        engine: "server", "embedded", or "auto", which prefers a llama-server unless only the embedded engine can use
            the GPU.
        server: The llama-server to use, or a folder that holds it. By default, one is looked for.
        control: Stops the survey from another thread.
        rpc: The HOST:PORT of each RPC server whose devices are to be added.
        cpu_only: Whether no GPU is to be used, so that an engine that sees none will do.
        environment: Variables such as CUDA_VISIBLE_DEVICES, which the engine gets on top of this process's own.

    Returns:
        The machine, the engine with its devices, and warnings, each with its remedy.

    Raises:
        InputError: The llama-server or an RPC server that was asked for cannot be used.
        JobError: The embedded engine does not start, or the survey was stopped.
    """
    machine = find_machine()
    free_vram = {gpu: free_vram_mib(gpu) for gpu in machine.gpus}  # before any child of ours takes some
    wants_gpu = bool(machine.gpus) and not cpu_only
    llama_server: EngineInfo | None = None
    warnings: list[str] = []
    try:
        if server:
            llama_server = inspect_server(chosen_server(os.fspath(server)), control, environment)
        else:
            llama_server, warnings = _best_server(wants_gpu, control, environment)
    except ConfigRefused as refusal:
        if engine != "embedded":
            raise
        warnings.append(f"No llama-server was asked for its flags. {refusal}")
    if engine == "server" and not llama_server:
        raise InputError(" ".join([*warnings, "No llama-server was found.", _FETCH_ADVICE]))

    if not llama_server:
        chosen = inspect_embedded(None, control, environment)
    elif engine == "embedded":
        chosen = inspect_embedded(llama_server.dialect, control, environment)
    elif engine == "auto" and wants_gpu and not (llama_server.devices or server or rpc):
        chosen = _embedded_with_gpu(control, environment) or llama_server
    else:
        chosen = llama_server
    if chosen.kind == "server" and chosen.devices and max(len(chosen.devices), len(machine.gpus)) > 1:
        chosen = with_devices_as_loaded(chosen, control, environment)
    chosen = _with_free_vram_at_most(chosen, free_vram)

    problems = []
    if not llama_server:
        problems.append(
            "No llama-server was found, so the embedded engine measures. "
            f"The exported command is {UNCHECKED}, and needs one to run."
        )
    elif chosen.devices and not llama_server.devices and not server:
        chosen = replace(chosen, dialect=OWN_DIALECT)
        problems.append(
            f"{llama_server.dialect.program} cannot use the GPU, so the embedded engine measures. "
            f"The exported command is {UNCHECKED}, and needs one that can use the GPU."
        )
    if wants_gpu and not chosen.devices:
        problems.append(f"This engine cannot use your {machine.gpus[0].name}, so it tunes only the CPU.")
    if problems:
        remedy = "Choose llama-server as the engine." if llama_server and llama_server.devices else _FETCH_ADVICE
        warnings.append(" ".join([*problems, remedy]))
    return Survey(machine, with_remote_devices(chosen, rpc, control, environment), tuple(warnings))


def needs_fetching(found: Survey) -> bool:
    """Return whether there is no llama-server, or none that can use the GPU."""
    return any(_FETCH_ADVICE in warning for warning in found.warnings)


def _with_free_vram_at_most(engine: EngineInfo, free_vram: Mapping[Gpu, float | None]) -> EngineInfo:
    """Some back ends overlook other programs: HIP on Windows counts only its own process, and ROCm omits graphics."""
    devices = []
    for device in engine.devices:
        readings = [free_vram[gpu] for gpu in possible_gpus(device, engine.devices, list(free_vram))]
        most_free = max((math.inf if mib is None else math.floor(mib) for mib in readings), default=math.inf)
        devices.append(replace(device, free_mib=min(device.free_mib, most_free)))
    return replace(engine, devices=tuple(devices))


def _best_server(
    wants_gpu: bool, control: Control | None, environment: Environment | None
) -> tuple[EngineInfo | None, list[str]]:
    """Return the first server that can use the GPU, else the first that works, and a warning for each broken one."""
    first_working = None
    warnings: list[str] = []
    for place in find_servers():
        try:
            info = inspect_server(place.program, control, environment)
        except OtherServer as error:
            warnings.append(f"{place.program} was passed over: {error.cause}.")
            continue
        except UnusableServer as error:
            if Path(place.program).stem != "llama":  # Other programs have that name too.
                warnings.append(f"{place.program} was passed over, as it does not work: {error.cause}.")
            continue
        if info.devices or not wants_gpu:
            return info, warnings
        first_working = first_working or info
    return first_working, warnings


def _embedded_with_gpu(control: Control | None, environment: Environment | None) -> EngineInfo | None:
    """Return the embedded engine if it starts and sees a GPU. It is only the second choice, so it may fail."""
    try:
        embedded = inspect_embedded(control=control, environment=environment)
    except Stopped:
        raise
    except JobError:
        return None
    return embedded if embedded.devices else None

"""Looking at the PC: its hardware, and the engine that would tune on it."""

import os
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from tuner.core.control import Control
from tuner.core.errors import InputError, JobError
from tuner.core.options import EngineChoice
from tuner.engines.binary import UnusableServer, inspect_server
from tuner.engines.devices_in_use import without_idle_devices
from tuner.engines.embedded import OWN_DIALECT, inspect_embedded
from tuner.engines.first_launch import Stopped
from tuner.engines.places import chosen_server, find_servers
from tuner.engines.process import Environment
from tuner.engines.remote import with_remote_devices
from tuner.hardware.machine import find_machine
from tuner.llamacpp.hidden import ConfigRefused
from tuner.records.engine_info import EngineInfo
from tuner.records.setup import Survey

_FETCH = "Fetch the official build from GitHub (gguf-tuner fetch), or choose your own."


def survey(
    engine: EngineChoice = "auto",
    server: str | os.PathLike[str] | None = None,
    control: Control | None = None,
    rpc: Sequence[str] = (),
    cpu_only: bool = False,
    environment: Environment | None = None,
) -> Survey:
    """The hardware, and the engine that would tune on it. `rpc` has the HOST:PORT of each remote server."""
    machine = find_machine()
    wants_gpu = bool(machine.gpus) and not cpu_only
    found: EngineInfo | None = None
    warnings: list[str] = []
    try:
        if server:
            found = inspect_server(chosen_server(os.fspath(server)), control, environment)
        else:
            found, warnings = _best_found(wants_gpu, control, environment)
    except ConfigRefused as refusal:
        if engine != "embedded":
            raise
        warnings.append(f"No llama-server was asked for its flags. {refusal}")
    if engine == "server" and not found:
        raise InputError(" ".join([*warnings, "No llama-server was found.", _FETCH]))

    info, lacks = found, []
    if not found or engine == "embedded":
        info = inspect_embedded(found.dialect if found else None, control, environment)
    elif engine == "auto" and wants_gpu and not (found.devices or server or rpc):
        info = _embedded_on_gpu(control, environment) or found
    assert info
    if info.kind == "server":
        info = without_idle_devices(info, control, environment)

    if not found:
        lacks.append("No llama-server was found, so the embedded engine measures. The exported command needs one.")
    elif info.devices and not found.devices and not server:
        info = replace(info, dialect=OWN_DIALECT)
        lacks.append(
            f"{found.dialect.program} cannot use the GPU, so the embedded engine measures. "
            "The exported command needs a llama-server that can."
        )
    if wants_gpu and not info.devices:
        lacks.append(f"This engine cannot use your {machine.gpus[0].name}, so it tunes only the CPU.")
    if lacks:
        remedy = "Choose llama-server as the engine." if found and found.devices else _FETCH
        warnings.append(" ".join([*lacks, remedy]))
    return Survey(machine, with_remote_devices(info, rpc, control, environment), tuple(warnings))


def _embedded_on_gpu(control: Control | None, environment: Environment | None) -> EngineInfo | None:
    try:
        embedded = inspect_embedded(control=control, environment=environment)
    except Stopped:
        raise
    except JobError:  # it is only the second choice
        return None
    return embedded if embedded.devices else None


def needs_fetching(found: Survey) -> bool:
    """Whether there is no llama-server, or none that can use the GPU."""
    return any(_FETCH in warning for warning in found.warnings)


def _best_found(
    has_gpu: bool, control: Control | None, environment: Environment | None
) -> tuple[EngineInfo | None, list[str]]:
    """The first that works and can use the GPU, else the first that works; and a word on each that is broken."""
    best, broken = None, []
    for place in find_servers():
        try:
            info = inspect_server(place.program, control, environment)
        except UnusableServer as error:
            if Path(place.program).stem != "llama":  # other programs have that name too
                broken.append(f"{place.program} was passed over, as it does not work: {error.cause}.")
            continue
        if info.devices or not has_gpu:
            return info, broken
        best = best or info
    return best, broken

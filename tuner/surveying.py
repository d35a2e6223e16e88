"""Looking at the PC: its hardware, and the engine that would tune on it."""

from collections.abc import Sequence
from pathlib import Path

from tuner.control import Control
from tuner.engines.binary import UnusableServer, inspect_server
from tuner.engines.devices_in_use import without_idle_devices
from tuner.engines.embedded import inspect_embedded
from tuner.engines.info import EngineInfo
from tuner.engines.places import chosen_server, find_servers
from tuner.engines.remote import with_remote_devices
from tuner.errors import InputError
from tuner.hardware.machine import find_machine
from tuner.options import EngineChoice
from tuner.setup import Survey

_FETCH = "Fetch the official build from GitHub (gguf-tuner fetch), or choose your own."


def survey(
    engine: EngineChoice = "auto", server: str | None = None, control: Control | None = None, rpc: Sequence[str] = ()
) -> Survey:
    """The hardware, and the engine that would tune on it. `rpc` has the HOST:PORT of each remote server."""
    machine = find_machine()
    found: EngineInfo | None
    warnings: list[str] = []
    if server:
        found = inspect_server(chosen_server(server), control)
    else:
        found, warnings = _best_found(bool(machine.gpus), control)
    if engine == "server" and not found:
        raise InputError(" ".join([*warnings, "No llama-server was found.", _FETCH]))
    if found and engine != "embedded":
        info = without_idle_devices(found)
    else:
        info = inspect_embedded(found.dialect if found else None)

    lacks = []
    if not found:
        lacks.append("No llama-server was found, so the embedded engine measures. The exported command needs one.")
    if machine.gpus and not info.devices:
        lacks.append(f"This engine cannot use your {machine.gpus[0].name}, so only the CPU would be tuned.")
    if lacks:
        remedy = "Choose llama-server as the engine." if found and found.devices else _FETCH
        warnings.append(" ".join([*lacks, remedy]))
    return Survey(machine, with_remote_devices(info, rpc, control), tuple(warnings))


def needs_fetching(found: Survey) -> bool:
    """Whether there is no llama-server, or none that can use the GPU."""
    return any(_FETCH in warning for warning in found.warnings)


def _best_found(has_gpu: bool, control: Control | None) -> tuple[EngineInfo | None, list[str]]:
    """The first that works and can use the GPU, else the first that works; and a word on each that is broken."""
    best, broken = None, []
    for place in find_servers():
        try:
            info = inspect_server(place.program, control)
        except UnusableServer as error:
            if Path(place.program).stem != "llama":  # other programs have that name too
                broken.append(f"{place.program} was passed over, as it does not work: {error.cause}.")
            continue
        if info.devices or not has_gpu:
            return info, broken
        best = best or info
    return best, broken

"""Look at the PC: its hardware, and the engine that would tune on it."""

from tuner.engines.binary import find_server, inspect_server
from tuner.engines.devices_in_use import without_idle_devices
from tuner.engines.embedded import inspect_embedded
from tuner.errors import InputError
from tuner.hardware.machine import find_machine
from tuner.options import EngineChoice
from tuner.setup import Survey

_RELEASES = "https://github.com/ggml-org/llama.cpp/releases"


def survey(engine: EngineChoice = "auto", server: str | None = None) -> Survey:
    """The hardware, and the engine that would tune on it."""
    machine, program = find_machine(), find_server(server)
    if engine == "server" and not program:
        raise InputError(f"No llama-server is on PATH. Give the path of yours, or get one from {_RELEASES}")
    found = inspect_server(program) if program else None
    if found and engine != "embedded":
        info = without_idle_devices(found)
    else:
        info = inspect_embedded(found.dialect if found else None)
    warnings = []
    if not program:
        warnings.append(
            "No llama-server was found, so the embedded engine measures. To run the exported command, "
            f"choose your llama-server or get one from {_RELEASES}"
        )
    if machine.gpus and not info.devices:
        warnings.append(
            f"This engine cannot use your {machine.gpus[0].name}, so only the CPU would be tuned. "
            f"Choose a CUDA or Vulkan build of llama-server from {_RELEASES}"
        )
    return Survey(machine, info, tuple(warnings))

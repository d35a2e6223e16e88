"""Whether an unpacked build works here. The check is also its slow first launch, so that no trial has to be."""

import os
import shutil
import sys
import time
from pathlib import Path

from tuner.core.control import Control
from tuner.engines.binary import UnusableServer, inspect_server
from tuner.engines.devices_in_use import loading_the_sample
from tuner.engines.first_launch import stop_if_asked
from tuner.engines.places import server_in
from tuner.engines.protocol import POLL_SECONDS, failure_of
from tuner.records.engine_info import EngineInfo

# The official builds need Microsoft's C++ runtime and do not carry it, but our Python on Windows does.
_REQUIRED_DLLS = "vcruntime140.dll", "vcruntime140_1.dll", "msvcp140.dll"
_DLL_PATTERNS = "vcruntime140*.dll", "msvcp140*.dll", "vcomp140.dll"
_TIMEOUT_SECONDS = 300


def check(folder: Path, needs_gpu: bool, control: Control) -> EngineInfo:
    """Run the llama-server in a folder and describe it, or raise UnusableServer."""
    if sys.platform != "win32":
        return _run_sample(folder, needs_gpu, control)
    system = Path(os.environ.get("SYSTEMROOT", r"C:\Windows"), "System32")
    # Windows's own copies may be newer than ours, so they come first. They may also be too old.
    if not all((system / name).exists() for name in _REQUIRED_DLLS):
        supply_runtime(folder)
    try:
        return _run_sample(folder, needs_gpu, control)
    except UnusableServer:
        if not supply_runtime(folder):
            raise
    return _run_sample(folder, needs_gpu, control)


def supply_runtime(folder: Path) -> list[str]:
    """Copy the runtime's DLLs from beside this Python, unless the folder has them. Return the names of those copied."""
    copied = []
    for source in (Path(sys.executable).parent, Path(sys.base_prefix)):
        dlls = [dll for pattern in _DLL_PATTERNS for dll in source.glob(pattern)]
        for dll in dlls:
            if not (folder / dll.name).exists():
                shutil.copyfile(dll, folder / dll.name)
                copied.append(dll.name)
    return copied


def _run_sample(folder: Path, needs_gpu: bool, control: Control) -> EngineInfo:
    program = server_in(folder)
    if not program:
        raise UnusableServer(str(folder), "it holds no llama-server that may be run; a virus scanner may have taken it")
    engine = inspect_server(program, control)
    if needs_gpu and not engine.devices:
        raise UnusableServer(program, "it finds no GPU, so the driver may be missing or too old")
    # A build can list a GPU and still have no code that runs on it. The warm-up of a load shows that.
    deadline = time.monotonic() + _TIMEOUT_SECONDS
    with loading_the_sample(engine) as child:
        while not _has_loaded(child.log):
            stop_if_asked(control)
            if child.wait(POLL_SECONDS) is not None or time.monotonic() > deadline:
                raise UnusableServer(program, f"it cannot run a model ({failure_of(child, 'no answer').detail})")
    return engine


def _has_loaded(log: str) -> bool:
    """Some versions say that they listen before they load."""
    return any(line.endswith("model loaded") for line in log.splitlines())

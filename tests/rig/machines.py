"""The machines of machines.toml, and the environment that puts a program on one of them."""

import contextlib
import json
import os
import tempfile
import time
import tomllib
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests.rig.building import build
from tests.rig.paths import HOST_LIBRARY, LIBRARY_DIR, NVML_DIR, PACKAGE_DIR, TOOLS_DIR
from tests.rig.topology import write_topology

Machine = dict[str, Any]  # each setting is a number, or a list with one number per GPU


def machine_named(name_with_changes: str) -> Machine:
    """A name from machines.toml, optionally with changes: desktop-12g,vram_mib=10240,noise=0."""
    name, *changes = name_with_changes.split(",")
    machines = tomllib.loads((PACKAGE_DIR / "machines.toml").read_text(encoding="utf-8"))
    defaults = machines.pop("defaults")
    if name not in machines:
        raise ValueError(f"no machine {name}; there are {', '.join(machines)}")
    machine: Machine = defaults | machines[name]
    for change in changes:
        key, _, value = change.partition("=")
        if key not in machine:
            raise ValueError(f"no setting {key}; there are {', '.join(machine)}")
        try:
            machine[key] = json.loads(value) + 0  # the sum turns true and false into numbers
        except (TypeError, ValueError):
            raise ValueError(f"{key} needs a number, not {value!r}") from None
    return machine


@contextlib.contextmanager
def powered_on(machine: Machine) -> Iterator[dict[str, str]]:
    """Yields the environment in which a program runs on a fresh instance of the machine."""
    build()
    with tempfile.TemporaryDirectory(prefix="virtual-pc-") as state_dir:
        write_topology(
            Path(state_dir) / "root",
            fast_cores=machine["cpu_fast_cores"],
            slow_cores=machine["cpu_slow_cores"],
            threads=machine["cpu_threads"],
            ram_gib=machine["ram_gib"],
        )
        settings = machine | {"state": state_dir, "started": time.monotonic()}
        yield {
            **os.environ,
            "PATH": f"{TOOLS_DIR}:{os.environ['PATH']}",
            "LLAMA_CPP_LIB_PATH": str(LIBRARY_DIR),
            "LD_PRELOAD": str(HOST_LIBRARY),
            "LD_LIBRARY_PATH": ":".join(filter(None, [str(NVML_DIR), os.environ.get("LD_LIBRARY_PATH")])),
            "OPENBLAS_NUM_THREADS": "1",  # or NumPy starts a thread for each core that the host does not have
            **{f"VPC_{key.upper()}": _as_variable(value) for key, value in settings.items()},
        }


def _as_variable(setting: object) -> str:
    return ",".join(map(str, setting)) if isinstance(setting, list) else str(setting)

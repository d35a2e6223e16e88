"""Models with known faults, and a real Triton that serves them, for `benchmarks.triton`.

The models sleep instead of calculating, so each costs what it is meant to, whatever else the processor is doing.
"""

import contextlib
import json
import shutil
import socket
import subprocess
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from pathlib import Path

import psutil

from tests.support import wait_for
from tuner.engines.loopback import free_port
from tuner.engines.process import Child

_MODEL_PY = """
import json
import time

import numpy as np
import triton_python_backend_utils as utils


class TritonPythonModel:
    def initialize(self, arguments):
        self.first_input = json.loads(arguments["model_config"])["input"][0]["name"]

    def execute(self, requests):
        sizes = [utils.get_input_tensor_by_name(each, self.first_input).shape()[0] for each in requests]
        time.sleep({seconds})
        return [utils.InferenceResponse([utils.Tensor("y", np.zeros((size, 4), np.float32))]) for size in sizes]
"""
_WHERE_IT_IS = """
import json, sys, sysconfig
print(json.dumps([sysconfig.get_path("platlib"), sysconfig.get_config_var("LIBDIR"), sysconfig.get_python_version()]))
"""


@dataclass(frozen=True)
class Model:
    config: str  # the config.pbtxt, less the back end
    seconds: str = ""  # what an execution costs, as Python; `sizes` has each request's items. An ensemble has none.


@contextlib.contextmanager
def serving(python: str, models: Mapping[str, Model], folder: Path, *flags: str) -> Iterator[tuple[str, Child]]:
    """Start the Triton of the environment that `python` belongs to, on loopback. Give its address and its process."""
    for name, model in models.items():
        version = folder / "models" / name / "1"
        version.mkdir(parents=True)
        config = model.config
        if model.seconds:
            config = f'backend: "python"\n{config}'
            (version / "model.py").write_text(_MODEL_PY.format(seconds=model.seconds))
        (version.parent / "config.pbtxt").write_text(config)

    packages, libraries, python_version = json.loads(subprocess.check_output([python, "-c", _WHERE_IT_IS]))
    triton = Path(packages, "pytriton/tritonserver")
    # The wheel has a stub for each version of Python, and the back end wants the right one beside it.
    backend = shutil.copytree(triton / "backends/python", folder / "backends/python")
    shutil.copy(triton / "python_backend_stubs" / python_version / "triton_python_backend_stub", backend)
    port = free_port()
    argv = [
        str(triton / "bin/tritonserver"),
        f"--model-repository={folder / 'models'}",
        f"--backend-directory={folder / 'backends'}",
        f"--cache-directory={triton / 'caches'}",
        "--http-address=127.0.0.1",
        f"--http-port={port}",
        "--allow-grpc=false",
        "--allow-metrics=false",
        *flags,
    ]
    environment = {
        "LD_LIBRARY_PATH": f"{packages}/nvidia_pytriton.libs:{libraries}",
        "PATH": f"{Path(python).absolute().parent}:/usr/bin:/bin",
        "PYTHONPATH": packages,
    }
    child = Child(argv, environment)

    def is_ready() -> bool:
        assert child.wait(0) is None, child.log
        with socket.socket() as caller:
            return caller.connect_ex(("127.0.0.1", port)) == 0  # It listens only once the models are loaded.

    try:
        wait_for(is_ready, 300)
        yield f"127.0.0.1:{port}", child
    finally:
        # Killed outright, it would leave its shared memory behind.
        psutil.Process(child.pid).terminate()
        child.wait(30)
        child.kill()

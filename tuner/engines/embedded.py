"""llama-cpp-python as an engine. It runs in a worker process, so the app itself never loads a GPU back end."""

import json
import queue
import sys
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tuner.core.control import Control
from tuner.core.errors import JobError
from tuner.core.knobs import KNOBS, Config
from tuner.engines.first_launch import stop_if_asked
from tuner.engines.process import Child, Environment
from tuner.engines.protocol import POLL_SECONDS, EngineFailure, Job, Progress, failure_of
from tuner.llamacpp import log as llama_log
from tuner.llamacpp.log import LoadReport
from tuner.llamacpp.variables import trial_variables
from tuner.records.engine_info import Device, Dialect, EngineInfo
from tuner.records.setup import Setup
from tuner.records.trials import Buffers, Timing

_PATIENCE_SECONDS = 120
# Where no llama-server is at hand, commands are written for the version of llama.cpp that is embedded.
_FLAGS = ["-m", "-c", "-np", "--fit", "--cache-ram", "--ctx-checkpoints", "--host", "--port"]
_FLAGS += [flag for knob in KNOBS.values() for flag in knob.flags]
OWN_DIALECT = Dialect("llama-server", dict.fromkeys(_FLAGS, True))


def _start_worker(environment: Environment | None) -> Child:
    # A windowed app runs under pythonw.exe, which has no standard streams to converse on.
    python = Path(sys.executable)
    python = python.with_name("python.exe") if python.name == "pythonw.exe" else python
    # Windows looks for DLLs in the working folder, and the user's may hold another llama.cpp.
    folder = sys.prefix if sys.platform == "win32" else None
    return Child([str(python), "-P", "-m", "tuner.engines.worker"], environment, interactive=True, folder=folder)


def _ask(child: Child, verb: str, **arguments: Any) -> Job[Any]:
    child.send(json.dumps({"verb": verb, "arguments": arguments}))
    while True:
        try:
            reply = json.loads(child.replies.get(timeout=POLL_SECONDS))
        except queue.Empty:
            if child.wait(0) is not None:
                raise failure_of(child) from None
            yield None
            continue
        if "refusal" in reply:
            raise JobError(reply["refusal"])
        if "error" in reply:
            raise failure_of(child, reply["error"])
        if "result" in reply:
            return reply["result"]
        yield Progress(*reply["progress"])


def inspect_embedded(
    dialect: Dialect | None = None, control: Control | None = None, environment: Environment | None = None
) -> EngineInfo:
    child, deadline = _start_worker(environment), time.monotonic() + _PATIENCE_SECONDS
    job = _ask(child, "describe")
    try:
        while time.monotonic() < deadline:
            stop_if_asked(control)
            next(job)
        cause = "it does not answer"
    except StopIteration as done:
        devices = tuple(Device(*device) for device in done.value["devices"])
        return EngineInfo("embedded", done.value["version"], devices, dialect or OWN_DIALECT)
    except EngineFailure as failure:
        cause = failure.detail
    finally:
        child.kill()
    raise JobError(f"The embedded engine does not start: {cause}. Reinstall the app, or choose a llama-server.")


def _placement(config: Config) -> Config:
    """Return the knobs that cannot change without loading the weights again."""
    return Config().with_settings({name: getattr(config, name) for name in KNOBS if KNOBS[name].model_parameter})


class EmbeddedEngine:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._placement: Config | None = None
        self._environment: Environment = {}  # of the worker, which reads its variables only as it starts
        self._weights = LoadReport()
        self.child: Child | None = None
        self.depth = 0

    def holds_weights_for(self, config: Config) -> bool:
        return self._placement == _placement(config) and self._environment == trial_variables(self._setup, config)

    def dry_run(self, config: Config) -> Job[dict[str, Buffers]]:
        if not self.holds_weights_for(config):
            self.close()
        log = yield from self._logged("dry_run", config)
        return {
            name: Buffers(compute_mib=sizes.compute_mib) for name, sizes in llama_log.read_load(log).buffers.items()
        }

    def load(self, config: Config) -> Job[LoadReport]:
        if not self.holds_weights_for(config):
            self.close()
            self._weights = llama_log.read_load((yield from self._logged("load_weights", config)))
            self._placement = _placement(config)
        context = llama_log.read_load((yield from self._logged("open_context", config)))
        self.depth = 0
        weights = self._weights.buffers
        buffers = {
            name: replace(context.buffers.get(name, Buffers()), weights_mib=weights.get(name, Buffers()).weights_mib)
            for name in weights | context.buffers
        }
        return replace(self._weights, buffers=buffers)

    def read(self, tokens: int) -> Job[Timing]:
        return (yield from self._timed("read", tokens=tokens))

    def generate(self, tokens: int, seconds: float) -> Job[Timing]:
        return (yield from self._timed("generate", tokens=tokens, seconds=seconds))

    def clear(self) -> None:
        self.depth = 0

    def close(self) -> None:
        if self.child:
            self.child.kill()
        self.child = self._placement = None

    def _arguments(self, config: Config) -> dict[str, Any]:
        setup = self._setup
        return {
            "path": setup.model.path,
            "ctx": setup.workload.ctx,
            "users": setup.workload.users,
            "config": asdict(config),
        }

    def _logged(self, verb: str, config: Config) -> Job[str]:
        if not self.child:
            self._environment = trial_variables(self._setup, config)
            self.child = _start_worker(self._environment)
        log: list[str] = yield from _ask(self.child, verb, **self._arguments(config))
        return "\n".join(log)

    def _timed(self, verb: str, **arguments: Any) -> Job[Timing]:
        assert self.child
        tokens, seconds = yield from _ask(self.child, verb, depth=self.depth, **arguments)
        self.depth += tokens
        return Timing("pp" if verb == "read" else "tg", tokens, self.depth - tokens, seconds)

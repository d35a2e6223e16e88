"""llama-cpp-python as an engine. It runs in a worker process, so the app itself never loads a GPU back end."""

import contextlib
import json
import logging
import queue
import sys
import threading
import time
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from tuner.core.control import Control
from tuner.core.errors import JobError
from tuner.core.generators import Running
from tuner.core.knobs import KNOBS, Config
from tuner.engines import answers
from tuner.engines.first_launch import stop_if_asked
from tuner.engines.loading import with_signs_of_life
from tuner.engines.process import Child, Environment
from tuner.engines.protocol import POLL_SECONDS, EngineFailure, Job, Progress, failure_of
from tuner.engines.turns import Message, Turns
from tuner.llamacpp import log as llama_log
from tuner.llamacpp.fixed_flags import kept_options
from tuner.llamacpp.flag_table import look_up
from tuner.llamacpp.flags import last_values
from tuner.llamacpp.log import LoadReport
from tuner.llamacpp.variables import trial_variables
from tuner.records.engine_info import Device, Dialect, EngineInfo
from tuner.records.setup import Setup
from tuner.records.trials import Answers, Buffers, Phase, Timing

_LOG = logging.getLogger(__name__)
_START_TIMEOUT_SECONDS = 120
# Where no llama-server is at hand, commands are written for the version of llama.cpp that is embedded.
_FLAGS = ["-m", "-c", "-np", "--fit", "--cache-ram", "--ctx-checkpoints", "--host", "--port"]
_FLAGS += [flag for knob in KNOBS.values() for flag in knob.flags]
OWN_DIALECT = Dialect("llama-server", dict.fromkeys(_FLAGS, True))


class EmbeddedEngine:
    """Keeps its worker, with the weights loaded, while it can. Its methods are described in protocol.Engine."""

    def __init__(self, setup: Setup, sitting: int = 0) -> None:
        self.child: Child | None = None
        self.depth = 0
        self._setup = setup
        self._turns = Turns(setup, self, sitting)
        self._worker_environment: Environment = {}
        self._loaded_knobs: Config | None = None
        self._weights_report = LoadReport()

    def holds_weights_for(self, config: Config) -> bool:
        # A back end reads its variables only as the worker starts.
        has_its_variables = self._worker_environment == trial_variables(self._setup, config)
        return has_its_variables and self._loaded_knobs == _weight_knobs(config)

    def dry_run(self, config: Config) -> Job[dict[str, Buffers]]:
        if not self.holds_weights_for(config):
            self.close()
        report = yield from self._allocate("dry_run", config)
        # The weights and the cache are not allocated, so only the compute buffer's size is real.
        return {device: Buffers(compute_mib=sizes.compute_mib) for device, sizes in report.buffers.items()}

    def load(self, config: Config) -> Job[LoadReport]:
        if not self.holds_weights_for(config):
            self.close()
            self._weights_report = yield from self._allocate("load_weights", config)
            self._loaded_knobs = _weight_knobs(config)
        context_report = yield from self._allocate("open_context", config, samplers=_samplers(self._setup))
        self.depth = 0

        buffers = {}
        for device in self._weights_report.buffers | context_report.buffers:
            weights_mib = self._weights_report.buffers.get(device, Buffers()).weights_mib
            buffers[device] = replace(context_report.buffers.get(device, Buffers()), weights_mib=weights_mib)
        return replace(self._weights_report, buffers=buffers)

    def warm_up(self, tokens: int) -> Job[Timing]:
        self.depth = 0
        prompts = [self._turns.random_tokens(tokens) for _ in range(self._setup.workload.users)]
        timing = yield from self._time("pp", "read", prompts=prompts)
        self.depth = 0
        return timing

    def read(self, tokens: int) -> Job[Timing]:
        assert self.child
        if self._setup.options.text_file:
            self.child.is_output_private = True
        prompts = []
        for _ in range(self._setup.workload.users):
            prompts.append((yield from self._turns.exactly(tokens, is_first=self.depth == 0)))
        return (yield from self._time("pp", "read", prompts=prompts))

    def generate(self, tokens: int, seconds: float) -> Job[Timing]:
        # Nothing is drafted or cached here, so a token costs the same in a loop or after the end of the reply.
        return (yield from self._time("tg", "generate", tokens=tokens, seconds=seconds))

    def apply_template(self, messages: list[Message]) -> Job[str]:
        assert self.child
        chat: str = yield from call_worker(self.child, "apply_template", messages=messages)
        return chat

    def tokenise(self, text: str, is_markup: bool = False, is_start: bool = False) -> Job[list[int]]:
        assert self.child
        call = call_worker(self.child, "tokenise", text=text, is_markup=is_markup, is_start=is_start)
        tokens: list[int] = yield from call
        return tokens

    def answers(self) -> Job[Answers | None]:
        depth = self.depth
        text = answers.check_text((yield from self.tokenise(answers.PASSAGE)))
        if not text:
            return None
        start = [] if depth else (yield from self.tokenise("", is_start=True))

        def foretell(tokens: list[int]) -> Job[dict[int, float]]:
            assert self.child
            unread = [*start, *tokens][self.depth - depth :]
            yield from self._time("pp", "read", prompts=[unread] * self._setup.workload.users)
            return dict((yield from call_worker(self.child, "likely_tokens", count=answers.LIKELY_TOKENS)))

        found = yield from answers.ask(text, depth, foretell)
        if not depth:
            self.depth = 0
        return found

    def close(self) -> None:
        if self.child:
            self.child.kill()
        self.child = None
        self._loaded_knobs = None

    def _allocate(self, method: str, config: Config, **arguments: Any) -> Job[LoadReport]:
        """Call a method of the worker that sizes or allocates buffers, and return what llama.cpp logged of them."""
        if not self.child:
            self._worker_environment = trial_variables(self._setup, config)
            self.child = start_worker(self._worker_environment)
        workload = self._setup.workload
        _LOG.debug("The worker is to %s with %s", method, config.describe())
        call = call_worker(
            self.child,
            method,
            path=self._setup.model.path,
            ctx=workload.ctx,
            users=workload.users,
            config=asdict(config),
            **arguments,
        )
        lines = yield from with_signs_of_life(self.child, call)
        return llama_log.parse("\n".join(lines)).load_report

    def _time(self, phase: Phase, method: str, **arguments: Any) -> Job[Timing]:
        """Call a method of the worker that extends the conversations, and return its timing."""
        assert self.child
        depth = self.depth
        tokens, seconds = yield from call_worker(self.child, method, depth=depth, **arguments)
        _LOG.debug("The worker took %.3f s to %s %d tokens at a depth of %d.", seconds, method, tokens, depth)
        self.depth += tokens
        return Timing(phase, tokens, depth, seconds)


def inspect_embedded(
    dialect: Dialect | None = None, control: Control | None = None, environment: Environment | None = None
) -> EngineInfo:
    """Start a worker, and return its version and devices. `dialect` is that of the llama-server to export for."""
    child = start_worker(environment)
    deadline = time.monotonic() + _START_TIMEOUT_SECONDS
    try:
        with Running(call_worker(child, "describe")) as describing:
            for _ in describing:
                stop_if_asked(control)
                if time.monotonic() >= deadline:
                    raise EngineFailure("timeout", "it does not answer")
    except EngineFailure as failure:
        remedy = "Reinstall the app, or choose a llama-server."
        raise JobError(f"The embedded engine does not start: {failure.detail}. {remedy}") from None
    finally:
        child.kill()
    devices = tuple(Device(*device) for device in describing.result["devices"])
    return EngineInfo("embedded", describing.result["version"], devices, dialect or OWN_DIALECT)


def _samplers(setup: Setup) -> dict[str, float]:
    """Return the values of the user's sampling flags, under llama-cpp-python's names."""
    samplers = {}
    for flag, value in last_values(kept_options(setup)).items():
        if name := look_up(flag).python_sampler:
            with contextlib.suppress(ValueError):
                samplers[name] = float(value)
    return samplers


def _weight_knobs(config: Config) -> Config:
    """Return the knobs that cannot change without loading the weights again."""
    return Config().with_settings({name: getattr(config, name) for name in KNOBS if KNOBS[name].model_parameter})


def start_worker(environment: Environment | None) -> Child:
    python = Path(sys.executable)
    if python.name == "pythonw.exe":  # A windowed app runs under this one, which has no standard streams.
        python = python.with_name("python.exe")
    # Windows looks for DLLs in the working folder, and the user's may hold another llama.cpp.
    folder = sys.prefix if sys.platform == "win32" else None
    return Child([str(python), "-P", "-m", "tuner.engines.worker"], environment, interactive=True, folder=folder)


def call_worker(child: Child, method: str, **arguments: Any) -> Job[Any]:
    """Call a method of worker.Worker in the child, and return its result."""
    # A long prompt overfills the pipe, and a worker that hangs must not hold up this thread.
    request = json.dumps({"method": method, "arguments": arguments})
    threading.Thread(target=child.send, args=[request], daemon=True).start()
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

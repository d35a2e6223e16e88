"""Whether events from a file could have come from a run. What passes can be shown, and exports what it shows."""

import math
import re
from collections.abc import Sequence
from pathlib import PureWindowsPath
from typing import Any

from tuner.core.knobs import Config
from tuner.core.workload import MAX_CONTEXT, MAX_USERS, PRESETS, Request
from tuner.events import BestSoFar, Event, Finished, Sampled, Started, TrialEnded
from tuner.llamacpp.flags import parse
from tuner.models.model import MAX_LAYERS
from tuner.records.setup import Setup
from tuner.records.trials import Gain, Speeds, Timing
from tuner.sessions.stored_commands import command_agrees, flags_agree, flags_are_safe

MAX_TRIALS = 2000
MAX_STARTS = 500
MAX_TEXT = 20_000
_MOST_PARTS = 64  # GPUs, requests
_MOST_UNITS = 99_999  # cores, experts, shards
_LARGEST, _SMALLEST = 1e15, 1e-12
_LONGEST_SECONDS = 1e7
_FASTEST = 1e7  # tokens/s
_UNBOUNDED = {"modified_ns", "seed", "log", "budget", "min_pp", "min_tg", "ranges"}  # never computed with or printed
_MAY_BE_NEGATIVE = {"room_mib", "least_free_mib", "free_vram_mib", "ram_mib", "vram_mib", "load_seconds"}
# Terminal escapes and changes of writing direction can make a command look like another.
_DISGUISING = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\u202a-\u202e\u2066-\u2069]")


class Implausible(Exception):
    """Its message goes on from "the file cannot be imported:"."""


def check_events(events: Sequence[Event]) -> None:
    if not events or not isinstance(events[0], Started):
        raise Implausible("its start is missing")
    _require(sum(isinstance(event, Started) for event in events) <= MAX_STARTS, "number of resumptions")
    # One set-up vouches for every command, so the one that the user accepts is the one that is exported.
    latest = next(event.setup for event in reversed(events) if isinstance(event, Started))
    setup, trials = events[0].setup, 0
    for number, event in enumerate(events, 1):
        try:
            _check_values(event, "")
            _require(event.at <= _LONGEST_SECONDS, "time")
            if isinstance(event, Sampled):
                _require(len(event.usage.vram_mib) == len(setup.machine.gpus), "number of GPUs")
            elif isinstance(event, Started):
                setup = event.setup
                _check_setup(setup, latest)
            elif isinstance(event, TrialEnded):
                trial, trials = event.trial, trials + 1
                _require(trial.number == trials <= MAX_TRIALS, "trial number")
                _check_command(setup, trial.config, trial.argv, trial.speeds)
            elif isinstance(event, BestSoFar):
                _require(1 <= event.trial <= trials, "trial number")
                _check_command(setup, event.config, event.argv, event.speeds, event.baseline)
            elif isinstance(event, Finished):
                result = event.result
                _check_command(setup, result.config, result.argv, result.best, result.baseline, result.yours)
        except Implausible as cause:
            raise Implausible(f"event {number} has an impossible {cause}") from None


def _require(holds: object, what: str) -> None:
    if not holds:
        raise Implausible(what)


def _check_values(value: Any, name: str) -> None:
    kind = type(value)
    if kind is float or kind is int:
        if value and not _SMALLEST <= (abs(value) if name in _MAY_BE_NEGATIVE else value) <= _LARGEST:
            raise Implausible(name)
    elif kind is str:
        _require(len(value) <= MAX_TEXT and not _DISGUISING.search(value), name)
    elif kind is tuple or kind is dict:
        for item in value if kind is tuple else (*value, *value.values()):
            _check_values(item, name)
    elif value is not None and kind is not bool:
        for field, item in vars(value).items():
            if item is not None and field not in _UNBOUNDED:
                _check_values(item, field)
        if kind in _RULES:
            _require(_RULES[kind](value), name)


_RULES: dict[type, Any] = {
    Config: Config.is_valid,
    Gain: lambda gain: gain.ratio and gain.low <= gain.ratio <= gain.high,
    Request: lambda request: request.prompt and request.gen and request.share and request.length <= MAX_CONTEXT,
    Speeds: lambda speeds: speeds.pp and speeds.tg and speeds.seconds and all(r.seconds for r in speeds.requests),
    Timing: lambda timing: 0 < timing.tokens <= MAX_CONTEXT >= timing.depth and (timing.request or 0) < _MOST_PARTS,
}


def _check_setup(setup: Setup, latest: Setup) -> None:
    model, workload, engine, cpu = setup.model, setup.workload, setup.engine, setup.machine.cpu
    _require(0 < len(model.layers) <= MAX_LAYERS and 0 < model.shards <= _MOST_UNITS, "model")
    _require(max(model.experts_used, model.expert_count) <= _MOST_UNITS, "number of experts")
    _require(0 < workload.ctx <= MAX_CONTEXT and 0 < workload.users <= MAX_USERS, "workload")
    _require(0 < len(workload.requests) <= _MOST_PARTS and setup.options.preset in PRESETS, "workload")
    _require(len(setup.reserve_mib) == len(engine.devices) <= _MOST_PARTS >= len(setup.machine.gpus), "number of GPUs")
    _require(setup.machine.ram_mib and 0 < cpu.cores <= _MOST_UNITS and 0 < cpu.threads <= _MOST_UNITS, "machine")
    _require(all(device.total_mib for device in engine.devices), "GPU")
    _require(workload.auto_slots <= MAX_USERS and workload.spare_ctx <= MAX_USERS * MAX_CONTEXT, "workload")
    _require(flags_are_safe(setup) and flags_agree(setup), "list of fixed flags")
    _require(_as_given(setup) == _as_given(latest), "change of flags")
    _require(setup.fixed.least_ubatch <= MAX_CONTEXT, "micro-batch")
    _require(model.path == latest.model.path and workload == latest.workload, "change of model or workload")
    same_program = engine.dialect.start == latest.engine.dialect.start
    _require(same_program or engine.kind == latest.engine.kind == "embedded", "change of program")


def _as_given(setup: Setup) -> tuple[object, ...]:
    """Paths count by their last part, since a later version may have given them in full when it resumed."""
    command = setup.options.command
    options = [*(command.flags if command else ()), *parse(setup.options.fixed_flags, setup.engine.dialect.flags)]
    flags = [[PureWindowsPath(word).name for word in option] for option in options]
    return flags, command and (command.source, command.environment), setup.fixed.secrets


def _check_command(setup: Setup, config: Config, argv: Sequence[str], *speeds: Speeds | None) -> None:
    _require(command_agrees(setup, config, argv), "command for its settings")
    for each in filter(None, speeds):
        _check_speeds(each, setup.workload.requests)


def _check_speeds(speeds: Speeds, requests: Sequence[Request]) -> None:
    _require(len(speeds.requests) == len(requests), "number of requests")
    timed = sum(request.share * time.seconds for request, time in zip(requests, speeds.requests, strict=True))
    rated = sum(request.share * (request.prompt / speeds.pp + request.gen / speeds.tg) for request in requests)
    _require(all(math.isclose(speeds.seconds, seconds, rel_tol=0.5) for seconds in (timed, rated)), "time per request")
    _require(max(speeds.pp, speeds.tg) <= _FASTEST, "speed")

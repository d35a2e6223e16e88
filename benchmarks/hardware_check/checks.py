"""The checks. Each returns a Finding, with the figures that it rests on."""

import contextlib
import csv
import math
import shutil
import subprocess
import time
from collections.abc import Generator, Iterator
from dataclasses import asdict, dataclass, field, replace
from pathlib import Path
from typing import Any, Literal, TypeVar

import tuner
from benchmarks.hardware_check import models
from tuner import Config, Control, Options, events
from tuner.core.generators import Running
from tuner.core.units import MIB, size_text
from tuner.engines.embedded import EmbeddedEngine
from tuner.engines.protocol import Engine, EngineFailure
from tuner.engines.server import ServerEngine
from tuner.hardware import nvml
from tuner.hardware.telemetry import free_vram_mib
from tuner.llamacpp.gpu_matching import shares_ram, watched_gpus
from tuner.measure.clock import Clock
from tuner.measure.probes import ProbeDuration
from tuner.predict.memory.predictor import FULL_MIB, MemoryPredictor
from tuner.records.setup import Survey
from tuner.records.trials import FAILURES, HOST
from tuner.search.preparation import assemble, prepare
from tuner.search.space import FIT_MARGIN_MIB
from tuner.search.spills import gpus_that_may_spill_unseen
from tuner.search.state import SearchState
from tuner.search.tuning_run import TuningRun

T = TypeVar("T")
READING_TOLERANCE_MIB = 64
PEAK_TOLERANCE_MIB = 256  # the smallest reserve that the tuner chooses by itself
RELEASE_SECONDS = 1.0  # the tuner waits this long for a driver, and then blames another program
_LONGEST_RELEASE_SECONDS = 10
_LOAD_SECONDS = 90
_LEAST_BALLAST_MIB = 512
_UBATCHES = (128, 512, 2048)
_SHORT_PROBE = ProbeDuration(0.2, 0.2)


@dataclass(frozen=True)
class Finding:
    status: Literal["passed", "failed", "skipped"]
    text: str
    figures: dict[str, Any] = field(default_factory=dict)


def _judged(has_passed: bool, text: str, **figures: Any) -> Finding:
    return Finding("passed" if has_passed else "failed", text, figures)


class Bench:
    """The GPU under test, which is the engine's first, and the models for it. `options` name the engine."""

    def __init__(self, options: Options, found: Survey, folder: Path) -> None:
        self.found = found
        self.device = found.engine.devices[0]
        self.gpu = watched_gpus(found.engine.devices, found.machine.gpus).get(self.device.name)
        self.is_software = "llvmpipe" in self.device.description
        self.has_own_memory = not (self.is_software or shares_ram(self.device, found.machine))
        self._folder = folder
        self._engine_options = replace(options, engine=found.engine.kind)
        self.options = self._engine_options  # those of the tuning, once choose_model() has run

    def choose_model(self) -> None:
        """Writes the model to tune. A software driver computes on the CPU, so it gets the sample."""
        flags = ["-dev", self.device.name] if len(self.found.engine.devices) > 1 else []
        if self.is_software:
            model, ctx = tuner.sample_model(), 64
            flags += ["-ub", "8", "-b", "8"]  # It reads a few tokens a second, so a usual pass would look like a hang.
        else:
            model, ctx = models.write_model(self._folder / "tuned.gguf", "Hardware check", models.TUNED), 4096
        self.options = replace(
            self._engine_options,
            model=str(model),
            ctx=ctx,
            prompt_tokens=ctx // 2,
            gen_tokens=max(8, ctx // 32),
            vram_reserve=FIT_MARGIN_MIB,  # the same as the defaults', so that neither side has more room
            fixed_flags=tuple(flags),
        )

    def survey_again(self) -> Survey:
        return tuner.survey(self._engine_options.engine, self._engine_options.server)

    def excess_mib(self) -> float:
        """Returns how much less VRAM would have to be free for half of the model not to fit."""
        setup = assemble(self.options, tuner.open_model(self.options.model), self.survey_again())
        free = MemoryPredictor(setup).free_mib(setup.fixed.pinned)[self.device.name]
        return free - FIT_MARGIN_MIB + setup.model.file_bytes / MIB / 2

    @contextlib.contextmanager
    def holding(self, mib: float) -> Iterator[Engine]:
        """Holds about that much VRAM in an engine of its own. Raises EngineFailure if it cannot."""
        path = self._folder / "ballast.gguf"
        if not path.exists():
            models.write_model(path, "Ballast", models.BALLAST)
        ctx = max(256, int(mib / models.BALLAST_MIB_PER_TOKEN) // 256 * 256)
        options = replace(self._engine_options, model=str(path), ctx=ctx, prompt_tokens=8, gen_tokens=8)
        setup = assemble(options, tuner.open_model(path), self.found)
        config = Config(ngl=models.BALLAST.layers + 1, ubatch=32, batch=32, threads=1, devices=self.device.name)
        engine: Engine = ServerEngine(setup) if setup.engine.kind == "server" else EmbeddedEngine(setup)
        with contextlib.closing(engine):
            _finish(engine.load(config), _LOAD_SECONDS)
            yield engine


def _finish(job: Generator[Any, None, T], seconds: float = math.inf) -> T:
    deadline = time.monotonic() + seconds
    with Running(job) as running:
        for _ in running:
            if time.monotonic() >= deadline:
                raise EngineFailure("timeout", f"not done after {seconds:.0f} s")
    return running.result


def nvml_agrees_with_nvidia_smi() -> Finding:
    if not shutil.which("nvidia-smi"):
        return Finding("skipped", "There is no nvidia-smi here.")
    query = ["nvidia-smi", "--query-gpu=name,pci.bus_id,memory.total,memory.free", "--format=csv,noheader,nounits"]
    listing = subprocess.run(query, capture_output=True, text=True, check=True, timeout=30).stdout
    theirs = list(csv.reader(listing.splitlines(), skipinitialspace=True))
    ours = [[gpu.name, gpu.pci, gpu.total_mib, nvml.free_mib(gpu.index)] for gpu in nvml.find_gpus()]
    agrees = len(ours) == len(theirs) and all(map(_is_same_reading, ours, theirs))
    text = f"The names, addresses, and total and free memory {'agree' if agrees else 'differ'}."
    return _judged(agrees, text, nvml=ours, nvidia_smi=theirs)


def _is_same_reading(ours: list[Any], theirs: list[str]) -> bool:
    def is_same_size(mib: float | None, written: str) -> bool:
        if mib is None or not written.isdecimal():  # Unified memory has no sizes in either.
            return mib is None and not written.isdecimal()
        return abs(mib - int(written)) <= READING_TOLERANCE_MIB

    name, pci, *sizes = ours
    their_name, their_pci, *their_sizes = theirs
    has_same_address = pci is not None and their_pci.lower().endswith(pci)  # Its domain has more digits.
    return name == their_name and has_same_address and all(map(is_same_size, sizes, their_sizes))


def a_killed_engine_frees_its_memory(bench: Bench) -> Finding:
    gpu = bench.gpu
    if not gpu:
        return Finding("skipped", f"The free memory of {bench.device.description} cannot be read.")

    def free_mib() -> float:
        return free_vram_mib(gpu) or 0.0

    idle_mib = free_mib()
    asked_mib = min(2048, bench.device.free_mib / 4)
    with bench.holding(asked_mib):
        taken_mib = idle_mib - free_mib()
    killed_at = time.monotonic()
    while free_mib() < idle_mib - READING_TOLERANCE_MIB and time.monotonic() - killed_at < _LONGEST_RELEASE_SECONDS:
        time.sleep(0.02)
    seconds = time.monotonic() - killed_at
    left_mib = idle_mib - free_mib()
    return _judged(
        taken_mib > asked_mib - READING_TOLERANCE_MIB and seconds <= RELEASE_SECONDS,
        f"It took {taken_mib:,.0f} MiB. {seconds:.2f} s after its end, {left_mib:,.0f} MiB of that was still in use.",
        asked_mib=asked_mib,
        taken_mib=taken_mib,
        left_mib=left_mib,
        seconds=seconds,
    )


def hold_vram_back(bench: Bench, held: contextlib.ExitStack) -> Finding:
    """Leaves room for half of the model, until `held` is closed."""
    wanted_mib = bench.excess_mib()
    if not bench.has_own_memory or wanted_mib < _LEAST_BALLAST_MIB:
        bench.options = replace(bench.options, vram_reserve=FIT_MARGIN_MIB + max(0, round(wanted_mib)))
        return Finding("skipped", "It has no VRAM of its own to spare, so a larger reserve makes the model overflow.")
    # The engine that holds it takes some more for itself, so a small load measures that first.
    with bench.holding(_LEAST_BALLAST_MIB):
        overhead_mib = wanted_mib - bench.excess_mib() - _LEAST_BALLAST_MIB
    ballast_mib = wanted_mib - max(0.0, overhead_mib)
    held.enter_context(bench.holding(ballast_mib))
    free_mib = bench.survey_again().engine.devices[0].free_mib
    return _judged(
        bench.device.free_mib - free_mib > ballast_mib - PEAK_TOLERANCE_MIB,
        f"With {size_text(ballast_mib)} held, the tuner sees {size_text(free_mib)} free.",
        held_mib=ballast_mib,
        free_before_mib=bench.device.free_mib,
        free_mib=free_mib,
    )


def running_out_is_recognised(bench: Bench) -> Finding:
    if not bench.has_own_memory:
        return Finding("skipped", "Its memory is the RAM, which is not safe to exhaust.")
    asked_mib = bench.survey_again().engine.devices[0].free_mib + 2048
    try:
        with bench.holding(asked_mib):
            left_mib = free_vram_mib(bench.gpu) if bench.gpu else None
    except EngineFailure as failure:
        text = f"A load of {size_text(asked_mib)} ended as {failure.outcome}: {failure.detail}"
        return _judged(failure.outcome == "out_of_memory", text)
    text = f"A load of {size_text(asked_mib)} succeeded, so the driver moved a part of it to RAM."
    if left_mib is not None and left_mib < FULL_MIB:
        return _judged(True, f"{text} The card read as full, which ends a trial.", left_mib=left_mib)
    # Where the tuner expects that, it finds such a spill by its speed, which this does not measure.
    setup = assemble(bench.options, tuner.open_model(bench.options.model), bench.found)
    is_expected = bool(gpus_that_may_spill_unseen(setup))
    return Finding("skipped" if is_expected else "failed", text, {"left_mib": left_mib})


def peaks_are_predicted(bench: Bench, seconds: float) -> Finding:
    """Each prediction rests on one short trial and a dry run, as early in a tuning. Then the context is filled."""
    if not bench.gpu:
        return Finding("skipped", f"The free memory of {bench.device.description} cannot be read.")
    name = bench.device.name
    setup = prepare(replace(bench.options, budget=seconds))
    state = SearchState(setup)
    peaks = []
    with contextlib.closing(TuningRun(state, Clock(), Control())) as tuning:
        first = _finish(tuning.probe("baseline", state.space.like_defaults(), "", _SHORT_PROBE))
        configs = [_fullest(tuning, ubatch) for ubatch in _UBATCHES]
        predictions = {config: state.memory.free_mib(config)[name] for config in configs}
        for config, predicted_mib in predictions.items():
            steps = state.probes.proof(config, _SHORT_PROBE, tuning.depth, tuning.clock.left)
            # As a baseline, it runs to its peak even if that is within the reserve.
            trial = _finish(tuning.run("baseline", config, "", steps.__iter__))
            if trial.outcome != "ok":
                text = f"{config.describe()} ended as {trial.outcome}: {trial.detail}"
                return _judged(False, text, peaks=peaks, first_trial=asdict(first), trial=asdict(trial))
            peak = {"setting": config.describe(), "depth": trial.depth, "predicted_free_mib": round(predicted_mib)}
            peaks.append(peak | {"error_mib": round(trial.least_free_mib[name] - predicted_mib)})
    errors = [peak["error_mib"] for peak in peaks]
    text = f"The predicted less the measured peak was {', '.join(f'{error:+} MiB' for error in errors)}."
    return _judged(max(map(abs, errors)) <= PEAK_TOLERANCE_MIB, text, peaks=peaks)


def _fullest(tuning: TuningRun, ubatch: int) -> Config:
    """Returns the fullest placement for a micro-batch, once dry runs no longer move it."""
    space = tuning.state.space
    while True:
        config = next(space.vary(space.start(), "ubatch", [ubatch]))
        if not _finish(tuning.check_memory(config)):
            return config


def a_tuning_holds(bench: Bench, seconds: float) -> Finding:
    """It must prove a command for a model that overflows, never run out of memory, and settle the comparison."""
    started, *rest = tuner.tune(replace(bench.options, budget=seconds))
    assert isinstance(started, events.Started)
    session = tuner.Store().load(started.session, telemetry=False)
    trials = [asdict(trial) | {"log": trial.log if trial.outcome in FAILURES else ""} for trial in session.trials]
    figures = {"trials": trials, "notices": [event.text for event in rest if isinstance(event, events.Notice)]}
    result = session.result
    if not result:
        return _judged(False, session.reason, **figures)

    ran = [trial for trial in session.trials if trial.config == result.config and trial.buffers]
    on_gpu_mib = sum(sizes.weights_mib for name, sizes in ran[-1].buffers.items() if name != HOST)
    model = session.setup.model
    faults = {
        "The model did not overflow.": on_gpu_mib > 0.9 * model.file_bytes / MIB,
        "The command was not proved at full context.": not result.full_depth,
        "A trial ran out of memory, crashed or hung.": any(trial.outcome in FAILURES for trial in session.trials),
        # Where a reserve stands in for missing VRAM, the defaults ignore it, so they are no fair rival.
        "The comparison was not settled.": bench.has_own_memory and result.verdict not in ("gain", "none"),
    }
    found = [text for text, holds in faults.items() if holds]
    text = " ".join([f"{result.config.describe()}: {result.headline}", *found])
    return _judged(not found, text, result=asdict(result), **figures)

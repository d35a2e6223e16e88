"""Runs one trial on an engine, and records what came of it."""

import math
import time
from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

from tuner.core.control import Control
from tuner.core.knobs import Config
from tuner.engines.protocol import POLL_SECONDS, Engine, EngineFailure
from tuner.hardware.disturbances import CoreWatch
from tuner.hardware.telemetry import free_vram_mib
from tuner.llamacpp.argv import server_argv
from tuner.llamacpp.log import LoadReport
from tuner.llamacpp.matching import match_gpus
from tuner.measure.clock import Clock
from tuner.measure.probes import Step
from tuner.measure.watcher import SLOWDOWN_ALLOWED, Interruption, Watched, Watcher
from tuner.predict.memory.predictor import FULL_MIB
from tuner.records.setup import Setup
from tuner.records.trials import Buffers, Outcome, Phase, Role, Timing, Trial

_LOG_LINES = 60
_DRY_RUN_SECONDS = 3.0
_OTHERS_MOVED_MIB = 48
_RELEASE_SECONDS = 1.0


@dataclass(frozen=True)
class TrialRequest:
    number: int
    role: Role
    config: Config
    why: str
    steps: Iterable[Step]
    load_seconds: float  # expected
    patience: float  # seconds of silence that are never a hang
    # Told of the load, and of each timing with whether it was a warm-up, before the next step is planned.
    loaded: Callable[[LoadReport], Config]
    timed: Callable[[Timing, bool], None]
    reserve_mib: dict[str, float]  # by device; the trial ends as soon as less is free
    losing_pp: float = 0.0  # a prompt read slower than this takes longer than the best's whole request


class Runner:
    def __init__(self, setup: Setup, engine: Engine, clock: Clock, control: Control) -> None:
        self._setup, self._engine, self._clock = setup, engine, clock
        self._gpus = match_gpus(setup.engine.devices, setup.machine.gpus)
        self._idle_at_start = self._idle = self._free_now()
        self.watcher = Watcher(setup.machine, engine, clock, control)
        self.was_interrupted = False  # the latest trial or dry run

    @property
    def room_mib(self) -> dict[str, float]:
        """What the engine listed as free, moved by what other programs have taken or given back since."""
        return {
            device.name: device.free_mib + self._idle[gpu.index] - self._idle_at_start[gpu.index]
            for device in self._setup.engine.devices
            if (gpu := self._gpus.get(device.name)) and gpu.index in self._idle.keys() & self._idle_at_start.keys()
        }

    def dry_run(self, config: Config, patience: float) -> Watched[dict[str, Buffers]]:
        """Empty if the engine cannot tell, or failed."""
        self.was_interrupted = False
        try:
            return (yield from self.watcher.watch(self._engine.dry_run(config), _DRY_RUN_SECONDS, patience))
        except EngineFailure as failure:
            self.was_interrupted = isinstance(failure, Interruption)
            self._engine.close()
            return {}

    def run(self, order: TrialRequest) -> Watched[Trial]:
        engine, started = self._engine, self._clock.now()
        reloads = order.role != "search" or not engine.holds_weights_for(order.config)
        if reloads:
            self._rest()
        self.watcher.forget_peaks()
        self.was_interrupted = False
        outcome: Outcome = "ok"
        report, effective, detail, load_seconds, depth = LoadReport(), order.config, "", None, 0
        timings: list[Timing] = []
        crowded = False
        try:
            report = yield from self.watcher.watch(engine.load(order.config), order.load_seconds, order.patience)
            load_seconds = self._clock.now() - started if reloads else None
            self._gpus = match_gpus(self._setup.engine.devices, self._setup.machine.gpus, report.pci)
            effective = order.loaded(report)
            self._guard(order)
            cores = CoreWatch(self._setup.machine.cpu, engine.child.pid if engine.child else None)
            for step in order.steps:
                timing = yield from self._step(step, order)
                if step.warm_up:
                    engine.clear()
                else:
                    timings.append(timing)
                    depth = engine.depth
                order.timed(timing, step.warm_up)
                self._guard(order)
            crowded = cores.were_contended()
        except EngineFailure as failure:
            outcome, detail = failure.outcome, failure.detail
            self.was_interrupted = isinstance(failure, Interruption)
        log = "\n".join(engine.child.log.splitlines()[-_LOG_LINES:]) if engine.child else ""
        before = self._idle
        if outcome != "ok" or not engine.holds_weights_for(order.config):
            self._rest()
        moved = any(abs(free - before.get(index, free)) > _OTHERS_MOVED_MIB for index, free in self._idle.items())
        return Trial(
            number=order.number,
            role=order.role,
            config=order.config,
            effective=effective,
            why=order.why,
            outcome=outcome,
            detail=detail,
            started=started,
            ended=self._clock.now(),
            load_seconds=load_seconds,
            timings=tuple(timings),
            pp=_rate(timings, "pp"),
            tg=_rate(timings, "tg"),
            depth=depth,
            buffers=report.buffers,
            room_mib=self.room_mib,
            least_free_mib=self._least_free(),
            others_moved=moved,
            peak_ram_mib=self.watcher.peak_ram_mib,
            argv=tuple(server_argv(self._setup, order.config)),
            log=log,
            crowded=crowded,
        )

    def _rest(self) -> None:
        """A driver may take a moment to give an ended child's memory back."""
        patience = time.monotonic() + (_RELEASE_SECONDS if self._engine.child else 0)
        self._engine.close()
        while (free := self._free_now()) and time.monotonic() < patience:
            if all(mib > self._idle.get(index, 0) - _OTHERS_MOVED_MIB for index, mib in free.items()):
                break
            time.sleep(POLL_SECONDS)
        self._idle = free or self._idle

    def _free_now(self) -> dict[int, float]:
        free = {gpu.index: free_vram_mib(gpu) for gpu in self._setup.machine.gpus}
        return {index: mib for index, mib in free.items() if mib is not None}

    def _least_free(self) -> dict[str, float]:
        least = self.watcher.least_free_mib
        return {name: least[gpu.index] for name, gpu in self._gpus.items() if gpu.index in least}

    def _guard(self, order: TrialRequest) -> None:
        for name, free in self._least_free().items():
            if free < (reserve := order.reserve_mib.get(name, 0)):
                if free < FULL_MIB:
                    raise EngineFailure("spill", f"filled {name}, so the driver may be using RAM instead")
                raise EngineFailure("tight", f"left {free:.0f} MiB free on {name}; the reserve is {reserve:.0f}")

    def _step(self, step: Step, order: TrialRequest) -> Watched[Timing]:
        reads, phase = step.phase == "pp", None if step.warm_up else step.phase
        job = self._engine.read(step.tokens) if reads else self._engine.generate(step.tokens, step.seconds)
        beaten_at = math.inf
        if phase == "pp" and order.losing_pp:
            beaten_at = self._clock.now() + max(
                step.tokens / order.losing_pp, SLOWDOWN_ALLOWED * step.expected_seconds + 1
            )
        timing = yield from self.watcher.watch(job, step.expected_seconds, order.patience, phase, beaten_at)
        return replace(timing, at=self._clock.now(), request=step.request)


def _rate(timings: Iterable[Timing], phase: Phase) -> float | None:
    probe = next((timing for timing in timings if timing.phase == phase and timing.request is not None), None)
    return probe.tokens / probe.seconds if probe and probe.seconds > 0 else None

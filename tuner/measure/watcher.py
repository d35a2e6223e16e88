"""Drives one job of an engine: samples memory, passes on live speeds, and gives up when it should."""

import contextlib
import math
import time
from collections.abc import Generator
from typing import Any, TypeVar

from tuner.core.control import Control
from tuner.engines.protocol import Engine, EngineFailure, Job, Progress
from tuner.events import Event, Sampled, SpeedSeen
from tuner.hardware.disturbances import Disturbances
from tuner.hardware.machine import Machine
from tuner.hardware.telemetry import free_of, read_usage
from tuner.measure.clock import Clock
from tuner.records.trials import Phase

T = TypeVar("T")
Watched = Generator[Event, None, T]
SLOWDOWN_ALLOWED = 4  # times the expected duration, before silence counts as a hang
_SAMPLE_SECONDS = 0.2
_ASLEEP_SECONDS = 5  # a job answers ten times a second, so a gap this long means that nothing was running


class Interruption(EngineFailure):
    """Says nothing about the configuration, so the trial is to be run again."""

    def __init__(self, detail: str) -> None:
        super().__init__("stopped", detail)


class Watcher:
    def __init__(self, machine: Machine, engine: Engine, clock: Clock, control: Control) -> None:
        self._machine, self._engine, self._clock, self._control = machine, engine, clock, control
        self._sampled_at = -_SAMPLE_SECONDS
        self.disturbances = Disturbances(machine)
        self.least_free_mib: dict[int, float] = {}  # by Gpu.index; only where a reading tells it
        self.peak_ram_mib: float | None = None

    def forget_peaks(self) -> None:
        self.least_free_mib, self.peak_ram_mib = {}, None

    def watch(
        self, job: Job[T], expected: float, patience: float, phase: Phase | None = None, beaten_at: float = math.inf
    ) -> Watched[T]:
        """With a phase, the job's result is a Timing, and its progress is passed on as that phase's speed."""
        limit = patience + SLOWDOWN_ALLOWED * expected
        shown = heard = Progress(0, 0)
        shown_at = heard_at = self._clock.now()
        with contextlib.closing(job):
            while True:
                done, value = self._advance(job)
                now = self._clock.now()
                if value and (phase or not done) and value.tokens > heard.tokens:
                    heard, heard_at = Progress(value.tokens, value.seconds), now
                tokens, seconds = heard.tokens - shown.tokens, heard.seconds - shown.seconds
                # A prompt's last few tokens, which some models read apart, would draw a drop that is none.
                telling = seconds >= _SAMPLE_SECONDS and (phase == "tg" or tokens > 0.02 * shown.tokens)
                if phase and seconds > 0 and (telling or (done and not shown.tokens)):
                    yield SpeedSeen(now, shown_at, phase, round(tokens / seconds, 2))
                    shown, shown_at = heard, now
                if done or now - self._sampled_at >= _SAMPLE_SECONDS:
                    yield self._sample(now)
                if done:
                    return value  # type: ignore[no-any-return]
                self._obey()
                if now > beaten_at:
                    raise EngineFailure("beaten", "its prompt alone takes longer than the best's whole request")
                if now - heard_at > limit:
                    raise EngineFailure("timeout", f"no progress for {limit:.0f} s")

    def _advance(self, job: Job[Any]) -> tuple[bool, Any]:
        """Whether the job is done, and its result or its progress."""
        wall, before = time.time(), self._clock.now()
        try:
            step = False, next(job)
        except StopIteration as done:
            step = True, done.value
        # Linux's monotonic clock stands still while the machine sleeps, and Windows's does not.
        lost = self._clock.now() - before
        if max(lost, time.time() - wall) > _ASLEEP_SECONDS:
            self._clock.give_back(lost)
            raise Interruption("the machine slept, so it is run again")
        return step

    def _obey(self) -> None:
        if self._control.stopped or self._clock.left() <= 0:
            raise EngineFailure("stopped", "by you" if self._control.stopped else "the time budget ran out")
        if self._control.paused:
            raise Interruption("paused, so it is run again")

    def _sample(self, now: float) -> Sampled:
        self._sampled_at, child = now, self._engine.child
        usage = read_usage(self._machine, child.pid if child else None)
        self.disturbances.note_throttling()
        for gpu, used in zip(self._machine.gpus, usage.vram_mib, strict=True):
            if (free := free_of(gpu, used)) is not None:
                self.least_free_mib[gpu.index] = min(free, self.least_free_mib.get(gpu.index, math.inf))
        if usage.engine_ram_mib:
            self.peak_ram_mib = max(usage.engine_ram_mib, self.peak_ram_mib or 0)
        return Sampled(now, usage)

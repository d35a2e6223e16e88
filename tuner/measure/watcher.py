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
Watched = Generator[Event, None, T]  # work that yields events while it runs, and returns a T
SLOWDOWN_ALLOWED = 4  # times the expected duration, before silence counts as a hang
_SAMPLE_SECONDS = 0.2
_ASLEEP_SECONDS = 5  # a job answers ten times a second, so a gap this long means that the machine slept
_LEAST_PROMPT_SHARE = 0.02


class Interruption(EngineFailure):
    """The end of a trial that says nothing about its configuration, so that it is to be run again."""

    def __init__(self, detail: str) -> None:
        super().__init__("stopped", detail)


class _LiveSpeed:
    """Turns the growing progress of a job into speeds for the live graphs."""

    def __init__(self, phase: Phase, started_at: float) -> None:
        self._phase = phase
        self._shown = Progress(0, 0)
        self._shown_at = started_at

    def since_last(self, progress: Progress, now: float, is_done: bool) -> SpeedSeen | None:
        """Return the speed since the last one that was shown, or None if there is too little to go by."""
        tokens = progress.tokens - self._shown.tokens
        seconds = progress.seconds - self._shown.seconds
        # Some models read a prompt's last few tokens apart, and slowly, which would look like a drop in speed.
        is_remnant = self._phase == "pp" and tokens <= _LEAST_PROMPT_SHARE * self._shown.tokens
        is_enough = seconds >= _SAMPLE_SECONDS and not is_remnant
        is_only_chance = is_done and not self._shown.tokens
        if seconds <= 0 or not (is_enough or is_only_chance):
            return None
        speed = SpeedSeen(now, self._shown_at, self._phase, round(tokens / seconds, 2))
        self._shown = progress
        self._shown_at = now
        return speed


class Watcher:
    """Drives the engine's jobs, and keeps the peaks of memory use that it sees meanwhile."""

    def __init__(self, machine: Machine, engine: Engine, clock: Clock, control: Control) -> None:
        self._machine = machine
        self._engine = engine
        self._clock = clock
        self._control = control
        self._sampled_at = -_SAMPLE_SECONDS
        self.disturbances = Disturbances(machine)
        self.least_free_mib: dict[int, float] = {}  # by Gpu.index, for the GPUs that can be read
        self.peak_ram_mib: float | None = None
        self.saw_throttling = False

    def forget_peaks(self) -> None:
        self.least_free_mib = {}
        self.peak_ram_mib = None
        self.saw_throttling = False

    def watch(
        self, job: Job[T], expected: float, patience: float, phase: Phase | None = None, beaten_at: float = math.inf
    ) -> Watched[T]:
        """Run a job to its end, and return its result. Raises EngineFailure if it is given up.

        The job should take `expected` seconds, and may be silent for `patience` seconds in any case. With a `phase`,
        its result is a Timing, and its progress is passed on as that phase's speed. It is given up as too slow when
        the clock reaches `beaten_at`.
        """
        longest_silence = patience + SLOWDOWN_ALLOWED * expected
        progress = Progress(0, 0)
        progress_at = self._clock.now()
        live_speed = _LiveSpeed(phase, progress_at) if phase else None
        with contextlib.closing(job):
            while True:
                is_done, value = self._advance(job)
                now = self._clock.now()
                has_tokens = value is not None and (phase or not is_done)
                if has_tokens and value.tokens > progress.tokens:
                    progress = Progress(value.tokens, value.seconds)
                    progress_at = now
                if live_speed and (speed := live_speed.since_last(progress, now, is_done)):
                    yield speed
                if is_done or now - self._sampled_at >= _SAMPLE_SECONDS:
                    yield self._sample(now)
                if is_done:
                    result: T = value
                    return result
                self._check_for_stop()
                if now > beaten_at:
                    raise EngineFailure("beaten", "its prompt alone takes longer than the best's whole request")
                if now - progress_at > longest_silence:
                    raise EngineFailure("timeout", f"no progress for {longest_silence:.0f} s")

    def _advance(self, job: Job[Any]) -> tuple[bool, Any]:
        """Let the job take one step. Return whether it is done, and its result or its progress."""
        wall_time_before = time.time()
        before = self._clock.now()
        try:
            step = False, next(job)
        except StopIteration as done:
            step = True, done.value
        # Linux's monotonic clock stands still while the machine sleeps, and Windows's does not, so both are checked.
        elapsed = self._clock.now() - before
        if max(elapsed, time.time() - wall_time_before) > _ASLEEP_SECONDS:
            self._clock.give_back(elapsed)
            raise Interruption("the machine slept, so it is run again")
        return step

    def _check_for_stop(self) -> None:
        if self._control.stopped:
            raise EngineFailure("stopped", "by you")
        if self._clock.left() <= 0:
            raise EngineFailure("stopped", "the time budget ran out")
        if self._control.paused:
            raise Interruption("paused, so it is run again")

    def _sample(self, now: float) -> Sampled:
        self._sampled_at = now
        child = self._engine.child
        usage = read_usage(self._machine, child.pid if child else None)
        if self.disturbances.note_throttling():
            self.saw_throttling = True
        for gpu, used in zip(self._machine.gpus, usage.vram_mib, strict=True):
            free = free_of(gpu, used)
            if free is not None:
                self.least_free_mib[gpu.index] = min(free, self.least_free_mib.get(gpu.index, math.inf))
        if usage.engine_ram_mib:
            self.peak_ram_mib = max(usage.engine_ram_mib, self.peak_ram_mib or 0)
        return Sampled(now, usage)

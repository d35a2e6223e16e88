"""Turns "try this" into a trial: runs it, learns from it, and tells of it."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from tuner.core.control import Control
from tuner.core.knobs import Config
from tuner.engines.embedded import EmbeddedEngine
from tuner.engines.protocol import POLL_SECONDS
from tuner.engines.remote import first_unreachable
from tuner.engines.server import ServerEngine
from tuner.events import BestSoFar, Notice, Paused, TrialEnded, TrialStarted
from tuner.hardware.disturbances import largest_vram_holder
from tuner.llamacpp.argv import export_argv
from tuner.llamacpp.log import LoadReport
from tuner.llamacpp.placement import is_remote
from tuner.measure.clock import Clock
from tuner.measure.probes import ProbeDuration, Step
from tuner.measure.runner import Runner, TrialRequest
from tuner.measure.vram_loss import VramLoss, vram_taken
from tuner.measure.watcher import Watched
from tuner.records.trials import FAILURES, Role, Timing, Trial
from tuner.search.schedule import Schedule
from tuner.search.state import SearchState

_SURELY_FITS_MIB = 1024
_HOPELESS_AFTER = 5  # failures in a row


class TuningRun:
    def __init__(self, state: SearchState, clock: Clock, control: Control, begins_at: float = 0.0) -> None:
        setup = state.setup
        self.state, self.clock, self.control = state, clock, control
        self.schedule = Schedule(state, clock, begins_at, setup.options.budget)
        self._engine = ServerEngine(setup) if setup.engine.kind == "server" else EmbeddedEngine(setup)
        self._runner = Runner(setup, self._engine, clock, control)
        self._failures_in_a_row = 0
        self.lost_server = ""  # which RPC server went away, and why
        self.vram_loss: VramLoss | None = None
        self.sitting = 1 + max((trial.sitting for trial in state.trials), default=-1)
        state.memory.learn_room({device.name: device.free_mib for device in setup.engine.devices})

    def close(self) -> None:
        self._engine.close()

    def depth(self) -> int:
        return self._engine.depth

    def may_go_on(self) -> bool:
        if self.vram_loss and self.vram_loss.ends_the_run:
            return False
        return not self.control.stopped and self._failures_in_a_row < _HOPELESS_AFTER and self.clock.left() > 0

    def check_memory(self, config: Config) -> Watched[bool]:
        """Has the engine size the buffers, unless that cannot matter. Says whether anything was learnt."""
        yield from self._wait_while_paused()
        memory, setup = self.state.memory, self.state.setup
        if not setup.engine.devices or memory.was_reported(config):
            return False
        doubt = _SURELY_FITS_MIB + 2 * max(sizes.compute_mib for sizes in memory.buffers(config).values())
        if (
            setup.model.is_known
            and not setup.fixed.kept
            and memory.fits_gpus(config, round(doubt) + max(setup.reserve_mib))
        ):
            return False
        while True:
            sizes = yield from self._runner.dry_run(config, self.schedule.patience())
            yield from self._wait_while_paused()
            if not (self._runner.was_interrupted and self.may_go_on()):
                break
        if sizes:
            memory.learn_buffers(config, sizes)
        return bool(sizes)

    def probe(
        self, role: Role, config: Config, why: str, duration: ProbeDuration, yours: bool = False
    ) -> Watched[Trial]:
        cold = not any(trial.timings for trial in self.state.trials)
        return (
            yield from self.run(
                role, config, why, lambda: self.state.probes.probe(config, duration, self.depth, cold), yours
            )
        )

    def run(
        self, role: Role, config: Config, why: str, plan: Callable[[], Iterable[Step]], yours: bool = False
    ) -> Watched[Trial]:
        """A trial that a pause or the machine's sleep cut short is recorded as stopped, and run again."""
        yield from self._wait_while_paused()
        while True:
            trial = yield from self._attempt(role, config, why, plan(), yours)
            for warning in self._runner.watcher.disturbances.new_warnings():
                yield Notice(self.clock.now(), "warning", warning)
            if trial.outcome in FAILURES:
                yield from self._check_remote_devices()
            yield from self._wait_while_paused()
            if not (self._runner.was_interrupted and self.may_go_on()):
                return trial

    def _check_remote_devices(self) -> Watched[None]:
        """The others' names would shift without it, so one lost is all lost."""
        remote = [device for device in self.state.setup.engine.devices if is_remote(device)]
        if not self.lost_server and (cause := first_unreachable([device.description for device in remote])):
            self.lost_server = cause
            self.state.memory.learn_room(dict.fromkeys((device.name for device in remote), 0))
            yield Notice(self.clock.now(), "warning", f"{cause}. The search goes on with this machine alone.")

    def _wait_while_paused(self) -> Watched[None]:
        if self.control.paused and not self.control.stopped:
            self.close()
            self.sitting += 1
            yield Paused(since := self.clock.now(), True)
            while self.control.paused and not self.control.stopped:
                time.sleep(POLL_SECONDS)
            self.clock.give_back(self.clock.now() - since)
            yield Paused(self.clock.now(), False)

    def _attempt(self, role: Role, config: Config, why: str, steps: Iterable[Step], yours: bool) -> Watched[Trial]:
        state, number = self.state, len(self.state.trials) + 1
        so_far: list[Timing] = []

        def loaded(report: LoadReport) -> Config:
            if config in state.model.yours:
                return state.spell_out_yours(report)
            return state.spell_out_defaults(report) if config == Config() else config

        def timed(timing: Timing, warm_up: bool) -> None:
            # A warm-up is slow for reasons of its own, so it guides only a probe that has nothing else to go by.
            # The steps of a confirming run are fixed beforehand.
            if role != "confirm" and (not warm_up or not state.trials):
                so_far[:] = [*(seen for seen in so_far if seen.at >= 0), replace(timing, at=-1) if warm_up else timing]
                state.tell_in_passing(state.explicit(config), so_far)

        # A baseline is timed even if it breaks the user's reserve; it just cannot be the result then.
        guarded = role == "proof" or not (role == "baseline" or config in state.rivals)
        reserve = state.reserve_for(config) if guarded else {}
        load, patience = state.load_seconds(config), self.schedule.patience()
        losing_pp = self._losing_pp() if role == "search" else 0.0
        yield TrialStarted(self.clock.now(), number, role, config, why)
        order = TrialRequest(number, role, config, why, steps, load, patience, loaded, timed, reserve, losing_pp)
        trial = yield from self._runner.run(order)
        trial = replace(trial, sitting=self.sitting)
        if yours or (state.is_yours(config) and not state.is_defaults(config)):
            trial = replace(trial, yours=True)
        room = self._room_known_to_suffice(config)
        taken = vram_taken(room, trial.room_mib)
        if taken and (trial.outcome in ("out_of_memory", "tight", "spill") or not state.kept_reserve(trial)):
            trial = replace(trial, outcome="stopped", detail=f"another program took {taken}", displaced=True)
        if trial.outcome in ("ok", "tight"):
            trial = replace(trial, speeds=state.objective.speeds(config, trial.timings))
        yield TrialEnded(self.clock.now(), trial)
        pick = state.pick() if taken else None
        state.tell(trial)
        if taken:
            yield from self._heed_vram_loss(trial, taken, pick, room)
        self._failures_in_a_row = self._failures_in_a_row + 1 if trial.outcome in FAILURES else 0
        if role in ("baseline", "search"):
            yield from self.show_best(state.best())
        return trial

    def _room_known_to_suffice(self, config: Config) -> dict[str, float]:
        """The VRAM that other programs left when it last ran well, or else when it was chosen."""
        state = self.state
        runs = state.good_runs(config)
        if runs and not state.is_left_to_fit(config):
            return runs[-1].room_mib
        return dict(state.memory.room_mib)

    def _heed_vram_loss(self, trial: Trial, taken: str, pick: Config | None, room: dict[str, float]) -> Watched[None]:
        """The search makes do with less VRAM, unless that would cost a proved command or leave it nothing.

        `pick` and `room` are from before the loss.
        """
        state, config = self.state, trial.config
        loses_proof = trial.displaced and state.is_proved(config) and not state.is_left_to_fit(config)
        ends_the_run = loses_proof or not state.space.edges()
        loses_pick = pick is not None and not state.is_usable(pick)
        if not (ends_the_run or loses_pick):
            return
        cause = f"While tuning ran, {largest_vram_holder(state.setup.machine)} took {taken}"
        self.vram_loss = VramLoss(cause, pick, ends_the_run)
        if ends_the_run:
            state.memory.learn_room(room)  # the result is for the machine as it was
        sequel = (
            "The run ends here, and keeps what it had." if ends_the_run else "The search goes on with what is left."
        )
        yield Notice(self.clock.now(), "warning", f"{cause}. {sequel}")

    def _losing_pp(self) -> float:
        best, setup = self.state.best(), self.state.setup
        speeds = self.state.speeds(best) if best and setup.options.goal != "tg" else None
        prompt = sum(request.share * request.prompt for request in setup.workload.requests)
        return prompt / speeds.seconds if speeds else 0.0

    def show_best(self, config: Config | None) -> Watched[None]:
        state = self.state
        if config and (speeds := state.speeds(config)):
            number = state.good_runs(config)[0].number
            baseline = state.speeds(state.baseline.config) if state.baseline else None
            yield BestSoFar(self.clock.now(), number, config, export_argv(state.setup, config), speeds, baseline)

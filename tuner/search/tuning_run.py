"""What the stages of a tuning share: it runs each trial that they ask for, learns from it, and reports it."""

import time
from collections.abc import Callable, Iterable
from dataclasses import replace

from tuner.core.control import Control
from tuner.core.knobs import Config
from tuner.engines.embedded import EmbeddedEngine
from tuner.engines.protocol import POLL_SECONDS, Engine, EngineFailure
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
from tuner.records.trials import FAILURES, Answers, Role, Timing, Trial
from tuner.search.schedule import Schedule
from tuner.search.state import SearchState

_SURELY_FITS_MIB = 1024  # with this much to spare by the formula, no dry run is needed
_MOST_FAILURES_IN_A_ROW = 5
_BREAKDOWNS = tuple(outcome for outcome in FAILURES if outcome != "wrong")  # wrong answers show within seconds
_SHORT_OF_VRAM = ("out_of_memory", "tight", "spill")


class TuningRun:
    """One run of a session, from its start or resumption to its end. It owns the engine.

    `begins_at` is the session's time at which this run starts.
    """

    def __init__(self, state: SearchState, clock: Clock, control: Control, begins_at: float = 0.0) -> None:
        setup = state.setup
        self.state = state
        self.clock = clock
        self.control = control
        self.schedule = Schedule(state, clock, begins_at, setup.options.budget)
        self.lost_server = ""  # which RPC server went away, and why
        self.vram_loss: VramLoss | None = None
        # Trials are compared only within one sitting, which ends at each pause and each resumption.
        self.sitting = 1 + max((trial.sitting for trial in state.trials), default=-1)
        engine_class = ServerEngine if setup.engine.kind == "server" else EmbeddedEngine
        self._engine: Engine = engine_class(setup, self.sitting)
        self._runner = Runner(setup, self._engine, clock, control)
        self._failures_in_a_row = 0
        state.memory.learn_room({device.name: device.free_mib for device in setup.engine.devices})

    def close(self) -> None:
        self._engine.close()

    def depth(self) -> int:
        """Return the number of tokens in each user's context at this moment."""
        return self._engine.depth

    def may_go_on(self) -> bool:
        """Say whether another trial may start."""
        if self.control.stopped or self.clock.left() <= 0:
            return False
        if self.vram_loss and self.vram_loss.ends_the_run:
            return False
        return self._failures_in_a_row < _MOST_FAILURES_IN_A_ROW

    def check_memory(self, config: Config) -> Watched[bool]:
        """Have the engine size the buffers in a dry run, unless that cannot matter. Say whether anything was learnt."""
        yield from self._wait_while_paused()
        if not self._needs_dry_run(config):
            return False
        while True:
            sizes = yield from self._runner.dry_run(config, self.schedule.patience())
            yield from self._wait_while_paused()
            if not self._should_repeat():
                break
        if sizes:
            self.state.memory.learn_buffers(config, sizes)
        return bool(sizes)

    def probe(
        self, role: Role, config: Config, why: str, duration: ProbeDuration, yours: bool = False
    ) -> Watched[Trial]:
        """Run a short trial that times a part of each of the user's requests."""

        def steps() -> Iterable[Step]:
            # The defaults give the answers to compare with. Once a command has differed, any other might too.
            checks_answers = (role == "baseline" and not yours) or bool(self.state.answers.wrong_trials)
            return self.state.probes.probe(config, duration, self.depth, checks_answers)

        return (yield from self.run(role, config, why, steps, yours))

    def run(
        self, role: Role, config: Config, why: str, make_steps: Callable[[], Iterable[Step]], yours: bool = False
    ) -> Watched[Trial]:
        """Run one trial, and return it. `yours` marks it as a run of the user's own command.

        A trial that a pause or the machine's sleep cut short is recorded as stopped, and run again with new steps.
        """
        yield from self._wait_while_paused()
        while True:
            trial = yield from self._attempt(role, config, why, make_steps(), yours)
            for warning in self._runner.watcher.disturbances.new_warnings():
                yield Notice(self.clock.now(), "warning", warning)
            if trial.outcome in FAILURES:
                yield from self._check_remote_devices()
            yield from self._wait_while_paused()
            if not self._should_repeat():
                return trial

    def cool_down(self, longest: float) -> Watched[None]:
        yield from self._runner.cool_down(longest)

    def show_best(self, config: Config | None) -> Watched[None]:
        """Announce a configuration as the best so far, if it has been measured."""
        state = self.state
        speeds = state.speeds(config) if config else None
        if not config or not speeds:
            return
        number = state.good_runs(config)[0].number
        baseline = state.speeds(state.baseline.config) if state.baseline else None
        yield BestSoFar(self.clock.now(), number, config, export_argv(state.setup, config), speeds, baseline)

    def _should_repeat(self) -> bool:
        return self._runner.was_interrupted and self.may_go_on()

    def _needs_dry_run(self, config: Config) -> bool:
        memory = self.state.memory
        setup = self.state.setup
        if not setup.engine.devices or memory.was_reported(config):
            return False
        if not setup.model.is_known or setup.fixed.kept:
            return True  # the formula cannot be trusted with an unknown architecture or the user's flags
        # The compute buffer is the formula's roughest part, so there must be room for three times as much.
        largest_compute_mib = max(sizes.compute_mib for sizes in memory.buffers(config).values())
        margin_mib = round(_SURELY_FITS_MIB + 2 * largest_compute_mib)
        return not memory.fits_gpus(config, margin_mib + max(setup.reserve_mib))

    def _check_remote_devices(self) -> Watched[None]:
        """Drop all RPC devices if any server is unreachable, because llama.cpp numbers them by position."""
        if self.lost_server:
            return
        remote = [device for device in self.state.setup.engine.devices if is_remote(device)]
        cause = first_unreachable([device.description for device in remote])
        if cause:
            self.lost_server = cause
            self.state.memory.learn_room({device.name: 0 for device in remote})
            yield Notice(self.clock.now(), "warning", f"{cause}. The search goes on with this machine alone.")

    def _wait_while_paused(self) -> Watched[None]:
        """Free the machine for as long as the user pauses. That time does not count against the budget."""
        if not self.control.paused or self.control.stopped:
            return
        self.close()
        self.sitting += 1
        paused_at = self.clock.now()
        yield Paused(paused_at, True)
        while self.control.paused and not self.control.stopped:
            time.sleep(POLL_SECONDS)
        self.clock.give_back(self.clock.now() - paused_at)
        yield Paused(self.clock.now(), False)

    def _attempt(self, role: Role, config: Config, why: str, steps: Iterable[Step], yours: bool) -> Watched[Trial]:
        state = self.state
        request = self._request(role, config, why, steps)
        yield TrialStarted(self.clock.now(), request.number, role, config, why)
        trial = yield from self._runner.run(request)

        is_yours = yours or (state.is_yours(config) and not state.is_defaults(config))
        trial = replace(trial, sitting=self.sitting, yours=is_yours)
        room_before = self._room_known_to_suffice(config)
        taken = vram_taken(room_before, trial.room_mib)
        if taken and (trial.outcome in _SHORT_OF_VRAM or not state.kept_reserve(trial)):
            trial = replace(trial, outcome="stopped", detail=f"another program took {taken}", displaced=True)
        if trial.outcome in ("ok", "tight"):
            trial = replace(trial, speeds=state.objective.speeds(config, trial.timings))
        yield TrialEnded(self.clock.now(), trial)

        pick_before = state.pick() if taken else None
        state.tell(trial)
        if taken:
            yield from self._handle_vram_loss(trial, taken, pick_before, room_before)
        self._failures_in_a_row = self._failures_in_a_row + 1 if trial.outcome in _BREAKDOWNS else 0
        if role in ("baseline", "search"):
            yield from self.show_best(state.best())
        return trial

    def _request(self, role: Role, config: Config, why: str, steps: Iterable[Step]) -> TrialRequest:
        state = self.state
        timings: list[Timing] = []

        def on_loaded(report: LoadReport) -> Config:
            if config in state.model.yours:
                return state.spell_out_yours(report)
            if config == Config():
                return state.spell_out_defaults(report)
            return config

        def on_timed(timing: Timing, is_warm_up: bool) -> None:
            if role == "confirm":
                return  # its steps are fixed beforehand
            if not is_warm_up:
                timings.append(timing)
                state.tell_in_passing(state.explicit(config), timings)
            elif not state.trials:
                # A warm-up is slow for reasons of its own, so it guides only a probe that has nothing else to go by.
                state.tell_in_passing(state.explicit(config), [*timings, replace(timing, at=-1)])

        def on_answered(answers: Answers) -> None:
            # Deep in the context the model itself may be at fault, which only the defaults' proof can show.
            if not answers.depth and (difference := state.answers.disagreement(config, answers)):
                raise EngineFailure("wrong", difference)

        # A baseline is timed even if it breaks the user's reserve. It just cannot be the result then.
        is_baseline = role == "baseline" or config in state.rivals
        must_keep_reserve = role == "proof" or not is_baseline
        return TrialRequest(
            number=len(state.trials) + 1,
            role=role,
            config=config,
            why=why,
            steps=steps,
            load_seconds=state.durations.load_seconds(config),
            patience=self.schedule.patience(),
            on_loaded=on_loaded,
            on_timed=on_timed,
            on_answered=on_answered,
            reserve_mib=state.reserve_for(config) if must_keep_reserve else {},
            losing_pp=self._losing_pp() if role == "search" else 0.0,
            is_ruled_out=state.is_ruled_out(config),
        )

    def _losing_pp(self) -> float:
        """Return the prompt speed below which the prompt alone outlasts the best whole request, or 0 for no limit."""
        setup = self.state.setup
        best = self.state.best()
        speeds = self.state.speeds(best) if best else None
        if not speeds or setup.options.goal == "tg":
            return 0.0
        prompt_tokens = sum(request.share * request.prompt for request in setup.workload.requests)
        return prompt_tokens / speeds.seconds

    def _room_known_to_suffice(self, config: Config) -> dict[str, float]:
        """Return the VRAM that other programs left when this configuration last ran well, or when it was chosen."""
        runs = self.state.good_runs(config)
        if runs and not self.state.is_left_to_fit(config):
            return runs[-1].room_mib
        return dict(self.state.memory.room_mib)

    def _handle_vram_loss(
        self, trial: Trial, taken: str, pick_before: Config | None, room_before: dict[str, float]
    ) -> Watched[None]:
        """Let the search make do with less VRAM, unless that would cost a proved command or leave nothing that fits."""
        state = self.state
        loses_proof = trial.displaced and state.is_proved(trial.config) and not state.is_left_to_fit(trial.config)
        ends_the_run = loses_proof or not state.space.has_room()
        loses_pick = pick_before is not None and not state.is_usable(pick_before)
        if not (ends_the_run or loses_pick):
            return
        cause = f"While tuning ran, {largest_vram_holder(state.setup.machine)} took {taken}"
        self.vram_loss = VramLoss(cause, pick_before, ends_the_run)
        if ends_the_run:
            state.memory.learn_room(room_before)  # the result is for the machine as it was
            yield Notice(self.clock.now(), "warning", f"{cause}. The run ends here, and keeps what it had.")
        else:
            yield Notice(self.clock.now(), "warning", f"{cause}. The search goes on with what is left.")

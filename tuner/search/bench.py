"""Turns "try this" into a trial: runs it, learns from it, and tells of it."""

from collections.abc import Iterable
from dataclasses import replace

from tuner.commands.argv import server_argv
from tuner.commands.knobs import Config
from tuner.engines.llama_log import LoadReport
from tuner.events import BestSoFar, TrialEnded, TrialStarted
from tuner.records import Role, Timing, Trial
from tuner.search.clock import Clock
from tuner.search.knowledge import Knowledge
from tuner.search.probes import Effort, Step
from tuner.search.runner import Order, Runner, Watched
from tuner.search.schedule import Schedule

_SURELY_FITS_MIB = 1024


class Bench:
    def __init__(self, knowledge: Knowledge, runner: Runner, schedule: Schedule, clock: Clock) -> None:
        self._knowledge, self._runner, self._schedule, self._clock = knowledge, runner, schedule, clock

    def depth(self) -> int:
        return self._runner.engine.depth

    def check_memory(self, config: Config) -> Watched[bool]:
        """Has the engine size the buffers, unless that cannot matter. Says whether anything was learnt."""
        memory, setup = self._knowledge.memory, self._knowledge.setup
        if not setup.engine.devices or memory.was_reported(config):
            return False
        doubt = _SURELY_FITS_MIB + 2 * max(sizes.compute_mib for sizes in memory.buffers(config).values())
        if (
            setup.model.is_known
            and not setup.fixed.kept
            and memory.fits_gpus(config, round(doubt) + max(setup.reserve_mib))
        ):
            return False
        memory.learn_buffers(config, (yield from self._runner.dry_run(config, self._schedule.patience())))
        return True

    def probe(self, role: Role, config: Config, why: str, effort: Effort) -> Watched[Trial]:
        cold = not any(trial.timings for trial in self._knowledge.trials)
        return (yield from self.run(role, config, why, self._knowledge.probes.probe(config, effort, self.depth, cold)))

    def run(self, role: Role, config: Config, why: str, steps: Iterable[Step]) -> Watched[Trial]:
        knowledge, number = self._knowledge, len(self._knowledge.trials) + 1
        so_far: list[Timing] = []

        def loaded(report: LoadReport) -> Config:
            return knowledge.spell_out_defaults(report) if config == Config() else config

        def timed(timing: Timing, warm_up: bool) -> None:
            # A warm-up is slow for reasons of its own, so it guides only a probe that has nothing else to go by.
            if not warm_up or not knowledge.trials:
                so_far[:] = [*(seen for seen in so_far if seen.at >= 0), replace(timing, at=-1) if warm_up else timing]
                knowledge.tell_in_passing(knowledge.explicit(config), so_far)

        is_defaults = role == "baseline" or bool(knowledge.baseline and knowledge.baseline.config == config)
        guarded = role == "proof" or not is_defaults
        yield TrialStarted(self._clock.now(), number, role, config, why)
        trial = yield from self._runner.run(
            Order(
                number,
                role,
                config,
                why,
                steps,
                knowledge.load_seconds(config),
                self._schedule.patience(),
                loaded,
                timed,
                guarded,
            )
        )
        if trial.outcome in ("ok", "tight"):
            trial = replace(trial, speeds=knowledge.objective.speeds(config, trial.timings))
        yield TrialEnded(self._clock.now(), trial)
        knowledge.tell(trial)
        if role in ("baseline", "search"):
            yield from self.show_best(knowledge.best())
        return trial

    def show_best(self, config: Config | None) -> Watched[None]:
        knowledge = self._knowledge
        if config and (speeds := knowledge.speeds(config)):
            number = next(
                trial.number for trial in knowledge.trials if trial.config == config and trial.outcome == "ok"
            )
            baseline = knowledge.speeds(knowledge.baseline.config) if knowledge.baseline else None
            yield BestSoFar(
                self._clock.now(), number, config, tuple(server_argv(knowledge.setup, config)), speeds, baseline
            )

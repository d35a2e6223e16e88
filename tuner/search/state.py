"""All that the search has learnt. It is a function of the trials told to it, so resuming is replaying."""

import math
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import replace

import numpy as np

from tuner.core.knobs import DEFAULT_UBATCH, Config, Value
from tuner.core.options import NO_DRAFT
from tuner.llamacpp.argv import server_argv
from tuner.llamacpp.log import LoadReport
from tuner.llamacpp.placement import devices_of
from tuner.llamacpp.speculation import held_types, speculation_of
from tuner.llamacpp.split_modes import usable_devices
from tuner.llamacpp.tries import wishes
from tuner.measure.probes import PROOF_SLACK, Probes
from tuner.measure.rounds import slow_timings, stalled_steps
from tuner.measure.vram_loss import vram_taken
from tuner.predict.cliff import Cliff
from tuner.predict.memory.formula import gpu_weights_mib
from tuner.predict.memory.predictor import FULL_MIB, MemoryPredictor
from tuner.predict.objective import Objective
from tuner.predict.physics import Physics
from tuner.predict.speed_model import Observation, SpeedModel, observations_of
from tuner.predict.user_baseline import explicit_config, has_rules_of_its_own, leaves_placement_to_fit
from tuner.records.setup import Setup
from tuner.records.trials import NEGLIGIBLE_GAIN, Speeds, Timing, Trial, share_accepted
from tuner.search import spills
from tuner.search.answer_checks import AnswerChecks
from tuner.search.candidates import GROUPS, KnobGroup
from tuner.search.durations import Durations
from tuner.search.space import Space

WORTH_CHANGING = 0.015  # a smaller gain is no reason to leave the defaults
_PROOF_BONUS = 0.01  # a command that an earlier session proved wins against one that is this much faster
_FITTED_ROUNDS = 8  # of each command; any more would push the search's trials out of the speed model
_SESSIONS_APART_SECONDS = 1e6  # keeps an earlier session's heat and background load apart from this one's


def _moved_into_the_past(trial: Trial, seconds: float) -> Trial:
    return replace(trial, timings=tuple(replace(timing, at=timing.at - seconds) for timing in trial.timings))


def _with_reported_threads(config: Config, report: LoadReport) -> Config:
    if not report.threads:
        return config
    return replace(config, threads=report.threads[0], batch_threads=report.threads[1])


def _without_old_rounds(trials: Sequence[Trial]) -> list[Trial]:
    """Return the trials, but only the latest few of each command's confirming runs."""
    kept: list[Trial] = []
    rounds: Counter[Config] = Counter()
    for trial in reversed(trials):
        if trial.role == "confirm":
            rounds[trial.config] += 1
            if rounds[trial.config] > _FITTED_ROUNDS:
                continue
        kept.append(trial)
    return kept[::-1]


class SearchState:
    """Keeps the trials, teaches the memory and speed models from them, and says which configuration is the best."""

    def __init__(
        self, setup: Setup, earlier: Sequence[Sequence[Trial]] = (), groups: Mapping[str, KnobGroup] = GROUPS
    ) -> None:
        """`earlier` holds the trials of other sessions with the same model, engine, machine and context."""
        self.setup = setup
        self._usable_devices = usable_devices(setup)
        self.memory = MemoryPredictor(setup)
        self.space = Space(setup, self.memory, groups)
        physics = Physics.of(setup)
        self.model = SpeedModel(physics, held_types(setup))
        self._gpus_that_may_spill = spills.gpus_that_may_spill_unseen(setup)
        self.cliff = Cliff(physics, self._mib_before_a_spill)
        self.objective = Objective(self.model, setup.workload, setup.options)
        self.probes = Probes(self.model, setup.workload)
        self.durations = Durations(setup.model, self.memory, self.model, self.probes)
        self.trials: list[Trial] = []
        self.answers = AnswerChecks()
        self.disturbed: set[int] = set()  # the numbers of the trials that another program slowed
        self._slow_timings: dict[Timing, float] = {}
        self._trials_of: dict[Config, list[Trial]] = {}

        self._earlier = [
            _moved_into_the_past(trial, age * _SESSIONS_APART_SECONDS)
            for age, trials in enumerate(earlier, 1)
            for trial in trials
        ]
        self._earlier_proofs = [
            trial
            for trial in self._earlier
            if trial.role == "proof" and list(trial.argv) == server_argv(setup, trial.config)
        ]
        self._earlier_slow_timings = slow_timings(self._earlier)
        for trial in self._earlier:
            self.memory.learn_trial(trial)
        self.memory.learn_room({device.name: device.free_mib for device in setup.engine.devices})

        self.model.defaults = self.space.like_defaults()
        if setup.yours and setup.yours.config != Config():
            self.spell_out_yours(LoadReport())
        self.durations.learn(self._earlier)
        self._learn_spills()
        self._refit()

    # Learning.

    def tell(self, *trials: Trial) -> None:
        """Learn from trials that have ended."""
        for trial in trials:
            self.trials.append(trial)
            self._trials_of.setdefault(trial.config, []).append(trial)
            self.memory.learn_trial(trial)
            # Earlier sessions do not count here, since they may have had another kind of text.
            self.model.acceptance.learn(trial.effective, trial.timings)
            if trial.config == Config() and trial.timings:
                self.model.defaults = trial.effective
            if trial.config in self.model.yours and trial.timings:
                self.model.yours[trial.config] = trial.effective
        self.space.tries_ngrams = self.model.acceptance.are_ngrams_worth_trying
        self.answers = AnswerChecks(self.trials, self.baseline.config if self.baseline else None, self.rivals)
        # The user's command may simply not fit, which says nothing against its single values.
        telling = [trial for trial in self.trials if not trial.yours or trial.outcome == "ok"]
        self.space.learn_failures(self.answers.as_judged(telling))
        self._slow_timings = slow_timings(self.trials)
        self.disturbed = {
            trial.number
            for trial in self.trials
            if trial.crowded or any(timing in self._slow_timings for timing in trial.timings)
        }
        self.durations.learn([*self._earlier, *self.trials])
        self._learn_spills()
        self._refit()

    def rule_out(self, config: Config) -> None:
        """Never run a configuration that froze the PC, nor its like. The defaults count as they would be placed."""
        self.space.rule_out(config)
        self.space.rule_out(self.explicit(config))

    def is_ruled_out(self, config: Config) -> bool:
        return self.space.is_ruled_out(config) or self.space.is_ruled_out(self.explicit(config))

    def tell_in_passing(self, config: Config, timings: Sequence[Timing]) -> None:
        """Learn from the timings so far of a trial that is still running, so that its next step can be sized."""
        self._refit([Observation(config, timing, run=-1) for timing in timings])

    def spell_out_defaults(self, report: LoadReport) -> Config:
        """Learn what llama.cpp chose for its defaults, and return the nearest explicit setting."""
        self.model.defaults = _with_reported_threads(self._placed_as(report), report)
        return self.model.defaults

    def spell_out_yours(self, report: LoadReport) -> Config:
        """Learn what llama.cpp chose for the user's command, and return the nearest explicit setting."""
        assert self.setup.yours
        config = _with_reported_threads(explicit_config(self.setup, self._placed_as(report)), report)
        if has_rules_of_its_own(self.setup):
            config = self.space.like_overridden(config, gpu_weights_mib(report.buffers))
        self.model.yours = {self.setup.yours.config: config}
        return config

    def explicit(self, config: Config) -> Config:
        """Return the setting that stands in for the defaults or the user's command. Any other is returned as it is."""
        return self.model.explicit(config)

    def _placed_as(self, report: LoadReport) -> Config:
        if not report.buffers:
            return self.space.like_defaults()
        return self.space.like_loaded(gpu_weights_mib(report.buffers))

    def _mib_before_a_spill(self, config: Config) -> float:
        if not self._gpus_that_may_spill:
            return math.inf
        free = self.memory.free_mib(config)
        return min((free[name] for name in self._gpus_that_may_spill if name in free), default=math.inf)

    def _learn_spills(self) -> None:
        probes = [trial for trial in [*self._earlier, *self.trials] if trial.role != "proof" and not trial.crowded]
        self.cliff.fit(observations_of(probes, self._slow_timings | self._earlier_slow_timings))
        self.memory.learn_spills(self.cliff.spilled())

    def _refit(self, extra: Sequence[Observation] = ()) -> None:
        trials = _without_old_rounds([*self._earlier, *self.trials])
        sound = [trial for trial in trials if not self._has_spilled(trial)]
        disturbed_timings = {*self._slow_timings, *self._earlier_slow_timings, *stalled_steps(sound)}
        observations = observations_of(sound, disturbed_timings)
        if self._slow_timings:
            # A proof's deep steps are never repeated, so on a busy machine little shows which of them were slowed.
            observations = [
                replace(each, crowded=True) if each.timing.request is None else each for each in observations
            ]
        self.model.fit([*observations, *extra])

    def _has_spilled(self, trial: Trial) -> bool:
        # Nothing stops the user's command when it fills a GPU, so its outcome does not show the spill.
        if trial.yours and any(free < FULL_MIB for free in trial.least_free_mib.values()):
            return True
        return self.memory.spills(trial.effective)

    # What has run.

    @property
    def has_timings(self) -> bool:
        """Whether anything has been timed, in this session or an earlier one."""
        return any(trial.timings for trial in (*self._earlier, *self.trials))

    @property
    def is_warm(self) -> bool:
        """Whether an earlier session has finished its search."""
        return any(trial.role == "confirm" for trial in self._earlier)

    @property
    def baseline(self) -> Trial | None:
        """The first run of the defaults, if they run."""
        return next((trial for trial in self.baseline_runs(yours=False) if trial.outcome == "ok"), None)

    @property
    def yours(self) -> Trial | None:
        """The first run of the user's own command, if there is one and it runs."""
        return next((trial for trial in self.baseline_runs(yours=True) if trial.outcome == "ok"), None)

    @property
    def rivals(self) -> list[Config]:
        """What a result is compared with: the user's command and the defaults, as far as they run."""
        return list(dict.fromkeys(trial.config for trial in (self.yours, self.baseline) if trial))

    @property
    def challengers(self) -> list[Config]:
        """The commands that have run against the rivals, in order."""
        compared = dict.fromkeys(trial.config for trial in self.trials if trial.role == "confirm")
        rivals = self.rivals
        return [config for config in compared if config not in rivals]

    @property
    def runs_hot(self) -> bool:
        """Whether a GPU has slowed itself down for heat in this session."""
        return any(trial.throttled for trial in self.trials)

    @property
    def worst_slowdown(self) -> float:
        """The most that another program has been seen to slow a run, as a factor."""
        return max(self._slow_timings.values(), default=1.0)

    def baseline_runs(self, yours: bool) -> list[Trial]:
        """Return the baseline trials of the defaults, or those of the user's command."""
        if yours and self.setup.yours and self.setup.yours.config == Config():
            yours = False  # their command is the defaults, so it has no runs of its own
        return [trial for trial in self.trials if trial.role == "baseline" and trial.yours == yours]

    def is_defaults(self, config: Config) -> bool:
        return self.baseline is not None and self.baseline.config == config

    def is_yours(self, config: Config) -> bool:
        return self.yours is not None and self.yours.config == config

    def is_left_to_fit(self, config: Config) -> bool:
        """Return whether llama.cpp's --fit places the weights of this configuration."""
        return config == Config() or (config in self.model.yours and leaves_placement_to_fit(self.setup))

    def good_runs(self, config: Config) -> list[Trial]:
        return [trial for trial in self._trials_of.get(config, ()) if trial.outcome == "ok"]

    def configs_tried(self) -> list[Config]:
        """Return what each trial ran. One that only came too close to the reserve has shown nothing of its speed."""
        trials = [*self._earlier, *self.trials]
        return [trial.effective for trial in trials if trial.outcome not in ("stopped", "tight")]

    def values_tried(self, knob: str) -> list[Value]:
        """Return the values that trials gave the knob."""
        return [config.settings()[knob] for config in self.configs_tried() if knob in config.settings()]

    def _has_tried(self, knob: str, value: Value) -> bool:
        """Return whether a trial has had that value, alone or among others."""
        return any(f" {value} " in f" {each} ".replace(",", " ") for each in self.values_tried(knob))

    def untried_wishes(self) -> list[tuple[str, Value]]:
        """Return the values from --try that no trial has had yet, each with its knob."""
        return [wish for wish in wishes(self.setup.options.tries) if not self._has_tried(*wish)]

    def speeds(self, config: Config) -> Speeds | None:
        """Return the speeds that its good runs measured. Disturbed runs count only if there are no others."""
        runs = self.good_runs(config)
        runs = [run for run in runs if run.number not in self.disturbed] or runs
        return self.objective.speeds(config, [timing for run in runs for timing in run.timings])

    def hot_speeds(self, config: Config) -> Speeds | None:
        """Return the speeds of its runs in which a GPU was slowing itself down for heat, if there are any."""
        runs = [run for run in self.good_runs(config) if run.throttled and run.role != "proof"]
        return self.objective.speeds(config, [timing for run in runs for timing in run.timings])

    def deepest_proof(self, config: Config) -> Trial | None:
        """Return the proof that filled the most context. An earlier session's holds while it would keep the reserve."""
        earlier = [trial for trial in self._earlier_proofs if self._would_keep_reserve(trial)]
        proofs = [
            trial
            for trial in [*self._trials_of.get(config, ()), *earlier]
            if trial.role == "proof" and trial.config == config and trial.outcome in ("ok", "stopped") and trial.depth
        ]
        return max(proofs, key=lambda trial: trial.depth, default=None)

    def is_proved(self, config: Config) -> bool:
        proof = self.deepest_proof(config)
        return proof is not None and proof.depth >= self.setup.workload.ctx - PROOF_SLACK

    # Which is the best.

    def ranked(self, besides: Sequence[Config] = ()) -> list[Config]:
        """Return the usable configurations, best first. The speed model decides, so one lucky timing does not."""
        usable = [config for config in self._trials_of if config not in besides and self.is_usable(config)]
        if len(usable) <= 1:
            return usable
        costs = self.objective.log_costs(usable) + [self.handicap(config) for config in usable]
        return [usable[index] for index in np.argsort(costs, kind="stable")]

    def best(self, besides: Sequence[Config] = ()) -> Config | None:
        ranked = self.ranked(besides)
        return ranked[0] if ranked else None

    def pick(self) -> Config | None:
        """Return the best, unless the user's command, the defaults or a command with a proof is practically as good."""
        best = self.best()
        if best is None:
            return None
        proved = [trial.config for trial in reversed(self.trials) if trial.role == "proof"]
        for known in dict.fromkeys([*self.rivals, *proved]):
            if self.is_usable(known):
                gain, sd = self.predicted_gain(best, known)
                if gain < max(WORTH_CHANGING, sd / 2):
                    return known
        return best

    def runner_up(self, rival: Config) -> Config | None:
        """Return what to run against a rival that the search has picked, or None if surely nothing is faster."""
        compared = [config for config in self.challengers if self.is_usable(config)]
        if compared:
            return compared[-1]
        other = self.best(besides=self.rivals)
        if other is None:
            return None
        gain, sd = self.predicted_gain(other, rival)
        may_be_faster = gain + 2 * sd > math.log(NEGLIGIBLE_GAIN)
        return other if may_be_faster or self.disturbed else None

    def predicted_gain(self, config: Config, over: Config) -> tuple[float, float]:
        """Return the log of how many times as fast `config` is predicted to be, and its standard deviation."""
        gains, sds = self.objective.gains_over(over, [config])
        return float(gains[0]), float(sds[0])

    def handicap(self, config: Config) -> float:
        """Return what is added to the log cost, so that among equals the plainer or the proved command wins."""
        handicap = self.space.handicap(self.explicit(config))
        if any(trial.config == config and trial.outcome == "ok" for trial in self._earlier_proofs):
            handicap -= _PROOF_BONUS
        return handicap

    def check_of_suspects(self) -> Config | None:
        """Return a trial that would show whether a slow one spilled into RAM, if one is needed."""
        return spills.check_of_suspects(self.cliff, self._tried(), self.space.every_placement)

    def check_of_best(self, best: Config) -> Config | None:
        """Return a trial that would show whether the best command spills into RAM, if one is needed."""
        return spills.check_of_best(self.explicit(best), self.cliff, self._tried(), self.space.every_placement)

    def _tried(self) -> set[Config]:
        return {trial.effective for trial in [*self._earlier, *self.trials] if trial.outcome != "stopped"}

    # Which may be exported.

    def has_failed(self, config: Config) -> bool:
        """Return whether the configuration has been tried, and cannot be the result."""
        return any(trial.outcome != "stopped" for trial in self._trials_of.get(config, ())) and not self.is_usable(
            config
        )

    def is_usable(self, config: Config) -> bool:
        """Return whether the configuration has run well, still fits, and keeps the user's limits."""
        return self._has_run_well(config) and self._still_fits(config) and self._keeps_limits(config)

    def reserve_for(self, config: Config) -> dict[str, float]:
        """Return the MiB that must stay free on each GPU that the configuration uses."""
        used = devices_of(self._usable_devices, config)
        is_exempt = self._is_exempt_from_reserve(config)
        return {
            device.name: FULL_MIB if is_exempt else max(reserve, FULL_MIB)
            for device, reserve in zip(self.setup.engine.devices, self.setup.reserve_mib, strict=True)
            if device in used
        }

    def kept_reserve(self, trial: Trial) -> bool:
        reserve = self.reserve_for(trial.config)
        return all(free >= reserve.get(name, 0) for name, free in trial.least_free_mib.items())

    def _has_run_well(self, config: Config) -> bool:
        runs = [trial for trial in self._trials_of.get(config, ()) if trial.outcome != "stopped"]
        if config in self.rivals:  # one chance crash in the rounds must not cost the user the command that they had
            runs = [trial for trial in runs if trial.role == "proof" or trial.outcome not in ("crash", "timeout")]
        if any(self.answers.fault_of(trial) for trial in runs) or self._never_drafts(config, runs):
            return False
        if not self.answers.is_trusted(config) and self.space.has_failing_value(config):
            return False
        return bool(runs) and all(trial.outcome == "ok" and self.kept_reserve(trial) for trial in runs)

    def _never_drafts(self, config: Config, runs: Sequence[Trial]) -> bool:
        """llama-server runs on without speculation if it cannot set up the drafter, and only the timings show that."""
        if config in self.rivals or not speculation_of(config).drafter:
            return False
        was_counted = any(timing.drafting for trial in runs for timing in trial.timings)
        return was_counted and share_accepted(runs) is None

    def _still_fits(self, config: Config) -> bool:
        """A proof outweighs any prediction, and --fit adapts to the VRAM that is free."""
        if self.is_left_to_fit(config) or any(trial.role == "proof" for trial in self.good_runs(config)):
            return True
        if any(self._is_still_displaced(trial) for trial in self._trials_of[config]):
            return False
        return self._is_exempt_from_reserve(config) or self.memory.fits_gpus(self.explicit(config))

    def _keeps_limits(self, config: Config) -> bool:
        fixed = self.setup.fixed
        # Every other command is built with the fixed knobs, but the user's own may contradict them.
        is_own_command = config != Config() and self.is_yours(config)
        if is_own_command and config.with_settings(fixed.pinned.settings()) != config:
            return False
        if self.setup.options.draft == NO_DRAFT and speculation_of(config).is_on:
            return False
        explicit = self.explicit(config)
        return (explicit.ubatch or DEFAULT_UBATCH) >= fixed.least_ubatch and self.space.is_within_ranges(explicit)

    def _is_still_displaced(self, trial: Trial) -> bool:
        """Return whether another program took the VRAM that the trial needed, and has not given it back."""
        return trial.displaced and not vram_taken(self.memory.room_mib, trial.room_mib)

    def _is_exempt_from_reserve(self, config: Config) -> bool:
        """What the user already runs need not keep a reserve that they never asked for."""
        is_theirs = config == Config() or config in self.model.yours or self.is_yours(config)
        return is_theirs and self.setup.options.vram_reserve is None

    def _would_keep_reserve(self, trial: Trial) -> bool:
        """Return whether an earlier session's trial would keep the reserve with the VRAM that is free today."""
        reserve = self.reserve_for(trial.config)
        for device in devices_of(self._usable_devices, trial.config):
            room_gained = device.free_mib - trial.room_mib.get(device.name, 0)
            if trial.least_free_mib.get(device.name, -math.inf) + room_gained < reserve[device.name]:
                return False
        return True

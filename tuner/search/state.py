"""All that the search has learnt. It is a function of the trials told to it, so resuming is replaying."""

import math
import statistics
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from tuner.core.knobs import DEFAULT_UBATCH, Config
from tuner.core.units import MIB
from tuner.llamacpp.argv import server_argv
from tuner.llamacpp.log import LoadReport
from tuner.llamacpp.placement import devices_of
from tuner.measure.probes import PROOF_SLACK, ProbeDuration, Probes, Step
from tuner.measure.rounds import slow_timings
from tuner.measure.vram_loss import vram_taken
from tuner.predict.gp import Array
from tuner.predict.memory.predictor import FULL_MIB, MemoryPredictor
from tuner.predict.objective import Objective
from tuner.predict.physics import Physics, Segment
from tuner.predict.speed_model import Observation, observations_of
from tuner.predict.user_baseline import ModelWithYours, places_itself, spelt_out
from tuner.records.setup import Setup
from tuner.records.trials import HOST, NEGLIGIBLE_GAIN, Speeds, Timing, Trial
from tuner.search import spills
from tuner.search.acquisition import Choice, choose
from tuner.search.space import Space

WORTH_CHANGING = 0.015  # a smaller gain is no reason to leave the defaults
_MUCH_TO_GAIN = 0.025
_FITTED_ROUNDS = 8  # of each command; any more would push the search's trials out of the speed model
_START_UP_MIB = 3000  # starting the engine takes about as long as loading this much
_SLOW_DISK_MIB_PER_SECOND = 400
_LONG_AGO = 1e6  # seconds; keeps an earlier session's heat and background load apart from this one's


def _with_threads(config: Config, report: LoadReport) -> Config:
    return replace(config, threads=report.threads[0], batch_threads=report.threads[1]) if report.threads else config


def _with_few_rounds(trials: Sequence[Trial]) -> list[Trial]:
    """Of each command's confirming runs, only the latest."""
    kept: list[Trial] = []
    runs: Counter[Config] = Counter()
    for trial in reversed(trials):
        if trial.role == "confirm":
            runs[trial.config] += 1
        if trial.role != "confirm" or runs[trial.config] <= _FITTED_ROUNDS:
            kept.append(trial)
    return kept[::-1]


class SearchState:
    def __init__(self, setup: Setup, earlier: Sequence[Sequence[Trial]] = ()) -> None:
        """`earlier` holds the trials of other sessions with the same model, engine, machine and context."""
        self.setup = setup
        self.memory = MemoryPredictor(setup)
        self.space = Space(setup, self.memory)
        devices, users = setup.engine.devices, setup.workload.users
        self.model = ModelWithYours(Physics(setup.model, devices, setup.machine.cpu, users, setup.fixed.overrides))
        self.objective = Objective(self.model, setup.workload, setup.options)
        self.probes = Probes(self.model, setup.workload)
        self.trials: list[Trial] = []
        self.disturbed: set[int] = set()  # the numbers of the trials that another program slowed
        self._slow_timings: dict[Timing, float] = {}
        self._trials_of: dict[Config, list[Trial]] = {}
        self._earlier = [
            replace(trial, timings=tuple(replace(t, at=t.at - _LONG_AGO * age) for t in trial.timings))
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
        self._refit()

    @property
    def is_warm(self) -> bool:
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
    def worst_slowdown(self) -> float:
        """The most that another program has been seen to slow a run, as a factor."""
        return max(self._slow_timings.values(), default=1.0)

    def baseline_runs(self, yours: bool) -> list[Trial]:
        """Of the defaults or of the user's command, which may be the defaults."""
        if yours and self.setup.yours and self.setup.yours.config == Config():
            yours = False
        return [trial for trial in self.trials if trial.role == "baseline" and trial.yours == yours]

    def tell(self, *trials: Trial) -> None:
        for trial in trials:
            self.trials.append(trial)
            self._trials_of.setdefault(trial.config, []).append(trial)
            self.memory.learn_trial(trial)
            if trial.config == Config() and trial.timings:
                self.model.defaults = trial.effective
            if trial.config in self.model.yours and trial.timings:
                self.model.yours[trial.config] = trial.effective
        if spills.may_spill_unseen(self.setup):
            for trial in self.trials:
                if self._is_nearly_full(trial.effective) and spills.fell_off_a_cliff(trial, self.trials):
                    self.memory.learn_spill(trial.effective)
        # The user's command may simply not fit, which says nothing against its single values.
        self.space.learn_failures([trial for trial in self.trials if not trial.yours or trial.outcome == "ok"])
        self._slow_timings = slow_timings(self.trials)
        self.disturbed = {
            t.number for t in self.trials if t.crowded or not self._slow_timings.keys().isdisjoint(t.timings)
        }
        self._refit()

    def tell_in_passing(self, config: Config, timings: Sequence[Timing]) -> None:
        """A trial's timings so far, from which its next step is sized."""
        self._refit([Observation(config, timing, -1) for timing in timings])

    def spell_out_defaults(self, report: LoadReport) -> Config:
        """The explicit setting nearest to what llama.cpp chose for itself."""
        self.model.defaults = _with_threads(self._placed_as(report), report)
        return self.model.defaults

    def spell_out_yours(self, report: LoadReport) -> Config:
        assert self.setup.yours
        config = _with_threads(spelt_out(self.setup, self._placed_as(report)), report)
        self.model.yours = {self.setup.yours.config: config}
        return config

    def _placed_as(self, report: LoadReport) -> Config:
        on_gpus = sum(sizes.weights_mib for name, sizes in report.buffers.items() if name != HOST)
        return self.space.like_loaded(on_gpus) if report.buffers else self.space.like_defaults()

    def ask(self, duration: ProbeDuration) -> Choice | None:
        """Placement, micro-batch and the rest first; then the threads, so that one trial tests them all."""
        best, tried = self.best(), {trial.config for trial in self.trials if trial.outcome != "stopped"}
        around = self.explicit(best) if best else None
        candidates = self.space.edges(around if around and self.space.is_within_ranges(around) else None)
        if around and self.space.is_within_ranges(around):
            candidates += self.space.thread_variants(around)
        candidates = [config for config in dict.fromkeys(candidates) if config not in tried]
        if not candidates:
            return None
        rough = choose(self.objective, candidates, best, self._prices(candidates, duration), self._handicap)
        variants = [config for config in self.space.thread_variants(rough.config) if config not in tried]
        fine = choose(self.objective, variants or [rough.config], best, handicap=self._handicap)
        return replace(fine, best_expected_gain=max(rough.best_expected_gain, fine.best_expected_gain))

    def has_much_to_gain(self) -> bool:
        """True after a search that ran out of time, rather than out of promising candidates."""
        choice = self.ask(ProbeDuration(0, 0))
        return choice is not None and choice.best_expected_gain > _MUCH_TO_GAIN

    def spill_check(self, config: Config) -> Config | None:
        """The same command with room to spare, if it could be spilling unseen and that has not been tried."""
        if config != self.explicit(config) or not (
            spills.may_spill_unseen(self.setup) and self._is_nearly_full(config)
        ):
            return None
        if any(spills.is_roomier(t.config, config) and not self._is_nearly_full(t.config) for t in self.trials):
            return None
        rungs = (self.space.on_rung(config, rung) for ladder in self.space.ladders for rung in ladder)
        return next(
            (c for c in rungs if spills.is_roomier(c, config) and not self._is_nearly_full(c) and self.space.allows(c)),
            None,
        )

    def best(self, besides: Sequence[Config] = ()) -> Config | None:
        """Among those that ran well and still fit. The model's estimate decides, so one lucky timing does not."""
        usable = [config for config in self._trials_of if config not in besides and self.is_usable(config)]
        if len(usable) <= 1:
            return usable[0] if usable else None
        return min(
            zip(usable, self.objective.costs(usable).log, strict=True),
            key=lambda pair: pair[1] + self._handicap(pair[0]),
        )[0]

    def pick(self) -> Config | None:
        """The best, unless the user's command, the defaults or a command with a proof is practically as good."""
        best = self.best()
        if best is None:
            return None
        proved = [trial.config for trial in reversed(self.trials) if trial.role == "proof"]
        for known in filter(self.is_usable, dict.fromkeys([*self.rivals, *proved])):
            gain, sd = self.predicted_gain(best, known)
            if gain < max(WORTH_CHANGING, sd / 2):
                return known
        return best

    def runner_up(self, rival: Config) -> Config | None:
        """The setting to run against a rival that the search has picked, unless it is sure that none is faster."""
        if compared := [config for config in self.challengers if self.is_usable(config)]:
            return compared[-1]
        other = self.best(besides=self.rivals)
        if other is None:
            return None
        gain, sd = self.predicted_gain(other, rival)
        may_be_faster = gain + 2 * sd > math.log(NEGLIGIBLE_GAIN)
        return other if may_be_faster or self.disturbed else None

    def predicted_gain(self, config: Config, over: Config) -> tuple[float, float]:
        """The log of the ratio, and its standard deviation."""
        costs = self.objective.costs([over, config])
        variance = costs.covariance.trace() - 2 * costs.covariance[0, 1]
        return float(costs.log[0] - costs.log[1]), math.sqrt(max(0.0, variance))

    def is_usable(self, config: Config) -> bool:
        """Whether it has run well, keeps the user's limits, and still fits."""
        runs = self._trials_of.get(config, [])
        is_rival = self.is_defaults(config) or self.is_yours(config)
        own = [trial for trial in runs if trial.outcome != "stopped"]
        if is_rival:  # one chance crash in the rounds must not cost the user the command that they had
            own = [trial for trial in own if trial.role == "proof" or trial.outcome not in ("crash", "timeout")]
        if not own or not all(trial.outcome == "ok" and self.kept_reserve(trial) for trial in own):
            return False
        explicit = self.explicit(config)
        if not (any(trial.role == "proof" for trial in own) or self.is_left_to_fit(config)):
            if any(map(self._is_still_displaced, runs)):
                return False
            if not (self._is_exempt_from_reserve(config) or self.memory.fits_gpus(explicit)):
                return False
        held = self.setup.fixed.pinned.settings().items()
        keeps_pins = not self.is_yours(config) or config == Config() or held <= config.settings().items()
        is_wide_enough = (explicit.ubatch or DEFAULT_UBATCH) >= self.setup.fixed.least_ubatch
        return keeps_pins and is_wide_enough and self.space.is_within_ranges(explicit)

    def _is_still_displaced(self, trial: Trial) -> bool:
        return trial.displaced and not vram_taken(self.memory.room_mib, trial.room_mib)

    def is_yours(self, config: Config) -> bool:
        return self.yours is not None and self.yours.config == config

    def is_left_to_fit(self, config: Config) -> bool:
        return config == Config() or (config in self.model.yours and places_itself(self.setup))

    def _is_exempt_from_reserve(self, config: Config) -> bool:
        """What the user already runs need not keep a reserve that they never asked for."""
        is_theirs = config == Config() or config in self.model.yours or self.is_yours(config)
        return is_theirs and self.setup.options.vram_reserve is None

    def is_defaults(self, config: Config) -> bool:
        return self.baseline is not None and self.baseline.config == config

    def deepest_proof(self, config: Config) -> Trial | None:
        """An earlier session's proof holds while other programs leave the room that it needed."""
        own = [*self.trials, *filter(self._would_keep_reserve, self._earlier_proofs)]
        proofs = [t for t in own if t.role == "proof" and t.config == config and t.outcome in ("ok", "stopped")]
        return max((trial for trial in proofs if trial.depth), key=lambda trial: trial.depth, default=None)

    def is_proved(self, config: Config) -> bool:
        proof = self.deepest_proof(config)
        return proof is not None and proof.depth >= self.setup.workload.ctx - PROOF_SLACK

    def explicit(self, config: Config) -> Config:
        return (
            self.model.defaults if config == Config() and self.model.defaults else self.model.yours.get(config, config)
        )

    def good_runs(self, config: Config) -> list[Trial]:
        return [trial for trial in self._trials_of.get(config, ()) if trial.outcome == "ok"]

    def speeds(self, config: Config) -> Speeds | None:
        runs = self.good_runs(config)
        runs = [run for run in runs if run.number not in self.disturbed] or runs
        return self.objective.speeds(config, [timing for run in runs for timing in run.timings])

    def load_seconds(self, config: Config) -> float:
        loads = [trial for trial in [*self._earlier, *self.trials] if trial.load_seconds is not None][-3:]
        if not loads:
            return 2 + self.setup.model.file_bytes / MIB / _SLOW_DISK_MIB_PER_SECOND
        rate = statistics.median_low((trial.load_seconds or 0) / self._copied_mib(trial.effective) for trial in loads)
        return rate * self._copied_mib(self.explicit(config))

    def trial_seconds(self, config: Config, duration: ProbeDuration) -> float:
        return self.run_seconds(config, self.probes.fixed_probe(config, duration, cold=False))

    def run_seconds(self, config: Config, steps: Sequence[Step]) -> float:
        return self.load_seconds(config) + sum(step.expected_seconds for step in steps) + 0.3

    def _is_nearly_full(self, config: Config) -> bool:
        return min(self.memory.free_mib(config).values(), default=math.inf) < spills.SAFE_MIB

    def _prices(self, configs: Sequence[Config], duration: ProbeDuration) -> Array:
        """Seconds of trial. Gains do not add up from trial to trial, so a usual one is added, which evens them out."""
        prompt = self.setup.workload.requests[0].prompt
        passes = [Segment(config, "pp", min(prompt, config.ubatch or prompt), 0) for config in configs]
        reading = np.maximum(duration.prompt_seconds, self.model.forecast(passes).seconds)
        seconds = reading + duration.gen_seconds + [self.load_seconds(config) for config in configs]
        return seconds + 2 * float(np.median(seconds))

    def _copied_mib(self, config: Config) -> float:
        buffers = self.memory.buffers(config).items()
        return _START_UP_MIB + sum(
            sizes.weights_mib for name, sizes in buffers if name != HOST or config.load_mode == "none"
        )

    def reserve_for(self, config: Config) -> dict[str, float]:
        lenient = self._is_exempt_from_reserve(config)
        reserves = zip(self.setup.engine.devices, self.setup.reserve_mib, strict=True)
        used = devices_of(self.setup.engine.devices, config)
        return {device.name: FULL_MIB if lenient else max(mib, FULL_MIB) for device, mib in reserves if device in used}

    def kept_reserve(self, trial: Trial) -> bool:
        reserve = self.reserve_for(trial.config)
        return all(free >= reserve.get(name, 0) for name, free in trial.least_free_mib.items())

    def _would_keep_reserve(self, trial: Trial) -> bool:
        reserve = self.reserve_for(trial.config)
        return all(
            trial.least_free_mib.get(device.name, -math.inf) + device.free_mib - trial.room_mib.get(device.name, 0)
            >= reserve[device.name]
            for device in devices_of(self.setup.engine.devices, trial.config)
        )

    def _handicap(self, config: Config) -> float:
        """Among equals the plainer or proved command wins. A slower start or a coarser cache must buy something."""
        proved = any(t.config == config and t.outcome == "ok" for t in self._earlier_proofs)
        config, cores = self.explicit(config), self.setup.machine.cpu.fast_cores
        unusual = (config.threads != cores) + (config.batch_threads != cores)
        extras = sum(map(bool, (config.flash_attn, config.load_mode, config.cache_type_k)))
        return 0.003 * unusual + 0.01 * extras - 0.01 * proved

    def _refit(self, extra: Sequence[Observation] = ()) -> None:
        trials = _with_few_rounds([*self._earlier, *self.trials])
        sound = [trial for trial in trials if not self.memory.spills(trial.effective)]
        # Nothing stops the user's command when it fills a GPU, and its timings then are those of a spill.
        sound = [t for t in sound if not t.yours or min(t.least_free_mib.values(), default=FULL_MIB) >= FULL_MIB]
        self.model.fit([*observations_of(sound, self._slow_timings | self._earlier_slow_timings), *extra])

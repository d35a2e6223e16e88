"""The first stages of a run: a first guess, the defaults, the user's command, and the search for something faster."""

from tuner.core.knobs import Config
from tuner.core.units import duration_text
from tuner.events import Notice, Planned
from tuner.measure.watcher import Watched
from tuner.search.acquisition import Choice
from tuner.search.reasons import reason_for
from tuner.search.tuning_run import Bench

WORTH_A_TRIAL = 0.002  # expected relative gain
_TRIALS_TO_DOUBLE_THE_BAR = 8  # so that a noisy machine does not search for ever
_WORTH_ANOTHER_LOOK = 0.01  # where an earlier session has searched already
_DRY_RUNS_PER_TRIAL = 4
_EARLY_TRIALS = 3
_GUESS_SHARE = 1 / 15  # of the run; a dearer guess waits until the defaults have shown how fast the machine is


def try_best_guess(bench: Bench) -> Watched[None]:
    """Before the defaults, so that even a run stopped after seconds has something good to keep."""
    knowledge, effort = bench.knowledge, bench.schedule.effort()
    if knowledge.trials or not knowledge.setup.engine.devices or not (choice := (yield from next_choice(bench))):
        return
    if bench.may_go_on() and knowledge.probes.probe_seconds(choice.config, effort) < _GUESS_SHARE * bench.schedule.span:
        yield from bench.probe("search", choice.config, reason_for(choice, None), effort)


def measure_defaults(bench: Bench) -> Watched[None]:
    knowledge, config = bench.knowledge, Config()
    tried = any(trial.outcome != "stopped" for trial in knowledge.baseline_runs(yours=False))
    if knowledge.baseline or (tried and knowledge.best()):
        return
    if not knowledge.setup.engine.fits_itself:
        for _ in range(_DRY_RUNS_PER_TRIAL):
            if not (yield from bench.check_memory(knowledge.space.like_defaults())):
                break
        config = knowledge.space.like_defaults()
    yield from _measure(bench, config, "Measuring llama-server's defaults, which are the ones to beat.", yours=False)


def measure_yours(bench: Bench) -> Watched[None]:
    knowledge, setup = bench.knowledge, bench.knowledge.setup
    tried = any(trial.outcome != "stopped" for trial in knowledge.baseline_runs(yours=True))
    if setup.yours and setup.yours.config != Config() and not tried:
        # The embedded engine cannot choose for itself.
        config = setup.yours.config if setup.engine.kind == "server" else knowledge.explicit(setup.yours.config)
        yield from _measure(bench, config, "Measuring your own command, which is the one to beat.", yours=True)


def _measure(bench: Bench, config: Config, why: str, yours: bool) -> Watched[None]:
    # A hang or crash may be chance, and without a baseline there is no gain to report.
    for _ in range(2):
        if bench.may_go_on():
            trial = yield from bench.probe("baseline", config, why, bench.schedule.effort(), yours)
            if trial.outcome not in ("crash", "timeout") and not trial.displaced:
                break


def search(bench: Bench) -> Watched[None]:
    knowledge, schedule, clock = bench.knowledge, bench.schedule, bench.clock
    while bench.may_go_on() and (choice := (yield from next_choice(bench))):
        best, done = knowledge.best(), sum(trial.role == "search" for trial in knowledge.trials)
        if best and done < _EARLY_TRIALS and schedule.stretch_for(choice.config):
            yield Planned(clock.now(), schedule.ends_at)
            estimate = duration_text(schedule.span)
            yield Notice(clock.now(), "info", f"This model is slow to load or run, so tuning may take {estimate}.")
        if not best and done and schedule.left() <= 0:
            return
        if not best or _is_worth_trying(bench, choice, best, done):
            config, why = choice.config, reason_for(choice, best and knowledge.explicit(best))
        elif (roomier := knowledge.spill_check(best)) and schedule.has_time_for(roomier, best):
            config, why = roomier, "Leaving more VRAM free, to check that the driver is not quietly using RAM instead."
        else:
            return
        yield from bench.probe("search", config, why, schedule.effort())


def next_choice(bench: Bench) -> Watched[Choice | None]:
    """A dry run can move the edge of what fits, and with it the choice."""
    effort = bench.schedule.effort()
    for _ in range(_DRY_RUNS_PER_TRIAL):
        choice = bench.knowledge.ask(effort)
        if not choice or not bench.may_go_on() or not (yield from bench.check_memory(choice.config)):
            return choice
    return bench.knowledge.ask(effort)


def _is_worth_trying(bench: Bench, choice: Choice, best: Config, done: int) -> bool:
    knowledge, schedule = bench.knowledge, bench.schedule
    if not done and not knowledge.is_warm:  # the defaults alone are too little to stop on
        return knowledge.trial_seconds(choice.config, schedule.effort()) < schedule.left()
    bar = _WORTH_ANOTHER_LOOK if knowledge.is_warm else WORTH_A_TRIAL * (1 + done / _TRIALS_TO_DOUBLE_THE_BAR)
    if choice.best_expected_gain < bar:
        return False
    return schedule.has_time_for(choice.config, choice.config if choice.predicted_gain > 0 else best)

"""The first stages of a run: a first guess, the defaults, the user's command, and the search for something faster."""

from tuner.core.knobs import Config
from tuner.core.units import duration_text
from tuner.events import Notice, Planned
from tuner.measure.watcher import Watched
from tuner.search.acquisition import Choice
from tuner.search.reasons import reason_for
from tuner.search.tuning_run import TuningRun

WORTH_A_TRIAL = 0.002  # expected relative gain
_TRIALS_TO_DOUBLE_THE_BAR = 8  # so that a noisy machine does not search for ever
_WORTH_ANOTHER_LOOK = 0.01  # where an earlier session has searched already
_DRY_RUNS_PER_TRIAL = 4
_EARLY_TRIALS = 3
_GUESS_SHARE = 1 / 15  # of the run; a dearer guess waits until the defaults have shown how fast the machine is


def try_best_guess(tuning: TuningRun) -> Watched[None]:
    """Before the defaults, so that even a run stopped after seconds has something good to keep."""
    state, duration = tuning.state, tuning.schedule.duration()
    if state.trials or not state.setup.engine.devices or not (choice := (yield from next_choice(tuning))):
        return
    if tuning.may_go_on() and state.probes.probe_seconds(choice.config, duration) < _GUESS_SHARE * tuning.schedule.span:
        yield from tuning.probe("search", choice.config, reason_for(choice, None), duration)


def measure_defaults(tuning: TuningRun) -> Watched[None]:
    state, config = tuning.state, Config()
    tried = any(trial.outcome != "stopped" for trial in state.baseline_runs(yours=False))
    if state.baseline or (tried and state.best()):
        return
    if not state.setup.engine.fits_itself:
        for _ in range(_DRY_RUNS_PER_TRIAL):
            if not (yield from tuning.check_memory(state.space.like_defaults())):
                break
        config = state.space.like_defaults()
    yield from _measure(tuning, config, "Measuring llama-server's defaults, which are the ones to beat.", yours=False)


def measure_yours(tuning: TuningRun) -> Watched[None]:
    state, setup = tuning.state, tuning.state.setup
    tried = any(trial.outcome != "stopped" for trial in state.baseline_runs(yours=True))
    if setup.yours and setup.yours.config != Config() and not tried:
        # The embedded engine cannot choose for itself.
        config = setup.yours.config if setup.engine.kind == "server" else state.explicit(setup.yours.config)
        yield from _measure(tuning, config, "Measuring your own command, which is the one to beat.", yours=True)


def _measure(tuning: TuningRun, config: Config, why: str, yours: bool) -> Watched[None]:
    # A hang or crash may be chance, and without a baseline there is no gain to report.
    for _ in range(2):
        if tuning.may_go_on():
            trial = yield from tuning.probe("baseline", config, why, tuning.schedule.duration(), yours)
            if trial.outcome not in ("crash", "timeout") and not trial.displaced:
                break


def search(tuning: TuningRun) -> Watched[None]:
    state, schedule, clock = tuning.state, tuning.schedule, tuning.clock
    while tuning.may_go_on() and (choice := (yield from next_choice(tuning))):
        best, done = state.best(), sum(trial.role == "search" for trial in state.trials)
        if best and done < _EARLY_TRIALS and schedule.stretch_for(choice.config):
            yield Planned(clock.now(), schedule.ends_at)
            estimate = duration_text(schedule.span)
            yield Notice(clock.now(), "info", f"This model is slow to load or run, so tuning may take {estimate}.")
        if not best and done and schedule.left() <= 0:
            return
        if not best or _is_worth_trying(tuning, choice, best, done):
            config, why = choice.config, reason_for(choice, best and state.explicit(best))
        elif (roomier := state.spill_check(best)) and schedule.has_time_for(roomier, best):
            config, why = roomier, "Leaving more VRAM free, to check that the driver is not quietly using RAM instead."
        else:
            return
        yield from tuning.probe("search", config, why, schedule.duration())


def next_choice(tuning: TuningRun) -> Watched[Choice | None]:
    """A dry run can move the edge of what fits, and with it the choice."""
    duration = tuning.schedule.duration()
    for _ in range(_DRY_RUNS_PER_TRIAL):
        choice = tuning.state.ask(duration)
        if not choice or not tuning.may_go_on() or not (yield from tuning.check_memory(choice.config)):
            return choice
    return tuning.state.ask(duration)


def _is_worth_trying(tuning: TuningRun, choice: Choice, best: Config, done: int) -> bool:
    state, schedule = tuning.state, tuning.schedule
    if not done and not state.is_warm:  # the defaults alone are too little to stop on
        return state.trial_seconds(choice.config, schedule.duration()) < schedule.left()
    bar = _WORTH_ANOTHER_LOOK if state.is_warm else WORTH_A_TRIAL * (1 + done / _TRIALS_TO_DOUBLE_THE_BAR)
    if choice.best_expected_gain < bar:
        return False
    return schedule.has_time_for(choice.config, choice.config if choice.predicted_gain > 0 else best)

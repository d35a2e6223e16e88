"""The first stages of a run: a first guess, the defaults, the user's command, and the search for something faster."""

import math

from tuner.core.knobs import KNOBS, Config
from tuner.core.units import duration_text
from tuner.events import Notice, Planned
from tuner.llamacpp.speculation import speculation_of
from tuner.measure.probes import ProbeDuration
from tuner.measure.watcher import Watched
from tuner.search.acquisition import Choice
from tuner.search.next_trial import choose_next, owed_trial
from tuner.search.state import SearchState
from tuner.search.tuning_run import TuningRun

# The search ends when no candidate has an expected improvement above a threshold.
WORTH_A_TRIAL = 0.004
_TRIALS_TO_DOUBLE_THE_THRESHOLD = 8  # so that a noisy machine does not search for ever
_TRIALS_FOR_A_DRAFTER = 4  # one that wins reopens most knobs, so the threshold does not rise until it has had these
_WORTH_ANOTHER_LOOK = 0.01  # the threshold where an earlier session has searched already

_DRY_RUNS_PER_TRIAL = 4
_BASELINE_ATTEMPTS = 2  # a hang or crash may be chance, and without a baseline there is no gain to report
_EARLY_TRIALS = 3  # the run may be lengthened only this early, so that its end does not keep moving
_GUESS_SHARE = 1 / 15  # of the run; a dearer guess waits until the defaults have shown how fast the machine is
_LARGE_GAIN = 0.05  # a candidate that is predicted to gain this much goes before the trials that are owed
_CLEAR_GAIN = 0.015  # a smaller predicted gain is not quoted as the reason for a trial


def try_best_guess(tuning: TuningRun) -> Watched[None]:
    """Try what the priors favour, so that even a run that is stopped after seconds has something good to keep."""
    state = tuning.state
    duration = tuning.schedule.duration()
    if state.trials or not state.setup.engine.devices:
        return
    choice = yield from next_choice(tuning)
    if choice is None or not tuning.may_go_on():
        return
    if state.probes.probe_seconds(choice.config, duration) < _GUESS_SHARE * tuning.schedule.span:
        yield from tuning.probe("search", choice.config, _reason_for(choice, None), duration)


def measure_defaults(tuning: TuningRun) -> Watched[None]:
    """Measure llama-server's defaults, unless that has been done."""
    state = tuning.state
    was_tried = any(trial.outcome != "stopped" for trial in state.baseline_runs(yours=False))
    if state.baseline or (was_tried and state.best()):
        return
    config = Config()
    if not state.setup.engine.fits_itself:  # so we place the weights as --fit would
        for _ in range(_DRY_RUNS_PER_TRIAL):
            has_learnt = yield from tuning.check_memory(state.space.like_defaults())
            if not has_learnt:
                break
        config = state.space.like_defaults()
    why = "Measuring llama-server's defaults, which are the ones to beat."
    yield from _measure_baseline(tuning, config, why, yours=False)


def measure_yours(tuning: TuningRun) -> Watched[None]:
    """Measure the user's own command, if it differs from the defaults and has not been tried."""
    state = tuning.state
    yours = state.setup.yours
    was_tried = any(trial.outcome != "stopped" for trial in state.baseline_runs(yours=True))
    if yours is None or yours.config == Config() or was_tried:
        return
    config = yours.config
    if state.setup.engine.kind != "server":  # the embedded engine cannot choose values for itself
        config = state.explicit(config)
    yield from _measure_baseline(tuning, config, "Measuring your own command, which is the one to beat.", yours=True)


def _measure_baseline(tuning: TuningRun, config: Config, why: str, yours: bool) -> Watched[None]:
    for _ in range(_BASELINE_ATTEMPTS):
        if tuning.may_go_on():
            trial = yield from tuning.probe("baseline", config, why, tuning.schedule.duration(), yours)
            if trial.outcome not in ("crash", "timeout") and not trial.displaced:
                break


def search(tuning: TuningRun) -> Watched[None]:
    """Try one candidate after another, until none is worth a trial or the remaining time is needed for the proof."""
    state, schedule, clock = tuning.state, tuning.schedule, tuning.clock
    while tuning.may_go_on():
        choice = yield from next_choice(tuning)
        if choice is None:
            return
        best = state.best()
        trials_done = sum(trial.role == "search" for trial in state.trials)
        if best is None:
            if trials_done and schedule.left() <= 0:
                return
            yield from tuning.probe("search", choice.config, _reason_for(choice, None), schedule.duration())
            continue

        if trials_done < _EARLY_TRIALS and schedule.stretch_for(choice.config):
            yield Planned(clock.now(), schedule.ends_at)
            estimate = duration_text(schedule.span)
            yield Notice(clock.now(), "info", f"This model is slow to load or run, so tuning may take {estimate}.")
        roomier = state.check_of_suspects()
        is_promising = choice.predicted_gain > _LARGE_GAIN
        owed = None if roomier or is_promising else owed_trial(state, best)
        if owed and schedule.has_time_for(owed.config, best):
            if not (yield from tuning.check_memory(owed.config)):
                why = f"Trying {', '.join(_changes(state.explicit(best), owed.config))}: {owed.reason}."
                yield from tuning.probe("search", owed.config, why, schedule.duration())
            continue
        if roomier is None and _is_worth_trying(tuning, choice, best, trials_done):
            why = _reason_for(choice, state.explicit(best))
            yield from tuning.probe("search", choice.config, why, schedule.duration())
            continue

        roomier = roomier or state.check_of_best(best)
        if roomier is None or not schedule.has_time_for(roomier, best):
            return
        why = "Leaving more VRAM free, to check that the driver is not quietly using RAM instead."
        yield from tuning.probe("search", roomier, why, schedule.duration())


def next_choice(tuning: TuningRun) -> Watched[Choice | None]:
    """Choose a candidate and size it by a dry run. That can move the edge of what fits, so choose again after one."""
    duration = tuning.schedule.duration()
    for _ in range(_DRY_RUNS_PER_TRIAL):
        choice = choose_next(tuning.state, duration)
        if choice is None or not tuning.may_go_on():
            return choice
        has_learnt = yield from tuning.check_memory(choice.config)
        if not has_learnt:
            return choice
    return choose_next(tuning.state, duration)


def _is_worth_trying(tuning: TuningRun, choice: Choice, best: Config, trials_done: int) -> bool:
    state, schedule = tuning.state, tuning.schedule
    duration = schedule.duration()
    if not (state.is_warm or trials_done):  # the defaults alone are too little to stop on
        return state.durations.trial_seconds(choice.config, duration) < schedule.left()
    if choice.best_expected_gain < least_worthwhile_gain(state, choice.config, best, duration):
        return False
    likely_result = choice.config if choice.predicted_gain > 0 else best
    return schedule.has_time_for(choice.config, likely_result)


def least_worthwhile_gain(state: SearchState, candidate: Config, best: Config, duration: ProbeDuration) -> float:
    """Return the expected improvement below which the search ends rather than try the candidate."""
    searched = [trial.config for trial in state.trials if trial.role == "search"]
    drafter = speculation_of(best).drafter
    trials_with_drafter = sum(speculation_of(config).drafter == drafter for config in searched)
    if state.is_warm:
        threshold = _WORTH_ANOTHER_LOOK
    elif drafter and trials_with_drafter < _TRIALS_FOR_A_DRAFTER:
        return WORTH_A_TRIAL
    else:
        threshold = WORTH_A_TRIAL * (1 + len(searched) / _TRIALS_TO_DOUBLE_THE_THRESHOLD)
    # A trial that drafts or warms a cache takes longer than a plain one, and so has to promise more.
    plain_seconds = state.durations.trial_seconds(state.space.like_defaults(), duration)
    return threshold * max(1.0, state.durations.trial_seconds(candidate, duration) / plain_seconds)


def _reason_for(choice: Choice, best: Config | None) -> str:
    """Return a sentence on what a trial tries, and why."""
    what = ", ".join(_changes(best or Config(), choice.config)) or "the defaults, spelt out"
    if best is None:
        return f"Trying {what}: the fastest that should fit."
    if choice.predicted_gain < _CLEAR_GAIN:
        return f"Trying {what}: the trials so far cannot rule out that it is faster."
    saving = 1 - math.exp(-choice.predicted_gain)
    return f"Trying {what}: predicted to save about {saving:.0%} of the best time so far."


def _changes(old: Config, new: Config) -> list[str]:
    """Return a phrase such as "micro-batch 2048" for each knob that differs."""
    phrases = []
    for name, knob in KNOBS.items():
        value = getattr(new, name)
        if knob.is_derived or value == getattr(old, name):
            continue
        if value is None and knob.goes_with in ("spec_type", "moe_cache_mib") and not getattr(new, knob.goes_with):
            continue
        if knob.is_words:
            phrases.append(value or f"no {getattr(old, name)}")
            continue
        if value is None and name in ("spec_type", "moe_cache_mib"):
            value = "off"
        if value is None:
            counts_layers = "placement" in knob.moves and knob.is_number
            value = 0 if counts_layers else "auto"
        starts_with_acronym = knob.label[1].isupper()
        label = knob.label if starts_with_acronym else knob.label[0].lower() + knob.label[1:]
        phrases.append(f"{label} {value}")
    return phrases

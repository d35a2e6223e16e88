"""Proving a command: starting exactly it, filling every user's context, and recording the peak."""

import functools
import math

from tuner.core.knobs import Config
from tuner.core.units import duration_text
from tuner.events import Notice, Planned
from tuner.measure.probes import ProbeDuration
from tuner.measure.watcher import Watched
from tuner.records.trials import Trial
from tuner.search.searching import WORTH_A_TRIAL, next_choice
from tuner.search.tuning_run import TuningRun

_LONGEST_PROMPT_SECONDS = 20.0  # in one step, which cannot be cut short without losing its timing
_WORTH_TELLING_SECONDS = 60  # past the time that the run aims for
_HOPEFUL = 1.3  # the estimate of a fill is cautious, so one that misses by less than this is still attempted


def prove_best(tuning: TuningRun, again: bool = False) -> Watched[Config | None]:
    """If the pick fails or eats into the reserve, steps back and proves again. `again` is as for prove()."""
    state = tuning.state
    pick = state.pick()
    while pick and tuning.may_go_on() and not state.is_proved(pick):
        trial = yield from prove(tuning, pick, again)
        if trial is None or (trial.outcome in ("ok", "stopped") and not trial.displaced):
            break
        # The nearest that fits was perhaps never tried; the proof then is its first trial.
        choice, pick = (yield from next_choice(tuning)), state.pick()
        if choice and (not pick or choice.predicted_gain > WORTH_A_TRIAL):
            pick = choice.config
    return pick if pick and state.is_usable(pick) else state.pick()


def prove(tuning: TuningRun, config: Config, again: bool = False) -> Watched[Trial | None]:
    """None if there is no time for it. Only a hard budget cuts a proof short, and only `again` repeats such a one."""
    state, schedule, clock = tuning.state, tuning.schedule, tuning.clock
    yield from tuning.show_best(config)
    full = schedule.full_proof_seconds(config)

    def confirming(rounds: int) -> float:
        was_compared = any(trial.role == "confirm" for trial in state.good_runs(config))
        return 0 if was_compared else schedule.confirm_seconds(config, rounds)

    if not schedule.is_hard:
        allowed = math.inf
        if full > schedule.left() + _WORTH_TELLING_SECONDS:
            text = f"Filling the whole context takes about {duration_text(full)}. Stop at any time to keep the best."
            yield Notice(clock.now(), "info", text)
        schedule.make_room_for(full + confirming(4))
        yield Planned(clock.now(), schedule.ends_at)
    elif full <= _HOPEFUL * (schedule.left() - confirming(1)):
        allowed = schedule.left()  # full depth matters more than the rounds, which resuming can add to
    elif state.deepest_proof(config) and not again:
        return None  # it has already got about as far as there is time for
    else:
        planned = min(schedule.left() - confirming(2), schedule.proof_seconds(config))
        allowed = max(schedule.left() - confirming(8), planned)
    if allowed < state.trial_seconds(config, schedule.duration()):
        return None
    until = clock.now() + allowed
    duration = ProbeDuration(min(_LONGEST_PROMPT_SECONDS, allowed / 5), schedule.duration().gen_seconds)
    steps = functools.partial(state.probes.proof, config, duration, tuning.depth, lambda: until - clock.now())
    why = f"Proving the command: filling its {state.setup.workload.ctx:,} tokens of context to find the peak."
    return (yield from tuning.run("proof", config, why, steps))

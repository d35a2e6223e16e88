"""Proving a command: starting exactly it, filling every user's context, and recording the peak."""

import math
from collections.abc import Iterator

from tuner.core.knobs import Config
from tuner.core.units import duration_text
from tuner.events import Notice, Planned
from tuner.measure.probes import ProbeDuration, Step
from tuner.measure.watcher import Watched
from tuner.records.trials import Trial
from tuner.search.polishing import polished
from tuner.search.searching import WORTH_A_TRIAL, next_choice
from tuner.search.tuning_run import TuningRun

_LONGEST_PROMPT_SECONDS = 20.0  # in one step, which cannot be cut short without losing its timing
_WORTH_TELLING_SECONDS = 60  # past the time that the run aims for
_HOPEFUL = 1.3  # the estimate of a fill is cautious, so one that misses by less than this is still attempted


def prove_best(tuning: TuningRun, again: bool = False) -> Watched[Config | None]:
    """Polish and prove the search's pick, and return it. If it fails or eats into the reserve, prove another.

    `again` is as for prove().
    """
    state = tuning.state
    pick = state.pick()
    while pick and tuning.may_go_on() and not state.is_proved(pick):
        pick = yield from polished_if_it_fits(tuning, pick)
        has_run = bool(state.good_runs(pick))
        trial = yield from prove(tuning, pick, again)
        if trial is None:
            break
        if not has_run and state.is_usable(pick):  # until now, it had no speeds to show
            yield from tuning.show_best(pick)
        yield from _ask_the_defaults(tuning, trial)
        if trial.outcome in ("ok", "stopped") and not trial.displaced and not state.answers.fault_of(trial):
            break
        # The nearest placement that fits was perhaps never tried. The proof then is its first trial.
        choice = yield from next_choice(tuning)
        pick = state.pick()
        if choice and (not pick or choice.predicted_gain > WORTH_A_TRIAL):
            pick = choice.config
    if pick and state.is_usable(pick):
        return pick
    return state.pick()


def polished_if_it_fits(tuning: TuningRun, pick: Config) -> Watched[Config]:
    """Return the pick without its changes that are within the noise, unless a dry run shows that this would not fit."""
    plain = polished(tuning.state, pick)
    yield from tuning.check_memory(plain)
    return plain if tuning.state.space.allows(plain) else pick


def _ask_the_defaults(tuning: TuningRun, proof: Trial) -> Watched[None]:
    """If a command loses the thread deep in its context, see whether the model does that with the defaults too."""
    state = tuning.state
    is_in_doubt = proof.outcome == "ok" and state.answers.fault_of(proof)
    if is_in_doubt and state.baseline and not state.deepest_proof(state.baseline.config) and tuning.may_go_on():
        yield from prove(tuning, state.baseline.config)


def prove(tuning: TuningRun, config: Config, again: bool = False) -> Watched[Trial | None]:
    """Run the proof of one configuration, and return its trial, or None if there is no time for it.

    Only a hard budget cuts a proof short, and such a partial proof is repeated only with `again`.
    """
    state = tuning.state
    schedule = tuning.schedule
    yield from tuning.show_best(config)
    if schedule.is_hard:
        allowed = _seconds_within_budget(tuning, config, again)
    else:
        allowed = math.inf
        yield from _extend_schedule(tuning, config)
    if allowed < state.durations.trial_seconds(config, schedule.duration()):
        return None

    ends_at = tuning.clock.now() + allowed
    duration = ProbeDuration(min(_LONGEST_PROMPT_SECONDS, allowed / 5), schedule.duration().gen_seconds)

    def steps() -> Iterator[Step]:
        return state.probes.proof(config, duration, tuning.depth, lambda: ends_at - tuning.clock.now())

    why = f"Proving the command: filling its {state.setup.workload.ctx:,} tokens of context to find the peak."
    return (yield from tuning.run("proof", config, why, steps))


def _extend_schedule(tuning: TuningRun, config: Config) -> Watched[None]:
    """Let a run with no budget go on for as long as the full proof and the confirmation need."""
    schedule = tuning.schedule
    full = schedule.full_proof_seconds(config)
    if full > schedule.left() + _WORTH_TELLING_SECONDS:
        text = f"Filling the whole context takes about {duration_text(full)}. Stop at any time to keep the best."
        yield Notice(tuning.clock.now(), "info", text)
    schedule.make_room_for(full + _confirm_seconds(tuning, config, rounds=4))
    yield Planned(tuning.clock.now(), schedule.ends_at)


def _seconds_within_budget(tuning: TuningRun, config: Config, again: bool) -> float:
    """Share what is left of a budget between the proof and the confirmation, and return the proof's part."""
    schedule = tuning.schedule
    left = schedule.left()
    if schedule.full_proof_seconds(config) <= _HOPEFUL * (left - _confirm_seconds(tuning, config, rounds=1)):
        return left  # full depth matters more than the rounds, which resuming can add to
    if tuning.state.deepest_proof(config) and not again:
        return 0.0  # it has already got about as far as there is time for
    planned = min(left - _confirm_seconds(tuning, config, rounds=2), schedule.proof_seconds(config))
    spare = left - _confirm_seconds(tuning, config, rounds=8)
    return max(planned, spare)


def _confirm_seconds(tuning: TuningRun, config: Config, rounds: int) -> float:
    was_compared = any(trial.role == "confirm" for trial in tuning.state.good_runs(config))
    return 0.0 if was_compared else tuning.schedule.confirm_seconds(config, rounds)

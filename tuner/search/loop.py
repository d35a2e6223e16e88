"""One tuning run: a first guess, the baselines, the search, proof of the pick at full depth, and its gain confirmed.

The proof comes before the confirmation, so that the gain reported is that of the command that held.
"""

from tuner.core.knobs import Config
from tuner.events import Ended, Finished, Notice, Planned
from tuner.measure.watcher import Watched
from tuner.records.trials import OUTCOME_TEXT, Result
from tuner.search.confirming import confirm
from tuner.search.next_trial import has_much_to_gain
from tuner.search.proving import prove, prove_best
from tuner.search.searching import measure_defaults, measure_yours, search, try_best_guess
from tuner.search.tuning_run import TuningRun
from tuner.search.verdict import result_for


def run(tuning: TuningRun) -> Watched[None]:
    """Run every stage. Each skips what the known trials have already done, so this also resumes a session."""
    state = tuning.state
    searched = any(trial.role == "proof" for trial in state.trials) and not has_much_to_gain(state)
    try:
        yield Planned(tuning.clock.now(), tuning.schedule.ends_at)
        yield from try_best_guess(tuning)
        yield from measure_defaults(tuning)
        yield from measure_yours(tuning)
        if not searched:
            yield from search(tuning)
        pick = yield from _settle(tuning, again=searched)
        while (yield from _search_again(tuning)):
            pick = yield from _settle(tuning)
    finally:
        tuning.close()
    yield _ending(tuning, pick)


def run_chosen(tuning: TuningRun, chosen: Config, previous: Result | None) -> Watched[None]:
    """Make the user's choice the result if it holds at full context. Otherwise the previous result stays."""
    state = tuning.state
    try:
        yield Planned(tuning.clock.now(), tuning.schedule.ends_at)
        if not state.is_proved(chosen):
            yield from prove(tuning, chosen, again=True)
        if state.is_proved(chosen) and state.is_usable(chosen):
            yield from tuning.show_best(chosen)
            yield from measure_defaults(tuning)
            yield from measure_yours(tuning)
            yield from confirm(tuning, chosen, chosen=True)
    finally:
        tuning.close()
    if state.is_proved(chosen) and state.is_usable(chosen):
        yield _ending(tuning, chosen, chosen=True)
        return
    refusal = f"{chosen.describe()} was not proved ({_why_unproved(tuning, chosen)}), so the result stays."
    yield Notice(tuning.clock.now(), "warning", refusal)
    if previous:
        yield Finished(tuning.clock.now(), previous)
    else:
        yield _ending(tuning, state.pick())


def _settle(tuning: TuningRun, again: bool = False) -> Watched[Config | None]:
    """Prove the search's pick, compare it, prove the winner, and return the pick. Step back if either fails."""
    state = tuning.state
    while pick := (yield from prove_best(tuning, again)):
        contest = yield from confirm(tuning, pick)
        winner = contest.winner
        if winner != pick and state.is_usable(winner) and not state.is_proved(winner) and tuning.may_go_on():
            yield from prove(tuning, winner, again)
        if state.is_usable(pick) and state.is_usable(winner):
            return pick
    return None


def _search_again(tuning: TuningRun) -> Watched[bool]:
    """Search on if the proof and the confirmation showed that it was too sure. Say whether anything new was tried."""
    known = len(tuning.state.trials)
    if tuning.may_go_on() and has_much_to_gain(tuning.state):
        yield from search(tuning)
    return len(tuning.state.trials) > known


def _ending(tuning: TuningRun, pick: Config | None, chosen: bool = False) -> Finished | Ended:
    """Return the run's last event."""
    now = tuning.clock.now()
    stopped = tuning.control.stopped
    if pick is None:
        return Ended(now, "stopped" if stopped else "failed", _why_nothing(tuning))
    return Finished(now, result_for(tuning.state, pick, now, stopped, chosen, tuning.vram_loss))


def _why_unproved(tuning: TuningRun, config: Config) -> str:
    runs = [trial for trial in tuning.state.trials if trial.config == config]
    failed = [trial for trial in runs if trial.outcome not in ("ok", "stopped")]
    if failed:
        return f"{OUTCOME_TEXT[failed[-1].outcome]}, {failed[-1].detail}"
    if runs and runs[-1].outcome == "stopped":
        return f"stopped, {runs[-1].detail}"
    if tuning.state.is_proved(config):
        return "it does not keep your limits"
    return "it was stopped" if tuning.control.stopped else "the time budget is too short to fill its context"


def _why_nothing(tuning: TuningRun) -> str:
    failed = [trial for trial in tuning.state.trials if trial.outcome not in ("ok", "stopped")]
    if tuning.control.stopped:
        return "Stopped before any trial had finished well. Resume the session to go on."
    if tuning.lost_server:
        return f"{tuning.lost_server}. Start it again, and resume the session."
    if tuning.vram_loss:
        return f"{tuning.vram_loss.cause}, and no setting ran well beside it. Close it, and resume the session."
    if not failed:
        return (
            "The time ran out before a trial within your limits had finished. Resume the session with a larger budget."
        )
    last = failed[-1]
    remedy = "Try a newer llama-server" if last.outcome in ("crash", "timeout") else "Shorten the context"
    if last.outcome == "looped":
        remedy = "Raise --temp or --repeat-penalty"
    cause = f"{OUTCOME_TEXT[last.outcome]} ({last.detail})"
    return f"No setting ran well. The last trial: {cause}. {remedy}, or use another model."

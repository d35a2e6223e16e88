"""One tuning run: a first guess, the baselines, the search, proof of the pick at full depth, and its gain confirmed.

The proof comes before the confirmation, so that the gain reported is that of the command that held.
"""

from tuner.core.knobs import Config
from tuner.events import Ended, Finished, Notice, Planned
from tuner.measure.watcher import Watched
from tuner.records.trials import OUTCOME_TEXT, Result
from tuner.search.confirming import confirm
from tuner.search.proving import prove, prove_best
from tuner.search.searching import measure_defaults, measure_yours, search, try_best_guess
from tuner.search.tuning_run import Bench
from tuner.search.verdict import result_for


def run(bench: Bench) -> Watched[None]:
    """Each stage skips what the trials already known have done, so this also resumes a session."""
    knowledge = bench.knowledge
    searched = any(trial.role == "proof" for trial in knowledge.trials) and not knowledge.has_much_to_gain()
    try:
        yield Planned(bench.clock.now(), bench.schedule.ends_at)
        yield from try_best_guess(bench)
        yield from measure_defaults(bench)
        yield from measure_yours(bench)
        if not searched:
            yield from search(bench)
        pick = yield from _settle(bench, again=searched)
        while (yield from _search_again(bench)):
            pick = yield from _settle(bench)
    finally:
        bench.close()
    yield _ending(bench, pick)


def run_chosen(bench: Bench, chosen: Config, previous: Result | None) -> Watched[None]:
    """Makes the user's choice the result if it holds at full context. Otherwise the previous result stays."""
    knowledge = bench.knowledge
    try:
        yield Planned(bench.clock.now(), bench.schedule.ends_at)
        if not knowledge.is_proved(chosen):
            yield from prove(bench, chosen, again=True)
        if knowledge.is_proved(chosen) and knowledge.is_usable(chosen):
            yield from bench.show_best(chosen)
            yield from measure_defaults(bench)
            yield from measure_yours(bench)
            yield from confirm(bench, chosen, chosen=True)
    finally:
        bench.close()
    if knowledge.is_proved(chosen) and knowledge.is_usable(chosen):
        yield _ending(bench, chosen, chosen=True)
        return
    refusal = f"{chosen.describe()} was not proved ({_why_unproved(bench, chosen)}), so the result stays."
    yield Notice(bench.clock.now(), "warning", refusal)
    yield Finished(bench.clock.now(), previous) if previous else _ending(bench, knowledge.pick())


def _settle(bench: Bench, again: bool = False) -> Watched[Config | None]:
    """Proves the search's pick, compares it, and proves the winner. Steps back if one of them fails on the way."""
    knowledge = bench.knowledge
    while pick := (yield from prove_best(bench, again)):
        winner = (yield from confirm(bench, pick)).winner
        if winner != pick and knowledge.is_usable(winner) and not knowledge.is_proved(winner) and bench.may_go_on():
            yield from prove(bench, winner, again)
        if knowledge.is_usable(pick) and knowledge.is_usable(winner):
            return pick
    return None


def _search_again(bench: Bench) -> Watched[bool]:
    """The proof and the confirmation can show that the search was too sure. Says whether anything new was tried."""
    known = len(bench.knowledge.trials)
    if bench.may_go_on() and bench.knowledge.has_much_to_gain():
        yield from search(bench)
    return len(bench.knowledge.trials) > known


def _ending(bench: Bench, pick: Config | None, chosen: bool = False) -> Finished | Ended:
    now, stopped = bench.clock.now(), bench.control.stopped
    if pick is None:
        return Ended(now, "stopped" if stopped else "failed", _why_nothing(bench))
    return Finished(now, result_for(bench.knowledge, pick, now, stopped, chosen, bench.vram_loss))


def _why_unproved(bench: Bench, config: Config) -> str:
    runs = [trial for trial in bench.knowledge.trials if trial.config == config]
    if failed := [trial for trial in runs if trial.outcome not in ("ok", "stopped")]:
        return f"{OUTCOME_TEXT[failed[-1].outcome]}, {failed[-1].detail}"
    if runs and runs[-1].outcome == "stopped":
        return f"stopped, {runs[-1].detail}"
    if bench.knowledge.is_proved(config):
        return "it does not keep your limits"
    return "it was stopped" if bench.control.stopped else "the time budget is too short to fill its context"


def _why_nothing(bench: Bench) -> str:
    failed = [trial for trial in bench.knowledge.trials if trial.outcome not in ("ok", "stopped")]
    if bench.control.stopped:
        return "Stopped before any trial had finished well. Resume the session to go on."
    if bench.lost_server:
        return f"{bench.lost_server}. Start it again, and resume the session."
    if bench.vram_loss:
        return f"{bench.vram_loss.cause}, and no setting ran well beside it. Close it, and resume the session."
    if not failed:
        return (
            "The time ran out before a trial within your limits had finished. Resume the session with a larger budget."
        )
    last = failed[-1]
    remedy = "Try a newer llama-server" if last.outcome in ("crash", "timeout") else "Shorten the context"
    cause = f"{OUTCOME_TEXT[last.outcome]} ({last.detail})"
    return f"No setting ran well. The last trial: {cause}. {remedy}, or use another model."

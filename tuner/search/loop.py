"""One tuning run: a first guess, the baselines, the search, proof of the pick at full depth, and its gain confirmed.

The proof comes before the confirmation, so that the gain reported is that of the command that held.
"""

from tuner.commands.knobs import Config
from tuner.events import Ended, Finished, Planned
from tuner.records import OUTCOME_TEXT
from tuner.search.bench import Bench
from tuner.search.confirming import confirm
from tuner.search.proving import prove_best
from tuner.search.searching import measure_defaults, measure_yours, search, try_best_guess
from tuner.search.verdict import result_for
from tuner.search.watcher import Watched


def run(bench: Bench, chosen: Config | None = None) -> Watched[None]:
    """Each stage skips what the trials already known have done. A command that the user chose skips the search."""
    searched = any(trial.role == "proof" for trial in bench.knowledge.trials) and not bench.knowledge.has_much_to_gain()
    try:
        yield Planned(bench.clock.now(), bench.schedule.ends_at)
        if not chosen:
            yield from try_best_guess(bench)
        yield from measure_defaults(bench)
        yield from measure_yours(bench)
        if not (chosen or searched):
            yield from search(bench)
        pick = yield from _settle(bench, bool(chosen or searched), chosen)
        while not chosen and (yield from _search_again(bench)):
            pick = yield from _settle(bench)
    finally:
        bench.close()
    now, stopped = bench.clock.now(), bench.control.stopped
    result = result_for(bench.knowledge, pick, now, stopped, pick == chosen) if pick else None
    yield Finished(now, result) if result else Ended(now, "stopped" if stopped else "failed", _why_nothing(bench))


def _settle(bench: Bench, to_the_end: bool = False, chosen: Config | None = None) -> Watched[Config | None]:
    pick = yield from prove_best(bench, to_the_end, chosen)
    return (yield from confirm(bench, pick, keep=pick == chosen)) if pick else None


def _search_again(bench: Bench) -> Watched[bool]:
    """The proof and the confirmation can show that the search was too sure. Says whether anything new was tried."""
    known = len(bench.knowledge.trials)
    if bench.knowledge.has_much_to_gain():
        yield from search(bench)
    return len(bench.knowledge.trials) > known


def _why_nothing(bench: Bench) -> str:
    failed = [trial for trial in bench.knowledge.trials if trial.outcome not in ("ok", "stopped")]
    if bench.control.stopped:
        return "Stopped before any trial had finished well. Resume the session to go on."
    if bench.lost_server:
        return f"{bench.lost_server}. Start it again, and resume the session."
    if not failed:
        return (
            "The time ran out before a trial within your limits had finished. Resume the session with a larger budget."
        )
    last = failed[-1]
    remedy = "Try a newer llama-server" if last.outcome in ("crash", "timeout") else "Shorten the context"
    cause = f"{OUTCOME_TEXT[last.outcome]} ({last.detail})"
    return f"No setting ran well. The last trial: {cause}. {remedy}, or use another model."

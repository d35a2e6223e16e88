"""Starting and resuming tuning sessions."""

import secrets
import time
from collections.abc import Generator, Sequence
from dataclasses import replace

from threadpoolctl import threadpool_limits

from tuner.control import Control
from tuner.errors import InputError
from tuner.events import Event, Finished, Notice, Started
from tuner.options import Options
from tuner.preparation import prepare
from tuner.records import Trial
from tuner.search import loop
from tuner.search.bench import Bench
from tuner.search.clock import Clock
from tuner.search.knowledge import Knowledge
from tuner.sessions.likeness import differences, earlier_trials
from tuner.sessions.store import Store
from tuner.setup import Setup


def tune(options: Options, control: Control | None = None, began: float | None = None) -> Generator[Event, None, None]:
    """Runs and saves a session. Bad input raises InputError before the first event.

    The budget counts from `began`, a time.monotonic() value, or else from the first request for an event.
    """
    clock = Clock(time.monotonic() - began if began else 0.0)
    setup, store = prepare(options), Store()
    earlier = earlier_trials(store, setup) if options.use_earlier_sessions else []
    yield from store.record(_run(secrets.token_hex(4), setup, clock, control or Control(), 0.0, [], earlier))


def resume(
    session_id: str, control: Control | None = None, budget: float | None = None
) -> Generator[Event, None, None]:
    """Goes on where a session stopped, with a budget of its own. No finished trial is run again."""
    store = Store()
    session = store.load(session_id, telemetry=False)
    if session.result and session.result.complete:
        yield from (Started(session.at, session.id, session.setup), Finished(session.at, session.result))
        return
    clock, before = Clock(session.at), session.setup
    server = before.engine.dialect.program if before.engine.kind == "server" else before.options.server
    setup = prepare(
        replace(before.options, model=before.model.path, engine=before.engine.kind, server=server, budget=budget)
    )
    if changed := differences(before, setup):
        raise InputError(
            f"Session {session.id} cannot be resumed, as the {' and the '.join(changed)} changed. Tune afresh."
        )
    setup = replace(setup, reserve_mib=before.reserve_mib)
    earlier = earlier_trials(store, setup, session.id) if setup.options.use_earlier_sessions else []
    yield from store.record(_run(session.id, setup, clock, control or Control(), session.at, session.trials, earlier))


def _run(
    session_id: str,
    setup: Setup,
    clock: Clock,
    control: Control,
    begins_at: float,
    past: Sequence[Trial],
    earlier: Sequence[Sequence[Trial]],
) -> Generator[Event, None, None]:
    yield Started(clock.now(), session_id, setup)
    for warning in setup.warnings:
        yield Notice(clock.now(), "warning", warning)
    if earlier:
        count = sum(map(len, earlier))
        yield Notice(clock.now(), "info", f"Starting from {count} earlier trials of this model on this machine.")
    with threadpool_limits(1):  # idle BLAS threads spin, and would take cores from the trial
        knowledge = Knowledge(setup, earlier)
        knowledge.tell(*past)
        yield from loop.run(Bench(knowledge, clock, control, begins_at))

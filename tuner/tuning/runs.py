"""Starting and resuming tuning sessions."""

import contextlib
import functools
import math
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import replace

from tuner.core.control import Control
from tuner.core.errors import InputError
from tuner.core.knobs import Config
from tuner.core.options import Options
from tuner.events import Ended, Event, Finished, Notice, Started, TrialEnded, TrialStarted
from tuner.measure.clock import Clock
from tuner.measure.slow_start import explaining_a_slow_start
from tuner.models.model import Model
from tuner.records.setup import Setup
from tuner.records.trials import Trial
from tuner.search import loop
from tuner.search.preparation import prepare
from tuner.search.state import SearchState
from tuner.search.tuning_run import TuningRun
from tuner.sessions.acceptance import require_acceptance
from tuner.sessions.compatibility import differences, earlier_trials, model_change, named_server
from tuner.sessions.lock import sole_run
from tuner.sessions.store import Store, new_id

_CLOSING_SECONDS = 1.0


def tune(options: Options, control: Control | None = None, began: float | None = None) -> Generator[Event, None, None]:
    """Runs and saves a session. Bad input raises InputError before the first event.

    The budget counts from `began`, a time.monotonic() value, or else from the first request for an event.
    """
    clock = Clock(time.monotonic() - began if began else 0.0)
    with sole_run():
        setup, store = _prepare_in_time(options, control, clock.now()), Store()
        earlier = earlier_trials(store, setup)  # in any case, as it finds a damaged store before the run would
        earlier = earlier if options.use_earlier_sessions else []
        yield from store.record(_run(new_id(), setup, clock, control or Control(), 0.0, [], earlier, loop.run))


def resume(
    session_id: str,
    control: Control | None = None,
    budget: float | None = None,
    accept: bool = False,
    began: float | None = None,
) -> Generator[Event, None, None]:
    """Goes on where a session stopped, with a budget of its own. No finished trial is run again.

    An imported session needs `accept`, which says that the user saw and agreed to the command that it names.
    """
    session = Store().load(session_id, telemetry=False)
    if session.result and session.result.complete:
        yield from (Started(session.at, session.id, session.setup), Finished(session.at, session.result))
    else:
        yield from _go_on(session.id, control, budget, accept, began)


def prove(
    session_id: str,
    config: Config,
    control: Control | None = None,
    accept: bool = False,
    budget: float | None = None,
    began: float | None = None,
) -> Generator[Event, None, None]:
    """Makes another setting the session's result, if it holds at full context. The rest is as for resume()."""
    if not config.is_valid():
        raise InputError(f"llama-server cannot run with {config.describe()}. Choose another setting.")
    yield from _go_on(session_id, control, budget, accept, began, config)


def _go_on(
    session_id: str,
    control: Control | None,
    budget: float | None,
    accept: bool,
    began: float | None,
    chosen: Config | None = None,
) -> Generator[Event, None, None]:
    with sole_run():
        store = Store()
        session = store.load(session_id, telemetry=False)  # under the lock, so that no other run adds to it
        require_acceptance(session, accept)
        clock, before = Clock(session.at + (time.monotonic() - began if began else 0.0)), session.setup
        options = replace(
            before.options,
            model=before.model.path,
            engine=before.engine.kind,
            server=named_server(before),
            budget=budget,
        )
        setup = _prepare_in_time(options, control, clock.now() - session.at)
        if changed := differences(before, setup):
            raise InputError(
                f"Session {session.id} cannot be resumed, as the {' and the '.join(changed)} changed. Tune afresh."
            )
        setup = replace(setup, reserve_mib=before.reserve_mib)
        earlier = earlier_trials(store, setup, session.id) if setup.options.use_earlier_sessions else []
        if chosen is None and session.result and session.result.chosen:
            chosen = session.result.config
        stages = functools.partial(loop.run_chosen, chosen=chosen, previous=session.result) if chosen else loop.run
        yield from store.record(
            _run(session.id, setup, clock, control or Control(), session.at, session.trials, earlier, stages)
        )


def _prepare_in_time(options: Options, control: Control | None, spent: float) -> Setup:
    """A hard budget also bounds the wait for an engine that does not answer. `spent` of it has already gone."""
    control = control or Control()
    if options.budget:
        control.deadline = time.monotonic() + options.budget - spent - _CLOSING_SECONDS
    try:
        return prepare(options, control)
    finally:
        control.deadline = math.inf


def _run(
    session_id: str,
    setup: Setup,
    clock: Clock,
    control: Control,
    begins_at: float,
    past: Sequence[Trial],
    earlier: Sequence[Sequence[Trial]],
    stages: Callable[[TuningRun], Generator[Event, None, None]],
) -> Generator[Event, None, None]:
    yield Started(clock.now(), session_id, setup)
    for warning in setup.warnings:
        yield Notice(clock.now(), "warning", warning)
    for translation in setup.fixed.translations:
        yield Notice(clock.now(), "info", translation)
    if earlier:
        count = sum(map(len, earlier))
        yield Notice(clock.now(), "info", f"Starting from {count} earlier trials of this model on this machine.")
    state = SearchState(setup, earlier)
    state.tell(*past)
    run = stages(TuningRun(state, clock, control, begins_at))
    yield from _while_unchanged(setup.model, explaining_a_slow_start(run))


def _while_unchanged(model: Model, run: Generator[Event, None, None]) -> Generator[Event, None, None]:
    """Drops the trial during which the model changed, since it may have measured either file."""
    with contextlib.closing(run):
        for event in run:
            if isinstance(event, TrialStarted | TrialEnded) and (change := model_change(model)):
                break
            yield event
        else:
            return
    remedy = "Finished trials are saved: put the same file back and resume, or tune afresh."
    yield Ended(event.at, "failed", f"The model file {model.path} {change}. {remedy}")

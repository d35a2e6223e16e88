"""What each command does. Results go to stdout and progress to stderr."""

import contextlib
import json
import os
import signal
import sys
from argparse import Namespace
from collections.abc import Generator, Iterator
from dataclasses import asdict
from pathlib import Path

import tuner
from app.cli import display
from app.cli.progress import ProgressDisplay
from tuner import Control, InputError, JobError, Options, Session, Store, TunerError
from tuner.commands.export import SUFFIXES
from tuner.commands.shells import native_shell
from tuner.events import Event, Started
from tuner.options import EngineChoice
from tuner.sessions.likeness import changes_since, named_server


def open_window(arguments: Namespace) -> int:
    if sys.platform == "linux" and not any(map(os.environ.get, ("DISPLAY", "WAYLAND_DISPLAY", "QT_QPA_PLATFORM"))):
        raise JobError("There is no display for the window. Use `gguf-tuner tune`, which needs none.")
    try:
        from app.gui import run
    except ImportError as error:
        raise JobError(f"The window cannot start: {error}. Install the system packages in the README.") from None
    return run(arguments.model, arguments.sample)


def tune(arguments: Namespace) -> int:
    options = Options(
        model=str(tuner.sample_model()) if arguments.sample else arguments.model,
        preset=arguments.preset,
        ctx=arguments.ctx,
        prompt_tokens=arguments.prompt_tokens,
        gen_tokens=arguments.gen_tokens,
        cached_tokens=arguments.cached_tokens,
        users=arguments.users,
        goal=arguments.goal,
        min_pp=arguments.min_pp,
        min_tg=arguments.min_tg,
        budget=arguments.budget,
        vram_reserve=arguments.vram_reserve,
        engine=arguments.engine,
        server=arguments.server,
        ranges=dict(arguments.range),
        allow_cache_quantisation=arguments.allow_cache_quantisation,
        fixed_flags=arguments.fixed_flags,
        use_earlier_sessions=not arguments.fresh,
        seed=arguments.seed,
    )
    with _stopped_by_signals() as control:
        return _follow(tuner.tune(options, control, arguments.began), arguments.json)


def resume_session(arguments: Namespace) -> int:
    with _stopped_by_signals() as control:
        return _follow(tuner.resume(arguments.id, control, arguments.budget, arguments.accept), arguments.json)


def prove_trial(arguments: Namespace) -> int:
    session = Store().load(arguments.id, telemetry=False)
    config = next((trial.config for trial in session.trials if trial.number == arguments.trial), None)
    if config is None:
        raise InputError(f"Session {session.id} has no trial {arguments.trial}. `sessions show` lists them.")
    with _stopped_by_signals() as control:
        return _follow(tuner.prove(session.id, config, control, arguments.accept), arguments.json)


def list_sessions(arguments: Namespace) -> int:
    entries = Store().entries(arguments.search)
    if arguments.json:
        _print_json({"sessions": [asdict(entry) for entry in entries]})
    else:
        display.print_entries(entries, arguments.search)
    return 0


def show_session(arguments: Namespace) -> int:
    session = Store().load(arguments.id, telemetry=False)
    changes = _changes(session)
    if arguments.json:
        marks = {"name": session.name, "imported": session.imported, "changes": changes}
        _print_json(tuner.report(session) | marks | {"trial_list": [asdict(trial) for trial in session.trials]})
    else:
        display.print_session(session, changes)
    return 0


def delete_session(arguments: Namespace) -> int:
    deleted = Store().delete(arguments.id)
    undo = f"`gguf-tuner sessions restore {deleted}` brings it back within a day."
    return _done(arguments, {"deleted": deleted}, f"Deleted session {deleted}. {undo}")


def restore_session(arguments: Namespace) -> int:
    restored = Store().restore(arguments.id)
    return _done(arguments, {"restored": restored}, f"Restored session {restored}.")


def rename_session(arguments: Namespace) -> int:
    renamed = Store().rename(arguments.id, arguments.name)
    return _done(arguments, {"renamed": renamed}, f"Renamed session {renamed}.")


def export_session(arguments: Namespace) -> int:
    tuner.export_session(arguments.id, arguments.file)
    return _done(arguments, {"file": arguments.file}, f"Saved {arguments.file}.")


def import_session(arguments: Namespace) -> int:
    imported = tuner.import_session(arguments.file)
    return _done(arguments, {"session": imported}, f"Imported as session {imported}.")


def export(arguments: Namespace) -> int:
    session = Store().load(arguments.id, telemetry=False)
    ending = Path(arguments.output or "").suffix.lower()
    form = arguments.format or next((form for form, suffix in SUFFIXES.items() if suffix == ending), native_shell())
    if arguments.output:
        tuner.export_file(session, form, Path(arguments.output))
    else:
        print(tuner.export_text(session, form))
    if session.imported and arguments.output:
        command = tuner.report(session)["command"]
        print(f"This session was imported, so read its command before you run it: {command}", file=sys.stderr)
    if not session.result:
        print(tuner.report(session)["headline"], file=sys.stderr)
    return 0


def _changes(session: Session) -> list[str]:
    from tuner.sessions.lock import is_tuning_elsewhere  # slow to import, and few commands need it

    if is_tuning_elsewhere():  # starting an engine to ask it would disturb that run
        return changes_since(session, None)
    own = session.setup.engine.kind, None if session.imported else named_server(session.setup)
    engines: list[tuple[EngineChoice, str | None]] = [own, ("embedded", None)]
    for engine, server in engines:
        with contextlib.suppress(TunerError):  # its llama-server may be gone
            return changes_since(session, tuner.survey(engine, server))
    return changes_since(session, None)


def _done(arguments: Namespace, facts: dict[str, str], sentence: str) -> int:
    print(json.dumps(facts) if arguments.json else sentence)
    return 0


def _follow(events: Generator[Event, None, None], as_json: bool) -> int:
    with contextlib.closing(events), ProgressDisplay() as progress:
        for event in events:
            if isinstance(event, Started):
                session_id = event.session
            progress.show(event)
    session: Session = Store().load(session_id, telemetry=False)
    if not session.result:
        raise JobError(session.reason)
    if as_json:
        _print_json(tuner.report(session))
    else:
        display.print_result(session)
    return 0


@contextlib.contextmanager
def _stopped_by_signals() -> Iterator[Control]:
    """The first Ctrl+C stops and keeps the best; a second one does not wait for that."""
    control = Control()

    def stop(*_: object) -> None:
        if control.stopped:
            raise KeyboardInterrupt
        control.stop()

    before = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield control
    finally:
        for number, handler in before.items():
            signal.signal(number, handler)


def _print_json(value: object) -> None:
    print(json.dumps(value, indent=2))

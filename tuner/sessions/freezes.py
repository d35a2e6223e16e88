"""Remembering the setting under which the PC froze or restarted, so that it is not tried again.

Each trial is recorded before it starts, but a killed app leaves an unfinished trial too. So a run keeps a marker file,
which is removed however the app ends. It stays only if the whole system went down with the app.
"""

import contextlib
import os
import secrets
import subprocess
import sys
from collections.abc import Generator, Iterator
from pathlib import Path

from tuner.core.errors import TunerError
from tuner.core.knobs import Config
from tuner.core.paths import data_dir
from tuner.events import Ended, Event, Started, TrialEnded, TrialStarted
from tuner.llamacpp.argv import server_argv
from tuner.records.setup import Setup
from tuner.records.trials import Trial
from tuner.sessions.compatibility import alike_sessions
from tuner.sessions.database import unusable
from tuner.sessions.session import Session
from tuner.sessions.store import Store

_SUFFIX = ".running"
# This waits in the background for its input to close, which the kernel sees to even after SIGKILL. It outlasts the
# signals of a closed terminal and of an orderly shutdown.
_REMOVER_SCRIPT = """trap '' HUP INT TERM; exec 3<&0; { read -r _ <&3; command -p rm -f "$0"; } &"""


@contextlib.contextmanager
def marked_as_running(session_id: str) -> Iterator[None]:
    """Keeps the session's marker on disk during the block."""
    marker = data_dir() / f"{session_id}.{secrets.token_hex(4)}{_SUFFIX}"
    with contextlib.ExitStack() as cleanup:
        try:
            _make_marker(marker, cleanup)
        except OSError as error:
            raise unusable(marker, error) from None
        yield


def _make_marker(marker: Path, cleanup: contextlib.ExitStack) -> None:
    if sys.platform == "win32":  # Windows itself deletes such a file when its last handle closes.
        descriptor = os.open(marker, os.O_CREAT | os.O_WRONLY | os.O_TEMPORARY)
    else:
        remover = subprocess.Popen(
            ["/bin/sh", "-c", _REMOVER_SCRIPT, marker],
            stdin=subprocess.PIPE,
            stdout=subprocess.DEVNULL,
            stderr=subprocess.DEVNULL,
            start_new_session=True,
        )
        cleanup.enter_context(remover)  # Leaving it closes the pipe.
        remover.wait()
        descriptor = os.open(marker, os.O_CREAT | os.O_WRONLY, 0o600)
        cleanup.callback(marker.unlink, missing_ok=True)
    cleanup.callback(os.close, descriptor)
    os.fsync(descriptor)


def record_freezes(store: Store) -> None:
    """Ends, as crashed, each trial that was under way when the system went down. The caller holds the lock."""
    for marker in data_dir().glob(f"*{_SUFFIX}"):
        with contextlib.suppress(TunerError):  # The session may be deleted or damaged.
            session = store.load(marker.name.partition(".")[0], telemetry=False)
            if session.running:
                list(store.record(_ending_of(session, session.running)))
        with contextlib.suppress(OSError):
            marker.unlink()


def _ending_of(session: Session, running: TrialStarted) -> Generator[Event, None, None]:
    setup = session.setup
    config = running.config
    trial = Trial(
        number=running.number,
        role=running.role,
        config=config,
        effective=config,
        why=running.why,
        outcome="crash",
        detail="the PC froze or restarted",
        started=running.at,
        ended=session.at,
        argv=tuple(server_argv(setup, config)),
        yours=setup.yours is not None and config == setup.yours.config != Config(),
        sitting=max((trial.sitting for trial in session.trials), default=0),
        froze=True,
    )
    yield Started(session.at, session.id, setup)
    yield TrialEnded(session.at, trial)
    if not session.result:
        yield Ended(
            session.at, "failed", f"The PC froze or restarted in trial {trial.number}. Resume to go on without it."
        )


def frozen_settings(store: Store, setup: Setup) -> dict[Config, str]:
    """Returns each setting under which the PC went down in conditions like these, with the id of that session."""
    sessions = alike_sessions(store, setup)
    return {trial.config: session.id for session in sessions for trial in session.trials if trial.froze}

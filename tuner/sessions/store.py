"""Saved sessions: each is the list of its events."""

import contextlib
import sqlite3
import typing
from collections.abc import Generator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from tuner.errors import InputError, JobError
from tuner.events import Ended, Event, Finished, Sampled, SpeedSeen, Started, TrialEnded
from tuner.paths import data_dir
from tuner.sessions.database import transaction
from tuner.sessions.session import Session, Status, status_after

_DECODERS = {kind.__name__: msgspec.json.Decoder(kind) for kind in typing.get_args(Event)}
_TELEMETRY = (Sampled, SpeedSeen)


@dataclass(frozen=True)
class SessionEntry:
    id: str
    created: str  # ISO 8601, UTC
    name: str
    model: str
    status: Status
    trials: int
    summary: str


class Store:
    def __init__(self, path: Path | None = None) -> None:
        self.path = path or data_dir() / "sessions.sqlite3"

    def entries(self) -> list[SessionEntry]:
        """Newest first."""
        with transaction(self.path) as database:
            rows = database.execute(
                "SELECT id, created, name, model, status, trials, summary FROM sessions ORDER BY rowid DESC"
            )
            return [SessionEntry(*row) for row in rows]

    def load(self, session_id: str, telemetry: bool = True) -> Session:
        """The start of an id will do, if only one session has it."""
        skipped = [kind.__name__ if not telemetry else "" for kind in _TELEMETRY]
        with transaction(self.path) as database:
            session_id = _full_id(database, session_id)
            rows = database.execute(
                "SELECT kind, body FROM events WHERE session = ? AND kind NOT IN (?, ?) ORDER BY sequence",
                (session_id, *skipped),
            ).fetchall()
        try:
            events = [_DECODERS[kind].decode(body) for kind, body in rows]
            session = Session(session_id, events[0].setup)
        except (msgspec.DecodeError, LookupError, AttributeError) as error:
            raise JobError(f"Session {session_id} is damaged ({error}). Delete it and tune again.") from None
        for event in events:
            session.apply(event)
        return session

    def delete(self, session_id: str) -> str:
        with transaction(self.path) as database:
            session_id = _full_id(database, session_id)
            database.execute("DELETE FROM sessions WHERE id = ?", (session_id,))
        return session_id

    def record(self, run: Generator[Event, None, None]) -> Generator[Event, None, None]:
        """Passes a run's events on. Each is committed first, except telemetry, which goes with the next commit."""
        session_id, waiting = "", []
        with contextlib.closing(run):
            for event in run:
                if isinstance(event, Started):
                    session_id = event.session
                waiting.append(event)
                if not isinstance(event, _TELEMETRY):
                    self._append(session_id, waiting)
                    waiting.clear()
                yield event

    def _append(self, session_id: str, events: Sequence[Event]) -> None:
        last = events[-1]
        summary = last.result.headline if isinstance(last, Finished) else last.reason if isinstance(last, Ended) else ""
        with transaction(self.path) as database:
            if isinstance(last, Started):
                created, model = datetime.now(UTC).isoformat(timespec="seconds"), last.setup.model
                database.execute(
                    "INSERT OR IGNORE INTO sessions (id, created, name, model, status) VALUES (?, ?, ?, ?, '')",
                    (session_id, created, model.name, model.path),
                )
            updated = database.execute(
                "UPDATE sessions SET status = ?, summary = ?, trials = trials + ? WHERE id = ?",
                (status_after(last), summary, isinstance(last, TrialEnded), session_id),
            )
            if not updated.rowcount:
                raise JobError(f"Session {session_id} was deleted while it ran. Tune again to start a new one.")
            database.executemany(
                "INSERT INTO events (session, kind, body) VALUES (?, ?, ?)",
                [(session_id, type(event).__name__, msgspec.json.encode(event).decode()) for event in events],
            )


def _full_id(database: sqlite3.Connection, start: str) -> str:
    matches: list[str] = [id_ for (id_,) in database.execute("SELECT id FROM sessions") if id_.startswith(start)]
    if len(matches) != 1 or not start:
        cause = f"Several sessions begin with {start!r}" if matches and start else f"There is no session {start!r}"
        raise InputError(f"{cause}. `gguf-tuner sessions list` shows them all.")
    return matches[0]

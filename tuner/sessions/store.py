"""Saved sessions: each is the list of its events."""

import contextlib
import functools
import secrets
import sqlite3
import threading
import time
from collections.abc import Callable, Generator, Sequence
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import TypeVar

from tuner.core.errors import InputError, JobError
from tuner.core.paths import AnyPath, data_dir, user_path
from tuner.core.text import printable
from tuner.events import Ended, Event, Finished, Notice, Started, TrialEnded
from tuner.sessions import codec
from tuner.sessions.database import Damaged, transaction
from tuner.sessions.salvage import salvage
from tuner.sessions.session import Session, Status, status_and_summary

RESTORABLE_SECONDS = 24 * 3600
MAX_NAME_LENGTH = 200
_ENTRIES = "SELECT id, created, name, model, status, trials, summary, imported, deleted FROM sessions"
_PARTLY_KNOWN = "A newer GGUF Tuner saved more in this session than is shown. It is all kept; update the app to see it."
_notices: dict[Path, str] = {}  # by file, since a run opens a Store of its own
_salvaging = threading.Lock()
T = TypeVar("T")


@dataclass(frozen=True)
class SessionEntry:
    id: str
    created: str  # ISO 8601, UTC
    name: str
    model: str
    status: Status
    trials: int
    summary: str
    imported: bool = False
    deleted: bool = False

    def matches(self, search: str) -> bool:
        text = " ".join(map(str, (self.id, self.name, self.model, self.status, self.summary))).casefold()
        return all(word in text + " imported" * self.imported for word in search.casefold().split())


def new_id() -> str:
    return secrets.token_hex(4)


class Store:
    """The start of an id will do everywhere, if only one session has it."""

    def __init__(self, path: AnyPath | None = None) -> None:
        self.path = data_dir() / "sessions.sqlite3" if path is None else user_path(path).absolute()

    def entries(self, search: str = "", deleted: bool = False) -> list[SessionEntry]:
        """Newest first; those that hold every word of the search. With `deleted`, those that can be restored."""

        def read(database: sqlite3.Connection) -> list[SessionEntry]:
            _purge(database)
            rows = database.execute(f"{_ENTRIES} WHERE (deleted IS NOT NULL) = ? ORDER BY rowid DESC", (deleted,))
            return [_entry(row) for row in rows]

        return [entry for entry in self._despite_damage(read) if entry.matches(search)]

    def rows(self, session_id: str, telemetry: bool = True) -> tuple[SessionEntry, list[codec.Row]]:
        """A session as it is stored, with whatever this version does not know."""
        skipped = [kind.__name__ if not telemetry else "" for kind in codec.TELEMETRY]

        def read(database: sqlite3.Connection) -> tuple[SessionEntry, list[codec.Row]]:
            database.execute("BEGIN")  # one view, though another instance may be adding to it
            full_id = _full_id(database, session_id)
            entry = _entry(database.execute(f"{_ENTRIES} WHERE id = ?", (full_id,)).fetchone())
            rows = database.execute(
                "SELECT kind, body FROM events WHERE session = ? AND kind NOT IN (?, ?) ORDER BY sequence",
                (full_id, *skipped),
            ).fetchall()
            # SQLite does not notice a blank page that holds only the end of a long text.
            if any("\0" in body for _, body in rows if isinstance(body, str)):
                raise Damaged(self.path)
            return entry, rows

        return self._despite_damage(read)

    def load(self, session_id: str, telemetry: bool = True) -> Session:
        entry, rows = self.rows(session_id, telemetry)
        try:
            decoded = [codec.decode(*row) for row in rows]
        except codec.UNREADABLE as error:
            raise _damaged(entry.id, error) from None
        if not decoded or not isinstance(first := decoded[0], Started):
            raise _damaged(entry.id, "its start is missing")
        session = Session(entry.id, first.setup, name=entry.name, imported=entry.imported)
        for event in filter(None, decoded):
            session.apply(event)
        findings = ((e, body) for e, (_, body) in zip(decoded, rows, strict=True) if not isinstance(e, codec.TELEMETRY))
        if not all(codec.is_whole(*finding) for finding in findings):
            session.notices.append(Notice(session.at, "warning", _PARTLY_KNOWN))
        return session

    def rename(self, session_id: str, name: str) -> str:
        """Like delete() and restore(), returns the whole id."""
        name = _tidy(name)
        if not name:
            raise InputError("A session's name cannot be empty. Give it a word or two.")
        return self._set(session_id, "name", name)

    def delete(self, session_id: str) -> str:
        """It can be restored for RESTORABLE_SECONDS, and is erased at the first listing after that."""
        return self._set(session_id, "deleted", time.time())

    def restore(self, session_id: str) -> str:
        return self._set(session_id, "deleted", None, among_deleted=True)

    def take_notice(self) -> str | None:
        """Says, once, that a damaged store was salvaged on the way, and which sessions were lost."""
        return _notices.pop(self.path, None)

    def add_imported(self, name: str, created: str, events: Sequence[Event]) -> str:
        """Under a new id, so that it can never replace a session or pass for one."""
        session_id = new_id()
        events = [replace(event, session=session_id) if isinstance(event, Started) else event for event in events]

        def add(database: sqlite3.Connection) -> None:
            _append(database, session_id, events)
            database.execute(
                "UPDATE sessions SET name = ?, created = ?, imported = 1 WHERE id = ?",
                (_tidy(name) or session_id, created, session_id),
            )

        self._despite_damage(add)
        return session_id

    def record(self, run: Generator[Event, None, None]) -> Generator[Event, None, None]:
        """Passes a run's events on. Each is committed first, except telemetry, which goes with the next commit."""
        session_id, waiting = "", []
        with contextlib.closing(run):
            for event in run:
                if isinstance(event, Started):
                    session_id = event.session
                waiting.append(event)
                if not isinstance(event, codec.TELEMETRY):
                    self._despite_damage(functools.partial(_append, session_id=session_id, events=waiting))
                    waiting.clear()
                yield event

    def _set(self, session_id: str, column: str, value: object, among_deleted: bool = False) -> str:
        def update(database: sqlite3.Connection) -> str:
            full_id = _full_id(database, session_id, among_deleted)
            database.execute(f"UPDATE sessions SET {column} = ? WHERE id = ?", (value, full_id))
            return full_id

        return self._despite_damage(update)

    def _despite_damage(self, work: Callable[[sqlite3.Connection], T]) -> T:
        def attempt() -> T:
            with transaction(self.path) as database:
                return work(database)

        with contextlib.suppress(Damaged):
            return attempt()
        with _salvaging:
            with contextlib.suppress(Damaged):  # another thread may have salvaged it meanwhile
                return attempt()
            _notices[self.path] = salvage(self.path)
        return attempt()


def _append(database: sqlite3.Connection, session_id: str, events: Sequence[Event]) -> None:
    first, last = events[0], events[-1]
    rows = [(session_id, *codec.encode(event)) for event in events]
    if isinstance(first, Started):
        created, model = datetime.now(UTC).isoformat(timespec="seconds"), first.setup.model
        database.execute(
            "INSERT OR IGNORE INTO sessions (id, created, name, model, status) VALUES (?, ?, ?, ?, '')",
            (session_id, created, model.name, model.path),
        )
    updated = database.execute(
        "UPDATE sessions SET trials = trials + ? WHERE id = ? AND deleted IS NULL",
        (sum(isinstance(event, TrialEnded) for event in events), session_id),
    )
    if not updated.rowcount:
        raise JobError(f"Session {session_id} was deleted while it ran. Restore and resume it, or tune again.")
    if isinstance(first, Started) or isinstance(last, Finished | Ended):
        status, summary = status_and_summary([*_last_result(database, session_id), *events])
        database.execute("UPDATE sessions SET status = ?, summary = ? WHERE id = ?", (status, summary, session_id))
    database.executemany("INSERT INTO events (session, kind, body) VALUES (?, ?, ?)", rows)


def _last_result(database: sqlite3.Connection, session_id: str) -> list[Event]:
    """The session's last Finished event, if it has one."""
    rows = database.execute(
        "SELECT kind, body FROM events WHERE session = ? AND kind = 'Finished' ORDER BY rowid DESC LIMIT 1",
        (session_id,),
    )
    return [event for kind, body in rows if (event := codec.decode(kind, body))]


def _purge(database: sqlite3.Connection) -> None:
    expired = "FROM sessions WHERE deleted < ?", (time.time() - RESTORABLE_SECONDS,)
    if database.execute(f"SELECT 1 {expired[0]}", expired[1]).fetchone():
        with contextlib.suppress(sqlite3.OperationalError):  # a read-only or full disk can still be browsed
            database.execute(f"DELETE {expired[0]}", expired[1])


def _entry(row: tuple[str, str, str, str, Status, int, str, int, float | None]) -> SessionEntry:
    return SessionEntry(*row[:-2], imported=bool(row[-2]), deleted=row[-1] is not None)


def _tidy(name: str) -> str:
    return " ".join(printable(name).split())[:MAX_NAME_LENGTH]


def _damaged(session_id: str, cause: object) -> JobError:
    return JobError(f"Session {session_id} is damaged ({cause}). Delete it and tune again.")


def _full_id(database: sqlite3.Connection, start: str, deleted: bool = False) -> str:
    ids = database.execute("SELECT id FROM sessions WHERE (deleted IS NOT NULL) = ?", (deleted,))
    matches: list[str] = [id_ for (id_,) in ids if str(id_).startswith(start)]
    if len(matches) == 1 and start:
        return matches[0]
    if matches and start:
        raise InputError(f"Several sessions begin with {start!r}. Give more of the id.")
    if deleted:
        raise InputError(f"There is no deleted session {start!r}. `gguf-tuner sessions list --deleted` shows them.")
    raise InputError(f"There is no session {start!r}. `gguf-tuner sessions list` shows them all.")

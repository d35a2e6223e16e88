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
from tuner.sessions.database import SESSION_COLUMNS, Damaged, transaction
from tuner.sessions.salvage import salvage
from tuner.sessions.session import Session, Status, status_and_summary

RESTORABLE_SECONDS = 24 * 3600
MAX_NAME_LENGTH = 200
_SELECT_ENTRIES = f"SELECT {', '.join(SESSION_COLUMNS)} FROM sessions"
_PARTLY_KNOWN = "A newer GGUF Tuner saved more in this session than is shown. It is all kept; update the app to see it."
# What each salvage has to report. It is kept by file and not by Store, since a run opens a Store of its own.
_notices: dict[Path, str] = {}
_salvaging = threading.Lock()
T = TypeVar("T")


@dataclass(frozen=True)
class SessionEntry:
    """A session as a list shows it. `Store.load(entry.id)` gives the whole of it.

    Attributes:
        id: The session's id.
        created: When it began, in ISO 8601 and UTC.
        name: The model's name, until the user gives the session another.
        model: The path of the model file.
        status: As for `Session.status`.
        trials: How many trials have ended.
        summary: The result's headline, or the reason why there is no result.
        imported: Whether it came from a session file.
        deleted: Whether it was deleted, and can still be restored.
    """

    id: str
    created: str
    name: str
    model: str
    status: Status
    trials: int
    summary: str
    imported: bool = False
    deleted: bool = False

    def matches(self, search: str) -> bool:
        """Returns whether every word of `search` is in the id, name, model, status or summary, in any case.

        The word "imported" also finds imported sessions.
        """
        text = f"{self.id} {self.name} {self.model} {self.status} {self.summary}".casefold()
        if self.imported:
            text += " imported"
        return all(word in text for word in search.casefold().split())


def new_id() -> str:
    return secrets.token_hex(4)


class Store:
    """The saved sessions, in one SQLite file. Any thread may use it, and nothing needs closing.

    Wherever a method takes `session_id`, the start of an id will do if only one session has it. An id that matches
    no session, or several, raises InputError. A store that cannot be read or written raises JobError.

    Args:
        path: The file. By default it is sessions.sqlite3 in the data folder, where `tune` saves its sessions.
    """

    def __init__(self, path: AnyPath | None = None) -> None:
        self.path = data_dir() / "sessions.sqlite3" if path is None else user_path(path).absolute()

    def entries(self, search: str = "", deleted: bool = False) -> list[SessionEntry]:
        """Lists the sessions.

        Args:
            search: Words that a session must all match, as for `SessionEntry.matches`.
            deleted: List the deleted sessions that can still be restored, in place of the others.

        Returns:
            An entry for each session, the newest first.
        """

        def read(database: sqlite3.Connection) -> list[SessionEntry]:
            _erase_expired(database)
            rows = database.execute(
                f"{_SELECT_ENTRIES} WHERE (deleted IS NOT NULL) = ? ORDER BY rowid DESC", (deleted,)
            )
            return [_entry(row) for row in rows]

        return [entry for entry in self._transact(read) if entry.matches(search)]

    def rows(self, session_id: str, telemetry: bool = True) -> tuple[SessionEntry, list[codec.Row]]:
        """Reads a session as it is stored, with whatever this version does not know.

        Args:
            session_id: The session's id.
            telemetry: Include the readings of memory and live speed.

        Returns:
            The session's entry, and each of its events as the name of its class and its fields in JSON.
        """
        skipped = [] if telemetry else [kind.__name__ for kind in codec.TELEMETRY]
        placeholders = ", ".join("?" for _ in skipped)

        def read(database: sqlite3.Connection) -> tuple[SessionEntry, list[codec.Row]]:
            database.execute("BEGIN")  # both queries see the same state, even while another instance writes
            full_id = _full_id(database, session_id)
            entry = _entry(database.execute(f"{_SELECT_ENTRIES} WHERE id = ?", (full_id,)).fetchone())
            rows = database.execute(
                f"SELECT kind, body FROM events WHERE session = ? AND kind NOT IN ({placeholders}) ORDER BY sequence",
                (full_id, *skipped),
            ).fetchall()
            # SQLite does not notice a blank page that holds only the end of a long text.
            if any("\0" in body for _, body in rows if isinstance(body, str)):
                raise Damaged(self.path)
            return entry, rows

        return self._transact(read)

    def load(self, session_id: str, telemetry: bool = True) -> Session:
        """Opens a session by replaying its events.

        Args:
            session_id: The session's id.
            telemetry: Include the readings of memory and live speed. Loading is quicker without them.

        Returns:
            The session, with its trials and its result.
        """
        entry, rows = self.rows(session_id, telemetry)
        try:
            decoded = [codec.decode(*row) for row in rows]
        except codec.UNREADABLE as error:
            raise _damaged(entry.id, error) from None
        first = decoded[0] if decoded else None
        if not isinstance(first, Started):
            raise _damaged(entry.id, "its start is missing")
        session = Session(entry.id, first.setup, name=entry.name, imported=entry.imported)
        is_all_known = True
        for event, (_, body) in zip(decoded, rows, strict=True):
            if event is not None:
                session.apply(event)
            if not isinstance(event, codec.TELEMETRY) and not codec.is_whole(event, body):
                is_all_known = False
        if not is_all_known:
            session.apply(Notice(session.at, "warning", _PARTLY_KNOWN))
        return session

    def rename(self, session_id: str, name: str) -> str:
        """Gives the session `session_id` another `name`, of at most 200 characters, and returns its whole id."""
        name = _tidy_name(name)
        if not name:
            raise InputError("A session's name cannot be empty. Give it a word or two.")
        return self._set(session_id, "name", name)

    def delete(self, session_id: str) -> str:
        """Deletes the session `session_id`, and returns its whole id.

        It can be restored for a day, and is erased at the first listing after that.
        """
        return self._set(session_id, "deleted", time.time())

    def restore(self, session_id: str) -> str:
        """Brings back the deleted session `session_id`, and returns its whole id."""
        return self._set(session_id, "deleted", None, among_deleted=True)

    def take_notice(self) -> str | None:
        """If an earlier call salvaged a damaged store, returns a notice of what was lost, once. Otherwise None."""
        return _notices.pop(self.path, None)

    def add_imported(self, name: str, created: str, events: Sequence[Event]) -> str:
        """Stores events as an imported session. It does not check them; `import_session` does.

        Args:
            name: The session's name.
            created: When it began, in ISO 8601 and UTC.
            events: All of its events, beginning with `Started`.

        Returns:
            A new id, so that the session can never replace another or pass for one.
        """
        session_id = new_id()
        events = [replace(event, session=session_id) if isinstance(event, Started) else event for event in events]

        def add(database: sqlite3.Connection) -> None:
            _append(database, session_id, events)
            database.execute(
                "UPDATE sessions SET name = ?, created = ?, imported = 1 WHERE id = ?",
                (_tidy_name(name) or session_id, created, session_id),
            )

        self._transact(add)
        return session_id

    def record(self, run: Generator[Event, None, None]) -> Generator[Event, None, None]:
        """Saves a run as it goes. `tune` and `resume` do this themselves.

        Args:
            run: The run's events, beginning with `Started`.

        Yields:
            The same events. Each is committed first, except telemetry, which is saved with the next commit.
        """
        session_id = ""
        waiting: list[Event] = []
        with contextlib.closing(run):
            for event in run:
                if isinstance(event, Started):
                    session_id = event.session
                waiting.append(event)
                if not isinstance(event, codec.TELEMETRY):
                    self._transact(functools.partial(_append, session_id=session_id, events=waiting))
                    waiting.clear()
                yield event

    def _set(self, session_id: str, column: str, value: object, among_deleted: bool = False) -> str:
        def update(database: sqlite3.Connection) -> str:
            full_id = _full_id(database, session_id, among_deleted)
            database.execute(f"UPDATE sessions SET {column} = ? WHERE id = ?", (value, full_id))
            return full_id

        return self._transact(update)

    def _transact(self, work: Callable[[sqlite3.Connection], T]) -> T:
        """Does `work` in one transaction. If the store is damaged, salvages it and tries again."""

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
    """Adds events to a session, and brings its entry up to date. A first `Started` creates the entry."""
    first, last = events[0], events[-1]
    rows = [(session_id, *codec.encode(event)) for event in events]
    if isinstance(first, Started):
        created = datetime.now(UTC).isoformat(timespec="seconds")
        model = first.setup.model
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
    """Returns the session's last Finished event in a list, which is empty if there is none."""
    rows = database.execute(
        "SELECT kind, body FROM events WHERE session = ? AND kind = 'Finished' ORDER BY rowid DESC LIMIT 1",
        (session_id,),
    )
    return [event for kind, body in rows if (event := codec.decode(kind, body))]


def _erase_expired(database: sqlite3.Connection) -> None:
    cutoff = time.time() - RESTORABLE_SECONDS
    # Looking first spares most listings a write lock.
    if database.execute("SELECT 1 FROM sessions WHERE deleted < ?", (cutoff,)).fetchone():
        with contextlib.suppress(sqlite3.OperationalError):  # a read-only or full disk can still be browsed
            database.execute("DELETE FROM sessions WHERE deleted < ?", (cutoff,))


def _entry(row: tuple[str, str, str, str, Status, int, str, int, float | None]) -> SessionEntry:
    imported, deleted_at = row[-2:]
    return SessionEntry(*row[:-2], imported=bool(imported), deleted=deleted_at is not None)


def _tidy_name(name: str) -> str:
    return " ".join(printable(name).split())[:MAX_NAME_LENGTH]


def _damaged(session_id: str, cause: object) -> JobError:
    return JobError(f"Session {session_id} is damaged ({cause}). Delete it and tune again.")


def _full_id(database: sqlite3.Connection, start: str, deleted: bool = False) -> str:
    """Returns the one id that begins with `start`, among the deleted sessions or among the others."""
    ids = database.execute("SELECT id FROM sessions WHERE (deleted IS NOT NULL) = ?", (deleted,))
    matches: list[str] = [id_ for (id_,) in ids if start and str(id_).startswith(start)]
    if len(matches) == 1:
        return matches[0]
    if matches:
        raise InputError(f"Several sessions begin with {start!r}. Give more of the id.")
    if deleted:
        raise InputError(f"There is no deleted session {start!r}. `gguf-tuner sessions list --deleted` shows them.")
    raise InputError(f"There is no session {start!r}. `gguf-tuner sessions list` shows them all.")

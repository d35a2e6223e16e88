"""Replacing a damaged store with one that holds all that can still be read of it. The old file is kept."""

import contextlib
import sqlite3
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

from tuner.core.errors import JobError
from tuner.core.files import replacing
from tuner.core.text import printable
from tuner.events import BestSoFar, Ended, Event, Finished, Started, TrialEnded
from tuner.sessions import codec
from tuner.sessions.database import SESSION_COLUMNS, transaction, unused_name
from tuner.sessions.session import status_and_summary

_MOST_UNREADABLE_ROWS = 50_000  # after this many in a row, the rest of the table counts as lost
_PLACEHOLDERS = ", ".join(f":{column}" for column in SESSION_COLUMNS)
_INSERT_ENTRY = f"INSERT INTO sessions ({', '.join(SESSION_COLUMNS)}) VALUES ({_PLACEHOLDERS})"
_Stored = tuple[codec.Row, Event | None]  # the event is None if only a newer version knows its kind


@dataclass
class _Outcome:
    """Which sessions were recovered whole, in part, or not at all."""

    whole: list[str] = field(default_factory=list)
    in_part: list[str] = field(default_factory=list)
    lost: list[str] = field(default_factory=list)
    has_lost_entries: bool = False  # whether any session's name and date were lost


def salvage(path: Path) -> str:
    """Replaces the store, and returns a notice of what was kept and lost. If it fails, the store is as it was."""
    aside = unused_name(path, "damaged")
    try:
        entries, events = _read(path)
        with replacing(path) as fresh:
            with transaction(fresh) as database:
                outcome = _copy(entries, events, database)
            for ending in ("-journal", ""):
                with contextlib.suppress(FileNotFoundError):
                    Path(f"{path}{ending}").rename(f"{aside}{ending}")
    except (OSError, sqlite3.Error, JobError) as error:
        cause = getattr(error, "strerror", None) or "no new store can be written beside it"
        raise JobError(
            f"{path} is damaged and cannot be mended: {cause}. Free some space, or move it away to start afresh."
        ) from None
    return f"The saved sessions were damaged. {_describe(outcome)} The old file is kept as {aside}."


def _read(path: Path) -> tuple[dict[str, dict[str, Any]], dict[str, list[_Stored]]]:
    """Returns the readable rows of the sessions table and the readable events, both by session id."""
    events: dict[str, list[_Stored]] = defaultdict(list)
    with contextlib.closing(sqlite3.connect(f"{path.absolute().as_uri()}?immutable=1", uri=True)) as database:
        database.text_factory = lambda text: text.decode(errors="replace")
        database.execute("PRAGMA writable_schema = ON")  # without it, SQLite reads nothing of a file that is cut short
        rows = _rows(database, "sessions", SESSION_COLUMNS)
        entries = {row[0]: dict(zip(SESSION_COLUMNS, row, strict=True)) for row in rows}
        for session_id, kind, body in _rows(database, "events", ("session", "kind", "body")):
            with contextlib.suppress(*codec.UNREADABLE):
                if isinstance(session_id, str) and isinstance(kind, str) and isinstance(body, str):
                    events[session_id].append(((kind, body), codec.decode(kind, body)))
    return entries, events


def _rows(database: sqlite3.Connection, table: str, columns: tuple[str, ...]) -> Iterator[list[Any]]:
    """Yields the rows that can be read. Each has a query of its own, so that a bad page costs only its own rows."""
    select = f"SELECT rowid, {', '.join(columns)} FROM {table}"
    next_id = f"{select} WHERE rowid = ? + 1"
    any_later_id = f"{select} WHERE rowid > ? ORDER BY rowid LIMIT 1"
    try:
        database.execute(f"EXPLAIN {any_later_id}", (0,))
    except (sqlite3.Error, UnicodeDecodeError):  # the schema is lost, and with it the way to any row
        return
    last_id = 0
    failures = 0
    while failures < _MOST_UNREADABLE_ROWS:
        try:
            # The exact id is tried first, because a search for a later one starts on a page that may be the bad one.
            row = database.execute(next_id, (last_id,)).fetchone()
            if row is None:
                row = database.execute(any_later_id, (last_id,)).fetchone()
        except (sqlite3.Error, UnicodeDecodeError):
            last_id += 1
            failures += 1
            continue
        if row is None:
            return
        last_id = max(last_id + 1, row[0])
        failures = 0
        yield list(row[1:])


def _copy(
    entries: dict[str, dict[str, Any]], events: dict[str, list[_Stored]], database: sqlite3.Connection
) -> _Outcome:
    """Writes what was read into the new store."""
    outcome = _Outcome()
    for session_id in dict.fromkeys([*events, *entries]):
        entry = entries.get(session_id)
        readable = events.get(session_id, [])
        title = printable(f"{session_id} ({entry['name']})" if entry else session_id)
        kept = _consistent(readable)
        if not kept:
            outcome.lost.append(title)
            continue
        rebuilt = _entry_for(session_id, [event for _, event in kept if event])
        is_whole = len(kept) == len(readable)
        if entry and _is_sound(entry):
            is_whole = is_whole and all(entry[name] == rebuilt[name] for name in ("status", "trials", "summary"))
            rebuilt |= {name: entry[name] for name in ("created", "name", "imported", "deleted")}
        else:
            outcome.has_lost_entries = True
        if is_whole:
            outcome.whole.append(title)
        else:
            outcome.in_part.append(title)
        database.execute(_INSERT_ENTRY, rebuilt)
        rows = [(session_id, *row) for row, _ in kept]
        database.executemany("INSERT INTO events (session, kind, body) VALUES (?, ?, ?)", rows)
    return outcome


def _consistent(readable: list[_Stored]) -> list[_Stored]:
    """Returns the events that still make a sound session.

    Trials are numbered without gaps, so after a missing one only the starts and the ends of runs are kept.
    """
    if not readable or not isinstance(readable[0][1], Started):
        return []
    kept = []
    trials = 0
    has_gap = False
    for row, event in readable:
        if isinstance(event, TrialEnded):
            trials += 1
            has_gap = has_gap or event.trial.number != trials
        elif isinstance(event, BestSoFar):
            has_gap = has_gap or event.trial > trials
        if not has_gap or isinstance(event, Started | Finished | Ended):
            kept.append((row, event))
    return kept


def _entry_for(session_id: str, events: list[Event]) -> dict[str, Any]:
    """Rebuilds a row of the sessions table from a session's events.

    Events do not tell whether the session was imported. It is marked as imported, so that it runs nothing unasked.
    """
    status, summary = status_and_summary(events)
    first = events[0]
    assert isinstance(first, Started)
    return {
        "id": session_id,
        "created": datetime.now(UTC).isoformat(timespec="seconds"),
        "name": first.setup.model.name,
        "model": first.setup.model.path,
        "status": status,
        "trials": sum(isinstance(event, TrialEnded) for event in events),
        "summary": summary,
        "imported": 1,
        "deleted": None,
    }


def _is_sound(entry: dict[str, Any]) -> bool:
    try:
        datetime.fromisoformat(entry["created"])
    except (TypeError, ValueError):
        return False
    return isinstance(entry["name"], str) and entry["imported"] in (0, 1)


def _describe(outcome: _Outcome) -> str:
    sentences = []
    if outcome.whole:
        sentences.append(f"Recovered with every trial: {len(outcome.whole)}.")
    if outcome.in_part:
        sentences.append(f"Recovered in part: {', '.join(outcome.in_part)}.")
    if outcome.lost:
        sentences.append(f"Lost: {', '.join(outcome.lost)}.")
    if outcome.has_lost_entries:
        sentences.append("Those whose names and dates were lost are marked as imported.")
    return " ".join(sentences) or "None could be read, so the list starts afresh."

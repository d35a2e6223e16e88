"""Opening the SQLite file, and its schema."""

import contextlib
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from tuner.errors import JobError

SCHEMA_VERSION = 1
_SCHEMA = f"""
BEGIN IMMEDIATE;
CREATE TABLE IF NOT EXISTS sessions (
    id      TEXT PRIMARY KEY,
    created TEXT NOT NULL,              -- ISO 8601, UTC
    name    TEXT NOT NULL,
    model   TEXT NOT NULL,
    status  TEXT NOT NULL,
    trials  INTEGER NOT NULL DEFAULT 0,
    summary TEXT NOT NULL DEFAULT ''
);
CREATE TABLE IF NOT EXISTS events (
    sequence INTEGER PRIMARY KEY,
    session  TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
    kind     TEXT NOT NULL,             -- a class in tuner.events
    body     TEXT NOT NULL              -- its fields, as JSON
);
CREATE INDEX IF NOT EXISTS events_of_session ON events (session, kind);
PRAGMA user_version = {SCHEMA_VERSION};
COMMIT;
"""


@contextlib.contextmanager
def transaction(path: Path) -> Iterator[sqlite3.Connection]:
    """A connection for one transaction, so that any thread may use the store and nothing is left open."""
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with contextlib.closing(sqlite3.connect(path, timeout=10)) as connection:
            (version,) = connection.execute("PRAGMA user_version").fetchone()
            if version > SCHEMA_VERSION:
                raise JobError(f"{path} was saved by a newer GGUF Tuner and is left untouched. Update the app.")
            if version == 0:
                connection.executescript(_SCHEMA)
            connection.execute("PRAGMA foreign_keys = ON")
            with connection:
                yield connection
    except (OSError, sqlite3.OperationalError) as error:
        raise JobError(
            f"Saved sessions in {path} cannot be used: {error}. "
            "Free some space, check its permissions, or set GGUF_TUNER_HOME to another folder."
        ) from None
    except sqlite3.DatabaseError as error:
        raise JobError(f"{path} is damaged ({error}) and is left untouched. Move it away to start afresh.") from None

"""Opening the SQLite file: its schema, bringing an older one up to date, and noticing a damaged one."""

import contextlib
import itertools
import sqlite3
from collections.abc import Iterator
from pathlib import Path

from tuner.core.errors import JobError
from tuner.core.paths import data_dir, make_data_dir, make_private

# The statements that lead from each version to the next. Add a step; never change one.
MIGRATIONS: tuple[tuple[str, ...], ...] = (
    (
        """CREATE TABLE sessions (
            id       TEXT PRIMARY KEY,
            created  TEXT NOT NULL,             -- ISO 8601, UTC
            name     TEXT NOT NULL,
            model    TEXT NOT NULL,
            status   TEXT NOT NULL,
            trials   INTEGER NOT NULL DEFAULT 0,
            summary  TEXT NOT NULL DEFAULT '',
            imported INTEGER NOT NULL DEFAULT 0,
            deleted  REAL                       -- Unix time
        )""",
        """CREATE TABLE events (
            sequence INTEGER PRIMARY KEY,
            session  TEXT NOT NULL REFERENCES sessions (id) ON DELETE CASCADE,
            kind     TEXT NOT NULL,             -- a class in tuner.events
            body     TEXT NOT NULL              -- its fields, as JSON
        )""",
        "CREATE INDEX events_of_session ON events (session, kind)",
    ),
)
SCHEMA_VERSION = len(MIGRATIONS)
SESSION_COLUMNS = ("id", "created", "name", "model", "status", "trials", "summary", "imported", "deleted")
_SIGNS_OF_DAMAGE = ("malformed", "not a database", "unsupported file format", "no such ", "Could not decode")
_BUSY_SECONDS = 10  # how long to wait while another instance writes


class Damaged(JobError):
    """The store cannot be used until it is salvaged."""

    def __init__(self, path: Path) -> None:
        super().__init__(f"{path} is damaged. Move it away to start afresh.")


@contextlib.contextmanager
def transaction(path: Path) -> Iterator[sqlite3.Connection]:
    """Opens a connection for one transaction, so that any thread may use the store and nothing is left open."""
    try:
        _make_file(path)
        with contextlib.closing(sqlite3.connect(path, timeout=_BUSY_SECONDS)) as connection:
            if _version(connection, path) < len(MIGRATIONS):
                _migrate(connection, path)
            connection.execute("PRAGMA foreign_keys = ON")
            connection.execute("PRAGMA secure_delete = ON")
            with connection:
                yield connection
    except (OSError, sqlite3.Error) as error:
        if isinstance(error, sqlite3.Error) and any(sign in str(error) for sign in _SIGNS_OF_DAMAGE):
            raise Damaged(path) from None
        raise unusable(path, error) from None
    except UnicodeDecodeError:  # SQLite's own message quotes the damaged schema
        raise Damaged(path) from None


def unusable(path: Path, error: Exception) -> JobError:
    """Returns the error to raise when the folder that holds `path` cannot be read or written."""
    cause = error.strerror if isinstance(error, OSError) else error
    return JobError(
        f"Saved sessions in {path.parent} cannot be used: {cause}. "
        "Free some space, check the folder's permissions, or set GGUF_TUNER_HOME to another folder."
    )


def _make_file(path: Path) -> None:
    """Creates the file for its owner only. An existing store outside the data folder keeps its permissions."""
    if path.parent == data_dir():
        make_data_dir()
        make_private(path)
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        path.touch(0o600)


def _version(connection: sqlite3.Connection, path: Path) -> int:
    """Returns the version of the schema, which is 0 for a new file. Refuses a store from a newer release."""
    query = "SELECT user_version, (SELECT count(*) FROM sqlite_master) FROM pragma_user_version"
    version, tables = connection.execute(query).fetchone()
    if version > len(MIGRATIONS):
        raise JobError(f"{path} was saved by a newer GGUF Tuner and is left untouched. Update the app.")
    if version < 0 or (version == 0 and tables):
        raise sqlite3.DatabaseError("its version is malformed")
    return int(version)


def _migrate(connection: sqlite3.Connection, path: Path) -> None:
    """Backs the store up, and brings its schema up to date in one transaction."""
    if not path.stat().st_size:
        connection.execute("PRAGMA auto_vacuum = FULL")  # so that erasing a session gives its space back
    with connection:
        connection.execute("BEGIN IMMEDIATE")
        version = _version(connection, path)  # another instance may have been quicker
        if 0 < version < len(MIGRATIONS):
            _back_up(path, unused_name(path, f"version-{version}"))
        try:
            for statement in itertools.chain.from_iterable(MIGRATIONS[version:]):
                connection.execute(statement)
        except sqlite3.Error as error:
            if version == 0:
                raise
            raise JobError(
                f"{path} cannot be brought up to date ({error}) and is left as it was. "
                "Free some space, or move it away to start afresh."
            ) from None
        connection.execute(f"PRAGMA user_version = {len(MIGRATIONS)}")


def _back_up(path: Path, copy: Path) -> None:
    _make_file(copy)
    try:
        with contextlib.closing(sqlite3.connect(path)) as source, contextlib.closing(sqlite3.connect(copy)) as target:
            source.backup(target)
    except sqlite3.Error:
        copy.unlink(missing_ok=True)
        raise


def unused_name(path: Path, label: str) -> Path:
    """Returns a path beside `path` that no file has yet, such as sessions.damaged.1.sqlite3."""
    names = (path.with_stem(f"{path.stem}.{label}.{number}") for number in itertools.count(1))
    return next(name for name in names if not name.exists())

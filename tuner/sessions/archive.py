"""A session as one file of JSON Lines: a title line, then `[kind, fields]` for each event."""

import codecs
import contextlib
import itertools
import math
import os
from dataclasses import dataclass
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from tuner.errors import InputError, JobError
from tuner.events import Event
from tuner.sessions import codec
from tuner.sessions.plausibility import Implausible, check_events
from tuner.sessions.store import Store, new_id

SUFFIX = ".gguf-session"
FORMAT_VERSION = 1
MAX_FILE_BYTES = 16 << 20
MAX_LINE_BYTES = 1 << 20
MAX_EVENTS = 45_000
MAX_VALUES = 400_000
MAX_EXPORTED_SAMPLES = 36_000  # an hour's; more would make a file that cannot be imported
_FORMAT = "GGUF Tuner session"
_AGAIN = "Export it again where it was tuned."


@dataclass(frozen=True)
class _Stamp:
    """All that every version's title line has."""

    format: str
    version: int


@dataclass(frozen=True)
class _Title(_Stamp):
    name: str
    created: datetime
    events: int


def is_session_file(path: str | os.PathLike[str]) -> bool:
    """By its ending, or by its first bytes if it was renamed."""
    path = Path(path).expanduser()
    with contextlib.suppress(OSError, ValueError):
        if path.is_file() and path.suffix.lower() != SUFFIX:
            with path.open("rb") as file:
                return f'"{_FORMAT}"'.encode() in file.read(64)
    return path.suffix.lower() == SUFFIX


def export_session(session_id: str, path: str | os.PathLike[str]) -> None:
    """The whole file or none. It replaces only another session file."""
    path, (entry, rows) = Path(path).expanduser(), Store().rows(session_id)
    rows = _thinned(rows)
    title = _Title(_FORMAT, FORMAT_VERSION, entry.name, datetime.fromisoformat(entry.created), len(rows))
    lines = [title, *((kind, msgspec.Raw(body)) for kind, body in rows)]
    partial = path.parent / f".{new_id()}.partial"
    try:
        if path.exists() and not is_session_file(path):
            raise InputError(f"{path} exists and is not a session file. Choose a name that ends in {SUFFIX}.")
        partial.write_bytes(msgspec.json.Encoder().encode_lines(lines))
        partial.replace(path)
    except OSError as error:
        with contextlib.suppress(OSError):
            partial.unlink()
        raise JobError(f"{path} cannot be written: {error.strerror}. Choose another place.") from None


def _thinned(rows: list[codec.Row]) -> list[codec.Row]:
    counters = {kind.__name__: itertools.count() for kind in codec.TELEMETRY}
    step = math.ceil(sum(kind in counters for kind, _ in rows) / MAX_EXPORTED_SAMPLES)
    return [(kind, body) for kind, body in rows if kind not in counters or next(counters[kind]) % step == 0]


def import_session(path: str | os.PathLike[str]) -> str:
    """Returns the new session's id. Nothing is stored unless all of the file is sound."""
    path = Path(path).expanduser()
    content = _read(path).removeprefix(codecs.BOM_UTF8).strip()
    title = _title(path, content.partition(b"\n")[0])
    try:
        events = _events(content, title.events)
        check_events(events)
    except Implausible as cause:
        raise InputError(f"{path} cannot be imported: {cause}. {_AGAIN}") from None
    return Store().add_imported(title.name, title.created.astimezone(UTC).isoformat(timespec="seconds"), events)


def _read(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not an ordinary file. Pick one that ends in {SUFFIX}.")
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from None


def _title(path: Path, line: bytes) -> _Title:
    with contextlib.suppress(*codec.UNREADABLE):
        stamp = msgspec.json.decode(line[:MAX_LINE_BYTES], type=_Stamp)
        if stamp.format == _FORMAT and stamp.version > FORMAT_VERSION:
            raise InputError(f"{path} was saved by a newer GGUF Tuner and is left untouched. Update the app.")
        title = msgspec.json.decode(line[:MAX_LINE_BYTES], type=_Title)
        if stamp.format == _FORMAT and stamp.version > 0 and 2000 <= title.created.year < 3000:
            return title
    raise InputError(f"{path} is not a session file, or was saved again by another program. {_AGAIN}")


def _events(content: bytes, expected: int) -> list[Event]:
    # Counting bytes costs next to nothing, and bounds the work of all that follows.
    for count, limit, what in (
        (len(content), MAX_FILE_BYTES, "bytes"),
        (content.count(b"\n"), MAX_EVENTS, "events"),
        (sum(map(content.count, (b",", b"[", b"{"))), MAX_VALUES, "values"),
    ):
        if count > limit:
            raise Implausible(f"it has more than the limit of {limit:,} {what}")
    read_line = msgspec.json.Decoder(tuple[str, msgspec.Raw]).decode
    events = []
    for number, line in enumerate(content.split(b"\n")[1:], 2):
        if len(line) > MAX_LINE_BYTES:
            raise Implausible(f"line {number} is longer than the limit of {MAX_LINE_BYTES:,} bytes")
        if not line.strip():
            continue
        try:
            kind, raw = read_line(line)
            event = codec.decode(kind, body := bytes(raw).decode())
            whole = codec.is_whole(event, body)
        except codec.UNREADABLE as error:
            raise Implausible(f"line {number} is damaged ({ascii(str(error))[1:-1][:120]})") from None
        if not (event and whole):
            raise Implausible(f"line {number} holds something that only a newer GGUF Tuner knows, so update this one")
        events.append(event)
    if len(events) != expected:
        raise Implausible(f"it holds {len(events):,} of its {expected:,} events")
    return events

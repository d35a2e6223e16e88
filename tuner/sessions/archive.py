"""A session as one file of JSON Lines: a title line, then `[kind, fields]` for each event."""

import codecs
import contextlib
import functools
import itertools
import math
import os
from collections.abc import Callable
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec

from tuner.core.errors import InputError, JobError
from tuner.core.files import save
from tuner.core.paths import AnyPath, user_path
from tuner.core.privacy import anonymiser, restorer, rewritten, texts_in
from tuner.events import Event, Started
from tuner.sessions import codec
from tuner.sessions.compatibility import model_change
from tuner.sessions.plausibility import Implausible, check_events
from tuner.sessions.store import Store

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
    anonymised: bool = False


def is_session_file(path: AnyPath) -> bool:
    """By its ending, or by its first bytes if it was renamed."""
    path = user_path(path)
    with contextlib.suppress(OSError, ValueError):
        if path.is_file() and path.suffix.lower() != SUFFIX:
            with path.open("rb") as file:
                return f'"{_FORMAT}"'.encode() in file.read(64)
    return path.suffix.lower() == SUFFIX


def export_session(session_id: str, path: AnyPath, *, keep_names: bool = False, force: bool = False) -> None:
    """Without the names of users and of other programs, unless `keep_names`.

    It replaces a file that GGUF Tuner did not write, or that was changed since, only with `force`.
    """
    entry, rows = Store().rows(session_id)
    name, rows = entry.name, _thinned(rows)
    try:
        lines = [(kind, msgspec.json.decode(body)) for kind, body in rows]
    except codec.UNREADABLE as error:
        raise JobError(f"Session {entry.id} is damaged ({error}), so it cannot be exported.") from None
    if not keep_names:
        name, lines = _anonymised(name, lines)
    title = _Title(_FORMAT, FORMAT_VERSION, name, datetime.fromisoformat(entry.created), len(lines), not keep_names)
    save(msgspec.json.Encoder().encode_lines([title, *lines]), path, force=force)


def _anonymised(name: str, lines: list[tuple[str, Any]]) -> tuple[str, list[tuple[str, Any]]]:
    hide = functools.cache(anonymiser({name, *texts_in(lines)}, numbered=True))  # every trial repeats the same words
    hidden = [(kind, rewritten(fields, hide)) for kind, fields in lines]
    for kind, fields in hidden:
        if kind == Started.__name__ and (command := fields["setup"]["options"].get("command")):
            command["folders"] = []  # where the user's script lies; the files that it names have full paths by now
    return hide(name), hidden


def _with_names_restored(events: list[Event]) -> list[Event]:
    """So that a session that comes back to its machine names its files again."""
    setup = next(event.setup for event in reversed(events) if isinstance(event, Started))

    def is_the_model(path: str) -> bool:
        return os.path.isfile(path) and not model_change(replace(setup.model, path=path))  # noqa: PTH113

    paths: list[tuple[str, Callable[[str], bool]]] = [(setup.model.path, is_the_model)]
    for text in dict.fromkeys(texts_in(msgspec.to_builtins(setup))):
        paths += [(path, os.path.exists) for path in text.split(",")]  # some flags take a list
    restore = functools.cache(restorer(paths))

    def restored(event: Event) -> Event:
        if isinstance(event, codec.TELEMETRY):
            return event
        return msgspec.convert(rewritten(msgspec.to_builtins(event), restore), type(event))

    return list(map(restored, events))


def _thinned(rows: list[codec.Row]) -> list[codec.Row]:
    counters = {kind.__name__: itertools.count() for kind in codec.TELEMETRY}
    step = math.ceil(sum(kind in counters for kind, _ in rows) / MAX_EXPORTED_SAMPLES)
    return [(kind, body) for kind, body in rows if kind not in counters or next(counters[kind]) % step == 0]


def import_session(path: AnyPath) -> str:
    """Returns the new session's id. Nothing is stored unless all of the file is sound."""
    path = user_path(path)
    content = _read(path).removeprefix(codecs.BOM_UTF8).strip()
    title = _title(path, content.partition(b"\n")[0])
    try:
        events = _events(content, title.events)
        check_events(events)
        if title.anonymised:
            events = _with_names_restored(events)
            check_events(events)  # what is stored is what was checked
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

"""A session as one file of JSON Lines: a title line, then `[kind, fields]` for each event."""

import codecs
import contextlib
import functools
import math
import os
from collections import Counter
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
MAX_EXPORTED_SAMPLES = 36_000  # about an hour of them; more would make a file that cannot be imported
_FORMAT = "GGUF Tuner session"
_AGAIN = "Export it again where it was tuned."
_FORMAT_WITHIN_BYTES = 64  # a title line begins with the format's name
_PLAUSIBLE_YEARS = range(2000, 3000)
_LONGEST_CAUSE = 120


@dataclass(frozen=True)
class _Signature:
    """The fields that the title line has in every version of the format."""

    format: str
    version: int


@dataclass(frozen=True)
class _Title(_Signature):
    """The first line of a session file."""

    name: str
    created: datetime
    events: int
    anonymised: bool = False


def is_session_file(path: AnyPath) -> bool:
    """Returns whether a file is a session file, going by its ending or, if it was renamed, by its first bytes."""
    path = user_path(path)
    if path.suffix.lower() == SUFFIX:
        return True
    with contextlib.suppress(OSError, ValueError):
        if path.is_file():
            with path.open("rb") as file:
                return f'"{_FORMAT}"'.encode() in file.read(_FORMAT_WITHIN_BYTES)
    return False


def export_session(session_id: str, path: AnyPath, *, keep_names: bool = False, force: bool = False) -> None:
    """Saves a stored session as one file, which `import_session` reads.

    Args:
        session_id: The session's id, or the start of it.
        path: The file to write. By custom, it ends in .gguf-session.
        keep_names: Leave in the names of users in paths, and the names of other programs.
        force: Replace the file even if GGUF Tuner did not write it, or it was changed since.

    Raises:
        InputError: There is no such session, or the file exists and `force` is needed.
        JobError: The session is damaged, or the file cannot be written.
    """
    entry, rows = Store().rows(session_id)
    name = entry.name
    try:
        lines = [(kind, msgspec.json.decode(body)) for kind, body in _thinned(rows)]
    except codec.UNREADABLE as error:
        raise JobError(f"Session {entry.id} is damaged ({error}), so it cannot be exported.") from None
    for command in _own_commands(lines):
        command.pop("file", None)  # A pasted unit or Compose file tells of much more than the server.
    if not keep_names:
        name, lines = _anonymised(name, lines)
    created = datetime.fromisoformat(entry.created)
    title = _Title(_FORMAT, FORMAT_VERSION, name, created, events=len(lines), anonymised=not keep_names)
    save(msgspec.json.Encoder().encode_lines([title, *lines]), path, force=force)


def _anonymised(name: str, lines: list[tuple[str, Any]]) -> tuple[str, list[tuple[str, Any]]]:
    """Returns the session's name and its lines without the names of users and of other programs."""
    # It is cached because every trial repeats the same words.
    hide = functools.cache(anonymiser({name, *texts_in(lines)}, numbered=True))
    hidden = [(kind, rewritten(fields, hide)) for kind, fields in lines]
    for command in _own_commands(hidden):
        # These say where the user's script lies. The files that it names have full paths by now.
        command["folders"] = []
    return hide(name), hidden


def _own_commands(lines: list[tuple[str, Any]]) -> list[dict[str, Any]]:
    """Returns the fields of the user's command in each start of the session."""
    commands = [fields["setup"]["options"].get("command") for kind, fields in lines if kind == Started.__name__]
    return [command for command in commands if command]


def _with_names_restored(events: list[Event]) -> list[Event]:
    """Fills in the user names with which the paths lead to files, for a session that is back on its own machine."""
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

    return [restored(event) for event in events]


def _thinned(rows: list[codec.Row]) -> list[codec.Row]:
    """Drops telemetry evenly until a file can hold it. Every other event is kept."""
    telemetry = [kind.__name__ for kind in codec.TELEMETRY]
    samples = sum(kind in telemetry for kind, _ in rows)
    step = math.ceil(samples / MAX_EXPORTED_SAMPLES)
    seen: Counter[str] = Counter()
    kept = []
    for kind, body in rows:
        if kind not in telemetry or seen[kind] % step == 0:
            kept.append((kind, body))
        seen[kind] += 1
    return kept


def import_session(path: AnyPath) -> str:
    """Adds the session in a file to the store. It starts no program, and stores nothing unless all of it is sound.

    Args:
        path: A file that `export_session` wrote.

    Returns:
        The id of the new session.

    Raises:
        InputError: The file cannot be read, is damaged, comes from a newer version, or holds something impossible.
    """
    path = user_path(path)
    content = _read(path).removeprefix(codecs.BOM_UTF8).strip()
    title = _parse_title(path, content.partition(b"\n")[0])
    try:
        _check_size(content)
        events = _parse_events(content, title.events)
        check_events(events)
        if title.anonymised:
            events = _with_names_restored(events)
            check_events(events)  # what is stored must be what was checked
    except Implausible as cause:
        raise InputError(f"{path} cannot be imported: {cause}. {_AGAIN}") from None
    created = title.created.astimezone(UTC).isoformat(timespec="seconds")
    return Store().add_imported(title.name, created, events)


def _read(path: Path) -> bytes:
    try:
        if path.exists() and not path.is_file():
            raise InputError(f"{path} is not an ordinary file. Pick one that ends in {SUFFIX}.")
        with path.open("rb") as file:
            return file.read(MAX_FILE_BYTES + 1)
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path and its permissions.") from None


def _parse_title(path: Path, line: bytes) -> _Title:
    line = line[:MAX_LINE_BYTES]
    with contextlib.suppress(*codec.UNREADABLE):
        signature = msgspec.json.decode(line, type=_Signature)
        if signature.format == _FORMAT and signature.version > FORMAT_VERSION:
            raise InputError(f"{path} was saved by a newer GGUF Tuner and is left untouched. Update the app.")
        title = msgspec.json.decode(line, type=_Title)
        if title.format == _FORMAT and title.version > 0 and title.created.year in _PLAUSIBLE_YEARS:
            return title
    raise InputError(f"{path} is not a session file, or was saved again by another program. {_AGAIN}")


def _check_size(content: bytes) -> None:
    """Refuses a file that is past a limit. Counting bytes costs next to nothing, and bounds the work of parsing."""
    values = content.count(b",") + content.count(b"[") + content.count(b"{")
    for count, limit, what in (
        (len(content), MAX_FILE_BYTES, "bytes"),
        (content.count(b"\n"), MAX_EVENTS, "events"),
        (values, MAX_VALUES, "values"),
    ):
        if count > limit:
            raise Implausible(f"it has more than the limit of {limit:,} {what}")


def _parse_events(content: bytes, expected: int) -> list[Event]:
    read_line = msgspec.json.Decoder(tuple[str, msgspec.Raw]).decode
    events = []
    for number, line in enumerate(content.split(b"\n")[1:], start=2):
        if len(line) > MAX_LINE_BYTES:
            raise Implausible(f"line {number} is longer than the limit of {MAX_LINE_BYTES:,} bytes")
        if not line.strip():
            continue
        try:
            kind, raw_body = read_line(line)
            body = bytes(raw_body).decode()
            event = codec.decode(kind, body)
            is_whole = codec.is_whole(event, body)
        except codec.UNREADABLE as error:
            cause = ascii(str(error))[1:-1]  # the error may quote the file, so it is escaped
            raise Implausible(f"line {number} is damaged ({cause[:_LONGEST_CAUSE]})") from None
        if event is None or not is_whole:
            raise Implausible(f"line {number} holds something that only a newer GGUF Tuner knows, so update this one")
        events.append(event)
    if len(events) != expected:
        raise Implausible(f"it holds {len(events):,} of its {expected:,} events")
    return events

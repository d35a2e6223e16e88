"""Events as the store and session files hold them: the name of the class, and its fields as JSON."""

import typing

import msgspec

from tuner.errors import InputError
from tuner.events import Event, Sampled, SpeedSeen

Row = tuple[str, str]
TELEMETRY = (Sampled, SpeedSeen)
_DECODERS = {kind.__name__: msgspec.json.Decoder(kind) for kind in typing.get_args(Event)}
UNREADABLE = (msgspec.DecodeError, RecursionError, UnicodeError, TypeError)


def encode(event: Event) -> Row:
    try:
        return type(event).__name__, msgspec.json.encode(event).decode()
    except UnicodeEncodeError:
        raise InputError("A path or flag is not valid UTF-8, so it cannot be saved. Rename it.") from None


def decode(kind: str, body: str) -> Event | None:
    """None for a kind that this version does not know. Fields that it does not know are passed over."""
    return _DECODERS[kind].decode(body) if kind in _DECODERS else None


def is_whole(event: Event | None, body: str) -> bool:
    """Whether decode() passed over nothing."""
    if event is None:
        return False
    known = msgspec.json.encode(event)
    return known == body.encode() or _holds(msgspec.json.decode(known), msgspec.json.decode(body))


def _holds(known: object, written: object) -> bool:
    if isinstance(known, dict) and isinstance(written, dict):
        return written.keys() <= known.keys() and all(map(_holds, map(known.get, written), written.values()))
    if isinstance(known, list) and isinstance(written, list):
        return all(map(_holds, known, written))
    return True

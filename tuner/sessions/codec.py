"""Events as the store and session files hold them: the name of the class, and its fields as JSON."""

import typing
from dataclasses import replace
from typing import Any

import msgspec

from tuner.core.errors import InputError
from tuner.core.knobs import FIRST_KNOBS
from tuner.core.options import Options
from tuner.events import Event, Sampled, SpeedSeen, Started
from tuner.records.setup import Setup

Row = tuple[str, str]  # an event's kind and its body
TELEMETRY = (Sampled, SpeedSeen)
UNREADABLE = (msgspec.DecodeError, RecursionError, UnicodeError, TypeError)  # what decoding a damaged row can raise
# Decoding is not strict, since the first release stored a count as a program gave it, such as 2048.0.
_DECODERS = {kind.__name__: msgspec.json.Decoder(kind, strict=False) for kind in typing.get_args(Event)}
_ESSENTIAL_OPTIONS = ("model", "command", "fixed_flags")


def encode(event: Event) -> Row:
    try:
        return type(event).__name__, msgspec.json.encode(event).decode()
    except UnicodeEncodeError:
        raise InputError("A path or flag is not valid UTF-8, so it cannot be saved. Rename it.") from None


def decode(kind: str, body: str) -> Event | None:
    """Returns the event, or None if this version does not know its kind. Unknown fields are passed over."""
    if kind == Started.__name__:
        return _decode_start(body)
    return _DECODERS[kind].decode(body) if kind in _DECODERS else None


def is_whole(event: Event | None, body: str) -> bool:
    """Returns whether `event`, which decode() made of `body`, holds all that was written there."""
    if event is None:
        return False
    known = msgspec.json.encode(event)
    return known == body.encode() or _has_every_key(msgspec.json.decode(known), msgspec.json.decode(body))


def _has_every_key(known: object, written: object) -> bool:
    if isinstance(known, dict) and isinstance(written, dict):
        return all(key in known and _has_every_key(known[key], value) for key, value in written.items())
    if isinstance(known, list) and isinstance(written, list):
        return all(map(_has_every_key, known, written))
    return True


def _decode_start(body: str) -> Started:
    fields = msgspec.json.decode(body)
    try:
        fields["setup"].setdefault("knobs", FIRST_KNOBS)
        is_of_first_release = "config_flags" not in fields["setup"]
        if is_of_first_release:
            _repair_unchecked_values(fields["setup"])
    except (KeyError, AttributeError, ValueError, OverflowError):
        raise msgspec.ValidationError("The set-up is incomplete") from None
    started = msgspec.convert(fields, Started, strict=False)
    if is_of_first_release:
        return replace(started, setup=_with_implied_options(started.setup))
    return started


def _repair_unchecked_values(setup: dict[str, Any]) -> None:
    """Mends the fields of a set-up from the first release, which stored options without checking their types.

    An option that cannot be read is dropped: it either had no effect, or is known from the rest of the set-up.
    """
    setup["reserve_mib"] = [round(mib) for mib in setup["reserve_mib"]]
    setup["workload"]["ctx"] = int(setup["workload"]["ctx"])
    options = setup["options"]
    for name, value in list(options.items()):
        try:
            msgspec.convert({"model": "", name: value}, Options, strict=False)
        except msgspec.ValidationError:
            if name not in _ESSENTIAL_OPTIONS:
                del options[name]


def _with_implied_options(setup: Setup) -> Setup:
    """Spells out what the first release did unasked, so that its session resumes as it began.

    That is at the same context and number of users, and on the CPU if its engine saw no GPU.
    """
    options = setup.options
    if options.command:
        options = replace(options, ctx=setup.workload.ctx, users=setup.workload.users)
    if setup.machine.gpus and not setup.engine.devices:
        options = replace(options, cpu_only=True)
    return replace(setup, options=options)

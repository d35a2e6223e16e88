"""Events as the store and session files hold them: the name of the class, and its fields as JSON."""

import typing
from dataclasses import replace
from typing import Any

import msgspec

from tuner.core.errors import InputError
from tuner.core.knobs import FIRST_KNOBS
from tuner.core.options import Options
from tuner.events import Event, Sampled, SpeedSeen, Started

Row = tuple[str, str]
TELEMETRY = (Sampled, SpeedSeen)
# Not strict, since the first version stored a count as a program gave it, such as 2048.0.
_DECODERS = {kind.__name__: msgspec.json.Decoder(kind, strict=False) for kind in typing.get_args(Event)}
UNREADABLE = (msgspec.DecodeError, RecursionError, UnicodeError, TypeError)


def encode(event: Event) -> Row:
    try:
        return type(event).__name__, msgspec.json.encode(event).decode()
    except UnicodeEncodeError:
        raise InputError("A path or flag is not valid UTF-8, so it cannot be saved. Rename it.") from None


def decode(kind: str, body: str) -> Event | None:
    """None for a kind that this version does not know. Fields that it does not know are passed over."""
    if kind == Started.__name__:
        return _decode_start(body)
    return _DECODERS[kind].decode(body) if kind in _DECODERS else None


def _decode_start(body: str) -> Started:
    fields = msgspec.json.decode(body)
    try:
        is_of_first_version = "config_flags" not in fields["setup"]
        fields["setup"].setdefault("knobs", FIRST_KNOBS)
        if is_of_first_version:
            _repair(fields["setup"])
    except (KeyError, AttributeError, ValueError, OverflowError):
        raise msgspec.ValidationError("The set-up is incomplete") from None
    started = msgspec.convert(fields, Started, strict=False)
    if not is_of_first_version:
        return started
    # A resumed session must go on as it began: at that context, and on the CPU if its engine saw no GPU.
    setup, options = started.setup, started.setup.options
    if options.command:
        options = replace(options, ctx=setup.workload.ctx, users=setup.workload.users)
    if setup.machine.gpus and not setup.engine.devices:
        options = replace(options, cpu_only=True)
    return replace(started, setup=replace(setup, options=options))


def _repair(setup: dict[str, Any]) -> None:
    """The first version stored options unchecked. One that cannot be read had no effect, or is known from the rest."""
    workload, options = setup["workload"], setup["options"]
    setup["reserve_mib"] = [round(mib) for mib in setup["reserve_mib"]]
    workload["ctx"] = int(workload["ctx"])
    for name, value in list(options.items()):
        try:
            msgspec.convert({"model": "", name: value}, Options, strict=False)
        except msgspec.ValidationError:
            if name not in ("model", "command", "fixed_flags"):
                del options[name]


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

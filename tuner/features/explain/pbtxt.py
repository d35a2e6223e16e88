"""Protobuf's text format, without a schema. Every field is a list, since any may be repeated."""

import re
from collections.abc import Iterator
from typing import Any

Message = dict[str, list[Any]]  # of text and of messages

_TOKEN = re.compile(r"""#[^\n]*+|"(?:[^"\\\n]|\\.)*+"?|'(?:[^'\\\n]|\\.)*+'?|[\w.$+-]++|[{}\[\]<>]""")
_CLOSERS = {"{": "}", "<": ">", "[": "]"}
_DEEPEST = 20


def read_message(text: str) -> Message:
    """Lenient, since people paste parts. Colons, commas and quotes count for nothing, so JSON reads the same."""
    tokens = (token for found in _TOKEN.finditer(text) if not (token := found[0]).startswith("#"))
    return _message(tokens, 0)


def _message(tokens: Iterator[str], depth: int) -> Message:
    message: Message = {}
    for token in tokens:
        if token in ("}", ">") and depth:
            break
        if token not in "{}<>[]":
            message.setdefault(token.strip("\"'"), []).extend(_values(next(tokens, ""), tokens, depth + 1))
    return message


def _values(token: str, tokens: Iterator[str], depth: int) -> list[Any]:
    if token not in _CLOSERS or depth > _DEEPEST:
        return [token.strip("\"'")]
    if token != "[":
        return [_message(tokens, depth)]
    values = []
    for each in tokens:
        if each == "]":
            break
        values += _values(each, tokens, depth + 1)
    return values

"""Reads protobuf's text format without a schema."""

import re
from collections.abc import Iterator
from typing import Any

# Every field is a list, since any may be repeated. Its values are texts and further messages.
Message = dict[str, list[Any]]

_COMMENT = r"#[^\n]*+"
_DOUBLE_QUOTED = r'"(?:[^"\\\n]|\\.)*+"?'
_SINGLE_QUOTED = r"'(?:[^'\\\n]|\\.)*+'?"
_WORD = r"[\w.$+-]++"
_BRACKET = r"[{}\[\]<>]"
_TOKEN = re.compile("|".join([_COMMENT, _DOUBLE_QUOTED, _SINGLE_QUOTED, _WORD, _BRACKET]))
_OPENERS = ("{", "<", "[")
_CLOSERS = ("}", ">", "]")
_MOST_NESTING = 20


def read_message(text: str) -> Message:
    """Reads leniently, since people paste parts. Colons, commas and quotes count for nothing, so JSON reads alike."""
    tokens = (match[0] for match in _TOKEN.finditer(text) if not match[0].startswith("#"))
    return _read_fields(tokens, 0)


def _read_fields(tokens: Iterator[str], depth: int) -> Message:
    message: Message = {}
    for token in tokens:
        if token in ("}", ">") and depth > 0:
            break
        if token not in _OPENERS and token not in _CLOSERS:
            values = _read_values(next(tokens, ""), tokens, depth + 1)
            message.setdefault(_unquoted(token), []).extend(values)
    return message


def _read_values(first_token: str, tokens: Iterator[str], depth: int) -> list[Any]:
    """Reads one text, one message, or a list of those."""
    if first_token not in _OPENERS or depth > _MOST_NESTING:
        return [_unquoted(first_token)]
    if first_token != "[":
        return [_read_fields(tokens, depth)]
    values = []
    for token in tokens:
        if token == "]":
            break
        values += _read_values(token, tokens, depth + 1)
    return values


def _unquoted(token: str) -> str:
    return token.strip("\"'")

"""Finds where a bracket or a quote closes, in any of the shells."""

import re

from tuner.llamacpp.pasted.reading import Reading

LONGEST_BRACKET = 20_000  # characters

_LONGEST_COMMENT = 500
_SPECIAL_CHARACTER = re.compile(r"""[(){}\[\]"'\\`#]""")
_CLOSERS = {"(": ")", "{": "}", "[": "]", '"': '"', "'": "'"}


def end_of_bracket(text: str, start: int, escape: str, reading: Reading) -> int | None:
    """Returns the index just past the partner of the bracket or quote at `start`, or None if it has none."""
    expected: list[str] = []  # the closers that are still to come, the innermost last
    at = start
    while found := _SPECIAL_CHARACTER.search(text, at, start + LONGEST_BRACKET):
        char = found[0]
        previous = text[found.start() - 1 : found.start()]
        at = found.end()
        innermost = expected[-1] if expected else ""
        if char == innermost:
            expected.pop()
            if not expected:
                return at
        elif innermost == "'":
            continue
        elif char == escape:
            at += 1
        elif innermost == '"':
            if previous == "$" and char in "({":
                expected.append(_CLOSERS[char])
        elif char == "#" and previous.isspace() and "\n" in text[at : at + _LONGEST_COMMENT]:
            at = text.index("\n", at)
        elif char in "\"'({" or (char == "[" and not expected):
            expected.append(_CLOSERS[char])
    reading.spend(min(LONGEST_BRACKET, len(text) - start))
    return None

"""A log as patterns see it.

Time is bounded by form: every pattern starts with a word and repeats nothing without an upper limit.
"""

import functools
import json
import re
from collections.abc import Iterator
from dataclasses import dataclass

from tuner.core.text import tidy

_LONGEST_LINE = 1000  # longer ones hold prompts and templates
_PLACEHOLDERS = {
    " ": r"\s",  # PowerShell wraps long lines between words
    "<int>": r"(\d{1,12})",
    "<number>": r"(\d{1,12}(?:[.,]\d{1,9})?)",  # C's printf follows the locale
}
_SPELLED_COLOUR = re.compile(r"(?:\\033|\\x1b|\\u001b|\\e|#033|\^\[|←|␛)?\[\d{1,3}(?:;\d{1,3}){0,5}m")


@dataclass(frozen=True)
class Log:
    """In a pattern, <int> and <number> stand for groups."""

    text: str

    def find(self, pattern: str) -> re.Match[str] | None:
        return _compiled(pattern).search(self.text)

    def each(self, pattern: str) -> Iterator[re.Match[str]]:
        return _compiled(pattern).finditer(self.text)

    def has(self, *patterns: str) -> bool:
        return any(map(self.find, patterns))

    def word(self, *patterns: str) -> str | None:
        """The first group of the first pattern that is found."""
        return next((found[1] for found in map(self.find, patterns) if found), None)

    def integer(self, *patterns: str) -> int | None:
        word = self.word(*patterns)
        return None if word is None else int(word)

    def number(self, *patterns: str) -> float | None:
        word = self.word(*patterns)
        return None if word is None else decimal(word)

    def mib(self, *patterns: str) -> float | None:
        """Each pattern is followed by a size and its unit."""
        for pattern in patterns:
            if found := self.find(pattern + " ?<number> ?([KMGT]i?B|bytes)"):
                return decimal(found[1]) * 1024.0 ** ("bKMGT".index(found[2][0]) - 2)
        return None

    def lines_with(self, *words: str) -> list[str]:
        return [line for line in self.text.split("\n") if any(map(line.__contains__, words))]


def as_log(text: str) -> Log:
    """Single spaces, no empty lines, and messages taken out of the JSON that llama-server or Docker put round them."""
    lines = (line for whole in text.split("\n") if whole for line in _message(whole).split("\n"))
    spaced = (" ".join(line.split())[:_LONGEST_LINE] for line in lines)
    return Log(_SPELLED_COLOUR.sub("", "\n".join(filter(None, spaced))))


def decimal(word: str) -> float:
    return float(word.replace(",", "."))


def json_object(text: str) -> dict[str, object]:
    """Empty for anything else."""
    try:
        value = json.loads(text)
    except (ValueError, RecursionError):
        return {}
    return value if isinstance(value, dict) else {}


def _message(line: str) -> str:
    if not (line.startswith('{"') and ('"log"' in line or '"MESSAGE"' in line)):
        return line
    record = json_object(line)
    message = next((record[key] for key in ("msg", "log", "MESSAGE") if key in record), None)
    return tidy(message) if isinstance(message, str) else line


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    for placeholder, meaning in _PLACEHOLDERS.items():
        pattern = pattern.replace(placeholder, meaning)
    return re.compile(pattern, re.ASCII)

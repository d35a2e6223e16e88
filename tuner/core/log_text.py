"""Searches a server's log with short patterns.

A pattern is a regular expression with three additions: `<int>` and `<number>` each stand for a group that captures
one, and a space stands for any padding or line break. To keep a search linear in the length of the log, start each
pattern with a word and give every repetition an upper limit.
"""

import functools
import re
from collections.abc import Iterator
from dataclasses import dataclass

_PLACEHOLDERS = {
    " ": r"(?:\s{1,80})",  # llama.cpp pads its columns, and PowerShell wraps long lines between words
    "<int>": r"(\d{1,12})",
    "<number>": r"(\d{1,12}(?:[.,]\d{1,9})?)",  # C's printf follows the locale
}
_MIB_BY_INITIAL = {"b": 1024.0**-2, "K": 1024.0**-1, "M": 1.0, "G": 1024.0, "T": 1024.0**2}


@dataclass(frozen=True)
class LogText:
    """A log, or a part of one. A method that takes several patterns uses the first of them that is found."""

    text: str

    def find(self, *patterns: str) -> re.Match[str] | None:
        for pattern in patterns:
            if match := _compiled(pattern).search(self.text):
                return match
        return None

    def find_all(self, pattern: str) -> Iterator[re.Match[str]]:
        return _compiled(pattern).finditer(self.text)

    def has(self, *patterns: str) -> bool:
        return self.find(*patterns) is not None

    def count(self, pattern: str) -> int:
        return sum(1 for _ in self.find_all(pattern))

    def word(self, *patterns: str) -> str | None:
        """Returns the pattern's first group."""
        match = self.find(*patterns)
        return match[1] if match else None

    def integer(self, *patterns: str) -> int | None:
        word = self.word(*patterns)
        return None if word is None else int(word)

    def number(self, *patterns: str) -> float | None:
        word = self.word(*patterns)
        return None if word is None else parse_decimal(word)

    def mib(self, *patterns: str) -> float | None:
        """Returns the size that follows the pattern, in MiB whatever unit it is written in."""
        match = self.find(*(f"{pattern} ?<number> ?([KMGT]i?B|bytes)" for pattern in patterns))
        if not match:
            return None
        number, unit = match.groups()
        return parse_decimal(number) * _MIB_BY_INITIAL[unit[0]]

    def lines_with(self, *words: str) -> list[str]:
        """Returns the lines that contain any of these words, which are plain text and not patterns."""
        return [line for line in self.text.split("\n") if contains_any(line, words)]


def contains_any(text: str, words: tuple[str, ...]) -> bool:
    return any(word in text for word in words)


def parse_decimal(word: str) -> float:
    """Reads a number with a decimal point or a decimal comma."""
    return float(word.replace(",", "."))


@functools.cache
def _compiled(pattern: str) -> re.Pattern[str]:
    for placeholder, meaning in _PLACEHOLDERS.items():
        pattern = pattern.replace(placeholder, meaning)
    return re.compile(pattern, re.ASCII)

"""What is known at each point of a pasted text: its variables, and which values it leaves open."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tuner.core.errors import InputError
from tuner.core.text import read_text
from tuner.llamacpp.shells import Shell

MOST_EXPANDED = 1_000_000  # characters, since variables can double each other, and functions can call each other
FOLDER = "PWD"  # the working folder is kept as a variable, so that branches treat it like any other
SECRET_NAME = re.compile(r"key|token(?!s|i)|secret|passw|auth|bearer|credential", re.IGNORECASE)
_LARGEST_FILE_BYTES = 100_000
_ABSOLUTE = re.compile(r"[/\\~]|[A-Za-z]:|\$\{?HOME\b|%USERPROFILE%|\$env:", re.IGNORECASE)
_TESTED_NAME = re.compile(r"(?:[$%!]\{?(?:env:)?|defined +|-v +|env:\\?)(\w+)", re.IGNORECASE)
_POSITIONAL = re.compile(r"\$\{?[1-9]\}?|%~?[a-z]*[1-9]|\$args\[\d\]")
_BRACKET_OR_QUOTE = re.compile(r"""[(){}\[\]"'\\`#]""")
_PARTNERS = {"(": ")", "{": "}", "[": "]"}


class Array(list[str]):
    """A variable's words. A plain list stands for one string."""


@dataclass
class Scope:
    """The state of a script along one path through its branches."""

    variables: dict[str, list[str]] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)
    unread_files: tuple[str, ...] = ()  # files of variables that were loaded, but that we could not look into
    decider: str = ""  # the last condition on this path that could have gone either way
    started: frozenset[int] = frozenset()  # the launches on this path, by number

    def copy(self) -> "Scope":
        return replace(self, variables=dict(self.variables), exported=set(self.exported))

    def text(self, name: str) -> str:
        return " ".join(self.variables.get(name, ()))

    def environment(self) -> dict[str, str]:
        return {name.removeprefix("ENV:"): self.text(name) for name in self.variables if name in self.exported}


@dataclass
class Reading:
    # None while the text is only explained. For tuning, it is the text's folder, and this machine is looked at.
    folder: str | None = None
    scope: Scope = field(default_factory=Scope)
    unknown: set[str] = field(default_factory=set)  # what stands in the words for a value that is not known
    outside: set[str] = field(default_factory=set)  # those that are variables or arguments which the text never sets
    deciders: dict[str, str] = field(default_factory=dict)  # for those that only running could settle, the line
    unset_is_default: bool = False  # while a condition is read; see gives_default()
    broken_lines: set[str] = field(default_factory=set)  # the causes for which a real shell would stop early
    expanded: int = 0

    def spend(self, characters: int) -> None:
        self.expanded += characters
        if self.expanded > MOST_EXPANDED:
            raise InputError(f"The script expands to over {MOST_EXPANDED:,} characters. Paste less.")

    def as_unknown(self, written: str) -> list[str]:
        self.unknown.add(written)
        return [written]

    def as_undecided(self, name: str, line: str) -> str:
        """What stands for a value that `line` decides when the script runs."""
        marker = f"\u2039{name.removeprefix('ENV:')}\u203a"
        self.unknown.add(marker)
        self.deciders[marker] = line
        return marker

    def value_of(self, key: str, written: str) -> list[str]:
        if key in self.scope.variables:
            values = self.scope.variables[key]
            self.spend(sum(map(len, values)) + len(values))
            return values
        name = key.removeprefix("ENV:")
        if name in (FOLDER, "CD"):
            return [self.scope.text(FOLDER) or "."]
        if name in ("HOME", "USERPROFILE"):
            return [written if self.folder is None else os.path.expanduser("~")]  # noqa: PTH111 (never raises)
        if name == "NUMBER_OF_PROCESSORS":
            return self.cpu_count(written)
        if name in ("USER", "USERNAME", "APPDATA", "LOCALAPPDATA") and self.folder is not None and name in os.environ:
            return [os.environ[name]]
        for path in self.scope.unread_files:
            if not self.is_known(path):  # we cannot even tell whether that file is there, so no default is safe
                return [self.as_undecided(name, f"source {path}")]
        self.outside.add(written)
        return self.as_unknown(written)

    def cpu_count(self, written: str) -> list[str]:
        return self.as_unknown(written) if self.folder is None else [str(os.cpu_count() or 1)]

    def script_path(self, separator: str = "/") -> str:
        """Only its folder is known, which is all that launchers ask of it."""
        return f"{self.folder or '.'}{separator}script"

    def is_known(self, text: str) -> bool:
        self.spend(len(self.unknown))
        return not any(written in text for written in self.unknown)

    def is_unset(self, text: str) -> bool:
        """Where a default is given, the script is read as if started with no arguments and no variables of its own."""
        return not text or text in self.outside

    def is_empty(self, text: str) -> bool | None:
        """For a condition. None if it cannot be known."""
        if text in self.outside:
            return True if self.unset_is_default or _POSITIONAL.fullmatch(text) else None
        rest = text
        for written in sorted(self.unknown, key=len, reverse=True):
            rest = rest.replace(written, "")
        self.spend(len(self.unknown))
        if rest:
            return False
        return None if text else True

    def are_equal(self, left: str, right: str) -> bool | None:
        if not left or not right:
            return self.is_empty(left or right)
        return left == right if self.is_known(f"{left} {right}") else None

    def load(self, path: str) -> str | None:
        """The text of a file that the pasted text names. None unless it is to be tuned and the file is here."""
        if self.folder is None or not self.is_known(path):
            return None
        file = Path(self.folder, os.path.expanduser(joined(self.scope.text(FOLDER), path)))  # noqa: PTH111
        if not os.path.isfile(file):  # noqa: PTH113 (False for any path that cannot be looked at)
            return None
        try:
            text = read_text(str(file.absolute()), _LARGEST_FILE_BYTES)
        except InputError:
            return None
        self.spend(len(text))
        return text

    def hide_secrets(self, before: Scope) -> None:
        """Forgets the secrets that a file has set, so that no flag can carry one into a saved session."""
        for name, value in self.scope.variables.items():
            if SECRET_NAME.search(name) and any(value) and value != before.variables.get(name):
                self.scope.variables[name] = self.as_unknown(f"${name}")


def key_of(name: str, shell: Shell) -> str:
    return name if shell == "bash" else name.upper()


def gives_default(condition: str, statement: str) -> bool:
    """Whether the statement sets or uses the variable that it tests, as in `[ -z "$CTX" ] && CTX=4096`.

    That is a default written out. Any other variable from outside is a switch, and we cannot know its position.
    """
    for name in _TESTED_NAME.findall(condition)[:9]:
        mention = re.compile(rf"(?<![\w-]){name}\b", re.IGNORECASE)
        if len(mention.findall(statement)) > len(mention.findall(condition)):
            return True
    return False


def negated(truth: bool | None) -> bool | None:
    return None if truth is None else not truth


def all_hold(truths: Sequence[bool | None]) -> bool | None:
    if False in truths:
        return False
    return None if None in truths else True


def any_holds(truths: Sequence[bool | None]) -> bool | None:
    return negated(all_hold([negated(truth) for truth in truths]))


def is_absolute(path: str) -> bool:
    return bool(_ABSOLUTE.match(path))


def joined(folder: str, path: str) -> str:
    if not folder or is_absolute(path):
        return path
    return folder if path == "." else f"{folder.rstrip('/')}/{path.removeprefix('./')}"


def split_path(path: str) -> tuple[str, str]:
    """Its folder and its name, with either kind of slash."""
    found = re.fullmatch(r"(?:(.*)([/\\]))?([^/\\]*)", path.rstrip("/\\"), re.DOTALL)
    assert found
    folder, slash, name = found.groups()
    if name in (".", ".."):
        return (f"{path}/.." if name == ".." else path.rstrip("/\\") + "."), name
    return folder or slash or ".", name


def closing(text: str, start: int, escape: str, reading: Reading) -> int | None:
    """The index just past the partner of the bracket or quote at `start`."""
    expected: list[str] = []
    at = start
    while found := _BRACKET_OR_QUOTE.search(text, at, start + 20_000):
        char, before, at = found[0], text[found.start() - 1 : found.start()], found.end()
        inside = expected[-1] if expected else ""
        if char == inside:
            expected.pop()
            if not expected:
                return at
        elif inside == "'":
            continue
        elif char == escape:
            at += 1
        elif inside == '"':
            if before == "$" and char in "({":
                expected.append(_PARTNERS[char])
        elif char == "#" and before.isspace() and "\n" in text[at : at + 500]:
            at = text.index("\n", at)
        elif char in "\"'({" or (char == "[" and not expected):
            expected.append(_PARTNERS.get(char, char))
    reading.spend(min(20_000, len(text) - start))
    return None

"""What is known at each point of a pasted text: its variables, and which values it leaves open.

A value that is not known stays in the words as a placeholder. There are two kinds:
- An unknown one is something that the text does not define, such as $MODEL or $(hostname). It stays as it is written.
- An undecided one depends on a branch that only running the script would choose. It is a name in angle quotes.
"""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

from tuner.core.errors import InputError
from tuner.core.options import FileFormat
from tuner.core.text import read_text
from tuner.llamacpp.pasted.paths import joined

FOLDER = "PWD"  # the working folder is kept as a variable, so that branches treat it like any other
ARGUMENTS = "@"  # so are the arguments of the script or function, where they are known
UNDECIDED_START = "\u2039"
SECRET_NAME = re.compile(r"key|token(?!s|i)|secret|passw|auth|bearer|credential", re.IGNORECASE)

_MOST_EFFORT = 1_000_000
_LARGEST_FILE_BYTES = 100_000
_ACCOUNT_VARIABLES = ("USER", "USERNAME", "APPDATA", "LOCALAPPDATA")
_POSITIONAL_ARGUMENT = re.compile(r"\$\{?[1-9]\}?|%~?[a-z]*[1-9]|\$args\[\d\]")
_TESTED_NAME = re.compile(r"(?:[$%!]\{?(?:env:)?|defined +|-v +|env:\\?)(\w+)", re.IGNORECASE)
_MOST_TESTED_NAMES = 9
_HOLDS_FLAGS = re.compile(r"(^|\s)--?[A-Za-z]")


class Array(list[str]):
    """The value of a variable that holds several words. A plain list stands for one string."""


@dataclass
class Scope:
    """The state of a script along one path through its branches."""

    variables: dict[str, list[str]] = field(default_factory=dict)
    exported: set[str] = field(default_factory=set)
    unread_files: tuple[str, ...] = ()  # files of variables that were loaded, but that we could not look into
    open_condition: str = ""  # the last condition on this path that could have gone either way
    started: frozenset[int] = frozenset()  # the launches on this path, by number

    def copy(self) -> "Scope":
        return replace(self, variables=dict(self.variables), exported=set(self.exported))

    def text(self, name: str) -> str:
        """Returns a variable's value as one string, which is empty if it is not set."""
        return " ".join(self.variables.get(name, ()))

    def arguments(self) -> list[str]:
        return self.variables.get(ARGUMENTS, [])

    def environment(self) -> dict[str, str]:
        """Returns the variables that a program started here would get."""
        return {name.removeprefix("ENV:"): self.text(name) for name in self.variables if name in self.exported}

    def export_unless_empty(self, name: str) -> None:
        """On Windows, giving an environment variable an empty value removes it."""
        if self.text(name):
            self.exported.add(name)
        else:
            self.exported.discard(name)


@dataclass
class Reading:
    """The state of one pass over a pasted text."""

    # This is None while the text is only explained. For tuning it is the text's folder, and this machine is looked at.
    folder: str | None = None
    scope: Scope = field(default_factory=Scope)
    placeholders: set[str] = field(default_factory=set)  # of both kinds
    never_set: set[str] = field(default_factory=set)  # the placeholders for variables that the text does not set
    undecided: dict[str, str] = field(default_factory=dict)  # each undecided placeholder, and the line that decides it
    unset_is_default: bool = False  # true while a condition is read for which gives_default() holds
    broken_lines: set[str] = field(default_factory=set)  # the causes for which a real shell would stop a command early
    effort: int = 0
    file: tuple[FileFormat, str] | None = None  # the text, if it may be a unit or a Compose file

    def spend(self, characters: int) -> None:
        """Counts work against a limit, because variables can double each other and functions can call each other."""
        self.effort += characters
        if self.effort > _MOST_EFFORT:
            raise InputError(f"The script expands to over {_MOST_EFFORT:,} characters. Paste less.")

    def as_unknown(self, written: str) -> str:
        """Records the text as a placeholder for a value that is not known, and returns it."""
        self.placeholders.add(written)
        return written

    def as_undecided(self, name: str, line: str) -> str:
        """Returns a placeholder for a value that `line` decides when the script runs."""
        placeholder = f"{UNDECIDED_START}{name.removeprefix('ENV:')}\u203a"
        self.placeholders.add(placeholder)
        self.undecided[placeholder] = line
        return placeholder

    def merge(self, scopes: Sequence[Scope], condition: str) -> Scope | None:
        """Goes on with one scope for several paths. A variable on which they differ is decided by the condition."""
        if not scopes:
            return None
        first, *others = scopes
        merged = first.copy()
        names: dict[str, list[str]] = {}
        for scope in others:
            merged.exported |= scope.exported
            merged.started |= scope.started
            merged.unread_files = tuple(dict.fromkeys(merged.unread_files + scope.unread_files))
            names |= first.variables | scope.variables
        for name in names:
            values = [scope.variables.get(name, []) for scope in scopes]
            if any(value != values[0] for value in values):
                merged.variables[name] = self._undecided_value(name, values, condition)
        self.scope = merged
        return merged

    def _undecided_value(self, name: str, values: list[list[str]], condition: str) -> list[str]:
        """The flags that all branches agree on stay, so that the rest of the command can still be explained."""
        placeholder = self.as_undecided(name, condition)
        if any(isinstance(value, Array) for value in values):
            return Array([*_shared_start(values), placeholder])
        shared = " ".join(_shared_start([" ".join(value).split(" ") for value in values]))
        return [f"{shared} {placeholder}" if _HOLDS_FLAGS.search(shared) else placeholder]

    def value_of(self, key: str, written: str) -> list[str]:
        """Returns a variable's value. If that is not known, the reference stays as it is `written`."""
        if key in self.scope.variables:
            values = self.scope.variables[key]
            self.spend(sum(len(value) + 1 for value in values))
            return values
        name = key.removeprefix("ENV:")
        if name in (FOLDER, "CD"):
            return [self.scope.text(FOLDER) or "."]
        if name in ("HOME", "USERPROFILE"):
            return [written if self.folder is None else os.path.expanduser("~")]  # noqa: PTH111 (never raises)
        if name == "NUMBER_OF_PROCESSORS":
            return [self.cpu_count(written)]
        if name in _ACCOUNT_VARIABLES and self.folder is not None and name in os.environ:
            return [os.environ[name]]
        for path in self.scope.unread_files:
            if not self.is_known(path):  # we cannot even tell whether that file is there, so no default is safe
                return [self.as_undecided(name, f"source {path}")]
        self.never_set.add(written)
        return [self.as_unknown(written)]

    def argument(self, number: str, written: str) -> list[str]:
        """Returns the value of a numbered argument, such as $1."""
        if ARGUMENTS not in self.scope.variables:
            return self.value_of(number, written)
        index = int(number) - 1
        return self.scope.arguments()[index : index + 1] or [""]

    def cpu_count(self, written: str) -> str:
        if self.folder is None:
            return self.as_unknown(written)
        return str(os.cpu_count() or 1)

    def script_path(self, separator: str = "/") -> str:
        """Returns a path for the script itself. Only its folder is true, which is all that launchers ask of it."""
        return f"{self.folder or '.'}{separator}script"

    def is_known(self, text: str) -> bool:
        """Returns whether the text holds no placeholder."""
        self.spend(len(self.placeholders))
        return not any(placeholder in text for placeholder in self.placeholders)

    def is_unset(self, text: str) -> bool:
        """Returns whether a default applies. A script is read as if started with no arguments and no variables."""
        return not text or text in self.never_set

    def is_empty(self, text: str) -> bool | None:
        """Returns whether a condition would find the text empty, or None if that cannot be known."""
        if not text:
            return True
        if text in self.never_set:
            return True if self.unset_is_default or _POSITIONAL_ARGUMENT.fullmatch(text) else None
        self.spend(len(self.placeholders))
        known_part = text
        for placeholder in sorted(self.placeholders, key=len, reverse=True):
            known_part = known_part.replace(placeholder, "")
        return False if known_part else None

    def are_equal(self, left: str, right: str) -> bool | None:
        """Returns None if that cannot be known."""
        if not left or not right:
            return self.is_empty(left or right)
        return left == right if self.is_known(f"{left} {right}") else None

    def load(self, path: str) -> str | None:
        """Returns the text of a file that the pasted text names, if that is to be tuned and the file is here."""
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
                self.scope.variables[name] = [self.as_unknown(f"${name}")]


def gives_default(condition: str, statement: str) -> bool:
    """Returns whether the statement sets or uses the variable that it tests, as in `[ -z "$CTX" ] && CTX=4096`.

    That is a default written out. Any other variable from outside is a switch, and we cannot know its position.
    """
    for name in _TESTED_NAME.findall(condition)[:_MOST_TESTED_NAMES]:
        mention = re.compile(rf"(?<![\w-]){name}\b", re.IGNORECASE)
        if len(mention.findall(statement)) > len(mention.findall(condition)):
            return True
    return False


def _shared_start(lists: list[list[str]]) -> list[str]:
    """Returns the words that all the lists start with."""
    shared = []
    for column in zip(*lists, strict=False):
        if len(set(column)) > 1:
            break
        shared.append(column[0])
    return shared

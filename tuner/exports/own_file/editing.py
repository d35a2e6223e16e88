"""Changes flags and variables in a file, and leaves every other character as it is."""

import re
from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.exports.own_file.changes import Change, Changes
from tuner.llamacpp.flag_table import look_up, name_of
from tuner.llamacpp.flags import Option, is_flag_variable, option_for, parse
from tuner.llamacpp.pasted.launch import Launch
from tuner.llamacpp.pasted.options import sets_something
from tuner.llamacpp.pasted.pieces import Piece, Span, shell_commands, shell_words
from tuner.llamacpp.pasted.reading import Reading
from tuner.llamacpp.pasted.wrappers import InnerScript, unwrap

_ADDING_UP = ("--n-cpu-moe", "--n-cpu-ffn")  # a later one does not undo an earlier one
_ALL_ARGUMENTS = re.compile(r"\$+\{?@\}?")
_START_OF_ITEM = re.compile(r"(?P<indent>[ \t]*)(?:- +)?")
_END_OF_LINE = re.compile(r",?[ \t]*(?:(?P<continued>\\)[ \t]*|(?P<comment>#.*))?")
_LAST_CONTINUATION = re.compile(r"[ \t]*\\[ \t]*(?=\n(?:[ \t]*[#;].*\n)*\Z)")


class CannotEdit(Exception):
    """The file is written in a way that is not understood well enough to change it."""


@dataclass(frozen=True)
class Variable:
    """A variable that the file gives the server."""

    name: str
    piece: Piece
    prefix: str  # "NAME=" if the piece holds the name too
    entry: Span  # what must go to remove it

    @property
    def value(self) -> Piece:
        return self.piece.part(len(self.prefix), len(self.piece.text))


class Document(ABC):
    """A file that starts a server. Each edit changes `text`, so pieces are looked up anew after it."""

    def __init__(self, text: str) -> None:
        self.text = text

    @abstractmethod
    def words(self) -> list[Piece]:
        """Returns the words of the server's command, from the one before its first flag."""

    @abstractmethod
    def variables(self) -> list[Variable]: ...

    @abstractmethod
    def add_variable(self, name: str, value: str) -> None: ...

    @abstractmethod
    def launches(self) -> list[Launch]:
        """Reads the text as a pasted one."""

    @abstractmethod
    def with_variables_for_secrets(self) -> tuple[str, list[str], list[str]]:
        """Returns the text with no placeholder left, the variables that it then needs, and how to give them."""

    def apply(self, changes: Changes) -> list[str]:
        """Makes the changes. Returns a sentence for each flag that is set where we cannot remove it."""
        for name, value in changes.variables.items():
            variables = [variable for variable in self.variables() if variable.name == name]
            if variables:
                self.text = variables[-1].piece.replaced_in(self.text, variables[-1].prefix + value)
            else:
                self.add_variable(name, value)
        unseen = [change for change in changes.flags if self._has_unseen_ones(change)]
        moved = [change for change in changes.flags if change in unseen or not self._set_in_place(change)]
        # The new flags go in first, so that the command is never empty.
        self.append([option for change in moved for option in change.new])
        for change in moved:
            if not change.is_addition:
                self._remove_old(change)
        stuck = [change.old[0][0] for change in unseen if not change.new or change.name in _ADDING_UP]
        return [f"A file or a variable that is not changed here sets {flag}. Remove it there." for flag in stuck]

    def append(self, options: Sequence[Option]) -> None:
        """Adds options to the end of the command, laid out like those that it has."""
        if not options:
            return
        words = self.words()
        last = words[-1]
        written = [last.separator.join(last.write(word) for word in option) for option in options]
        at = last.end
        before_option = last.separator
        if last.separator.startswith("\n"):
            at = line_end(self.text, at)  # a comment stays with its item
        elif last.separator == " ":
            before_option = self._line_break_between_flags(words) or " "
        self.replace((at, at), "".join(before_option + option for option in written))

    def replace(self, span: Span, text: str) -> None:
        self.text = self.text[: span[0]] + text + self.text[span[1] :]

    def _line_break_between_flags(self, words: Sequence[Piece]) -> str:
        """Returns the continuation and the indentation of the command's last line, if that starts with a flag."""
        start_of_line = line_start(self.text, words[-1].start)
        first = next(word for word in words if start_of_line <= word.start <= words[-1].start)
        indent = self.text[start_of_line : first.start]
        if indent.strip() or first is words[0] or not first.text.startswith("-"):
            return ""
        is_continued = _LAST_CONTINUATION.search(self.text, words[0].start, start_of_line)
        return f" \\\n{indent}" if is_continued else f"\n{indent}"

    def _places(self, name: str) -> list[list[Piece]]:
        """Returns the words of each option of this name in the command."""
        words = self.words()
        places = []
        at = 0
        for option in parse([word.text for word in words], forgiving=True):
            # A flag may share its word with its first value, as in --threads=8.
            shares_word = len(parse([words[at].text], forgiving=True)[0]) > 1
            count = len(option) - shares_word
            if name_of(option[0]) == name:
                places.append(words[at : at + count])
            at += count
        return places

    def _variables_for(self, change: Change) -> list[Variable]:
        """Returns the LLAMA_ARG_ variables that set the flag, but none that a file of variables has overridden."""
        found = []
        for variable in self.variables():
            value = variable.value.text
            option = option_for(variable.name, value) if is_flag_variable(variable.name) else None
            if option and name_of(option[0]) == change.name:
                may_count = "$" in value or not value.isdecimal() or not change.old
                if may_count or option[1:] in [old[1:] for old in change.old]:
                    found.append(variable)
        return found

    def _has_unseen_ones(self, change: Change) -> bool:
        if change.is_addition:
            return False
        return len(self._places(change.name)) + len(self._variables_for(change)) < len(change.old)

    def _set_in_place(self, change: Change) -> bool:
        """Gives the flag its new value wherever the file sets it. Returns False if more than that is needed."""
        places = self._places(change.name)
        variables = self._variables_for(change)
        has_one_value = len(change.new) == 1 and len(change.new[0]) == 2 and look_up(change.name).values == 1
        if change.is_addition or change.must_come_last or not has_one_value or not (places or variables):
            return False
        if any(len(place) == 1 and "=" not in place[0].text for place in places):
            return False
        edits = [(variable.piece, variable.prefix) for variable in variables]
        for flag, *values in places:
            edits.append((values[0], "") if values else (flag, flag.text.partition("=")[0] + "="))
        for piece, prefix in sorted(edits, key=lambda edit: edit[0].start, reverse=True):
            self.text = piece.replaced_in(self.text, prefix + change.new[0][1])
        return True

    def _remove_old(self, change: Change) -> None:
        places = self._places(change.name)
        old_words = [word for place in places[: len(places) - len(change.new)] for word in place]
        for word in sorted(old_words, key=lambda word: word.start, reverse=True):
            self._remove((word.start, word.end))
        for _ in self._variables_for(change):
            self._remove(self._variables_for(change)[-1].entry)

    def _remove(self, span: Span) -> None:
        """Removes a word or an entry with what separates it from the others, but no comment."""
        start, end = span
        first, last = line_start(self.text, start), line_end(self.text, end)
        before, after = self.text[first:start], self.text[end:last]
        starts_line = _START_OF_ITEM.fullmatch(before)
        ends_line = _END_OF_LINE.fullmatch(after)
        if starts_line and ends_line and ends_line["comment"]:
            self.replace((first, last), starts_line["indent"] + ends_line["comment"])
        elif starts_line and ends_line:
            self.replace((first, last + 1), "")
            if not ends_line["continued"] and (mark := _LAST_CONTINUATION.search(self.text, 0, first)):
                self.replace(mark.span(), "")
        elif starts_line or before.rstrip(" ").endswith(("[", "{")) or before == before.rstrip(" ,"):
            self.replace((start, last - len(after.removeprefix(",").lstrip(" "))), "")
        else:
            self.replace((first + len(before.rstrip(" ").removesuffix(",")), end), "")


def server_words(command: Sequence[Piece], in_container: bool = False) -> list[Piece]:
    """Returns the words that a command gives llama-server, after the one before them. It looks inside `sh -c`."""
    texts = [word.text for word in command]
    reading = Reading(placeholders={text for text in texts if text.startswith("$")})
    found = unwrap(texts, reading, Launch([], in_container=in_container))
    if isinstance(found, InnerScript):
        script = next((word for word in command if word.text == found.text), None)
        if script is None or script.text == texts[0]:
            return []
        arguments = command[len(command) - len(found.arguments) :]
        for inner in shell_commands(script):
            if words := server_words(inner):
                passes_arguments = bool(arguments) and _ALL_ARGUMENTS.fullmatch(words[-1].text)
                return [*words[:-1], *arguments] if passes_arguments else words
        return []
    if found is None or not found.is_server:
        return []
    has_variables = any(word.startswith("$") for word in found.words)
    if found.words and not sets_something(found) and not has_variables:
        return []  # it only asks for the version
    return list(command[max(0, len(command) - len(found.words) - 1) :])


def assignments(words: Sequence[Piece]) -> list[Variable]:
    """Returns the variables that words of the form NAME=value set."""
    names = [(re.match(r"(\w+)=", word.text), word) for word in words]
    return [Variable(name[1], word, name[0], (word.start, word.end)) for name, word in names if name]


def with_flags_of_variables(words: Sequence[Piece], variables: Sequence[Variable]) -> list[Piece]:
    """Puts the flags that a variable such as $ARGS holds before the word that names it."""
    values = {variable.name: variable.value for variable in variables}
    result = []
    for word in words:
        reference = re.fullmatch(r"\$+\{?(\w+)\}?", word.text)
        if reference and reference[1] in values and values[reference[1]].text.startswith("-"):
            result += shell_words(values[reference[1]])
        result.append(word)
    return result


def line_start(text: str, at: int) -> int:
    return text.rfind("\n", 0, at) + 1


def line_end(text: str, at: int) -> int:
    return at + len(text[at:].partition("\n")[0])

"""The words and values of a unit or a YAML file, each with its place there, so that one can be changed alone.

Quoting comes in layers: a flag may stand in a script, within quotes, within a string of YAML. Taking off one layer
gives new pieces, which still know where their characters are in the file, and how to put the layers back on.
"""

import functools
import re
import shlex
from collections.abc import Callable, Iterator
from dataclasses import dataclass, replace

Span = tuple[int, int]
Writer = Callable[[str], str]

# No layer of quoting changes a word of these characters.
_PLAIN_WORD = re.compile(r"[\w./:,=+@-]+")
_REFERENCE = r"\$\{(?:[^{}\n]|\{[^{}\n]*+\})*+\}|\$\([^()\n]*+\)"
_DOUBLE_QUOTED = r'"(?:\\(?s:.)|[^"\\])*+"'
_SHELL_TOKEN = re.compile(
    r"#.*|\\(?=\s)\s"  # a comment, or a backslash that continues the line
    r"|(?P<operator>[0-9]?[<>]+|[;&|]+|\n)"
    rf"|(?P<word>(?:{_REFERENCE}|{_DOUBLE_QUOTED}|'[^']*+'|\\.|[^\s\\;&|<>])++)"
)
_UNIT_WORD = re.compile(rf"(?!\\\s)(?:{_DOUBLE_QUOTED}|'(?:\\.|[^'\\])*+'|\\.|\S)++")
_UNIT_SETTING = re.compile(
    r"^[ \t]*+(?:\[(?P<section>\w+)\]|(?P<key>\w+)[ \t]*=[ \t]*+"
    r"(?P<value>(?:.*\\[ \t]*\n(?:[ \t]*[#;].*\n)*+|.*\n(?=[ \t]+-))*+.*))",
    re.MULTILINE,
)
_UNIT_LINE_BREAK = re.compile(r"(?:\\[ \t]*)?\n(?:[ \t]*[#;].*\n)*")
_ESCAPE = r"\\(?:x[0-9a-fA-F]{2}|u[0-9a-fA-F]{4}|U00(?:0[0-9a-fA-F]|10)[0-9a-fA-F]{4}|(?s:.))"
_ESCAPE_OR_QUOTE = re.compile(rf"""{_ESCAPE}|["']""")
_ESCAPED = {"n": "\n", "t": "\t", "r": "\r", "s": " ", " ": " ", "\\": "\\", '"': '"', "'": "'"}
_YAML_PROPERTIES = re.compile(r"(?:[&!]\S*\s+)*")  # an anchor or a tag may come first
_PLAIN_YAML_TEXT = re.compile(r"(?!(?i:y|n|yes|no|on|off|true|false|null)$)(?:--?|/)?[A-Za-z][\w./=+-]*")


@dataclass(frozen=True)
class Piece:
    """A word or a value, without its quotes and escapes."""

    text: str
    spans: tuple[Span, ...]  # where in the file each character of the text comes from
    start: int  # of the whole piece, with its quotes
    end: int
    escape: Writer = str  # writes a text so that it can stand within this piece
    write: Writer = str  # writes a text so that it can stand in this piece's place, or beside it
    separator: str = " "  # what goes between it and a word after it

    def part(self, start: int, end: int) -> "Piece":
        """Returns the piece that `text[start:end]` is."""
        spans = self.spans[start:end]
        place = (spans[0][0], spans[-1][1]) if spans else (self.end, self.end)
        return Piece(self.text[start:end], spans, *place, self.escape, self.escape)

    def stripped(self) -> "Piece":
        return self.part(len(self.text) - len(self.text.lstrip()), len(self.text.rstrip()))

    def decoded(self, pattern: re.Pattern[str], meaning: Writer) -> "Piece":
        """Returns the piece with each match of the pattern in its text replaced by what it means."""
        texts: list[str] = []
        spans: list[Span] = []
        at = 0
        for found in pattern.finditer(self.text):
            meant = meaning(found[0])
            texts += [self.text[at : found.start()], meant]
            spans += self.spans[at : found.start()]
            spans += [(self.spans[found.start()][0], self.spans[found.end() - 1][1])] * len(meant)
            at = found.end()
        return replace(self, text="".join(texts) + self.text[at:], spans=(*spans, *self.spans[at:]))

    def replaced_in(self, file: str, text: str) -> str:
        """Returns the file with `text` in this piece's place. It keeps its quotes if it can."""
        is_quoted = bool(self.spans) and self.start < self.spans[0][0] and self.spans[-1][1] < self.end
        if is_quoted and _PLAIN_WORD.fullmatch(text):
            return file[: self.spans[0][0]] + text + file[self.spans[-1][1] :]
        return file[: self.start] + self.write(text) + file[self.end :]


@dataclass(frozen=True)
class Setting:
    """One KEY=value of a unit, which may go on over several lines."""

    section: str
    key: str
    value: Piece
    start: int


def piece_of(file: str, start: int = 0, end: int | None = None) -> Piece:
    """Returns a part of the file as it stands."""
    end = len(file) if end is None else end
    return Piece(file[start:end], tuple((at, at + 1) for at in range(start, end)), start, end)


def unit_settings(file: str) -> Iterator[Setting]:
    """Yields the settings of a unit, in order."""
    section = ""
    for found in _UNIT_SETTING.finditer(file):
        if found["section"]:
            section = found["section"]
            continue
        value = piece_of(file, *found.span("value")).decoded(_UNIT_LINE_BREAK, lambda _: " ")
        yield Setting(section, found["key"], value, found.start("key"))


def unit_words(value: Piece) -> list[Piece]:
    """Splits a value as systemd does. Unlike a shell, it knows C's escapes, and keeps any other backslash."""
    words = []
    for found in _UNIT_WORD.finditer(value.text):
        word, quote = _unquoted(value.part(*found.span()), lambda escape, _: _unescaped(escape))
        words.append(replace(word, write=unit_word, escape=functools.partial(_within_unit_word, quote=quote)))
    return words


def unit_word(text: str) -> str:
    """Writes a word of a unit's command so that the program gets it unchanged."""
    return text if _PLAIN_WORD.fullmatch(text) else '"' + _within_unit_word(text, '"') + '"'


def shell_commands(script: Piece) -> list[list[Piece]]:
    """Splits a script into commands, and those into words. A line that starts with a flag goes on from the last."""
    commands: list[list[Piece]] = [[]]
    is_on_new_line = False
    for found in _SHELL_TOKEN.finditer(script.text):
        if found["operator"] == "\n":
            is_on_new_line = True
        elif found["operator"]:
            commands.append([])
        elif found["word"]:
            word = _shell_word(script.part(*found.span()))
            follows_flag = bool(commands[-1]) and re.fullmatch(r"--?[\w-]+", commands[-1][-1].text)
            if is_on_new_line and not word.text.startswith("-") and not (follows_flag and _is_value(word.text)):
                commands.append([])
            commands[-1].append(word)
            is_on_new_line = False
    return [command for command in commands if command]


def shell_words(text: Piece) -> list[Piece]:
    """Splits a command that no shell reads, such as a string in a Compose file."""
    return [word for command in shell_commands(text) for word in command]


def yaml_scalar(file: str, start: int, end: int) -> Piece:
    """Returns the scalar that a YAML parser has found there. Its line breaks and indentation stay in its text."""
    properties = _YAML_PROPERTIES.match(file, start, end)
    assert properties
    whole = piece_of(file, properties.end(), end).stripped()
    style = whole.text[:1]
    if style == '"':
        inner = whole.part(1, len(whole.text) - 1).decoded(re.compile(_ESCAPE), _unescaped_in_yaml)
    elif style == "'":
        inner = whole.part(1, len(whole.text) - 1).decoded(re.compile("''"), lambda _: "'")
    else:
        header = len(whole.text.partition("\n")[0]) if style in ("|", ">") else 0
        inner = whole.part(header, len(whole.text)).stripped()

    def escape(text: str) -> str:
        if style == '"':
            text = _escaped(text, '"')
        elif style == "'":
            text = text.replace("'", "''")
        return _no_variables(text)

    return Piece(inner.text, inner.spans, whole.start, whole.end, escape, compose_word)


def compose_word(text: str) -> str:
    """Writes a string of a Compose file so that the container gets it unchanged."""
    return text if _PLAIN_YAML_TEXT.fullmatch(text) else yaml_string(_no_variables(text))


def yaml_string(text: str) -> str:
    return '"' + _escaped(text, '"') + '"'


def _is_value(word: str) -> bool:
    """At the start of a line, this tells the value of a flag on the line before from the name of a program."""
    return bool(re.fullmatch(r"[0-9.,]+|on|off|auto|all|.*\.gguf", word))


def _shell_word(written: Piece) -> Piece:
    def meaning(escape: str, quote: str) -> str:
        is_escape = not quote or (quote == '"' and escape[1] in '"\\$`')
        return escape[1:] if is_escape else escape

    word, quote = _unquoted(written, meaning, single_quotes_are_literal=True)

    def escape(text: str) -> str:
        inside = text.replace("'", "'\\''") if quote == "'" else re.sub(r'["\\$`]', r"\\\g<0>", text)
        return written.escape(inside)

    return replace(word, escape=escape, write=lambda text: written.escape(shlex.quote(text)))


def _unquoted(
    written: Piece, meaning_of_escape: Callable[[str, str], str], single_quotes_are_literal: bool = False
) -> tuple[Piece, str]:
    """Returns a word without its quotes and escapes, and the first quote that it had."""
    open_quote = ""
    first_quote = ""

    def meaning(token: str) -> str:
        nonlocal open_quote, first_quote
        if single_quotes_are_literal and open_quote == "'" and token == "\\'":
            open_quote = ""
            return "\\"
        if token.startswith("\\"):
            return meaning_of_escape(token, open_quote)
        if open_quote not in ("", token):
            return token
        open_quote = "" if open_quote else token
        first_quote = first_quote or token
        return ""

    word = written.decoded(_ESCAPE_OR_QUOTE, meaning)
    return word, first_quote


def _unescaped(escape: str) -> str:
    if len(escape) > 2:
        return chr(int(escape[2:], 16))
    return _ESCAPED.get(escape[1], escape)


def _unescaped_in_yaml(escape: str) -> str:
    return "" if escape == "\\\n" else _unescaped(escape)


def _escaped(text: str, quote: str) -> str:
    """Writes a text for the inside of quotes, with the escapes that systemd and YAML share."""
    characters = []
    for character in text:
        if character in ("\\", quote):
            characters.append(f"\\{character}")
        elif character.isprintable():
            characters.append(character)
        else:
            characters.append(f"\\u{ord(character):04x}" if ord(character) <= 0xFFFF else f"\\U{ord(character):08x}")
    return "".join(characters)


def _within_unit_word(text: str, quote: str) -> str:
    return _escaped(_no_variables(text).replace("%", "%%"), quote)


def _no_variables(text: str) -> str:
    return text.replace("$", "$$")

"""Splits a script for bash, PowerShell or cmd into commands and words, forgiving what copying does to it.

It only ever reads. Variables that the text defines are filled in; all else, such as $(...), stays as it is written.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass, field

from tuner.commands.catalogue import FLAGS
from tuner.commands.shells import Shell
from tuner.errors import InputError

DASHES = "\u2010\u2011\u2012\u2013\u2014\u2015\u2212\ufe63\uff0d"
MOST_EXPANDED = 1_000_000  # characters, since variables can double each other
_ESCAPES: dict[Shell, str] = {"bash": "\\", "powershell": "`", "cmd": "^"}
_CLOSERS = {'"': '"', "'": "'"} | dict.fromkeys("“”„«", '”“"»') | dict.fromkeys("\u2018\u2019\u201a", "\u2019\u2018'")
_STRAIGHT = str.maketrans("“”„", '"""')
_COMMENT = r"(?:#|::|(?i:@?rem)\b)[^\n]*"
_GAP = re.compile(rf"(?:[^\S\n]*+(?:{_COMMENT})?+\n)*+[^\S\n]*+")  # blank lines and comments
_FLAG_AHEAD = re.compile(rf"""["']?[-{DASHES}]{{1,2}}[A-Za-z]""")
_MARK = re.compile(r"(?:\\\\?|[`^])(?:[^\S\n]*+|[^\S\n]++#[^\n]*+)(?:\n|\Z)")
_STRANDED_MARK = re.compile(rf"[\\`^](?=\s|[-{DASHES}]{{1,2}}[A-Za-z])")  # its line break was lost
_FLAG_AFTER_SPACE = re.compile(r" {1,80}(--?[\w-]+)(?!\S)")
_PRODUCT = re.compile(r"\$\(\( ?([0-9]{1,9}) ?\* ?([0-9]{1,9}) ?\)\)")
_INLINE_COMMENT = re.compile(r"`#[^`\n]*+`|<#.{0,2000}?#>", re.DOTALL)
_REDIRECTION = re.compile(r"""[0-9&*]?(?:>>?|<(?![\w -]{1,40}>))(?:&[0-9-]|[^\S\n]*+(?:"[^"\n]*+"|[^\s;|&]*+))""")
_LIST_START = re.compile(r"""@\(|(?:[\w.]{1,40}\()?\[(?=\s{0,200}["'])""")
_SUBSTITUTION = r"\$\((?:[^()\n]|\([^()\n]{0,200}+\)){0,500}+\)+"
_REFERENCES: dict[Shell, re.Pattern[str]] = {
    "bash": re.compile(
        r"\$(?P<bare>\w+)|\$\{(?P<name>[\w.-]+?)(?:\[[@*]\])?(?::?[-=](?P<default>(?:[^{}]|\{\w+\}){0,500}+)|:?\?[^}]*+)?\}"
        rf"|{_SUBSTITUTION}|`[^`\n]{{1,500}}+`"
    ),
    "powershell": re.compile(rf"(?i:\$(?:env:)?(?P<bare>\w+)|\$\{{(?:env:)?(?P<name>\w+)\}})|{_SUBSTITUTION}"),
    "cmd": re.compile(r"%(?P<bare>[A-Za-z_]\w*+)%|!(?P<name>[A-Za-z_]\w*+)!|%~dp0"),
}
_SIGNS: dict[Shell, re.Pattern[str]] = {
    "powershell": re.compile(r"""(?im)\$env:|[^\S\n]`[^\S\n]*+$|^[^\S\n]*+(?:& ?["'.$\w]|\$\w+ *=|start-process)"""),
    "cmd": re.compile(r"""(?im)\^[^\S\n]*+$|^[^\S\n]*+(?:@echo |rem |set "?\w+=)|%[a-z_]\w{2,}%|%~dp0"""),
}
_WINDOWS_PATH = re.compile(r"""(?<![^\s"'=“])(?:[A-Za-z]:|\.\.?|\\)\\\w|\w\.exe\b|\w\\[\w.-]+\.gguf""")


@dataclass
class Reading:
    """What is learnt on the way through one pasted text."""

    variables: dict[str, list[str]] = field(default_factory=dict)  # a list of one, unless it is an array
    unknown: set[str] = field(default_factory=set)  # as written
    broken_lines: set[str] = field(default_factory=set)  # the causes for which a real shell would stop early
    expanded: int = 0

    def spend(self, characters: int) -> None:
        self.expanded += characters
        if self.expanded > MOST_EXPANDED:
            raise InputError(f"The command's variables expand to over {MOST_EXPANDED:,} characters. Paste less.")


def shell_of(text: str) -> Shell:
    return next((shell for shell, signs in _SIGNS.items() if signs.search(text)), "bash")


class Lexer:
    def __init__(self, text: str, reading: Reading, shell: Shell | None = None) -> None:
        self._text, self._reading, self._at = text, reading, 0
        self.shell = shell or shell_of(text)
        self._escape = "" if self.shell == "bash" and _WINDOWS_PATH.search(text) else _ESCAPES[self.shell]
        self._words: list[str] = []
        self._word: str | None = None
        self._list_end = ""

    def commands(self) -> Iterator[list[str]]:
        """Lazily, so that the caller can define a variable before the next command uses it."""
        while self._at < len(self._text):
            if self._step():
                self._end_word()
                words, self._words = self._words, []
                if words:
                    yield words
        self._end_word()
        if self._words:
            yield self._words

    def _step(self) -> bool:
        """Consumes something, and says whether it ended a command."""
        char, between = self._text[self._at], self._word is None
        if not self._words and between and self._take(re.compile(_COMMENT)):
            return False
        if char in "\\`^" and (between or char == _ESCAPES[self.shell]) and self._take(_MARK):
            return self._next_line(marked=True)
        if between and (self._take(_INLINE_COMMENT) or self._take(_STRANDED_MARK) or self._take(_REDIRECTION)):
            return False
        if between and not self._list_end and (start := self._take(_LIST_START)):
            self._list_end = ")" if start[0] == "@(" else "]"
        elif between and char == "#":
            self._take(re.compile(r"[^\n]*"))
        elif char in _CLOSERS and self._quoted(char):
            pass
        elif not self._reference(quoted=False):
            self._at += 1
            return self._character(char)
        return False

    def _character(self, char: str) -> bool:
        following = self._text[self._at : self._at + 1]
        if char == "\n":
            self._end_word()
            return self._next_line(marked=False)
        if char == "(" and re.fullmatch(r"\w+\+?=", self._word or ""):
            self._end_word()
            self._list_end = ")"
        elif char == self._list_end:
            self._list_end = ""
            self._end_word()
        elif char.isspace() or (char == "," and self._list_end and self._ends_item(following)):
            self._end_word()
        elif char in "(){}" and self._word is None and not following.strip():
            pass  # it only groups commands
        elif char in "\\`^" and (ahead := _FLAG_AFTER_SPACE.match(self._text, self._at)) and ahead[1] in FLAGS:
            pass  # a mark that has lost its line break
        elif char == self._escape and following:
            self._at += 1
            self._add(following)
        elif char in "&;" or (char == "|" and not re.search(r"\([^)]*$", (self._word or "")[-200:])):
            return True
        else:
            self._add(char)
        return False

    def _ends_item(self, following: str) -> bool:
        return following.isspace() or following in "\"'$" or self._text[self._at - 2] in "\"'"

    def _next_line(self, marked: bool) -> bool:
        """A line that starts with a flag, or with the value that one lacks, goes on with the command, marked or not."""
        gap = self._take(_GAP)
        skipped = gap[0] if gap else ""
        flag_ahead = _FLAG_AHEAD.match(self._text, self._at)
        if skipped or flag_ahead:
            self._end_word()
        if self._list_end or not self._words or (marked and "\n" not in skipped):
            return False
        last = FLAGS.get(self._words[-1])
        if not (flag_ahead or (last and last.values and not last.value_is_optional)):
            return True
        self._reading.broken_lines.add("comment" if skipped.strip() else "unmarked")
        return False

    def _quoted(self, opener: str) -> bool:
        """False for an apostrophe, and for a quote that is never closed."""
        at_start = self._word is None or self._word.endswith("=")
        single = "'" in _CLOSERS[opener]
        if not at_start and (not opener.isascii() or (single and (self.shell == "cmd" or not self._escape))):
            return False
        escape = "" if single else "`" if self.shell == "powershell" else self._escape and "\\"
        closers = _CLOSERS[opener]
        # \" is a quote within quotes for Windows programs too, unless it ends a folder's name.
        escaped = (re.escape(escape) + "(?s:.)|" if escape else "") + ("" if single else r'\\"(?!\s+-|\s*\Z|\n)|')
        doubles = opener == "'" and self._escape != "\\"  # PowerShell's way to put one within quotes
        escaped += "''|" * doubles
        body = rf"(?:{escaped}[^{closers}]){{0,20000}}+" if at_start else rf"(?:{escaped}[^{closers}\n]){{0,2000}}+"
        found = re.compile(f".({body})[{closers}]").match(self._text, self._at)
        self._reading.spend(0 if found else 2000)
        if not found:
            self._at += at_start
            return at_start
        self._at, end = found.span(1)
        if single:
            text = found[1].replace("''", "'") if doubles else found[1]
            self._add(text if opener.isascii() else text.translate(_STRAIGHT))
        else:
            self._within_double_quotes(end)
        self._at = end + 1
        return True

    def _within_double_quotes(self, end: int) -> None:
        self._add("")
        while self._at < end:
            pair = self._text[self._at : min(end, self._at + 2)]
            special = '\n"$`\\' if self._escape == "\\" else '\n"$`' if self._escape == "`" else ""
            if pair == '\\"' or (pair[0] == self._escape and pair[1:] and pair[1] in special):
                self._add(pair[1].strip("\n"))
                self._at += 2
            elif not self._reference(quoted=True):
                self._add(pair[0])
                self._at += 1

    def _reference(self, quoted: bool) -> bool:
        is_target = self.shell == "powershell" and not self._words and self._word is None and not quoted
        if is_target and (target := self._take(re.compile(r"(?i)\$(?:env:)?(\w+)[^\S\n]*(\+?=)[^\S\n]*"))):
            self._words.append(target[1] + target[2])
            return True
        if product := self._take(_PRODUCT):
            self._add(str(int(product[1]) * int(product[2])))
            return True
        splat = self.shell == "powershell" and self._word is None and self._take(re.compile(r"@(?P<bare>\w+)"))
        if not (found := splat or self._take(_REFERENCES[self.shell])):
            return False
        parts = found.groupdict()
        values = self._reading.variables.get((parts["bare"] or parts.get("name") or "").upper())
        if not any(values or ()) and parts.get("default") is not None:
            values = [" ".join(next(Lexer(parts["default"], self._reading, "bash").commands(), []))]
            if re.match(r"\$\{\w+:?=", found[0]):
                self._reading.variables[parts["name"].upper()] = values
        if values is None:
            self._reading.unknown.add(found[0])
            values = [found[0]]
        elif len(values) == 1 and self._splits(values[0], quoted):
            values = [word for words in Lexer(values[0], Reading(), self.shell).commands() for word in words]
        self._reading.spend(sum(map(len, values)) + len(values))
        for index, value in enumerate(values):
            if index:
                self._end_word()
            self._add(value)
        return True

    def _splits(self, value: str, quoted: bool) -> bool:
        """A variable that holds flags stands for several words. One that holds a path with spaces is meant as one."""
        is_assigned = re.match(r"\w+\+?=", self._word or "")
        return not quoted and not is_assigned and (not value or bool(re.search(r"(^|\s)--?[A-Za-z]|^\"", value)))

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self._at):
            self._at = found.end()
        return found

    def _add(self, text: str) -> None:
        self._word = (self._word or "") + text

    def _end_word(self) -> None:
        if self._word is not None:
            self._words.append(self._word)
        self._word = None

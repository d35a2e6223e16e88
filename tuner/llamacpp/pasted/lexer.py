"""Splits a command for bash, PowerShell or cmd into words, forgiving what copying does to it.

It only ever reads. Values that the text defines are filled in; all else, such as $(hostname), stays as it is written.
"""

import re

from tuner.llamacpp.flag_table import FLAGS
from tuner.llamacpp.flags import DASHES
from tuner.llamacpp.pasted.expansions import reference_at
from tuner.llamacpp.pasted.powershell import argument_at
from tuner.llamacpp.pasted.reading import Array, Reading, closing
from tuner.llamacpp.shells import Shell

COMMENT = r"(?:#|::|(?i:@?rem)\b)[^\n]*"
ESCAPES: dict[Shell, str] = {"bash": "\\", "powershell": "`", "cmd": "^"}
_CLOSERS = {'"': '"', "'": "'"} | dict.fromkeys("“”„«", '”“"»') | dict.fromkeys("\u2018\u2019\u201a", "\u2019\u2018'")
_STRAIGHT = str.maketrans("“”„", '"""')
_PLAIN = re.compile(r"[A-Za-z_./:=+-][\w./:=+-]*")
_GAP = re.compile(rf"(?:[^\S\n]*+(?:{COMMENT})?+\n)*+[^\S\n]*+")  # blank lines and comments
_FLAG_AHEAD = re.compile(rf"""["']?[-{DASHES}]{{1,2}}[A-Za-z]""")
_MARK = re.compile(r"(?:\\\\?|[`^])(?:[^\S\n]*+|[^\S\n]++#[^\n]*+)(?:\n|\Z)")
_STRANDED_MARK = re.compile(rf"[\\`^](?=\s|[-{DASHES}]{{1,2}}[A-Za-z])")  # its line break was lost
_FLAG_AFTER_SPACE = re.compile(r" {1,80}(--?[\w-]+)(?!\S)")
_INLINE_COMMENT = re.compile(r"`#[^`\n]*+`|<#.{0,2000}?#>", re.DOTALL)
_REDIRECTION = re.compile(
    r"[0-9&*]?(?:>>?|<<?<?(?![\w -]{1,40}>))"
    r"""(?:&[0-9-]|[^\S\n]*+(?:[<>]?\((?:[^()\n]|\([^()\n]*+\))*+\)|"[^"\n]*+"|[^\s;|&)]*+))"""
)
_LIST_START = re.compile(r"""(?:[\w.]{1,40}\()?\[(?=\s{0,200}["'])""")
_ANSI_QUOTED = re.compile(r"\$'((?:\\.|[^\\'])*+)'")
_WINDOWS_QUOTE = re.compile(r'(\\*+)(\^?)"')
_ABOUT_LLAMA = re.compile(r"^-|llama[-_ ]s|server\b|\.gguf", re.IGNORECASE)
_WINDOWS_PATH = re.compile(r"""(?<![^\s"'=“])(?:[A-Za-z]:|\.\.?|\\)\\\w|\w\.exe\b|\w\\[\w.-]+\.gguf""")
_SHEBANG = re.compile(r"\s*#!.*?(pwsh|sh)\b")
_SINGLE_QUOTED = re.compile(r"(?<![^\s=(])'[^'\n]*+'(?:\"'\"'[^'\n]*+')*+")
# The first shell with a sign in the text is taken.
_SIGNS: tuple[tuple[Shell, str], ...] = (
    ("cmd", r"""^[^\S\n]*+(?:@echo |@?if (?:not )?(?:defined|exist) |cmd /d /c |@["A-Za-z/\\](?=.* -))"""),
    (
        "powershell",
        r"\$env:|\$PSScriptRoot|\b(?:Join-Path|Write-Host)\b|\[(?:int|string|switch)\]\$|[^\S\n]`[^\S\n]*+$",
    ),
    ("powershell", r"""^[^\S\n]*+(?:& ?["'.$\w{]|(?:\[\w+\])?\$\w+ *\+?=|start-process|param\s*\()"""),
    ("cmd", r"""\^[^\S\n]*+$|^[^\S\n]*+(?:rem |set "?\w+=)|%[a-z_]\w{2,}%|%~dp0"""),
)


def shell_of(text: str) -> Shell:
    if shebang := _SHEBANG.match(text):
        return "powershell" if shebang[1] == "pwsh" else "bash"
    code = _without_literals(text)
    return next((shell for shell, sign in _SIGNS if re.search(sign, code, re.IGNORECASE | re.MULTILINE)), "bash")


def escape_in(text: str, shell: Shell) -> str:
    """A Windows command with no sign of its shell is read as bash, but its backslashes belong to its paths."""
    is_for_windows = shell == "bash" and not _SHEBANG.match(text) and _WINDOWS_PATH.search(_without_literals(text))
    return "" if is_for_windows else ESCAPES[shell]


def _without_literals(text: str) -> str:
    return re.sub(r"(?m)^[^\S\n]*+#.*", "", _SINGLE_QUOTED.sub("''", text))


def split_words(text: str, shell: Shell = "bash") -> list[str]:
    """For a command that no shell reads, as in a unit or a Compose file. Only quotes and backslashes count."""
    if re.search(r'(?<![^\s"])(?:[A-Za-z]:|\\)\\\w', _without_literals(text)):
        shell = "cmd"  # Windows programs have quoting rules of their own
    return Lexer(text, Reading(), shell, escape_in(text, shell), is_literal=True).words()


class Lexer:
    def __init__(self, text: str, reading: Reading, shell: Shell, escape: str, is_literal: bool = False) -> None:
        self._text, self._reading, self.at = text, reading, 0
        self._shell, self._escape, self._is_literal = shell, escape, is_literal
        self._marks = "\\`^" if shell == "bash" else ESCAPES[shell]  # bash also stands for a shell that is not known
        self._words: list[str] = []
        self._word: str | None = None
        self._list_end = ""
        self._block_end = ""
        self._open_brackets = 0

    def words(self) -> list[str]:
        """All of the text, as one command."""
        words = []
        while self.at < len(self._text):
            words += self.command()
            self.at += 1
        return words

    def command(self, block_end: str = "") -> list[str]:
        """Stops before the operator, the line break or the `block_end` that ends the command."""
        self._words, self._list_end, self._block_end, self._open_brackets = [], "", block_end, 0
        while self.at < len(self._text) and not self._step():
            pass
        self._end_word()
        return self._words

    def _step(self) -> bool:
        """Consumes something, unless the command ends here."""
        char, between = self._text[self.at], self._word is None
        if char in self._marks and (between or char == self._escape) and (mark := self._take(_MARK)):
            return self._next_line(mark.end() - 1, marked=True)
        if between and self._skip_what_is_no_word():
            return False
        if between and not self._list_end and self._take(_LIST_START):
            self._list_end = "]"
        elif self._shell == "cmd" and self._text.startswith(('"', '^"'), self.at):
            self._windows_quoted()
        elif self._text.startswith('\\"', self.at) and (self._word or "").startswith("{"):  # JSON, for Windows
            self._add('"')
            self.at += 2
        elif char in _CLOSERS and self._quoted(char):
            pass
        elif self._shell == "bash" and (escaped := self._take(_ANSI_QUOTED)):
            self._add(_unescaped(escaped[1]))
        elif plain := self._take(_PLAIN):
            self._add(plain[0])
        elif self._ends_command(char):
            return True
        elif not self._reference(quoted=False):
            self.at += 1
            return self._character(char)
        return False

    def _skip_what_is_no_word(self) -> bool:
        if self._take(_INLINE_COMMENT) or (self._text[self.at] in self._marks and self._take(_STRANDED_MARK)):
            return True
        return bool(self._take(re.compile(r"#[^\n]*")) or (not self._is_literal and self._take(_REDIRECTION)))

    def _ends_command(self, char: str) -> bool:
        if self._is_literal or self._list_end:
            return False
        if char in ("|", self._block_end):
            return not self._open_brackets
        return char == "&" or (char == ";" and self._shell != "cmd")

    def _character(self, char: str) -> bool:
        following = self._text[self.at : self.at + 1]
        if char == "\n" and not self._is_literal:
            self._end_word()
            return self._next_line(self.at - 1, marked=False)
        if char == "(" and self._shell == "bash" and re.fullmatch(r"\w+\+?=", self._word or ""):
            self._add(char)
            self._end_word()
            self._list_end = ")"
        elif char == self._list_end:
            self._list_end = ""
            self._end_word()
            if char == "]" and following == ")":
                self.at += 1
        elif char.isspace() or (char == "," and self._ends_item(following)):
            self._end_word()
        elif char == "{" and self._shell == "powershell" and self._word is None and (end := self._closing(self.at - 1)):
            self._add(self._text[self.at : end - 1])  # a block of script, which some command is given
            self.at = end
        elif char in self._marks and (ahead := _FLAG_AFTER_SPACE.match(self._text, self.at)) and ahead[1] in FLAGS:
            if not self._escape and self._word:  # the end of a folder's name, and not a mark without its line break
                self._add(char)
        elif char == self._escape and following and not (self._is_literal and char == "^"):
            self.at += 1
            self._add(following)
        else:
            self._open_brackets = max(0, self._open_brackets + {"(": 1, ")": -1}.get(char, 0))
            self._add(char)
        return False

    def _ends_item(self, following: str) -> bool:
        is_spaced = following.isspace() or following in "\"'" or self._text[self.at - 2] in "\"'"
        if self._list_end == "]":
            return is_spaced
        return is_spaced and self._shell == "powershell"

    def _next_line(self, line_break: int, marked: bool) -> bool:
        """A line that starts with a flag, or with the value that one lacks, goes on with the command, marked or not."""
        gap = self._take(_GAP)
        skipped = gap[0] if gap else ""
        flag_ahead = _FLAG_AHEAD.match(self._text, self.at)
        if skipped or flag_ahead:
            self._end_word()
        if self._list_end or self._is_literal or not self._words or (marked and "\n" not in skipped):
            return False
        last = FLAGS.get(self._words[-1])
        lacks_value = last and last.values and not last.value_is_optional and _ABOUT_LLAMA.search(" ".join(self._words))
        if not (flag_ahead or lacks_value):
            self.at = line_break if self._text[line_break] == "\n" else self.at
            return True
        self._reading.broken_lines.add("comment" if skipped.strip() else "unmarked")
        return False

    def _quoted(self, opener: str) -> bool:
        """False for an apostrophe, and for a quote that is never closed."""
        at_start = self._word is None or self._word.endswith("=")
        single = "'" in _CLOSERS[opener]
        if not at_start and (not opener.isascii() or (single and (self._shell == "cmd" or not self._escape))):
            return False
        escape = "" if single else "`" if self._shell == "powershell" else self._escape and "\\"
        closers = _CLOSERS[opener]
        # \" is a quote within quotes for Windows programs too, unless it ends a folder's name.
        escaped = re.escape(escape) + "(?s:.)|" if escape else ""
        doubles = opener == "'" and self._escape != "\\"  # PowerShell's way to put one within quotes
        if doubles:
            escaped += "''|"
        if not single:
            escaped += r'\\"(?!\s+-|\s*\Z|\n)|'
        if at_start and self._shell != "cmd":
            body = rf"(?:{escaped}[^{closers}]){{0,20000}}+"
        else:
            body = rf"(?:{escaped}[^{closers}\n]){{0,2000}}+"
        found = re.compile(f".({body})[{closers}]").match(self._text, self.at)
        if not found:
            self._reading.spend(2000)
            self.at += at_start
            return at_start
        start, end = found.span(1)
        if single:
            text = re.sub("(['\u2018-\u201b])\\1", r"\1", found[1]) if doubles else found[1]
            self._add(text if opener.isascii() else text.translate(_STRAIGHT))
        else:
            if opener == '"' and not self._is_literal and re.search(r"\$[({]", found[1]):  # these hold quotes too
                end = (self._closing(self.at) or end + 1) - 1
            self.at = start
            self._within_double_quotes(end)
        self.at = max(self.at, end + 1)
        return True

    def _within_double_quotes(self, end: int) -> None:
        if not re.fullmatch(r"\$@|\$\{[\w@][^}]*@.*\}|\$\{@\}", self._text[self.at : end]):  # these can be no word
            self._add("")
        special = {"\\": '\n"$`\\', "`": '\n"$`\u201c\u201d\u201e'}.get(self._escape, "")
        while self.at < end:
            pair = self._text[self.at : min(end, self.at + 2)]
            if pair == '\\"' or (pair[0] == self._escape and pair[1:] and pair[1] in special):
                self._add(pair[1].strip("\n"))
                self.at += 2
            elif not self._reference(quoted=True):
                self._add(pair[0])
                self.at += 1

    def _windows_quoted(self) -> None:
        """cmd reads the line first, and takes any quote without a caret for its own. The program then reads \\"."""
        cmd_quotes = self._text[self.at] == '"'
        self.at += 1 if cmd_quotes else 2
        start = self.at
        self._add("")
        while self.at < len(self._text) and self._text[self.at] != "\n":
            quote = _WINDOWS_QUOTE.match(self._text, self.at)
            if quote and not (quote[2] and cmd_quotes):
                slashes, self.at = len(quote[1]), quote.end()
                if slashes == 1 and cmd_quotes and self._ends_folder_name(start):
                    self._add("\\")
                    return
                self._add("\\" * (slashes // 2))
                if slashes % 2 == 0:
                    return
                self._add('"')
                cmd_quotes = cmd_quotes if quote[2] else not cmd_quotes
            elif self._text[self.at] == "^" and not (cmd_quotes or self._is_literal):
                self._add(self._text[self.at + 1 : self.at + 2])
                self.at += 2
            elif not self._reference(quoted=True):
                self._add(self._text[self.at])
                self.at += 1

    def _ends_folder_name(self, start: int) -> bool:
        """Whether the \\" just read is the slip in "C:\\models\\" -c 4096, and not a quote within the value."""
        is_first_quote = self._text.count('"', start, self.at) == 1
        is_at_word_end = re.compile(r"\s+-|\s*[\n&^)]|\s*\Z").match(self._text, self.at)
        rest_of_line = self._text[self.at :].partition("\n")[0]
        is_closed_later = rest_of_line.replace('\\"', "").count('"') % 2
        return bool(is_first_quote and is_at_word_end and not is_closed_later)

    def _reference(self, quoted: bool) -> bool:
        if self._is_literal or self._text[self.at] not in "$`%!@(":
            return False
        if self._shell == "powershell":
            found = argument_at(self._text, self.at, self._reading, starts_word=self._word is None and not quoted)
        else:
            found = reference_at(self._text, self.at, self._reading, self._shell)
        if not found:
            return False
        self.at, values = found
        is_assigned = self._shell == "bash" and not self._list_end and re.match(r"\w+\+?=", self._word or "")
        if is_assigned or (quoted and self._shell != "bash"):
            values = [" ".join(values).replace('"', "") if self._shell == "cmd" else " ".join(values)]
        elif not quoted and len(values) == 1 and values[0] not in self._reading.unknown and _holds_words(values):
            values = Lexer(values[0], Reading(), self._shell, escape_in(values[0], self._shell)).words()
        for index, value in enumerate(values):
            if index:
                self._end_word()
            self._add(value)
        return True

    def _closing(self, start: int) -> int | None:
        return closing(self._text, start, self._escape, self._reading)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        if found := pattern.match(self._text, self.at):
            self.at = found.end()
        return found

    def _add(self, text: str) -> None:
        self._word = (self._word or "") + text

    def _end_word(self) -> None:
        if self._word is not None:
            # Before 7.3, PowerShell passes JSON on only if its quotes have backslashes, which the program then drops.
            if self._shell == "powershell" and self._word.startswith('{\\"') and "--%" not in self._words:
                self._word = self._word.replace('\\"', '"')
            self._words.append(self._word)
        self._word = None


def _holds_words(values: list[str]) -> bool:
    """A variable that holds flags stands for several words. One that holds a path with spaces is meant as one."""
    if isinstance(values, Array) and not values[0].startswith("-"):
        return False
    return not values[0].strip() or bool(re.search(r"(^|\s)--?[A-Za-z]|^\"|llama serve|docker run", values[0]))


def _unescaped(text: str) -> str:
    """The inside of bash's $'...'."""

    def byte(found: re.Match[bytes]) -> bytes:
        if found[1]:
            return bytes.fromhex(found[1].decode())
        return {b"n": b"\n", b"t": b"\t", b"r": b"\r"}.get(found[2], found[2])

    return re.sub(rb"\\x([0-9a-fA-F]{2})|\\(.)", byte, text.encode()).decode(errors="surrogateescape")

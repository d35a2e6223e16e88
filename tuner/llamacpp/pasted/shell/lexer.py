"""Splits a command for bash, PowerShell or cmd into words, forgiving what copying does to it.

Values that the text defines are filled in. All else, such as $(hostname), stays as it is written.
"""

import re

from tuner.llamacpp.flag_table import FLAGS, look_up
from tuner.llamacpp.flags import DASHES
from tuner.llamacpp.pasted.reading import Array, Reading
from tuner.llamacpp.pasted.shell import bash, cmd, powershell
from tuner.llamacpp.pasted.shell.brackets import LONGEST_BRACKET, end_of_bracket
from tuner.llamacpp.shells import Shell

COMMENT = r"(?:#|::|(?i:@?rem)\b)[^\n]*"

# Each shell's escape character. At the end of a line it is the continuation mark, which joins the next line on.
_ESCAPES: dict[Shell, str] = {"bash": "\\", "powershell": "`", "cmd": "^"}
_ESCAPED_WITHIN_QUOTES = {"\\": '\n"$`\\', "`": '\n"$`\u201c\u201d\u201e'}

# What may close each quote. Word processors put curly ones in place of straight ones.
_CLOSING_QUOTES = {
    '"': '"',
    "'": "'",
    **dict.fromkeys("“”„«", '”“"»'),
    **dict.fromkeys("\u2018\u2019\u201a", "\u2019\u2018'"),
}
_STRAIGHT_QUOTES = str.maketrans("“”„", '"""')
_LONGEST_QUOTE_IN_A_LINE = 2000

_ORDINARY_CHARACTERS = re.compile(r"[A-Za-z_./:=+-][\w./:=+-]*")
_BLANK_LINES_AND_COMMENTS = re.compile(rf"(?:[^\S\n]*+(?:{COMMENT})?+\n)*+[^\S\n]*+")
_START_OF_FLAG = re.compile(rf"""["']?[-{DASHES}]{{1,2}}[A-Za-z]""")
_CONTINUATION = re.compile(r"(?:\\\\?|[`^])(?:[^\S\n]*+|[^\S\n]++#[^\n]*+)(?:\n|\Z)")
_CONTINUATION_WITHOUT_LINE_BREAK = re.compile(rf"[\\`^](?=\s|[-{DASHES}]{{1,2}}[A-Za-z])")
_FLAG_AFTER_SPACE = re.compile(r" {1,80}(--?[\w-]+)(?!\S)")
_COMMENT_WITHIN_LINE = re.compile(r"`#[^`\n]*+`|<#.{0,2000}?#>", re.DOTALL)
_COMMENT_TO_END_OF_LINE = re.compile(r"#[^\n]*")
_REDIRECTION = re.compile(
    r"[0-9&*]?(?:>>?|<<?<?(?![\w -]{1,40}>))"  # but not a blank to fill in, such as <your model>
    r"""(?:&[0-9-]|[^\S\n]*+(?:[<>]?\((?:[^()\n]|\([^()\n]*+\))*+\)|"[^"\n]*+"|[^\s;|&)]*+))"""
)
_START_OF_LIST = re.compile(r"""(?:[\w.]{1,40}\()?\[(?=\s{0,200}["'])""")  # in Python or a Dockerfile
_DOLLAR_QUOTED = re.compile(r"\$'((?:\\.|[^\\'])*+)'")
_WHOLE_ARRAY = re.compile(r"\$@|\$\{[\w@][^}]*@.*\}|\$\{@\}")
_WINDOWS_QUOTE = re.compile(r'(?P<backslashes>\\*+)(?P<caret>\^?)"')
_END_OF_WINDOWS_WORD = re.compile(r"\s+-|\s*[\n&^)]|\s*\Z")
_ABOUT_LLAMA = re.compile(r"^-|llama[-_ ]s|server\b|\.gguf", re.IGNORECASE)
_FLAGS_OR_COMMAND = re.compile(r"(^|\s)--?[A-Za-z]|^\"|llama serve|docker run")

_WINDOWS_PATH = re.compile(r"""(?<![^\s"'=“])(?:[A-Za-z]:|\.\.?|\\)\\\w|\w\.exe\b|\w\\[\w.-]+\.gguf""")
_ABSOLUTE_WINDOWS_PATH = re.compile(r'(?<![^\s"])(?:[A-Za-z]:|\\)\\\w')
_SHEBANG = re.compile(r"\s*#!.*?(pwsh|sh)\b")
_SINGLE_QUOTED = re.compile(r"(?<![^\s=(])'[^'\n]*+'(?:\"'\"'[^'\n]*+')*+")
# What gives a shell away, the surest signs first.
_SIGNS_OF_SHELLS: tuple[tuple[Shell, str], ...] = (
    ("cmd", r"""^[^\S\n]*+(?:@echo |@?if (?:not )?(?:defined|exist) |cmd /d /c |@["A-Za-z/\\](?=.* -))"""),
    (
        "powershell",
        r"\$env:|\$PSScriptRoot|\b(?:Join-Path|Write-Host)\b|\[(?:int|string|switch)\]\$|[^\S\n]`[^\S\n]*+$",
    ),
    ("powershell", r"""^[^\S\n]*+(?:& ?["'.$\w{]|(?:\[\w+\])?\$\w+ *\+?=|start-process|param\s*\()"""),
    ("cmd", r"""\^[^\S\n]*+$|^[^\S\n]*+(?:rem |set "?\w+=)|%[a-z_]\w{2,}%|%~dp0"""),
)


def shell_of(text: str) -> Shell:
    """Returns the shell that the text is written for. bash also stands for a text with no sign of any."""
    if shebang := _SHEBANG.match(text):
        return "powershell" if shebang[1] == "pwsh" else "bash"
    code = _without_comments_and_literals(text)
    for shell, sign in _SIGNS_OF_SHELLS:
        if re.search(sign, code, re.IGNORECASE | re.MULTILINE):
            return shell
    return "bash"


def escape_in(text: str, shell: Shell) -> str:
    """Returns the text's escape character.

    A command for Windows with no sign of its shell is read as bash, but has none: its backslashes belong to its paths.
    """
    if shell == "bash" and not _SHEBANG.match(text) and _WINDOWS_PATH.search(_without_comments_and_literals(text)):
        return ""
    return _ESCAPES[shell]


def split_words(text: str, shell: Shell = "bash") -> list[str]:
    """Splits a command that no shell reads, as in a unit or a Compose file. Only quotes and backslashes count."""
    if _ABSOLUTE_WINDOWS_PATH.search(_without_comments_and_literals(text)):
        shell = "cmd"  # Windows programs have quoting rules of their own
    return Lexer(text, Reading(), shell, escape_in(text, shell), is_literal=True).words()


class Lexer:
    """Reads words from a text. `at` is how far it has read. With `is_literal`, variables and operators mean nothing."""

    def __init__(self, text: str, reading: Reading, shell: Shell, escape: str, is_literal: bool = False) -> None:
        self.at = 0
        self._text = text
        self._reading = reading
        self._shell = shell
        self._escape = escape
        self._is_literal = is_literal
        # A text that is read as bash may be for any shell, so it may have any of the marks.
        self._continuation_marks = "\\`^" if shell == "bash" else _ESCAPES[shell]
        self._words: list[str] = []
        self._word: str | None = None  # the word that is being read; None between words
        self._list_end = ""  # the bracket that closes the array or list that is being read
        self._block_end = ""
        self._open_brackets = 0

    def words(self) -> list[str]:
        """Returns the words of all the text, as if it were one command."""
        words = []
        while self.at < len(self._text):
            words += self.command()
            self.at += 1
        return words

    def command(self, block_end: str = "") -> list[str]:
        """Returns the words of one command. It stops before the operator, line break or `block_end` that ends it."""
        self._words = []
        self._list_end = ""
        self._block_end = block_end
        self._open_brackets = 0
        has_ended = False
        while self.at < len(self._text) and not has_ended:
            has_ended = self._step()
        self._end_word()
        return self._words

    def _step(self) -> bool:
        """Reads the next piece of the text. Returns True if the command has ended."""
        char = self._text[self.at]
        is_between_words = self._word is None
        may_continue_line = char in self._continuation_marks and (is_between_words or char == self._escape)
        if may_continue_line and (continuation := self._take(_CONTINUATION)):
            return self._ends_at_line_break(continuation.end() - 1, is_continued=True)
        if is_between_words and self._skip_what_is_no_word():
            return False
        if is_between_words and not self._list_end and self._take(_START_OF_LIST):
            self._list_end = "]"
            return False
        if self._read_quotes(char):
            return False
        if ordinary := self._take(_ORDINARY_CHARACTERS):
            self._add(ordinary[0])
            return False
        if self._ends_command(char):
            return True
        if self._read_reference(is_quoted=False):
            return False
        self.at += 1
        if char == "\n" and not self._is_literal:
            self._end_word()
            return self._ends_at_line_break(self.at - 1, is_continued=False)
        self._handle_character(char)
        return False

    def _skip_what_is_no_word(self) -> bool:
        """Skips a comment, a redirection or a stray continuation mark. Returns whether there was one."""
        if self._take(_COMMENT_WITHIN_LINE) or self._take(_COMMENT_TO_END_OF_LINE):
            return True
        if self._text[self.at] in self._continuation_marks and self._take(_CONTINUATION_WITHOUT_LINE_BREAK):
            return True
        return not self._is_literal and bool(self._take(_REDIRECTION))

    def _ends_command(self, char: str) -> bool:
        if self._is_literal or self._list_end:
            return False
        if char in ("|", self._block_end):
            return not self._open_brackets
        return char == "&" or (char == ";" and self._shell != "cmd")

    def _handle_character(self, char: str) -> None:
        """Deals with a character outside quotes that has just been read."""
        following = self._text[self.at : self.at + 1]
        if char == "(" and self._shell == "bash" and re.fullmatch(r"\w+\+?=", self._word or ""):
            # An array becomes the word "NAME=(" and then its items.
            self._add(char)
            self._end_word()
            self._list_end = ")"
        elif char == self._list_end:
            self._list_end = ""
            self._end_word()
            if char == "]" and following == ")":
                self.at += 1
        elif char.isspace() or (char == "," and self._comma_separates(following)):
            self._end_word()
        elif char == "{" and (end := self._end_of_script_block()):
            self._add(self._text[self.at : end - 1])
            self.at = end
        elif char in self._continuation_marks and self._is_before_known_flag():
            # This mark has lost its line break, unless it is the backslash that ends the name of a Windows folder.
            if not self._escape and self._word:
                self._add(char)
        elif char == self._escape and following and not (self._is_literal and char == "^"):
            self.at += 1
            self._add(following)
        else:
            if char == "(":
                self._open_brackets += 1
            elif char == ")" and self._open_brackets:
                self._open_brackets -= 1
            self._add(char)

    def _end_of_script_block(self) -> int | None:
        """Returns the end of the { ... } just opened, if it is a block of PowerShell that some command is given."""
        if self._shell != "powershell" or self._word is not None:
            return None
        return self._end_of_bracket(self.at - 1)

    def _is_before_known_flag(self) -> bool:
        ahead = _FLAG_AFTER_SPACE.match(self._text, self.at)
        return bool(ahead and ahead[1] in FLAGS)

    def _comma_separates(self, following: str) -> bool:
        """Returns whether the comma just read is between the items of a list, and not within a value such as 3,1."""
        if self._list_end != "]" and self._shell != "powershell":
            return False
        preceding = self._text[self.at - 2]
        return following.isspace() or following in "\"'" or preceding in "\"'"

    def _ends_at_line_break(self, line_break: int, is_continued: bool) -> bool:
        """Returns whether the command ends with this line.

        A line that starts with a flag, or with the value that one lacks, goes on with the command even without a mark.
        """
        gap = self._take(_BLANK_LINES_AND_COMMENTS)
        skipped = gap[0] if gap else ""
        flag_follows = _START_OF_FLAG.match(self._text, self.at)
        if skipped or flag_follows:
            self._end_word()
        is_properly_continued = is_continued and "\n" not in skipped
        if is_properly_continued or self._list_end or self._is_literal or not self._words:
            return False
        if flag_follows or self._last_flag_lacks_value():
            self._reading.broken_lines.add("comment" if skipped.strip() else "unmarked")
            return False
        if self._text[line_break] == "\n":
            self.at = line_break
        return True

    def _last_flag_lacks_value(self) -> bool:
        last = look_up(self._words[-1])
        if not last.values or last.value_is_optional:
            return False
        return bool(_ABOUT_LLAMA.search(" ".join(self._words)))  # other programs have -m and -c too

    def _read_quotes(self, char: str) -> bool:
        """Reads quoted text of any kind. Returns False if none starts here."""
        if self._shell == "cmd" and self._text.startswith(('"', '^"'), self.at):
            self._read_windows_quotes()
            return True
        if self._text.startswith('\\"', self.at) and (self._word or "").startswith("{"):  # JSON, as typed on Windows
            self._add('"')
            self.at += 2
            return True
        if char in _CLOSING_QUOTES:
            return self._read_shell_quotes(char)
        if self._shell == "bash" and (dollar_quoted := self._take(_DOLLAR_QUOTED)):
            self._add(_unescaped(dollar_quoted[1]))
            return True
        return False

    def _read_shell_quotes(self, opener: str) -> bool:
        """Returns False for an apostrophe, and for a quote within a word that is never closed."""
        starts_value = self._word is None or self._word.endswith("=")
        is_single = "'" in _CLOSING_QUOTES[opener]
        is_for_windows = self._shell == "cmd" or not self._escape
        if not starts_value and (not opener.isascii() or (is_single and is_for_windows)):
            return False  # as in O'Neil

        may_be_doubled = opener == "'" and self._escape != "\\"  # PowerShell writes 'it''s'
        may_span_lines = starts_value and self._shell != "cmd"
        quoted = self._quote_pattern(opener, may_be_doubled, may_span_lines).match(self._text, self.at)
        if not quoted:
            self._reading.spend(_LONGEST_QUOTE_IN_A_LINE)
            if starts_value:  # its partner was lost in copying
                self.at += 1
            return starts_value

        start, end = quoted.span(1)
        if is_single:
            text = re.sub("(['\u2018-\u201b])\\1", r"\1", quoted[1]) if may_be_doubled else quoted[1]
            self._add(text if opener.isascii() else text.translate(_STRAIGHT_QUOTES))
        else:
            may_nest_quotes = opener == '"' and not self._is_literal and re.search(r"\$[({]", quoted[1])
            if may_nest_quotes and (after_quote := self._end_of_bracket(self.at)):
                end = after_quote - 1
            self.at = start
            self._read_within_double_quotes(end)
        self.at = max(self.at, end + 1)
        return True

    def _quote_pattern(self, opener: str, may_be_doubled: bool, may_span_lines: bool) -> re.Pattern[str]:
        """Returns a pattern for the quotes, whose first group is the text within them."""
        closers = _CLOSING_QUOTES[opener]
        pieces = []
        if may_be_doubled:
            pieces.append("''")
        if "'" not in closers:
            if self._shell == "powershell":
                pieces.append("`(?s:.)")
            elif self._escape:
                pieces.append(r"\\(?s:.)")
            # \" is a quote within quotes for Windows programs too, unless it ends a folder's name.
            pieces.append(r'\\"(?!\s+-|\s*\Z|\n)')
        pieces.append(f"[^{closers}]" if may_span_lines else rf"[^{closers}\n]")
        longest = LONGEST_BRACKET if may_span_lines else _LONGEST_QUOTE_IN_A_LINE
        return re.compile(f".((?:{'|'.join(pieces)}){{0,{longest}}}+)[{closers}]")

    def _read_within_double_quotes(self, end: int) -> None:
        # Even empty quotes make a word, but "$@" makes none if there are no arguments.
        if not _WHOLE_ARRAY.fullmatch(self._text, self.at, end):
            self._add("")
        escapable = _ESCAPED_WITHIN_QUOTES.get(self._escape, "")
        while self.at < end:
            char = self._text[self.at]
            following = self._text[self.at + 1] if self.at + 1 < end else ""
            is_escape = char == self._escape and following and following in escapable
            if is_escape or char + following == '\\"':
                self._add(following.strip("\n"))
                self.at += 2
            elif not self._read_reference(is_quoted=True):
                self._add(char)
                self.at += 1

    def _read_windows_quotes(self) -> None:
        """Reads quotes as they are read twice: first by cmd, and then by the program.

        cmd takes every quote without a caret for its own. To the program, a quote after an odd number of backslashes
        is part of the word, and each pair of backslashes before a quote stands for one.
        """
        is_quoted_for_cmd = self._text[self.at] == '"'
        self.at += len('"' if is_quoted_for_cmd else '^"')
        start = self.at
        self._add("")
        while self.at < len(self._text) and self._text[self.at] != "\n":
            quote = _WINDOWS_QUOTE.match(self._text, self.at)
            if quote and not (quote["caret"] and is_quoted_for_cmd):
                backslashes = len(quote["backslashes"])
                self.at = quote.end()
                if backslashes == 1 and is_quoted_for_cmd and self._ends_folder_name(start):
                    self._add("\\")
                    return
                self._add("\\" * (backslashes // 2))
                if backslashes % 2 == 0:
                    return
                self._add('"')
                if not quote["caret"]:
                    is_quoted_for_cmd = not is_quoted_for_cmd
            elif self._text[self.at] == "^" and not (is_quoted_for_cmd or self._is_literal):
                self._add(self._text[self.at + 1 : self.at + 2])
                self.at += 2
            elif not self._read_reference(is_quoted=True):
                self._add(self._text[self.at])
                self.at += 1

    def _ends_folder_name(self, start: int) -> bool:
        r"""Returns whether the \" just read is the slip in `"C:\models\" -c 4096`, and not a quote in the value."""
        is_first_quote = self._text.count('"', start, self.at) == 1
        is_at_end_of_word = bool(_END_OF_WINDOWS_WORD.match(self._text, self.at))
        rest_of_line = self._text[self.at :].partition("\n")[0]
        is_closed_later = rest_of_line.replace('\\"', "").count('"') % 2 == 1
        return is_first_quote and is_at_end_of_word and not is_closed_later

    def _read_reference(self, is_quoted: bool) -> bool:
        """Reads a variable or the like, and adds its words. Returns False if none starts here."""
        if self._is_literal or self._text[self.at] not in "$`%!@(":
            return False
        if self._shell == "powershell":
            starts_word = self._word is None and not is_quoted
            found = powershell.reference_at(self._text, self.at, self._reading, starts_word)
        elif self._shell == "cmd":
            found = cmd.reference_at(self._text, self.at, self._reading)
        else:
            found = bash.reference_at(self._text, self.at, self._reading)
        if not found:
            return False
        self.at, values = found
        for index, word in enumerate(self._as_words(values, is_quoted)):
            if index > 0:
                self._end_word()
            self._add(word)
        return True

    def _as_words(self, values: list[str], is_quoted: bool) -> list[str]:
        """Joins or splits the value of a reference, as its place in the command requires."""
        text = " ".join(values)
        if is_quoted and self._shell == "cmd":
            return [text.replace('"', "")]
        if is_quoted and self._shell == "powershell":
            return [text]
        is_assigned = self._shell == "bash" and not self._list_end and re.match(r"\w+\+?=", self._word or "")
        if is_assigned:
            return [text]
        if not is_quoted and len(values) == 1 and text not in self._reading.placeholders and _holds_words(values):
            return Lexer(text, Reading(), self._shell, escape_in(text, self._shell)).words()
        return values

    def _end_of_bracket(self, start: int) -> int | None:
        return end_of_bracket(self._text, start, self._escape, self._reading)

    def _take(self, pattern: re.Pattern[str]) -> re.Match[str] | None:
        """Moves past the pattern if it comes next."""
        found = pattern.match(self._text, self.at)
        if found:
            self.at = found.end()
        return found

    def _add(self, text: str) -> None:
        self._word = (self._word or "") + text

    def _end_word(self) -> None:
        if self._word is None:
            return
        # Before 7.3, PowerShell passes JSON on only if its quotes have backslashes, which the program then drops.
        if self._shell == "powershell" and self._word.startswith('{\\"') and "--%" not in self._words:
            self._word = self._word.replace('\\"', '"')
        self._words.append(self._word)
        self._word = None


def _without_comments_and_literals(text: str) -> str:
    return re.sub(r"(?m)^[^\S\n]*+#.*", "", _SINGLE_QUOTED.sub("''", text))


def _holds_words(values: list[str]) -> bool:
    """A variable that holds flags stands for several words. One that holds a path with spaces is meant as one."""
    [value] = values
    if isinstance(values, Array) and not value.startswith("-"):
        return False
    return not value.strip() or bool(_FLAGS_OR_COMMAND.search(value))


def _unescaped(text: str) -> str:
    """Returns what the inside of bash's $'...' stands for."""

    def byte(escape: re.Match[bytes]) -> bytes:
        hexadecimal, character = escape.groups()
        if hexadecimal:
            return bytes.fromhex(hexadecimal.decode())
        return {b"n": b"\n", b"t": b"\t", b"r": b"\r"}.get(character, character)

    return re.sub(rb"\\x([0-9a-fA-F]{2})|\\(.)", byte, text.encode()).decode(errors="surrogateescape")

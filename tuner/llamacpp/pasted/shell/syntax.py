"""The structure of a script for bash, PowerShell or cmd: its commands, branches, loops, functions and labels.

Pasted text is often cut short or mixed with prose, so nothing here is an error. What is not recognised is a command.
The patterns that look ahead have limits, so that no text makes parsing slow.
"""

import re
from abc import ABC, abstractmethod
from dataclasses import dataclass, field
from typing import Literal

from tuner.llamacpp.pasted.reading import Reading
from tuner.llamacpp.pasted.shell import cmd
from tuner.llamacpp.pasted.shell.brackets import end_of_bracket
from tuner.llamacpp.pasted.shell.lexer import COMMENT, Lexer, escape_in
from tuner.llamacpp.pasted.shell.powershell import TYPE, VARIABLE
from tuner.llamacpp.shells import Shell

_BETWEEN_STATEMENTS = rf"(?:\s|;(?![;&])|<#(?s:.*?)#>|{COMMENT})*+"
_REDIRECTIONS = r"(?:[^\S\n]*+[0-9&*]?(?:>>?|<<?<?) *(?:&[0-9]|<\(.*\)|\"[^\"\n]*\"|[^\s;|&)}]+))*"
_SINGLE_AMPERSAND = "&(?!&)"
_HERE_DOCUMENT = re.compile(
    r"""(?<!<)<<-? ?["'\\]?(?P<end>\w+)["']?(?P<rest_of_line>.*)\n(?P<body>(?:.*\n){0,500}?)[ \t]*(?P=end)$""",
    re.MULTILINE,
)
_HERE_STRING = re.compile(r"""@(?P<quote>["'])[ \t]*\n(?P<body>(?s:.{0,20000}?))\n(?P=quote)@""")


@dataclass
class Node:
    text: str  # as it is written


@dataclass
class Command(Node):
    kind: Literal["words", "test", "loop", "assignment", "parameters", "label"] = "words"


@dataclass
class Pattern(Node):
    """The condition of an arm of bash's `case`."""

    subject: str
    patterns: list[str]


@dataclass
class Block(Node):
    body: list[Node]
    kind: Literal["plain", "subshell", "pipeline", "negation"] = "plain"


@dataclass
class Chain(Node):
    """Two commands with && or || between them."""

    first: Node
    goes_on_if: bool  # True for &&, and False for ||
    second: Node


@dataclass
class Choice(Node):
    """The first arm whose condition holds is taken. A loop is a choice between one round and none."""

    arms: list[tuple[Node, Node]]  # each is a condition and its body
    otherwise: Node = field(default_factory=lambda: Block("", []))


@dataclass
class Function(Node):
    name: str
    body: Node


def parse_script(text: str, shell: Shell) -> list[Node]:
    """Returns the statements of the script."""
    parser: _Parser
    if shell == "bash":
        parser = _BashParser(text, shell)
    elif shell == "powershell":
        parser = _PowerShellParser(text, shell)
    else:
        parser = _CmdParser(text, shell)
    return parser.statements(until=r"\Z")


def here_documents(text: str) -> list[str]:
    """Returns the body of each of bash's here-documents."""
    return [found["body"] for found in _HERE_DOCUMENT.finditer(text)]


def without_here_texts(text: str, shell: Shell) -> str:
    """Prepares a script for parsing: bash's here-documents go, and PowerShell's here-strings become plain ones."""
    if shell == "bash":
        return _HERE_DOCUMENT.sub(r"\g<rest_of_line>", text)
    if shell == "powershell":
        return _HERE_STRING.sub(_as_plain_string, text)
    return text


def _as_plain_string(here_string: re.Match[str]) -> str:
    """Rewrites PowerShell's @"..."@ as a string in ordinary quotes."""
    quote = here_string["quote"]
    escaped_quote = "''" if quote == "'" else '`"'
    return quote + here_string["body"].replace(quote, escaped_quote) + quote


class _Parser(ABC):
    """What the shells have in common: commands, pipelines, and chains of && and ||."""

    _PATTERN_FLAGS = re.IGNORECASE

    def __init__(self, text: str, shell: Shell) -> None:
        self._text = text
        self._at = 0
        self._reading = Reading()  # values are of no interest yet, but the effort is limited here too
        self._escape = escape_in(text, shell)
        self._lexer = Lexer(text, self._reading, shell, self._escape)
        self._block_end = ""

    @abstractmethod
    def _own_statement(self) -> Node | None:
        """Reads a statement of a kind that only this shell has. Returns None if a plain command comes next."""

    def statements(self, until: str) -> list[Node]:
        """Reads statements, and stops before the pattern `until` or at the end."""
        nodes: list[Node] = []
        while True:
            self._take(_BETWEEN_STATEMENTS)
            if self._at >= len(self._text) or self._peek(until):
                return nodes
            start = self._at
            nodes.append(self._chain())
            self._take(_SINGLE_AMPERSAND)
            self._at = max(self._at, start + 1)  # a character that starts no statement is passed over

    def _block(self, until: str) -> Block:
        start = self._at
        body = self.statements(until)
        return Block(self._since(start), body)

    def _bracketed_block(self, bracket: str, ends_commands: bool = True) -> Block:
        """Reads a block and its closing bracket. With `ends_commands`, that may stand in the middle of a line."""
        start = self._at
        outer_block_end = self._block_end
        self._block_end = bracket if ends_commands else ""
        body = self.statements(until=re.escape(bracket))
        self._block_end = outer_block_end
        self._take(re.escape(bracket))
        return Block(self._since(start), body)

    def _chain(self) -> Node:
        start = self._at
        node = self._pipeline()
        while operator := self._peek(r"&&|\|\|"):
            node = self._link(node, operator[0], start)
        return node

    def _link(self, first: Node, operator: str, start: int) -> Node:
        """Reads what follows && or ||. `a && b && c` is read as `a && (b && c)`, so that c is known to follow b."""
        self._take(rf"{re.escape(operator)}(?:\s|\\\n)*")
        second_start = self._at
        second = self._pipeline()
        if self._peek(re.escape(operator)):
            second = self._link(second, operator, second_start)
        text = self._since(start)
        goes_on_if = operator == "&&"
        if not isinstance(first, Chain):
            return Chain(text, first, goes_on_if, second)
        # `a && b || c` is `if a; then b || c; else c; fi`, which keeps b apart from the path on which a fails.
        condition = first.first
        if not first.goes_on_if:
            condition = Block(condition.text, [condition], "negation")
        body = Chain(text, first.second, goes_on_if, second)
        return Choice(text, [(condition, body)], otherwise=second)

    def _pipeline(self) -> Node:
        start = self._at
        parts = [self._statement()]
        while self._take(r"\|(?!\|)&?\s*"):
            parts.append(self._statement())
        if len(parts) == 1:
            return parts[0]
        return Block(self._since(start), parts, "pipeline")

    def _statement(self) -> Node:
        self._skip_spaces()
        start = self._at
        node = self._own_statement()
        if node is None:
            return self._plain_command()
        if not isinstance(node, Command):
            node.text = self._since(start)
        self._take(_REDIRECTIONS)
        return node

    def _plain_command(self) -> Command:
        """Only finds the command's end. Its words are read later, when the values of its variables are known."""
        start = self._at
        self._lexer.at = start
        self._lexer.command(self._block_end)
        self._at = self._lexer.at
        return Command(self._since(start))

    def _since(self, start: int) -> str:
        return self._text[start : self._at]

    def _after_spaces(self) -> int:
        at = self._at
        while self._text.startswith((" ", "\t", "\xa0"), at):
            at += 1
        return at

    def _skip_spaces(self) -> None:
        self._at = self._after_spaces()

    def _peek(self, pattern: str) -> re.Match[str] | None:
        """Matches the pattern after any spaces, without moving on."""
        return re.compile(pattern, self._PATTERN_FLAGS).match(self._text, self._after_spaces())

    def _take(self, pattern: str) -> re.Match[str] | None:
        """Moves past the pattern if it comes next."""
        found = self._peek(pattern)
        if found:
            self._at = found.end()
        return found


class _BashParser(_Parser):
    _PATTERN_FLAGS = re.NOFLAG
    _END_OF_KEYWORD = r"(?![^\s;)])"
    _CONTINUATION_BEFORE_OPERATOR = re.compile(r"\\\n\s*(?=&&|\|)")
    # A keyword counts only if its partner follows, because a line of prose can start with "if" or "for" too.
    _IF = r"if(?=\s(?s:.{0,2000}?)(?:;|\n)\s*then\b)"
    _CASE = r"case\s+(.{1,200}?)\s+in(?=\s+(?:#.*\s+)*\(?[^\n()]{1,200}\))"
    _FOR = r"((?:for|select)\s(?:[^\n]|\\\n){1,2000}?)(?:;|(?<!\\)\n)\s*do\s"
    _WHILE = r"(while|until)(?=\s.{0,500}?(?:;|\n)\s*do\s)"
    _FUNCTION = r"(?:function\s+([\w:.-]+)\s*(?:\(\))?|([\w:.-]+)\s*\(\s*\))\s*(?=[{(])"
    _TEST = (
        r"\[\[\s(?s:.{0,1000}?)\s\]\]"
        r"|\(\(.{0,200}?\)\)+"
        r"|\[ (?:.|\\\n){0,500}? \](?![^\s;&|)])"
        r"|test [^\n;&|]*"
    )

    def _own_statement(self) -> Node | None:
        if self._take(self._IF):
            return self._if()
        if case := self._take(self._CASE):
            return self._case(subject=case[1])
        if loop := self._take(self._FOR):
            return Choice("", [(Command(loop[1], "loop"), self._block_through("done"))])
        if loop := self._take(self._WHILE):
            condition = self._block_through("do")
            if loop[1] == "until":
                condition.kind = "negation"
            return Choice("", [(condition, self._block_through("done"))])
        if function := self._take(self._FUNCTION):
            return Function("", function[1] or function[2], self._statement())
        if test := self._take(self._TEST):
            return Command(test[0], "test")
        if self._take(r"\{\s"):
            return self._bracketed_block("}", ends_commands=False)
        if self._take(r"\("):
            return Block("", self._bracketed_block(")").body, "subshell")
        return None

    def _pipeline(self) -> Node:
        start = self._at
        if not self._take("! "):
            return super()._pipeline()
        negated = self._pipeline()
        return Block(self._since(start), [negated], "negation")

    def _after_spaces(self) -> int:
        at = super()._after_spaces()
        continuation = self._CONTINUATION_BEFORE_OPERATOR.match(self._text, at)
        return continuation.end() if continuation else at

    def _block_through(self, keyword: str) -> Block:
        """Reads a block and the keyword that closes it."""
        block = self._block(until=keyword + self._END_OF_KEYWORD)
        self._take(keyword)
        return block

    def _if(self) -> Choice:
        choice = Choice("", [])
        while not choice.arms or self._take("elif"):
            condition = self._block_through("then")
            body = self._block(until=f"(?:elif|else|fi){self._END_OF_KEYWORD}")
            choice.arms.append((condition, body))
        if self._take("else"):
            choice.otherwise = self._block(until=f"fi{self._END_OF_KEYWORD}")
        self._take("fi")
        return choice

    def _case(self, subject: str) -> Choice:
        choice = Choice("", [])
        while True:
            self._take(_BETWEEN_STATEMENTS)
            if self._take(f"esac{self._END_OF_KEYWORD}"):
                return choice
            label = self._take(r"\(?([^\n()]{1,200})\)")
            if not label:
                return choice
            pattern = Pattern(f"case {subject}", subject, label[1].split("|"))
            choice.arms.append((pattern, self._block(until=f";[;&]|esac{self._END_OF_KEYWORD}")))
            self._take(";;?&?")


class _PowerShellParser(_Parser):
    _PREFIXES_THAT_CHANGE_NOTHING = r"(?:\[(?:CmdletBinding|OutputType)\(.*\)\]\s*|\[void\]\s*|\$null\s*=\s*)+"
    _START_OF_ASSIGNMENT = rf"(?:{TYPE}\s*)*{VARIABLE.pattern}(?:[^\S\n]*(?:[+*-]|\?\?)?=|[.\[][^\n=;{{}}(]*+[=(])"
    _SWITCH_LABEL = r"""(?:\{[^{}]*\}|"[^"\n]*"|'[^'\n]*'|[^\s{}]+)(?=\s*\{)"""
    _END_BRACKET_OR_COMMENT = re.compile(r"""[\n;}({"']|(?<=\s)#.*""")
    _UNFINISHED_LINE = re.compile(r"(?:[,+=`|]|-and|-or|-join)[^\S\n]*(?:#.*)?\Z", re.IGNORECASE)
    _LONGEST_LINE_ENDING = 200

    def _own_statement(self) -> Node | None:
        self._take(self._PREFIXES_THAT_CHANGE_NOTHING)
        if self._take(r"param\s*(?=\()"):
            return Command(self._bracket(), "parameters")
        if self._peek(r"if\s*\("):
            return self._if()
        if switch := self._take(r"switch\s*((?:-\w+\s+)*)(?=\()"):
            # With an option such as -Regex, the labels are patterns, and -match leaves those undecided.
            return self._switch(operator="-match" if switch[1] else "-eq")
        if loop := self._take(r"(foreach|for|while)\s*(?=\()"):
            header = self._bracket()
            condition = Command(header, "test") if loop[1].lower() == "while" else Command(f"for {header}", "loop")
            return Choice("", [(condition, self._braces())])
        if function := self._take(r"function\s+([\w:-]+)\s*(?=[({])"):
            parameters = Command(self._bracket() if self._peek(r"\(") else "", "parameters")
            return Function("", function[1].lower(), Block("", [parameters, self._braces()]))
        if self._take(r"(?:try|finally|do|[&.])?\s*(?=\{)"):
            return self._braces()
        if self._take(r"catch[^\n{]*\s*(?=\{)"):
            self._braces()  # the script is read as if nothing fails
            return Block("", [])
        if self._peek(self._START_OF_ASSIGNMENT):
            return Command(self._assignment(), "assignment")
        self._take(_SINGLE_AMPERSAND)  # the call operator
        return None

    def _if(self) -> Choice:
        choice = Choice("", [])
        keyword = r"if\s*"
        while self._take(keyword):
            condition = Command(self._bracket(), "test")
            choice.arms.append((condition, self._braces()))
            keyword = rf"{_BETWEEN_STATEMENTS}elseif\s*(?=\()"
        if self._take(rf"{_BETWEEN_STATEMENTS}else\b"):
            choice.otherwise = self._braces()
        return choice

    def _switch(self, operator: str) -> Choice:
        subject = self._bracket()
        choice = Choice("", [])
        self._take(r"\s*\{")
        while True:
            self._take(_BETWEEN_STATEMENTS)
            if self._take(r"\}"):
                return choice
            found = self._take(self._SWITCH_LABEL)
            if not found:
                return choice
            label = found[0]
            if label.lower() == "default":
                choice.otherwise = self._braces()
                continue
            if label[0].isalnum():
                label = f"'{label}'"
            condition = Command(f"({subject}) {operator} {label}", "test")
            choice.arms.append((condition, self._braces()))

    def _braces(self) -> Block:
        if self._take(r"\s*\{"):
            return self._bracketed_block("}")
        return Block("", [])

    def _bracket(self) -> str:
        """Reads past the bracket or the quotes that come next, and returns the text within."""
        self._skip_spaces()
        start = self._at
        self._at = end_of_bracket(self._text, start, self._escape, self._reading) or start + 1
        return self._text[start + 1 : self._at - 1]

    def _assignment(self) -> str:
        """Reads to the end of an assignment, which may span lines, and returns its text."""
        start = self._at
        while found := self._END_BRACKET_OR_COMMENT.search(self._text, self._at):
            self._at = found.start()
            if found[0] in ("(", "{", '"', "'"):
                self._bracket()
            elif found[0] in (";", "}") or (found[0] == "\n" and not self._goes_on_in_next_line(start)):
                return self._since(start)
            else:
                self._at = found.end()
        self._at = len(self._text)
        return self._since(start)

    def _goes_on_in_next_line(self, start: int) -> bool:
        ending_start = max(start, self._at - self._LONGEST_LINE_ENDING)
        is_unfinished = self._UNFINISHED_LINE.search(self._text, ending_start, self._at)
        return bool(is_unfinished or self._peek(r"\s*(?:else|\{)"))


class _CmdParser(_Parser):
    _FOR = r"(for\s[^\n]{0,200}?%\w\s+in\s*\((?s:.{0,2000}?)\))\s*do\b"
    _SECOND_CMD = r"cmd(?:\.exe)? (?:/\w )*?/[ck] +(.*)"

    def _own_statement(self) -> Node | None:
        self._take("@+")
        if label := self._take(r":([\w.-]+).*"):
            return Command(label[1].lower(), "label")
        if found := self._take(rf"if\s+(?P<condition>{cmd.CONDITION.pattern})"):
            choice = Choice("", [(Command(found["condition"], "test"), self._body())])
            if self._take(r"else\b"):
                choice.otherwise = self._body()
            return choice
        if loop := self._take(self._FOR):
            return Choice("", [(Command(loop[1], "loop"), self._body())])
        if self._take(r"\("):
            return self._bracketed_block(")")
        if second_cmd := self._take(self._SECOND_CMD):
            # The first cmd removes one layer of carets, and expands % once.
            line = cmd.without_carets(second_cmd[1].strip()).replace("%%cd:~,%", "%")
            if re.fullmatch('".*"', line):
                line = line[1:-1]
            return Block("", parse_script(line, "cmd"), "subshell")
        return None

    def _body(self) -> Node:
        """Reads the body of an `if` or a `for`, which is a bracket or else all the rest of the line."""
        self._take(r"\^\n")
        if self._peek(r"\("):
            return self._statement()
        start = self._at
        body = [self._chain()]
        while self._take("&"):
            body.append(self._chain())
        return Block(self._since(start), body)

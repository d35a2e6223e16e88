"""The structure of a script for bash, PowerShell or cmd: its commands, branches, loops, functions and labels.

Pasted text is often cut short or mixed with prose, so nothing here is an error. What is not recognised is a command.
"""

import re
from dataclasses import dataclass, field
from typing import Literal

from tuner.llamacpp.pasted.conditions import CMD_CONDITION
from tuner.llamacpp.pasted.lexer import COMMENT, Lexer, escape_in
from tuner.llamacpp.pasted.powershell import TYPE, VARIABLE
from tuner.llamacpp.pasted.reading import Reading, closing
from tuner.llamacpp.shells import Shell

_BETWEEN_STATEMENTS = rf"(?:\s|;(?![;&])|<#(?s:.*?)#>|{COMMENT})*+"
_WORD_END = r"(?![^\s;)])"
_POWERSHELL_TARGET = rf"(?:{TYPE}\s*)*{VARIABLE.pattern}(?:[^\S\n]*(?:[+*-]|\?\?)?=|[.\[][^\n=;{{}}(]*+[=(])"
_POWERSHELL_GOES_ON = re.compile(r"(?:[,+=`|]|-and|-or|-join)[^\S\n]*(?:#.*)?\Z", re.IGNORECASE)


@dataclass
class Node:
    text: str  # as it is written


@dataclass
class Command(Node):
    kind: Literal["words", "test", "loop", "assignment", "parameters", "label"] = "words"


@dataclass
class Pattern(Node):
    """The condition of an arm of `case` or `switch`."""

    subject: str
    patterns: list[str]


@dataclass
class Block(Node):
    body: list[Node]
    kind: Literal["plain", "subshell", "pipeline", "negation"] = "plain"


@dataclass
class Chain(Node):
    first: Node
    goes_on_if: bool  # True for &&, and False for ||
    second: Node


@dataclass
class Choice(Node):
    """The first arm whose condition holds is taken. A loop is a choice between one round and none."""

    arms: list[tuple[Node, Node]]
    otherwise: Node = field(default_factory=lambda: Block("", []))


@dataclass
class Function(Node):
    name: str
    body: Node


def parse(text: str, shell: Shell) -> list[Node]:
    return _Parser(text, shell).statements(r"\Z")


class _Parser:
    def __init__(self, text: str, shell: Shell) -> None:
        self._text, self._shell, self._at = text, shell, 0
        self._reading = Reading()  # values are of no interest yet, but the effort is limited here too
        self._escape = escape_in(text, shell)
        self._lexer = Lexer(text, self._reading, shell, self._escape)
        self._block_end = ""

    def statements(self, until: str) -> list[Node]:
        nodes: list[Node] = []
        while self._take(_BETWEEN_STATEMENTS) and self._at < len(self._text) and not self._peek(until):
            start = self._at
            nodes.append(self._chain())
            self._take("&(?!&)")
            self._at = max(self._at, start + 1)
        return nodes

    def _block(self, until: str, bracket: str | None = None) -> Block:
        """With `bracket`, that ends the block even in the middle of a line, and is consumed."""
        start, outer = self._at, self._block_end
        self._block_end = outer if bracket is None else bracket
        body = self.statements(until)
        self._block_end = outer
        if bracket is not None:
            self._take(until)
        return Block(self._since(start), body)

    def _chain(self) -> Node:
        start = self._at
        node = self._pipeline()
        while sign := self._peek(r"&&|\|\|"):
            node = self._link(node, sign[0], start)
        return node

    def _link(self, first: Node, sign: str, start: int) -> Node:
        """`a && b && c` is read as `a && (b && c)`, so that c is known to follow b."""
        self._take(rf"{re.escape(sign)}(?:\s|\\\n)*")
        second_start = self._at
        second = self._pipeline()
        if self._peek(re.escape(sign)):
            second = self._link(second, sign, second_start)
        text = self._since(start)
        if not isinstance(first, Chain):
            return Chain(text, first, sign == "&&", second)
        # `a && b || c` is `if a; then b || c; else c; fi`, which keeps b apart from the path on which a fails.
        condition = first.first if first.goes_on_if else Block(first.first.text, [first.first], "negation")
        return Choice(text, [(condition, Chain(text, first.second, sign == "&&", second))], second)

    def _pipeline(self) -> Node:
        start = self._at
        if self._shell == "bash" and self._take(r"! "):
            negated = self._pipeline()
            return Block(self._since(start), [negated], "negation")
        parts = [self._statement()]
        while self._take(r"\|(?!\|)&?\s*"):
            parts.append(self._statement())
        return parts[0] if len(parts) == 1 else Block(self._since(start), parts, "pipeline")

    def _statement(self) -> Node:
        self._take("")
        start = self._at
        node = {"bash": self._bash, "powershell": self._powershell, "cmd": self._cmd}[self._shell]()
        if node:
            node.text = node.text if isinstance(node, Command) else self._since(start)
            self._take(r"(?:[^\S\n]*+[0-9&*]?(?:>>?|<<?<?) *(?:&[0-9]|<\(.*\)|\"[^\"\n]*\"|[^\s;|&)}]+))*")
            return node
        self._lexer.at = self._at
        self._lexer.command(self._block_end)
        start, self._at = self._at, self._lexer.at
        return Command(self._since(start))

    def _bash(self) -> Node | None:
        if self._take(r"if(?=\s(?s:.{0,2000}?)(?:;|\n)\s*then\b)"):
            return self._bash_if()
        if case := self._take(r"case\s+(.{1,200}?)\s+in(?=\s+(?:#.*\s+)*\(?[^\n()]{1,200}\))"):
            return self._bash_case(case[1])
        if loop := self._take(r"((?:for|select)\s(?:[^\n]|\\\n){1,2000}?)(?:;|(?<!\\)\n)\s*do\s"):
            return Choice("", [(Command(loop[1], "loop"), self._closed("done"))])
        if loop := self._take(r"(while|until)(?=\s.{0,500}?(?:;|\n)\s*do\s)"):
            condition = self._closed("do")
            condition.kind = "negation" if loop[1] == "until" else "plain"
            return Choice("", [(condition, self._closed("done"))])
        if function := self._take(r"(?:function\s+([\w:.-]+)\s*(?:\(\))?|([\w:.-]+)\s*\(\s*\))\s*(?=[{(])"):
            return Function("", function[1] or function[2], self._statement())
        if test := self._take(r"\[\[\s(?s:.{0,1000}?)\s\]\]|\(\(.{0,200}?\)\)+|\[ (?:.|\\\n){0,500}? \](?![^\s;&|)])"):
            return Command(test[0], "test")
        if test := self._take(r"test [^\n;&|]*"):
            return Command(test[0], "test")
        if self._take(r"\{\s"):
            return self._block(r"\}", "")
        if self._take(r"\("):
            return Block("", self._block(r"\)", ")").body, "subshell")
        return None

    def _closed(self, keyword: str) -> Block:
        block = self._block(keyword + _WORD_END)
        self._take(keyword)
        return block

    def _bash_if(self) -> Choice:
        choice = Choice("", [])
        while not choice.arms or self._take("elif"):
            condition = self._closed("then")
            choice.arms.append((condition, self._block(f"(?:elif|else|fi){_WORD_END}")))
        if self._take("else"):
            choice.otherwise = self._block(f"fi{_WORD_END}")
        self._take("fi")
        return choice

    def _bash_case(self, subject: str) -> Choice:
        choice = Choice("", [])
        while self._take(_BETWEEN_STATEMENTS) and not self._take(f"esac{_WORD_END}"):
            label = self._take(r"\(?([^\n()]{1,200})\)")
            if not label:
                break
            pattern = Pattern(f"case {subject}", subject, label[1].split("|"))
            choice.arms.append((pattern, self._block(f";[;&]|esac{_WORD_END}")))
            self._take(";;?&?")
        return choice

    def _powershell(self) -> Node | None:
        self._take(r"(?:\[(?:CmdletBinding|OutputType)\(.*\)\]\s*|\[void\]\s*|\$null\s*=\s*)+")
        if self._take(r"param\s*(?=\()"):
            return Command(self._bracket(), "parameters")
        if self._peek(r"if\s*\("):
            return self._powershell_if()
        if self._take(r"switch\s*(?:-\w+\s+)*(?=\()"):
            return self._powershell_switch()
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
            self._braces()
            return Block("", [])
        if self._peek(_POWERSHELL_TARGET):
            return Command(self._powershell_statement(), "assignment")
        self._take("&(?!&)")
        return None

    def _powershell_if(self) -> Choice:
        choice = Choice("", [])
        while self._take(rf"{_BETWEEN_STATEMENTS}elseif\s*(?=\()" if choice.arms else r"if\s*"):
            condition = Command(self._bracket(), "test")
            choice.arms.append((condition, self._braces()))
        if self._take(rf"{_BETWEEN_STATEMENTS}else\b"):
            choice.otherwise = self._braces()
        return choice

    def _powershell_switch(self) -> Choice:
        is_plain = not re.search(r"-\w+\s+$", self._text[max(0, self._at - 20) : self._at])  # no -Regex or the like
        subject, choice = self._bracket(), Choice("", [])
        self._take(r"\s*\{")
        while self._take(_BETWEEN_STATEMENTS) and not self._take(r"\}"):
            label = self._take(r"""(?:\{[^{}]*\}|"[^"\n]*"|'[^'\n]*'|[^\s{}]+)(?=\s*\{)""")
            if not label:
                break
            if label[0].lower() == "default":
                choice.otherwise = self._braces()
                continue
            value = f"'{label[0]}'" if label[0][0].isalnum() else label[0]
            condition = Command(f"({subject}) {'-eq' if is_plain else '-match'} {value}", "test")
            choice.arms.append((condition, self._braces()))
        return choice

    def _braces(self) -> Block:
        return self._block(r"\}", "}") if self._take(r"\s*\{") else Block("", [])

    def _bracket(self) -> str:
        self._take("")
        start = self._at
        self._at = closing(self._text, start, self._escape, self._reading) or start + 1
        return self._text[start + 1 : self._at - 1]

    def _powershell_statement(self) -> str:
        start = self._at
        while found := re.compile(r"""[\n;}({"']|(?<=\s)#.*""").search(self._text, self._at):
            self._at = found.start()
            if found[0] in "({\"'":
                self._bracket()
                continue
            is_unfinished = _POWERSHELL_GOES_ON.search(self._text, max(start, self._at - 200), self._at)
            if found[0] in ";}" or (found[0] == "\n" and not is_unfinished and not self._peek(r"\s*(?:else|\{)")):
                return self._since(start)
            self._at = found.end()
        self._at = len(self._text)
        return self._since(start)

    def _cmd(self) -> Node | None:
        self._take("@+")
        if label := self._take(r":([\w.-]+).*"):
            return Command(label[1].lower(), "label")
        if self._take(rf"if\s+(?={CMD_CONDITION.pattern})") and (condition := self._take(CMD_CONDITION.pattern)):
            choice = Choice("", [(Command(condition[0], "test"), self._cmd_body())])
            if self._take(r"else\b"):
                choice.otherwise = self._cmd_body()
            return choice
        if loop := self._take(r"(for\s[^\n]{0,200}?%\w\s+in\s*\((?s:.{0,2000}?)\))\s*do\b"):
            return Choice("", [(Command(loop[1], "loop"), self._cmd_body())])
        if self._take(r"\("):
            return self._block(r"\)", ")")
        if child := self._take(r"cmd(?:\.exe)? (?:/\w )*?/[ck] +(.*)"):
            line = re.sub(r'\^(.)|"[^"]*"', lambda found: found[1] or found[0], child[1].strip())
            line = line.replace("%%cd:~,%", "%")
            return Block("", parse(line[1:-1] if re.fullmatch('".*"', line) else line, "cmd"), "subshell")
        return None

    def _cmd_body(self) -> Node:
        """A bracket, or else all the rest of the line."""
        self._take(r"\^\n")
        if self._peek(r"\("):
            return self._statement()
        start, body = self._at, [self._chain()]
        while self._take("&"):
            body.append(self._chain())
        return Block(self._since(start), body)

    def _since(self, start: int) -> str:
        return self._text[start : self._at]

    def _peek(self, pattern: str) -> re.Match[str] | None:
        at = self._at
        while self._text[at : at + 1] in (" ", "\t", "\xa0"):
            at += 1
        if self._shell == "bash" and (joined := re.compile(r"\\\n\s*(?=&&|\|)").match(self._text, at)):
            at = joined.end()
        return re.compile(pattern, re.NOFLAG if self._shell == "bash" else re.IGNORECASE).match(self._text, at)

    def _take(self, pattern: str) -> re.Match[str] | None:
        if found := self._peek(pattern):
            self._at = found.end()
        return found

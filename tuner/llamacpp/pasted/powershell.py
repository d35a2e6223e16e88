"""The values of PowerShell's expressions, as far as launchers use them: strings, numbers, arrays, tests and paths."""

import re
from collections.abc import Callable
from fnmatch import fnmatchcase

from tuner.llamacpp.pasted.expansions import Found, arithmetic
from tuner.llamacpp.pasted.reading import (
    FOLDER,
    Array,
    Reading,
    all_hold,
    any_holds,
    closing,
    gives_default,
    negated,
    split_path,
)

Value = list[str]

VARIABLE = re.compile(r"\$(?:\{(?:script:|global:)?([\w:]+)\}|(?:script:|global:|using:)?((?:env:)?\w+))", re.I)
TYPE = r"\[[\w.]+(?:\[[\w.]*\])?\]"
COMPARISONS = {"eq": "==", "ne": "!=", "gt": ">", "ge": ">=", "lt": "<", "le": "<="}
# From the loosest to the tightest.
_OPERATORS = (
    r"-(?:and|or)\b",
    r"\?\?",
    r"-i?(?:eq|ne|gt|ge|lt|le|(?:not)?(?:in|contains|like)|join|replace|split|(?:not)?match)\b",
    r"\+|-(?![A-Za-z])",
    r"[*/]",
)
_BLANK = r"(?:[^\S\n]|`[^\S\n]*\n|<#(?s:.{0,2000}?)#>|#[^\n]*)*+"
_LINES = rf"(?:{_BLANK}[\n;])*+"
_OWN_PATH = r"\$(?:PSCommandPath|(?:script:)?MyInvocation\.MyCommand\.(?:Path|Definition|Source))\b"
_UNCHANGING = ("path", "fullname", "providerpath", "ispresent", "tostring", "toarray")


class Bare(str):
    """A number or a truth value. Unlike the strings "0" and "False", these can count as false."""


class Table(list[str]):
    """A hashtable. As a list, it is the words that splatting it would give."""

    def __init__(self, entries: dict[str, Value]) -> None:
        super().__init__(word for key, value in entries.items() for word in (f"-{key.capitalize()}", *value))
        self.entries = entries


class _NotReadError(Exception):
    pass


def key_in(variable: re.Match[str]) -> str:
    return (variable[1] or variable[2]).upper()


def evaluate(text: str, reading: Reading) -> Value | None:
    """None for an expression that only PowerShell could work out."""
    reading.spend(len(text))
    try:
        return _Expression(text, 0, reading).whole()
    except _NotReadError:
        return None


def argument_at(text: str, at: int, reading: Reading, starts_word: bool) -> Found | None:
    """A variable or a bracket among a command's words. Within a word or a string, no property can follow it."""
    if not re.match(r"\$[\w{(]|@[\w(]|\(" if starts_word else r"\$[\w{(]", text[at : at + 2]):
        return None
    expression = _Expression(text, at, reading)
    try:
        value = expression.member() if starts_word else expression.primary(in_string=True)
    except _NotReadError:
        return None
    return expression.at, value


def truth(value: Value | None, reading: Reading) -> bool | None:
    if value is None:
        return None
    if len(value) != 1:
        return bool(value)
    if isinstance(value[0], Bare):
        return value[0] not in ("0", "False")
    return negated(reading.is_empty(value[0]))


def added(left: Value, right: Value, reading: Reading) -> Value:
    if isinstance(left, Array) or not left:
        return Array([*left, *right])
    if isinstance(left[0], Bare):
        return _calculated(left, "+", right, reading)
    return [left[0] + " ".join(right)]


def typed(value: Value, type_name: str) -> Value:
    type_name = type_name.lower()
    if "nullable" in type_name and not value:
        return value
    if type_name.endswith("[]]") or re.search("array|list", type_name):
        return Array(value)
    text = " ".join(value)
    if type_name == "[string]":
        return [text]
    if re.search("int|long|double|float", type_name) and re.fullmatch(r"-?[0-9.]*", text):
        return [Bare(text or "0")]
    if type_name == "[char]" and re.fullmatch("[0-9]{1,5}", text):
        return [chr(int(text))]
    return value


def _calculated(left: Value, sign: str, right: Value, reading: Reading) -> Value:
    text = f"{' '.join(left)} {sign} {' '.join(right)}"
    # PowerShell keeps the fraction of a division.
    has_fraction = sign == "/" and arithmetic(text.replace("/", "%"), {}) != 0
    number = None if has_fraction else arithmetic(text, {})
    return [reading.as_undecided("number", text)] if number is None else [Bare(number)]


class _Expression:
    def __init__(self, text: str, at: int, reading: Reading) -> None:
        self._text, self.at, self._reading = text, at, reading

    def whole(self) -> Value:
        """All the statements up to the end. Several make an array."""
        values = []
        while self._take(_LINES) and not self._take(r"\Z"):
            values.append(self._statement())
            if not self._take(r"[\n;]|\Z"):
                raise _NotReadError
        return values[0] if len(values) == 1 else Array(word for value in values for word in value)

    def table(self) -> Table:
        entries = {}
        while self._take(_LINES) and not self._take(r"\Z"):
            key = self._require(r"""["']?([\w.-]+)["']?\s*=""")[1].lower()
            entries[key] = self._statement()
        return Table(entries)

    def _statement(self) -> Value:
        if self._take(r"if\b"):
            return self._if()
        if self._take(r"switch\b"):
            return self._switch()
        if command := self._take(r"[A-Za-z]+-[A-Za-z]+"):
            return self._command(command[0].lower())
        start = self.at
        value = self._operation(0)
        condition = self._text[start : self.at]
        if not self._take(r"\?\s"):
            return value
        first = self._operation(0)
        self._require(":")
        second = self._operation(0)
        return self._choose(condition, lambda: first, lambda: second)

    def _if(self) -> Value:
        condition, body = self._bracket(r"\("), self._bracket(r"\s*\{")
        otherwise: Value = []
        if self._take(r"\s*elseif\b"):
            otherwise = self._if()
        elif self._take(r"\s*else\b"):
            otherwise = self._inner(self._bracket(r"\s*\{"))
        return self._choose(condition, lambda: self._inner(body), lambda: otherwise)

    def _choose(self, condition: str, first: Callable[[], Value], second: Callable[[], Value]) -> Value:
        before, self._reading.unset_is_default = self._reading.unset_is_default, gives_default(condition, self._text)
        holds = truth(evaluate(condition, self._reading), self._reading)
        self._reading.unset_is_default = before
        if holds is None:
            return self._undecided(condition)
        return first() if holds else second()

    def _switch(self) -> Value:
        subject = self._bracket(r"\(")
        value, arms = self._inner(subject), _Expression(self._bracket(r"\s*\{"), 0, self._reading)
        if not self._reading.is_known(" ".join(value)):
            return self._undecided(subject)
        bodies = {}
        while arms._take(_LINES) and not arms._take(r"\Z"):
            label = " ".join(arms._argument()).lower()
            bodies[label] = re.sub(r"\bbreak\b", "", arms._bracket(r"\{"))
        return self._inner(bodies.get(" ".join(value).lower(), bodies.get("default", "")))

    def _command(self, name: str) -> Value:
        switches, paths = [], []
        while not self._peek(r"[\n;|]|\Z"):
            if switch := self._take(r"-(?:ErrorAction +\w+|[A-Za-z]+)"):
                switches.append(switch[0].lower())
            else:
                paths.append(" ".join(self._argument()))
        if name == "join-path" and paths:
            return [_join(paths)]
        if name == "split-path" and len(paths) == 1 and self._reading.is_known(split_path(paths[0])[1]):
            return [split_path(paths[0])["-leaf" in switches]]
        if name in ("resolve-path", "convert-path", "get-item") and len(paths) == 1 and "*" not in paths[0]:
            return paths
        if name == "get-location":
            return self._reading.value_of(FOLDER, "$PWD")
        if name == "new-object" and "list" in "".join(paths).lower():
            return Array()
        if name == "test-path" and (variable := re.fullmatch(r"(?i)env:\\?(\w+)", "".join(paths))):
            return self._truth(truth(self._inner(f"$env:{variable[1]}"), self._reading))
        raise _NotReadError

    def _argument(self) -> Value:
        if self._peek(r"""["'(@]|\$(?![\w:]+[/\\])"""):
            return self.member()
        return [self._interpolated(self._require(r"[^\s;|{}]+")[0])]

    def _operation(self, level: int) -> Value:
        if level == len(_OPERATORS):
            return self._list()
        left = self._operation(level + 1)
        while sign := self._take(_OPERATORS[level]):
            self._take(_LINES)
            left = self._apply(left, re.sub("^-i?(?=[a-z]{2})", "", sign[0].lower()), self._operation(level + 1))
        return left

    def _apply(self, left: Value, sign: str, right: Value) -> Value:
        reading, text, other = self._reading, " ".join(left), " ".join(right)
        if sign in ("and", "or"):
            combine = all_hold if sign == "and" else any_holds
            return self._truth(combine([truth(left, reading), truth(right, reading)]))
        if sign == "??":
            return right if not left or text in reading.outside else left
        if sign == "join":
            return [other.join(left)]
        if sign == "split" and other in (" ", r"\s+"):
            return Array(text.split())
        if sign in ("replace", "split", "match", "notmatch"):  # no regular expression of the text's is applied
            return left if left == [] and isinstance(left, Array) else self._undecided(self._text)
        if sign == "+":
            return added(left, right, reading)
        if sign in "-*/":
            return _calculated(left, sign, right, reading)
        if sign in ("eq", "ne") and not (text and other):
            holds = reading.are_equal(text, other)
        elif not reading.is_known(f"{text} {other}"):
            holds = None
        elif sign in ("eq", "ne"):
            holds = text.lower() == other.lower()
        elif sign in COMPARISONS:
            number = arithmetic(f"{text or 0} {COMPARISONS[sign]} {other or 0}", {})
            holds = None if number is None else bool(number)
        elif sign.endswith("like"):
            holds = fnmatchcase(text.lower(), other.lower())
        else:
            item, items = (text, right) if sign.endswith("in") else (other, left)
            holds = item.lower() in [each.lower() for each in items]
        return self._truth(negated(holds) if sign.startswith("n") else holds)

    def _list(self) -> Value:
        value = self._unary()
        while self._take(","):
            self._take(_LINES)
            if not self._peek(r"\Z"):
                value = Array([*value, *self._unary()])
        return value

    def _unary(self) -> Value:
        if self._take(r"-not\b|!"):
            return self._truth(negated(truth(self._unary(), self._reading)))
        if cast := self._take(TYPE + "(?!::)"):
            return typed(self._unary(), cast[0])
        return self.member()

    def member(self) -> Value:
        self._take("")
        start = self.at
        value = self.primary()
        while found := re.compile(r"\.(\w+)|\[").match(self._text, self.at):
            name = (found[1] or "").lower()
            arguments: Value = []
            self.at = found.end() if name else found.start()
            if not name or self._text.startswith("(", self.at):
                arguments = self._inner(self._bracket(r"[(\[]"))
            text, argument, written = " ".join(value), " ".join(arguments), self._text[start : self.at]
            if written.lower().startswith("$psboundparameters.containskey"):
                value = self._truth(False)
            elif isinstance(value, Table) and (name or argument.lower()) in value.entries:
                value = value.entries[name or argument.lower()]
            elif name == "replace" and len(arguments) == 2 and self._reading.is_known(text):
                self._reading.spend(len(text) * len(arguments[1]))
                value = [text.replace(arguments[0], arguments[1])]
            elif name in _UNCHANGING or (name == "trim" and not argument and text == text.strip()):
                pass
            elif not self._reading.is_known(text):
                value = self._undecided(written)
            elif name in ("count", "length"):
                value = [Bare(len(value) if isinstance(value, Array) or name == "count" else len(text))]
            elif name in ("tolower", "tolowerinvariant"):
                value = [text.lower()]
            elif name in ("parent", "directory", "directoryname"):
                value = [split_path(text)[0]]
            elif not name and isinstance(value, Array) and re.fullmatch("[0-9]{1,3}", argument):
                value = value[int(argument) : int(argument) + 1]
            else:
                value = self._undecided(written)
        return value

    def primary(self, in_string: bool = False) -> Value:
        reading = self._reading
        if not in_string and self._take(_OWN_PATH):
            return [reading.script_path("\\")]
        if self._peek(r"@\("):
            return Array(self._inner(self._bracket(r"@\(")))
        if self._peek(r"@\{"):
            return _Expression(self._bracket(r"@\{"), 0, reading).table()
        if self._peek(r"\$?\("):
            return self._inner(self._bracket(r"\$?\("))
        if splat := self._take(r"@(\w+)"):
            return Array(self._variable(splat[1].upper(), f"${splat[1]}"))
        if variable := self._take(VARIABLE.pattern):
            return self._variable(key_in(variable), variable[0])
        if single := self._take(r"'((?:[^']|'')*+)'"):
            return [single[1].replace("''", "'")]
        if self._peek('"'):
            text = self._bracket('"')
            while self._text.startswith('"', self.at):
                text += '"' + self._bracket('"')
            return [self._interpolated(text)]
        if number := self._take(r"(-?[0-9]{1,18})kb\b|-?[0-9]+(?:\.[0-9]+)?(?![\w.])"):
            return [Bare(int(number[1]) * 1024 if number[1] else number[0])]
        return self._static(self._require(rf"({TYPE})::(\w+)")[2].lower())

    def _static(self, method: str) -> Value:
        if method == "processorcount":
            return [Bare(count) if count.isdecimal() else count for count in self._reading.cpu_count("$ProcessorCount")]
        arguments = self._inner(self._bracket(r"\("))
        if method in ("isnullorempty", "isnullorwhitespace"):
            return self._truth(self._reading.is_empty(" ".join(arguments).strip()))
        if method == "combine" and arguments:
            return [_join(arguments)]
        if method == "getfullpath":
            return arguments
        if method == "new" and not arguments:
            return Array()
        raise _NotReadError

    def _variable(self, key: str, written: str) -> Value:
        constants: dict[str, Value] = {"TRUE": [Bare(True)], "FALSE": [Bare(False)], "NULL": [], "ARGS": Array()}
        constants["PSSCRIPTROOT"] = [split_path(self._reading.script_path())[0]]
        if key in constants and key not in self._reading.scope.variables:
            return constants[key]
        return self._reading.value_of(key, written)

    def _interpolated(self, text: str) -> str:
        parts, at = [], 0
        while at < len(text):
            if text[at] == "`":
                at, value = at + 2, [text[at + 1 : at + 2]]
            else:
                at, value = argument_at(text, at, self._reading, starts_word=False) or (at + 1, [text[at]])
            parts.append(" ".join(value))
        return "".join(parts)

    def _inner(self, text: str) -> Value:
        value = evaluate(text, self._reading)
        return self._undecided(text) if value is None else value

    def _truth(self, holds: bool | None) -> Value:
        return self._undecided(self._text) if holds is None else [Bare(holds)]

    def _undecided(self, text: str) -> Value:
        name = re.search(r"[A-Za-z_][\w:-]{0,40}", text)
        return [self._reading.as_undecided(name[0] if name else "value", text)]

    def _bracket(self, opener: str) -> str:
        """The text within the bracket or the quotes that `opener` ends in."""
        start = self._require(opener).end()
        end = closing(self._text, start - 1, "`", self._reading)
        if not end:
            raise _NotReadError
        self.at = end
        return self._text[start : end - 1]

    def _peek(self, pattern: str) -> re.Match[str] | None:
        blank = re.compile(_BLANK).match(self._text, self.at)
        return re.compile(pattern, re.IGNORECASE).match(self._text, blank.end() if blank else self.at)

    def _take(self, pattern: str) -> re.Match[str] | None:
        if found := self._peek(pattern):
            self.at = found.end()
        return found

    def _require(self, pattern: str) -> re.Match[str]:
        found = self._take(pattern)
        if not found:
            raise _NotReadError
        return found


def _join(parts: list[str]) -> str:
    slash = "/" if parts[0].startswith("/") else "\\"
    return slash.join([parts[0].rstrip("/\\"), *(part.strip("/\\") for part in parts[1:])])

"""The values of PowerShell's expressions, as far as launchers use them: strings, numbers, arrays, tests and paths."""

import re
from fnmatch import fnmatchcase

from tuner.llamacpp.pasted.paths import base_name, parent_folder
from tuner.llamacpp.pasted.reading import FOLDER, Array, Reading, gives_default
from tuner.llamacpp.pasted.shell.arithmetic import COMPARISONS, all_hold, any_holds, calculate, is_nonzero, negated
from tuner.llamacpp.pasted.shell.brackets import end_of_bracket

Value = list[str]  # one string, or an Array of them; $null has none

VARIABLE = re.compile(
    r"\$(?:\{(?:script:|global:)?([\w:]+)\}|(?:script:|global:|using:)?((?:env:)?\w+))", re.IGNORECASE
)
TYPE = r"\[[\w.]+(?:\[[\w.]*\])?\]"

# The binary operators, from those that bind most loosely to those that bind most tightly.
_OPERATORS = (
    r"-(?:and|or)\b",
    r"\?\?",
    r"-i?(?:eq|ne|gt|ge|lt|le|(?:not)?(?:in|contains|like)|join|replace|split|(?:not)?match)\b",
    r"\+|-(?![A-Za-z])",
    r"[*/]",
)
_OPERATOR_PREFIX = re.compile("^-i?(?=[a-z]{2})")  # -ieq and -eq are both "eq"
_SPACES_AND_COMMENTS = re.compile(r"(?:[^\S\n]|`[^\S\n]*\n|<#(?s:.{0,2000}?)#>|#[^\n]*)*+")
_EMPTY_LINES = rf"(?:{_SPACES_AND_COMMENTS.pattern}[\n;])*+"
_SCRIPT_PATH = r"\$(?:PSCommandPath|(?:script:)?MyInvocation\.MyCommand\.(?:Path|Definition|Source))\b"
_MEMBER_OR_INDEX = re.compile(r"\.(\w+)|\[")
_MEMBERS_THAT_CHANGE_NOTHING = ("path", "fullname", "providerpath", "ispresent", "tostring", "toarray")


class Literal(str):
    """A number or a truth value. Unlike the strings "0" and "False", these can count as false."""


class Hashtable(list[str]):
    """A value made by @{...}. As a list, it is the words that splatting it would give."""

    def __init__(self, entries: dict[str, Value]) -> None:
        super().__init__()
        self.entries = entries
        for key, value in entries.items():
            self.extend([f"-{key.capitalize()}", *value])


class _NotUnderstoodError(Exception):
    """Only PowerShell itself could work the expression out."""


def variable_key(variable: re.Match[str]) -> str:
    """Returns the name under which a match of VARIABLE is kept in the scope."""
    return (variable[1] or variable[2]).upper()


def evaluate(text: str, reading: Reading) -> Value | None:
    """Returns the value of an expression, or None if it is not understood."""
    reading.spend(len(text))
    try:
        return _Evaluator(text, reading).all_statements()
    except _NotUnderstoodError:
        return None


def reference_at(text: str, at: int, reading: Reading, starts_word: bool) -> tuple[int, Value] | None:
    """Returns where a variable or a bracket among a command's words ends, and its value.

    None means that none starts there. Within a word or a string, no property can follow it.
    """
    opening = r"\$[\w{(]|@[\w(]|\(" if starts_word else r"\$[\w{(]"
    if not re.match(opening, text[at : at + 2]):
        return None
    evaluator = _Evaluator(text, reading, at)
    try:
        value = evaluator.operand_with_members() if starts_word else evaluator.operand(in_string=True)
    except _NotUnderstoodError:
        return None
    return evaluator.at, value


def condition_holds(text: str, reading: Reading) -> bool | None:
    """Returns whether the expression counts as true, or None if that cannot be known."""
    value = evaluate(text, reading)
    return None if value is None else _is_true(value, reading)


def added(left: Value, right: Value, reading: Reading) -> Value:
    """Returns `left + right`, which appends to an array, adds to a number, or joins to a string."""
    if isinstance(left, Array) or not left:
        return Array([*left, *right])
    if isinstance(left[0], Literal):
        return _calculated(left, "+", right, reading)
    return [left[0] + " ".join(right)]


def converted(value: Value, type_name: str) -> Value:
    """Returns the value as the type, such as [int], makes it."""
    type_name = type_name.lower()
    if "nullable" in type_name and not value:
        return value
    if type_name.endswith("[]]") or re.search("array|list", type_name):
        return Array(value)
    text = " ".join(value)
    if type_name == "[string]":
        return [text]
    if re.search("int|long|double|float", type_name) and re.fullmatch(r"-?[0-9.]*", text):
        return [Literal(text or "0")]
    if type_name == "[char]" and re.fullmatch("[0-9]{1,5}", text):
        return [chr(int(text))]
    return value


def _is_true(value: Value, reading: Reading) -> bool | None:
    if len(value) != 1:
        return bool(value)
    if isinstance(value[0], Literal):
        return value[0] not in ("0", "False")
    return negated(reading.is_empty(value[0]))


def _calculated(left: Value, operator: str, right: Value, reading: Reading) -> Value:
    text = f"{' '.join(left)} {operator} {' '.join(right)}"
    # PowerShell keeps the fraction of a division, and we know only whole numbers.
    has_fraction = operator == "/" and calculate(text.replace("/", "%")) != 0
    number = None if has_fraction else calculate(text)
    if number is None:
        return [reading.as_undecided("number", text)]
    return [Literal(number)]


def _compared(left: Value, operator: str, right: Value, reading: Reading) -> bool | None:
    """Applies a comparison such as -eq, -like or -in. PowerShell ignores the case of letters."""
    left_text = " ".join(left)
    right_text = " ".join(right)
    if operator in ("eq", "ne") and not (left_text and right_text):
        holds = reading.are_equal(left_text, right_text)
    elif not reading.is_known(f"{left_text} {right_text}"):
        holds = None
    elif operator in ("eq", "ne"):
        holds = left_text.lower() == right_text.lower()
    elif operator in COMPARISONS:
        holds = is_nonzero(f"{left_text or 0} {COMPARISONS[operator]} {right_text or 0}")
    elif operator.endswith("like"):
        holds = fnmatchcase(left_text.lower(), right_text.lower())
    elif operator.endswith("in"):
        holds = left_text.lower() in [item.lower() for item in right]
    else:  # -contains
        holds = right_text.lower() in [item.lower() for item in left]
    is_negated = operator == "ne" or operator.startswith("not")
    return negated(holds) if is_negated else holds


def _joined_path(parts: list[str]) -> str:
    first, *rest = parts
    slash = "/" if first.startswith("/") else "\\"
    return slash.join([first.rstrip("/\\"), *(part.strip("/\\") for part in rest)])


class _Evaluator:
    """A recursive-descent parser that works out each part's value as it reads it. `at` is how far it has read."""

    def __init__(self, text: str, reading: Reading, at: int = 0) -> None:
        self._text = text
        self._reading = reading
        self.at = at

    def all_statements(self) -> Value:
        """Reads to the end. Several statements make an array."""
        values = []
        while self._has_more():
            values.append(self._statement())
            self._require(r"[\n;]|\Z")
        if len(values) == 1:
            return values[0]
        return Array(word for value in values for word in value)

    def operand_with_members(self) -> Value:
        """Reads an operand, and the properties, method calls and indexes after it."""
        self._take("")  # skips spaces
        start = self.at
        value = self.operand()
        while found := _MEMBER_OR_INDEX.match(self._text, self.at):
            name = (found[1] or "").lower()
            if name:
                self.at = found.end()
            arguments: Value = []
            if not name or self._text.startswith("(", self.at):
                arguments = self._value_of(self._bracket(r"[(\[]"))
            value = self._member(value, name, arguments, written=self._text[start : self.at])
        return value

    def operand(self, in_string: bool = False) -> Value:
        """Reads a variable, a string, a number, something in brackets, or a call of a static method."""
        if not in_string and self._take(_SCRIPT_PATH):
            return [self._reading.script_path("\\")]
        if self._peek(r"@\("):
            return Array(self._value_of(self._bracket(r"@\(")))
        if self._peek(r"@\{"):
            return _Evaluator(self._bracket(r"@\{"), self._reading)._hashtable()
        if self._peek(r"\$?\("):
            return self._value_of(self._bracket(r"\$?\("))
        if splatted := self._take(r"@(\w+)"):
            return Array(self._variable(splatted[1].upper(), f"${splatted[1]}"))
        if variable := self._take(VARIABLE.pattern):
            return self._variable(variable_key(variable), variable[0])
        if single_quoted := self._take(r"'((?:[^']|'')*+)'"):
            return [single_quoted[1].replace("''", "'")]
        if self._peek('"'):
            text = self._bracket('"')
            while self._text.startswith('"', self.at):  # two quotes in a row stand for one
                text += '"' + self._bracket('"')
            return [self._interpolated(text)]
        if kilobytes := self._take(r"(-?[0-9]{1,18})kb\b"):
            return [Literal(int(kilobytes[1]) * 1024)]
        if number := self._take(r"-?[0-9]+(?:\.[0-9]+)?(?![\w.])"):
            return [Literal(number[0])]
        return self._static_method(self._require(rf"{TYPE}::(\w+)")[1].lower())

    def _hashtable(self) -> Hashtable:
        entries = {}
        while self._has_more():
            key = self._require(r"""["']?([\w.-]+)["']?\s*=""")[1].lower()
            entries[key] = self._statement()
        return Hashtable(entries)

    def _statement(self) -> Value:
        if self._take(r"if\b"):
            return self._if()
        if self._take(r"switch\b"):
            return self._switch()
        if cmdlet := self._take(r"[A-Za-z]+-[A-Za-z]+"):
            return self._cmdlet(cmdlet[0].lower())
        start = self.at
        value = self._operation()
        condition = self._text[start : self.at]
        if not self._take(r"\?\s"):
            return value
        # This is `condition ? first : second`.
        first = self._operation()
        self._require(":")
        second = self._operation()
        holds = self._holds(condition)
        if holds is None:
            return self._undecided(condition)
        return first if holds else second

    def _if(self) -> Value:
        condition = self._bracket(r"\(")
        body = self._bracket(r"\s*\{")
        otherwise: Value = []
        if self._take(r"\s*elseif\b"):
            otherwise = self._if()
        elif self._take(r"\s*else\b"):
            otherwise = self._value_of(self._bracket(r"\s*\{"))
        holds = self._holds(condition)
        if holds is None:
            return self._undecided(condition)
        return self._value_of(body) if holds else otherwise

    def _holds(self, condition: str) -> bool | None:
        before = self._reading.unset_is_default
        self._reading.unset_is_default = gives_default(condition, self._text)
        holds = condition_holds(condition, self._reading)
        self._reading.unset_is_default = before
        return holds

    def _switch(self) -> Value:
        subject = self._bracket(r"\(")
        value = " ".join(self._value_of(subject))
        arms = _Evaluator(self._bracket(r"\s*\{"), self._reading)
        if not self._reading.is_known(value):
            return self._undecided(subject)
        bodies = {}
        while arms._has_more():
            label = " ".join(arms._argument()).lower()
            bodies[label] = re.sub(r"\bbreak\b", "", arms._bracket(r"\{"))
        return self._value_of(bodies.get(value.lower(), bodies.get("default", "")))

    def _cmdlet(self, name: str) -> Value:
        """Reads the arguments of a cmdlet, and returns its result if it only works out a path."""
        switches = []
        paths = []
        while not self._peek(r"[\n;|]|\Z"):
            if switch := self._take(r"-(?:ErrorAction +\w+|[A-Za-z]+)"):
                switches.append(switch[0].lower())
            else:
                paths.append(" ".join(self._argument()))
        match name, paths:
            case "join-path", [_, *_]:
                return [_joined_path(paths)]
            case "split-path", [path] if self._reading.is_known(base_name(path)):
                return [base_name(path) if "-leaf" in switches else parent_folder(path)]
            case "resolve-path" | "convert-path" | "get-item", [path] if "*" not in path:
                return [path]
            case "get-location", _:
                return self._reading.value_of(FOLDER, "$PWD")
            case "new-object", _ if "list" in "".join(paths).lower():
                return Array()
            case "test-path", _ if variable := re.fullmatch(r"(?i)env:\\?(\w+)", "".join(paths)):
                return self._truth_value(_is_true(self._value_of(f"$env:{variable[1]}"), self._reading))
        raise _NotUnderstoodError

    def _argument(self) -> Value:
        """Reads an argument of a cmdlet, which may be a word without quotes."""
        if self._peek(r"""["'(@]|\$(?![\w:]+[/\\])"""):
            return self.operand_with_members()
        return [self._interpolated(self._require(r"[^\s;|{}]+")[0])]

    def _operation(self, level: int = 0) -> Value:
        """Reads operands that are joined by the operators of this level of `_OPERATORS`, or of a later one."""
        if level == len(_OPERATORS):
            return self._comma_list()
        left = self._operation(level + 1)
        while found := self._take(_OPERATORS[level]):
            self._take(_EMPTY_LINES)
            operator = _OPERATOR_PREFIX.sub("", found[0].lower())
            left = self._apply(left, operator, self._operation(level + 1))
        return left

    def _apply(self, left: Value, operator: str, right: Value) -> Value:
        reading = self._reading
        if operator in ("and", "or"):
            combine = all_hold if operator == "and" else any_holds
            return self._truth_value(combine([_is_true(left, reading), _is_true(right, reading)]))
        if operator == "??":
            is_null = not left or " ".join(left) in reading.never_set
            return right if is_null else left
        if operator == "join":
            return [" ".join(right).join(left)]
        if operator == "split" and " ".join(right) in (" ", r"\s+"):
            return Array(" ".join(left).split())
        if operator in ("replace", "split", "match", "notmatch"):
            # A regular expression from the text is never applied, because it could take for ever.
            is_empty_array = isinstance(left, Array) and not left
            return left if is_empty_array else self._undecided(self._text)
        if operator == "+":
            return added(left, right, reading)
        if operator in ("-", "*", "/"):
            return _calculated(left, operator, right, reading)
        return self._truth_value(_compared(left, operator, right, reading))

    def _comma_list(self) -> Value:
        value = self._unary()
        while self._take(","):
            if self._has_more():
                value = Array([*value, *self._unary()])
        return value

    def _unary(self) -> Value:
        if self._take(r"-not\b|!"):
            return self._truth_value(negated(_is_true(self._unary(), self._reading)))
        if cast := self._take(TYPE + "(?!::)"):
            return converted(self._unary(), cast[0])
        return self.operand_with_members()

    def _member(self, value: Value, name: str, arguments: Value, written: str) -> Value:
        """Returns `value.name(arguments)`, or `value[arguments]` if the name is empty."""
        text = " ".join(value)
        argument = " ".join(arguments)
        key = name or argument.lower()
        if written.lower().startswith("$psboundparameters.containskey"):
            return [Literal(False)]  # the script is read as if it was given no arguments
        if isinstance(value, Hashtable) and key in value.entries:
            return value.entries[key]
        if name in _MEMBERS_THAT_CHANGE_NOTHING or (name == "trim" and not argument and text == text.strip()):
            return value
        if not self._reading.is_known(text):
            return self._undecided(written)
        if name == "replace" and len(arguments) == 2:
            old, new = arguments
            self._reading.spend(len(text) * len(new))
            return [text.replace(old, new)]
        if name == "count" or (name == "length" and isinstance(value, Array)):
            return [Literal(len(value))]
        if name == "length":
            return [Literal(len(text))]
        if name in ("tolower", "tolowerinvariant"):
            return [text.lower()]
        if name in ("parent", "directory", "directoryname"):
            return [parent_folder(text)]
        if not name and isinstance(value, Array) and re.fullmatch("[0-9]{1,3}", argument):
            return value[int(argument) : int(argument) + 1]
        return self._undecided(written)

    def _static_method(self, name: str) -> Value:
        if name == "processorcount":
            count = self._reading.cpu_count("$ProcessorCount")
            return [Literal(count) if count.isdecimal() else count]
        arguments = self._value_of(self._bracket(r"\("))
        if name in ("isnullorempty", "isnullorwhitespace"):
            return self._truth_value(self._reading.is_empty(" ".join(arguments).strip()))
        if name == "combine" and arguments:
            return [_joined_path(arguments)]
        if name == "getfullpath":
            return arguments
        if name == "new" and not arguments:
            return Array()
        raise _NotUnderstoodError

    def _variable(self, key: str, written: str) -> Value:
        automatic: dict[str, Value] = {
            "TRUE": [Literal(True)],
            "FALSE": [Literal(False)],
            "NULL": [],
            "ARGS": Array(),
            "PSSCRIPTROOT": [parent_folder(self._reading.script_path())],
        }
        if key in automatic and key not in self._reading.scope.variables:
            return automatic[key]
        return self._reading.value_of(key, written)

    def _interpolated(self, text: str) -> str:
        """Returns the inside of double quotes with its variables filled in."""
        parts = []
        at = 0
        while at < len(text):
            if text[at] == "`":
                parts.append(text[at + 1 : at + 2])
                at += 2
            elif found := reference_at(text, at, self._reading, starts_word=False):
                at, value = found
                parts.append(" ".join(value))
            else:
                parts.append(text[at])
                at += 1
        return "".join(parts)

    def _value_of(self, text: str) -> Value:
        """Evaluates a part of the expression. One that is not understood does not spoil the rest."""
        value = evaluate(text, self._reading)
        return self._undecided(text) if value is None else value

    def _truth_value(self, holds: bool | None) -> Value:
        return self._undecided(self._text) if holds is None else [Literal(holds)]

    def _undecided(self, text: str) -> Value:
        """Returns a placeholder that is named after the first name in the text."""
        name = re.search(r"[A-Za-z_][\w:-]{0,40}", text)
        return [self._reading.as_undecided(name[0] if name else "value", text)]

    def _bracket(self, opener: str) -> str:
        """Reads past the bracket or the quotes that `opener` ends in, and returns the text within."""
        start = self._require(opener).end()
        end = end_of_bracket(self._text, start - 1, "`", self._reading)
        if end is None:
            raise _NotUnderstoodError
        self.at = end
        return self._text[start : end - 1]

    def _has_more(self) -> bool:
        """Skips empty lines, and returns whether anything follows them."""
        self._take(_EMPTY_LINES)
        return not self._peek(r"\Z")

    def _peek(self, pattern: str) -> re.Match[str] | None:
        """Matches the pattern after any spaces and comments, without moving on."""
        skipped = _SPACES_AND_COMMENTS.match(self._text, self.at)
        return re.compile(pattern, re.IGNORECASE).match(self._text, skipped.end() if skipped else self.at)

    def _take(self, pattern: str) -> re.Match[str] | None:
        """Moves past the pattern if it comes next."""
        found = self._peek(pattern)
        if found:
            self.at = found.end()
        return found

    def _require(self, pattern: str) -> re.Match[str]:
        found = self._take(pattern)
        if not found:
            raise _NotUnderstoodError
        return found

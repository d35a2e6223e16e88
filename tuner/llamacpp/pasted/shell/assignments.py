"""The commands by which bash, PowerShell and cmd set variables."""

import re
from typing import NamedTuple

from tuner.llamacpp.pasted.reading import Array, Reading, Scope
from tuner.llamacpp.pasted.shell import cmd, powershell
from tuner.llamacpp.pasted.shell.arithmetic import calculate
from tuner.llamacpp.pasted.shell.brackets import end_of_bracket
from tuner.llamacpp.shells import Shell

ASSIGNMENT = re.compile(r"(?P<name>[A-Za-z_]\w*)(?P<appends>\+?)=(?P<value>.*)", re.DOTALL)

_EXPORT_ALL = "set -a"  # a variable of this name marks that bash exports whatever is set
_EXPORTING_COMMANDS = ("export", "setx", "setenv", "env", "ENV")
_DECLARING_COMMANDS = (*_EXPORTING_COMMANDS, "set", "declare", "typeset", "local", "readonly", "ARG")
_COMMANDS_WITHOUT_EQUALS = ("set", "setx", "setenv", "ENV")  # in fish, csh and Dockerfiles: `set NAME value`
_CMD_SET = re.compile(
    r'set\s+(?:/(?P<mode>[ap])\s*)?(?P<quote>"?)(?P<name>\w+)\s?(?P<operator>[-+*/]?)=(?P<value>.*)',
    re.IGNORECASE | re.DOTALL,
)
_POWERSHELL_SET = re.compile(
    rf"(?P<types>(?:{powershell.TYPE}\s*)*)(?P<variable>{powershell.VARIABLE.pattern})\s*"
    r"(?P<operator>[-+*]?=|\?\?=|\.Add(?:Range)?(?=\()|)(?P<rest>.*)",
    re.IGNORECASE | re.DOTALL,
)
_POWERSHELL_COMMENT = re.compile(r"<#(?s:.*?)#>|#.*")
_PARAMETER = re.compile(r"\s*(?P<attributes>\[.*?\]|)\s*\$(?P<name>\w+)\s*(?:=\s*(?P<default>.*))?", re.DOTALL)
# These are rarer ways to change a variable, such as `((N++))`. The one group that matches is the variable's name.
_CHANGES_THAT_ARE_NOT_FOLLOWED = {
    "bash": re.compile(
        r"""(?:\(\(|let )\s*["']?(?:(?:\+\+|--)(\w+)|(\w+)\s*(?:\+\+|--|[-+*/]?=(?!=)))"""
        r"|printf +-v +(\w+)|(\w+)\[[^\]\n]*\]\+?="
    ),
    "powershell": re.compile(r"\$(\w+)(?:\+\+|--)|(?:Set|New)-Variable +(?:-Name +)?(\w+)", re.IGNORECASE),
}


class _Parameter(NamedTuple):
    """A parameter in PowerShell's param(...)."""

    key: str
    attributes: str  # such as "[Parameter(Mandatory)][int]"
    default: str


def variable_key(name: str, shell: Shell) -> str:
    """Returns the name under which a variable is kept in the scope. Only bash minds the case of letters."""
    return name if shell == "bash" else name.upper()


def mark_unfollowed_change(text: str, reading: Reading, shell: Shell) -> bool:
    """If the command changes a variable in a way that is not followed, marks that as undecided and returns True."""
    pattern = _CHANGES_THAT_ARE_NOT_FOLLOWED.get(shell)
    found = pattern.match(text.strip()) if pattern else None
    if not found:
        return False
    name = next(group for group in found.groups() if group)
    reading.scope.variables[variable_key(name, shell)] = [reading.as_undecided(name, text)]
    return True


def assign_words(words: list[str], text: str, reading: Reading, shell: Shell) -> bool:
    """Carries out a command that only sets or unsets variables. Returns False for any other."""
    scope = reading.scope
    command = words[0]
    if command in ("unset", "read", "mapfile", "readarray"):
        _unset_or_read(command, words[1:], text, reading)
        return True

    switches = []
    operands = words
    if command in _DECLARING_COMMANDS:
        switches = [word for word in words[1:3] if re.fullmatch(r"[-+]\w+", word)]
        operands = words[1 + len(switches) :]
    letters = "".join(switches)
    is_fish_assignment = len(operands) > 1 and operands[0].isupper()  # as in `set -x NAME value`
    if command == "set" and switches and not is_fish_assignment:
        if "a" in letters or "allexport" in operands:
            scope.variables[_EXPORT_ALL] = ["on"] if letters.startswith("-") else []
        return True

    if command in _COMMANDS_WITHOUT_EQUALS and len(operands) > 1 and operands[0].isidentifier():
        operands = [f"{operands[0]}=(", *operands[1:]]
    names = _assign_operands(command, operands, scope, shell)
    if command in _EXPORTING_COMMANDS or "x" in letters or scope.variables.get(_EXPORT_ALL):
        scope.exported.update(names)
    return bool(names)


def assign_in_cmd(text: str, reading: Reading) -> bool:
    """Carries out cmd's `set`, which takes the rest of the command as it is. Returns False for any other command."""
    found = _CMD_SET.match(text)
    if not found:
        return False
    scope = reading.scope
    name = found["name"].upper()
    value = re.sub(r"\^[^\S\n]*\n", "", found["value"])
    if found["quote"] and '"' in value:
        value = value[: value.rindex('"')]
    else:
        value = cmd.without_carets(value.strip())
    # A variable that is added to starts empty, unless the text has set it.
    if name not in scope.variables and value.upper() != f"%{name}%":
        scope.variables[name] = []
    value = cmd.expanded(value, reading)

    mode = (found["mode"] or "").lower()
    if mode == "a":  # arithmetic
        expression = f"{name}{found['operator']}({value})" if found["operator"] else value
        number = calculate(expression.upper(), scope.variables)
        value = reading.as_undecided(name, text) if number is None else str(number)
    elif mode == "p":  # it asks the user
        value = reading.as_undecided(name, text)
    scope.variables[name] = [value]
    scope.export_unless_empty(name)
    return True


def assign_in_powershell(text: str, reading: Reading) -> str:
    """Carries out an assignment. If what follows the = is no expression, returns that, as it may start a server."""
    found = _POWERSHELL_SET.match(text)
    assert found
    variable, rest = found.group("variable", "rest")
    operator = found["operator"].lower()
    if not operator and "=" not in rest:
        return ""  # this calls a method that changes nothing of ours
    if operator.startswith(".add"):
        operator = "+="
        rest = re.sub(r"\|\s*Out-Null\s*$", "", rest, flags=re.IGNORECASE)

    name = powershell.VARIABLE.match(variable)
    assert name
    key = powershell.variable_key(name)
    scope = reading.scope
    before = scope.variables.get(key, [])
    value = powershell.evaluate(rest, reading) if operator else None
    if value is None:
        placeholder = reading.as_undecided(variable.strip("${}"), text)
        is_appended_to_array = operator == "+=" and isinstance(before, Array)
        scope.variables[key] = Array([*before, placeholder]) if is_appended_to_array else [placeholder]
    elif operator == "=":
        scope.variables[key] = powershell.converted(value, found["types"].strip())
    elif operator == "+=":
        scope.variables[key] = powershell.added(before, value, reading)
    else:
        written_out = f"{variable} {operator.removesuffix('=')} ({rest})"
        scope.variables[key] = powershell.evaluate(written_out, reading) or []

    if key.startswith("ENV:"):
        scope.variables[key] = [scope.text(key)]  # these are always strings, so that "0" is true
        scope.export_unless_empty(key)
    return rest if value is None else ""


def assign_parameters(text: str, arguments: list[str], reading: Reading) -> None:
    """Carries out the inside of PowerShell's param(...). Each parameter takes its argument, or else its default."""
    parameters = _parameters(text, reading)
    given = _bound_arguments(arguments, parameters)
    for key, attributes, default in parameters:
        types = re.findall(powershell.TYPE, attributes)
        type_name = types[-1] if types else ""
        is_mandatory = re.search(r"mandatory(?!\s*=\s*\$false)", attributes, re.IGNORECASE)
        value: powershell.Value | None
        if key in given:
            value = given[key]
        elif is_mandatory:
            value = [reading.as_unknown(f"${key}")]
        elif default:
            value = powershell.evaluate(default, reading)
        elif type_name.lower() in ("[switch]", "[bool]"):
            value = [powershell.Literal(False)]
        else:
            value = []
        if value is None:
            value = [reading.as_undecided(key, default)]
        reading.scope.variables[key] = powershell.converted(value, type_name)


def _unset_or_read(command: str, operands: list[str], text: str, reading: Reading) -> None:
    for name in operands:
        if not name.isidentifier():
            continue
        if command == "unset":
            reading.scope.variables[name] = []
            reading.scope.exported.discard(name)
        else:
            reading.scope.variables[name] = [reading.as_undecided(name, text)]


def _assign_operands(command: str, operands: list[str], scope: Scope, shell: Shell) -> list[str]:
    """Sets each NAME=value, or one array, and returns the names. There are none if the words start a program."""
    assignments = [ASSIGNMENT.fullmatch(word) for word in operands]
    first = assignments[0] if assignments else None
    if first and first["value"] == "(":  # the lexer gives the items of an array as further words
        name = variable_key(first["name"], shell)
        before = scope.variables.get(name, []) if first["appends"] else []
        scope.variables[name] = Array([*before, *operands[1:]])
        return [name]

    takes_bare_names = command in _DECLARING_COMMANDS and command not in ("env", "set")
    if not (all(assignments) or takes_bare_names):
        return []
    names = []
    for word, assignment in zip(operands, assignments, strict=True):
        name = variable_key(assignment["name"] if assignment else word, shell)
        if assignment:
            start = scope.text(name) if assignment["appends"] else ""
            scope.variables[name] = [start + assignment["value"]]
        elif command == "local":
            scope.variables[name] = [""]
        names.append(name)
    return names


def _parameters(text: str, reading: Reading) -> list[_Parameter]:
    parameters = []
    for part in _split_at_commas(text, reading):
        if found := _PARAMETER.fullmatch(part):
            default = (found["default"] or "").strip()
            parameters.append(_Parameter(found["name"].upper(), found["attributes"], default))
    return parameters


def _split_at_commas(text: str, reading: Reading) -> list[str]:
    """Splits at the commas that are outside brackets and quotes, and drops comments."""
    parts = [""]
    at = 0
    while at < len(text):
        end = at + 1
        if comment := _POWERSHELL_COMMENT.match(text, at):
            end = comment.end()
        elif text[at] == ",":
            parts.append("")
        else:
            if text[at] in "({\"'":
                end = end_of_bracket(text, at, "`", reading) or end
            parts[-1] += text[at:end]
        at = end
    return parts


def _bound_arguments(arguments: list[str], parameters: list[_Parameter]) -> dict[str, list[str]]:
    """Returns the value that each parameter gets from the arguments of a call, by name or else by position."""
    is_switch = {parameter.key: "[switch]" in parameter.attributes.lower() for parameter in parameters}
    given: dict[str, list[str]] = {}
    unnamed = []
    remaining = iter(arguments)
    for word in remaining:
        key = word[1:].upper()
        if not word.startswith("-") or key not in is_switch:
            unnamed.append(word)
        elif is_switch[key]:
            given[key] = [powershell.Literal(True)]
        else:
            given[key] = [next(remaining, "")]
    free = [key for key in is_switch if key not in given and not is_switch[key]]
    for key, word in zip(free, unnamed, strict=False):
        given[key] = [word]
    if free and len(unnamed) > len(free):  # the last parameter was given an array, which has become several words
        given[free[-1]] = Array(unnamed[len(free) - 1 :])
    return given

"""The commands by which bash, PowerShell and cmd set variables."""

import re

from tuner.llamacpp.pasted import powershell
from tuner.llamacpp.pasted.expansions import arithmetic, expanded
from tuner.llamacpp.pasted.reading import Array, Reading, closing, key_of
from tuner.llamacpp.shells import Shell

ASSIGNMENT = re.compile(r"([A-Za-z_]\w*)(\+?)=(.*)", re.DOTALL)
EXPORT_ALL = "set -a"  # a variable of this name marks that bash exports whatever is set
_EXPORTING = ("export", "setx", "setenv", "env", "ENV")
_DECLARING = (*_EXPORTING, "set", "declare", "typeset", "local", "readonly", "ARG")
_CMD_SET = re.compile(
    r"""set\s+(?:/(?P<mode>[ap])\s*)?(?P<quote>"?)(?P<name>\w+)\s?(?P<sign>[-+*/]?)=(.*)""", re.I | re.S
)
_POWERSHELL_SET = re.compile(
    rf"((?:{powershell.TYPE}\s*)*)({powershell.VARIABLE.pattern})\s*(?P<sign>[-+*]?=|\?\?=|\.Add(?:Range)?(?=\()|)(?P<rest>.*)",
    re.IGNORECASE | re.DOTALL,
)

# Rarer ways to change a variable. They are not followed, so the variable is left undecided.
_OTHER_CHANGES = {
    "bash": re.compile(
        r"""(?:\(\(|let )\s*["']?(?:(?:\+\+|--)(\w+)|(\w+)\s*(?:\+\+|--|[-+*/]?=(?!=)))"""
        r"|printf +-v +(\w+)|(\w+)\[[^\]\n]*\]\+?="
    ),
    "powershell": re.compile(r"\$(\w+)(?:\+\+|--)|(?:Set|New)-Variable +(?:-Name +)?(\w+)", re.IGNORECASE),
}


def change_unread(text: str, reading: Reading, shell: Shell) -> bool:
    """Whether the command changes a variable in a way that is not followed."""
    found = _OTHER_CHANGES[shell].match(text.strip()) if shell in _OTHER_CHANGES else None
    if not found:
        return False
    name = next(filter(None, found.groups()))
    reading.scope.variables[key_of(name, shell)] = [reading.as_undecided(name, text)]
    return True


def assign_words(words: list[str], text: str, reading: Reading, shell: Shell) -> bool:
    """Carries out a command that only sets or unsets variables. False for any other."""
    scope, verb = reading.scope, words[0]
    declares = verb in _DECLARING
    switches = "".join(word for word in words[1:3] if declares and re.fullmatch(r"[-+]\w+", word))
    rest = words[1 + min(2, switches.count("-") + switches.count("+")) :] if declares else words
    if verb == "set" and (switches.startswith(("-", "+")) and not (rest[1:] and rest[0].isupper())):
        if "a" in switches or "allexport" in rest:
            scope.variables[EXPORT_ALL] = ["on"] if switches.startswith("-") else []
        return True
    if verb in ("unset", "read", "mapfile", "readarray"):
        for name in filter(str.isidentifier, words[1:]):
            scope.variables[name] = [] if verb == "unset" else [reading.as_undecided(name, text)]
            if verb == "unset":
                scope.exported.discard(name)
        return True
    exports = verb in _EXPORTING or "x" in switches or bool(scope.variables.get(EXPORT_ALL))
    if verb in ("set", "setx", "setenv", "ENV") and rest[1:] and rest[0].isidentifier():  # fish, csh and Dockerfiles
        rest = [f"{rest[0]}=(", *rest[1:]]
    found = [ASSIGNMENT.fullmatch(word) for word in rest]
    if found and found[0] and found[0][3] == "(":
        name = key_of(found[0][1], shell)
        before = scope.variables.get(name, []) if found[0][2] else []
        scope.variables[name] = Array([*before, *rest[1:]])
        if exports:
            scope.exported.add(name)
        return True
    if not found or not (all(found) or (declares and verb not in ("env", "set"))):
        return False
    for word, assignment in zip(rest, found, strict=True):
        name = key_of(assignment[1] if assignment else word, shell)
        if assignment:
            scope.variables[name] = [(scope.text(name) if assignment[2] else "") + assignment[3]]
        elif verb == "local":
            scope.variables[name] = [""]
        if exports:
            scope.exported.add(name)
    return True


def assign_in_cmd(text: str, reading: Reading) -> bool:
    """cmd's `set` takes the rest of the command as it is, quotes included."""
    found = _CMD_SET.match(text)
    if not found:
        return False
    scope, name, value = reading.scope, found["name"].upper(), re.sub(r"\^[^\S\n]*\n", "", found[5])
    if found["quote"] and '"' in value:
        value = value[: value.rindex('"')]
    else:
        value = re.sub(r'\^(.)|"[^"]*"', lambda part: part[1] or part[0], value.strip())
    # A variable that is added to starts empty, unless the text has set it.
    if name not in scope.variables and value.upper() != f"%{name}%":
        scope.variables[name] = []
    value, mode = expanded(value, reading, "cmd"), (found["mode"] or "").lower()
    if mode == "a":
        number = arithmetic(
            f"{name}{found['sign']}({value})".upper() if found["sign"] else value.upper(), scope.variables
        )
        value = reading.as_undecided(name, text) if number is None else str(number)
    elif mode == "p":
        value = reading.as_undecided(name, text)
    scope.variables[name] = [value]
    if value:
        scope.exported.add(name)
    else:
        scope.exported.discard(name)
    return True


def assign_in_powershell(text: str, reading: Reading) -> str:
    """Returns what stands after the = if that is not an expression, since it may start a server."""
    found = _POWERSHELL_SET.match(text)
    assert found
    variable, sign, rest = found[2], found["sign"].lower(), found["rest"]
    named = powershell.VARIABLE.match(variable)
    assert named
    scope, key = reading.scope, powershell.key_in(named)
    if not sign and "=" not in rest:
        return ""  # a method that changes nothing of ours
    if sign.startswith(".add"):
        sign, rest = "+=", re.sub(r"\|\s*Out-Null\s*$", "", rest, flags=re.IGNORECASE)
    value = powershell.evaluate(rest, reading) if sign else None
    if value is None:
        before = scope.variables.get(key, []) if sign == "+=" else []
        marker = [reading.as_undecided(variable.strip("${}"), text)]
        scope.variables[key] = Array([*before, *marker]) if isinstance(before, Array) else marker
    elif sign == "+=":
        scope.variables[key] = powershell.added(scope.variables.get(key, []), value, reading)
    elif sign != "=":
        scope.variables[key] = powershell.evaluate(f"{variable} {sign[:-1]} ({rest})", reading) or []
    else:
        scope.variables[key] = powershell.typed(value, found[1].strip())
    if key.startswith("ENV:"):
        scope.variables[key] = [" ".join(scope.variables[key])]  # always a string, so that "0" is true
        if scope.text(key):
            scope.exported.add(key)
        else:
            scope.exported.discard(key)
    return rest if value is None else ""


def assign_parameters(text: str, arguments: list[str], reading: Reading) -> None:
    """For the inside of PowerShell's param(...). Each parameter takes its argument, or else its default."""
    declared = [found for part in _parameters(text, reading) if (found := _declaration(part))]
    given = _bound(arguments, {key: "[switch]" in attributes.lower() for key, attributes, _ in declared})
    for key, attributes, default in declared:
        type_name = "".join(re.findall(powershell.TYPE, attributes)[-1:])
        value = given.get(key) or powershell.evaluate(default, reading)
        is_mandatory = re.search(r"mandatory(?!\s*=\s*\$false)", attributes, re.IGNORECASE)
        if is_mandatory and key not in given:
            value = reading.as_unknown(f"${key}")
        elif value is None:
            value = [reading.as_undecided(key, default)]
        elif not default and key not in given:
            value = [powershell.Bare(False)] if type_name.lower() in ("[switch]", "[bool]") else []
        reading.scope.variables[key] = powershell.typed(value, type_name)


def _parameters(text: str, reading: Reading) -> list[str]:
    """Split at the commas that are outside brackets and quotes, and without comments."""
    parts, at = [""], 0
    while at < len(text):
        end = at + 1
        if comment := re.compile(r"<#(?s:.*?)#>|#.*").match(text, at):
            end = comment.end()
        elif text[at] == ",":
            parts.append("")
        else:
            if text[at] in "({\"'":
                end = closing(text, at, "`", reading) or end
            parts[-1] += text[at:end]
        at = end
    return parts


def _declaration(text: str) -> tuple[str, str, str] | None:
    found = re.fullmatch(r"\s*(\[.*?\]|)\s*\$(\w+)\s*(?:=\s*(.*))?", text, re.DOTALL)
    return (found[2].upper(), found[1], (found[3] or "").strip()) if found else None


def _bound(arguments: list[str], is_switch: dict[str, bool]) -> dict[str, list[str]]:
    given: dict[str, list[str]] = {}
    unnamed, remaining = [], iter(arguments)
    for word in remaining:
        key = word[1:].upper()
        if not word.startswith("-") or key not in is_switch:
            unnamed.append(word)
        else:
            given[key] = [powershell.Bare(True) if is_switch[key] else next(remaining, "")]
    free = [key for key in is_switch if key not in given and not is_switch[key]]
    for key, word in zip(free, unnamed, strict=False):
        given[key] = [word]
    if unnamed[len(free) :] and free:  # the words of an array
        given[free[-1]] = Array(unnamed[len(free) - 1 :])
    return given

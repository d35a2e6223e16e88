"""The values of bash's $... references, and whether its tests hold. None stands for a test that cannot be settled."""

import re
from fnmatch import fnmatchcase

from tuner.llamacpp.pasted.paths import base_name, joined, parent_folder
from tuner.llamacpp.pasted.reading import FOLDER, Array, Reading
from tuner.llamacpp.pasted.shell.arithmetic import COMPARISONS, all_hold, any_holds, calculate, is_nonzero, negated
from tuner.llamacpp.pasted.shell.brackets import end_of_bracket

_PLAIN_REFERENCE = re.compile(r"\$([A-Za-z_]\w*|[0-9@*#?!])")
_BACKTICKS = re.compile(r"`([^`\n]{1,500})`")
_INSIDE_BRACES = re.compile(
    r"(?P<length>#?)(?P<name>\w+|[@*])(?:\[(?P<index>[@*]|[0-9]{1,3})\])?"
    r"(?P<operator>:?[-=+?]|%%?|##?|,,|\^\^|)(?P<operand>.*)",
    re.DOTALL,
)
_SCRIPT_FOLDER_IN_ZSH = ("0:A:h", "0:a:h", "0:h")
_LONGEST_CUT = 1000
_COUNTS_CPUS = re.compile(r"\s*(nproc( --all)?|getconf _NPROCESSORS_ONLN|sysctl -n hw\.(n|logical)cpu)\s*($|2>|\|\|)")
_DISCARDED_OUTPUT = re.compile(r"[0-9&]?>\s*(?:/dev/null|&[0-9])")
_LEAVES_THE_PATH_ALONE = re.compile(r"--|-[PLfem]|CDPATH=|builtin")  # words around cd, pwd and readlink
_SEPARATOR = re.compile(r"&&|\|\||[;|]")
_ESCAPED_CHARACTERS = tuple("\"'$ ()!\n")
_MATCHES_ONE_OF = re.compile(r"\[\[ +([^\s!]+) +=~ +\^\(([\w|-]+)\)\$ +\]\]")  # as in [[ $MTP =~ ^(1|on|true)$ ]]


def reference_at(text: str, at: int, reading: Reading) -> tuple[int, list[str]] | None:
    """Returns where the reference at that index ends, and its words. None means that none starts there."""
    if text[at] not in "$`":
        return None
    if plain := _PLAIN_REFERENCE.match(text, at):
        return plain.end(), _variable(plain[1], plain[0], reading)
    if backticks := _BACKTICKS.match(text, at):
        return backticks.end(), [_output(backticks[1], backticks[0], reading)]
    if not text.startswith(("$(", "${"), at):
        return None
    end = end_of_bracket(text, at + 1, "\\", reading)
    if end is None:
        return None
    written = text[at:end]
    inside = written[2:-1]
    reading.spend(len(written))
    if written.startswith("${"):
        return end, _in_braces(inside, written, reading)
    if written.startswith("$(("):
        number = calculate(" ".join(words(inside, reading)), reading.scope.variables)
        return end, [reading.as_unknown(written) if number is None else str(number)]
    return end, [_output(inside, written, reading)]


def expanded(text: str, reading: Reading) -> str:
    """Fills in variables as Compose and systemd do: quotes stay, $$ is a dollar sign, and $(...) is not special."""
    parts = []
    at = 0
    while at < len(text):
        if text.startswith("$$", at):
            parts.append("$")
            at += 2
        elif text[at] == "$" and not text.startswith("$(", at) and (found := reference_at(text, at, reading)):
            at, values = found
            parts.append(" ".join(values))
        else:
            parts.append(text[at])
            at += 1
    return "".join(parts)


def words(text: str, reading: Reading) -> list[str]:
    """Returns the words of a short piece of bash, such as a default or a test. Operators are words too."""
    result: list[str] = []
    quote = ""
    starts_word = True
    at = 0
    while at < len(text):
        char = text[at]
        if quote != "'" and (found := reference_at(text, at, reading)):
            at, values = found
        elif not quote and (separator := _SEPARATOR.match(text, at)):
            result.append(separator[0])
            at = separator.end()
            starts_word = True
            continue
        elif not quote and char.isspace():
            at += 1
            starts_word = True
            continue
        elif char in "\"'" and quote in ("", char):
            quote = "" if quote else char
            values = [""]  # even empty quotes make a word
            at += 1
        elif char == "\\" and quote != "'" and text.startswith(_ESCAPED_CHARACTERS, at + 1):
            values = [text[at + 1].strip("\n")]
            at += 2
        else:
            values = [char]
            at += 1
        for index, value in enumerate(values):
            if starts_word or index > 0:
                result.append("")
            result[-1] += value
            starts_word = False
    return result


def condition_holds(text: str, reading: Reading) -> bool | None:
    """Settles `[ ... ]`, `[[ ... ]]`, `test ...` or `(( ... ))`."""
    if one_of := _MATCHES_ONE_OF.fullmatch(text):
        subject = "".join(words(one_of[1], reading))
        return subject in one_of[2].split("|") if reading.is_known(subject) else None
    parts = words(text, reading)
    if text.startswith("(("):
        return is_nonzero(" ".join(parts), reading.scope.variables)
    operands = parts[1:] if text.startswith("test") else parts[1:-1]
    return _test(operands, reading, has_patterns=text.startswith("[["))


def matches(subject: str, pattern: str, reading: Reading) -> bool | None:
    """Returns whether the subject matches a pattern of `case` or of `[[ ... ]]`."""
    if pattern == "*":
        return True
    if not pattern or not reading.is_known(f"{subject} {pattern}"):
        return reading.are_equal(subject, pattern)
    return fnmatchcase(subject, pattern)


def _variable(name: str, written: str, reading: Reading) -> list[str]:
    if name in ("0", "BASH_SOURCE"):
        return [reading.script_path()]
    if name in ("@", "*"):
        return Array(reading.scope.arguments())
    if name == "#":
        return [str(len(reading.scope.arguments()))]
    if name.isdecimal() and len(name) <= 2:
        return reading.argument(name, written)
    return reading.value_of(name, written)


def _in_braces(inside: str, written: str, reading: Reading) -> list[str]:
    """Returns the value of ${...}."""
    if inside in _SCRIPT_FOLDER_IN_ZSH:
        return [parent_folder(reading.script_path())]
    if inside.startswith(("@:", "*:")) and not reading.scope.arguments():
        return Array()
    parts = _INSIDE_BRACES.fullmatch(inside)
    if not parts or (parts["operand"] and not parts["operator"]):
        return [reading.as_unknown(written)]

    name, index, operator, operand = parts.group("name", "index", "operator", "operand")
    values = _variable(name, f"${{{name}}}", reading)
    if index and index.isdecimal():
        values = values[int(index) : int(index) + 1] or [""]
    value = " ".join(values)
    # With a colon, an empty variable counts as unset too.
    is_unset = reading.is_unset(value) if operator.startswith(":") else (not values or value in reading.never_set)

    if parts["length"]:  # ${#NAME}
        length = len(values) if index in ("@", "*") else len(value)
        return [str(length) if reading.is_known(value) else reading.as_unknown(written)]
    if operator.endswith(("-", "=")) and is_unset:  # ${NAME:-default}
        default = [" ".join(words(operand, reading))]
        if operator.endswith("="):
            reading.scope.variables[name] = default
        return default
    if operator.endswith("+"):  # ${NAME:+words if it is set}
        if is_unset:
            return Array()
        if reading.is_empty(value) is None:
            return [reading.as_undecided(name, written)]
        return Array(words(operand, reading))
    if operator.startswith(("%", "#", ",", "^")):  # ${NAME%.gguf}
        if not reading.is_known(value):
            return [reading.as_unknown(written)]
        return [_edited(value, operator, "".join(words(operand, reading)))]
    return values


def _edited(value: str, operator: str, pattern: str) -> str:
    """Changes the case of the value, or cuts off the start (#) or the end (%) that matches the pattern."""
    if operator == ",,":
        return value.lower()
    if operator == "^^":
        return value.upper()
    cuts = list(range(min(len(value), _LONGEST_CUT) + 1))
    if operator in ("%", "##"):  # the shortest end and the longest start are found from the right
        cuts.reverse()
    for cut in cuts:
        if operator.startswith("#") and fnmatchcase(value[:cut], pattern):
            return value[cut:]
        if operator.startswith("%") and fnmatchcase(value[cut:], pattern):
            return value[:cut]
    return value


def _output(script: str, written: str, reading: Reading) -> str:
    """Returns what $(...) prints if it only counts the CPUs or works out a path, and else a placeholder."""
    if _COUNTS_CPUS.match(script):
        return reading.cpu_count(written)
    commands: list[list[str]] = [[]]
    for word in words(_DISCARDED_OUTPUT.sub("", script), reading):
        if word in ("&&", ";", "||"):
            commands.append([])
        elif not _LEAVES_THE_PATH_ALONE.fullmatch(word):
            commands[-1].append(word)

    folder = reading.scope.text(FOLDER)
    output = None
    for command in commands:
        match command:
            case [] | ["exit", *_]:
                pass
            case ["cd" | "pushd", path]:
                folder = joined(folder, path)
            case ["pwd"] if output is None:
                output = folder or "."
            case ["realpath" | "readlink" | "echo", path] if output is None:
                output = path
            case ["dirname", path] if output is None and reading.is_known(base_name(path)):
                output = parent_folder(path)
            case ["basename", path, *suffix] if output is None and reading.is_known(base_name(path)):
                output = base_name(path).removesuffix("".join(suffix))
            case _:
                return reading.as_unknown(written)
    return reading.as_unknown(written) if output is None else output


def _test(operands: list[str], reading: Reading, has_patterns: bool) -> bool | None:
    if "(" in operands:
        return None
    # "Or" binds less tightly than "and", so the test is split there first.
    for operators, combine in ((("||", "-o"), any_holds), (("&&", "-a"), all_hold)):
        for index, word in enumerate(operands):
            if index > 0 and word in operators:
                sides = (operands[:index], operands[index + 1 :])
                return combine([_test(side, reading, has_patterns) for side in sides])
    match operands:
        case []:
            return False
        case ["!", *rest]:
            return negated(_test(rest, reading, has_patterns))
        case ["-z", value]:
            return reading.is_empty(value)
        case ["-z"]:
            return True
        case ["-n", value] | [value]:
            return negated(reading.is_empty(value))
        case ["-v", name]:
            return name in reading.scope.variables or negated(reading.is_empty(*reading.value_of(name, f"${name}")))
        case ["-e" | "-f" | "-d" | "-r" | "-s" | "-x", ""]:
            return False
        case [left, "=" | "==" | "!=" as operator, right]:
            holds = _strings_match(left, right, reading, has_patterns)
            return negated(holds) if operator == "!=" else holds
        case [left, operator, right] if operator[1:] in COMPARISONS:
            return is_nonzero(f"{left or 0} {COMPARISONS[operator[1:]]} {right or 0}")
    return None


def _strings_match(left: str, right: str, reading: Reading, has_patterns: bool) -> bool | None:
    # [ "x$NAME" = x ] is the old way to test for an empty value.
    if left.startswith("x") and right.startswith("x") and "x" in (left, right):
        left = left.removeprefix("x")
        right = right.removeprefix("x")
    return matches(left, right, reading) if has_patterns else reading.are_equal(left, right)

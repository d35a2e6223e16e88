"""The values of $... in bash and %...% in cmd. What cannot be known from the text stays as it is written."""

import ast
import operator
import re
from collections.abc import Callable, Mapping
from fnmatch import fnmatchcase

from tuner.llamacpp.pasted.reading import FOLDER, Array, Reading, closing, joined, split_path
from tuner.llamacpp.shells import Shell

Found = tuple[int, list[str]]  # where a reference ends, and its words

_SIMPLE = re.compile(r"\$([A-Za-z_]\w*|[0-9@*#?!])")
_BACKTICKS = re.compile(r"`([^`\n]{1,500})`")
_BRACED = re.compile(r"(#?)(\w+|[@*])(?:\[([@*]|[0-9]{1,3})\])?(:?[-=+?]|%%?|##?|,,|\^\^|)(.*)", re.DOTALL)
_DISCARDED_OUTPUT = re.compile(r"[0-9&]?>\s*(?:/dev/null|&[0-9])")
_SEPARATOR = re.compile(r"&&|\|\||[;|]")
_CMD = re.compile(
    r"(?P<percent>%%cd:~,%)|(?P<all>%\*)|%(?:~(?P<parts>[dpfnxs]*))?(?P<argument>[0-9])"
    r"|%%(?:~(?P<loop_parts>[dpfnxs]*))?(?P<loop>[A-Za-z])|(?P<doubled>%%)"
    r"|(?P<mark>[%!])(?P<name>[A-Za-z_]\w*+)(?P<edit>[:\[][^%!\n]{0,80})?(?P=mark)"
)
_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add, ast.Sub: operator.sub, ast.Mult: operator.mul, ast.Div: lambda a, b: int(a / b),
    ast.Mod: operator.mod, ast.Eq: operator.eq, ast.NotEq: operator.ne, ast.Lt: operator.lt, ast.LtE: operator.le,
    ast.Gt: operator.gt, ast.GtE: operator.ge,
}  # fmt: skip


def reference_at(text: str, at: int, reading: Reading, shell: Shell) -> Found | None:
    return _cmd_reference(text, at, reading) if shell == "cmd" else _bash_reference(text, at, reading)


def expanded(text: str, reading: Reading, shell: Shell = "bash") -> str:
    """With its variables filled in, and its quotes left alone. In Compose files and units, $$ is a dollar sign."""
    parts, at = [], 0
    while at < len(text):
        if shell == "bash" and text.startswith(("$$", "$("), at):
            at, values = at + 2, [text[at : at + 2].replace("$$", "$")]
        elif text[at] in "$%!" and (found := reference_at(text, at, reading, shell)):
            at, values = found
        else:
            at, values = at + 1, [text[at]]
        parts.append(" ".join(values))
    return "".join(parts)


def bash_words(text: str, reading: Reading) -> list[str]:
    """The words of a short piece of bash, such as a default or a test. Operators are words too."""
    words: list[str] = []
    quote, at, is_new_word = "", 0, True
    while at < len(text):
        char, values = text[at], [text[at]]
        if quote != "'" and (found := _bash_reference(text, at, reading)):
            at, values = found
        elif not quote and (separator := _SEPARATOR.match(text, at)):
            words.append(separator[0])
            at, is_new_word = separator.end(), True
            continue
        elif not quote and char.isspace():
            at, is_new_word = at + 1, True
            continue
        elif char in "\"'" and quote in ("", char):
            at, quote, values = at + 1, "" if quote else char, [""]
        elif char == "\\" and quote != "'" and text[at + 1 : at + 2] in tuple("\"'$ ()!\n"):
            at, values = at + 2, [text[at + 1].strip("\n")]
        else:
            at += 1
        for index, value in enumerate(values):
            if is_new_word or index:
                words.append("")
            words[-1] += value
            is_new_word = False
    return words


def arithmetic(text: str, variables: Mapping[str, list[str]]) -> int | None:
    """Whole numbers, with + - * / and comparisons. None for anything else."""

    def value(node: ast.expr) -> int:
        match node:
            case ast.Constant(int(number)):
                return number
            case ast.Name(name):
                return int(" ".join(variables[name]) or "0")
            case ast.UnaryOp(ast.USub(), operand):
                return -value(operand)
            case ast.BinOp(left, sign, right):
                return _OPERATORS[type(sign)](value(left), value(right))
            case ast.Compare(left, [comparison], [right]):
                return int(_OPERATORS[type(comparison)](value(left), value(right)))
        raise ValueError(text)

    if not re.fullmatch(r"[\w\s()*/%<>=!+-]{1,200}", text) or re.search(r"\b[0-9]+[^\W0-9]", text):
        return None
    try:
        result = value(ast.parse(text.strip(), mode="eval").body)
    except (SyntaxError, ValueError, KeyError, ArithmeticError):
        return None
    return result if abs(result) < 2**63 else None


def _bash_reference(text: str, at: int, reading: Reading) -> Found | None:
    if text[at] not in "$`":
        return None
    if simple := _SIMPLE.match(text, at):
        return simple.end(), _bash_variable(simple[1], simple[0], reading)
    if old_style := _BACKTICKS.match(text, at):
        return old_style.end(), _output(old_style[1], old_style[0], reading)
    if not text.startswith(("$(", "${"), at) or not (end := closing(text, at + 1, "\\", reading)):
        return None
    written, inside = text[at:end], text[at + 2 : end - 1]
    reading.spend(len(written))
    if written.startswith("${"):
        return end, _braced(inside, written, reading)
    if written.startswith("$(("):
        number = arithmetic(" ".join(bash_words(inside, reading)), reading.scope.variables)
        return end, reading.as_unknown(written) if number is None else [str(number)]
    return end, _output(inside, written, reading)


def _bash_variable(name: str, written: str, reading: Reading) -> list[str]:
    arguments = reading.scope.variables.get("@", [])
    if name in ("0", "BASH_SOURCE"):
        return [reading.script_path()]
    if name in ("@", "*"):
        return Array(arguments)
    if name == "#":
        return [str(len(arguments))]
    if name.isdecimal() and len(name) < 3 and "@" in reading.scope.variables:
        return arguments[int(name) - 1 : int(name)] or [""]
    return reading.value_of(name, written)


def _braced(inside: str, written: str, reading: Reading) -> list[str]:
    if inside in ("0:A:h", "0:a:h", "0:h"):  # zsh
        return [split_path(reading.script_path())[0]]
    if inside.startswith(("@:", "*:")) and not reading.scope.variables.get("@"):
        return Array()
    parts = _BRACED.fullmatch(inside)
    if not parts or (parts[5] and not parts[4]):
        return reading.as_unknown(written)
    counts, name, index, sign, operand = parts.groups()
    values = _bash_variable(name, f"${{{name}}}", reading)
    if index and index.isdecimal():
        values = values[int(index) : int(index) + 1] or [""]
    value = " ".join(values)
    is_unset = reading.is_unset(value) if sign.startswith(":") else value in reading.outside or not values
    if counts:
        count = len(values) if index in ("@", "*") else len(value)
        return [str(count)] if reading.is_known(value) else reading.as_unknown(written)
    if sign.endswith(("-", "=")) and is_unset:
        values = [" ".join(bash_words(operand, reading))]
        if sign.endswith("="):
            reading.scope.variables[name] = values
    elif sign.endswith("+"):
        if not is_unset and reading.is_empty(value) is None:
            return [reading.as_undecided(name, written)]
        return Array([] if is_unset else bash_words(operand, reading))
    elif sign and sign[0] in "%#,^":
        if not reading.is_known(value):
            return reading.as_unknown(written)
        return [_edited(value, sign, "".join(bash_words(operand, reading)))]
    return values


def _edited(value: str, sign: str, pattern: str) -> str:
    if sign in (",,", "^^"):
        return value.lower() if sign == ",," else value.upper()
    cuts = list(range(min(len(value), 1000) + 1))
    if sign in ("%", "##"):
        cuts.reverse()
    if sign.startswith("#"):
        return next((value[cut:] for cut in cuts if fnmatchcase(value[:cut], pattern)), value)
    return next((value[:cut] for cut in cuts if fnmatchcase(value[cut:], pattern)), value)


def _output(script: str, written: str, reading: Reading) -> list[str]:
    """What $(...) prints, if it only works out a path."""
    if re.match(r"\s*(nproc( --all)?|getconf _NPROCESSORS_ONLN|sysctl -n hw\.(n|logical)cpu)\s*($|2>|\|\|)", script):
        return reading.cpu_count(written)
    commands: list[list[str]] = [[]]
    for word in bash_words(_DISCARDED_OUTPUT.sub("", script), reading):
        if word in ("&&", ";", "||"):
            commands.append([])
        elif not re.fullmatch(r"--|-[PLfem]|CDPATH=|builtin", word):
            commands[-1].append(word)
    folder, output = reading.scope.text(FOLDER), None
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
            case ["dirname", path] if output is None and reading.is_known(split_path(path)[1]):
                output = split_path(path)[0]
            case ["basename", path, *suffix] if output is None and reading.is_known(split_path(path)[1]):
                output = split_path(path)[1].removesuffix("".join(suffix))
            case _:
                return reading.as_unknown(written)
    return reading.as_unknown(written) if output is None else [output]


def _cmd_reference(text: str, at: int, reading: Reading) -> Found | None:
    found = _CMD.match(text, at)
    if not found:
        return None
    variables, written = reading.scope.variables, found[0]
    if found["loop"] and f"%%{found['loop']}" in variables:
        return found.end(), [_path_parts(reading.scope.text(f"%%{found['loop']}"), found["loop_parts"])]
    if found["loop"] or found["doubled"]:
        return at + 2, ["%"]
    if found["percent"]:
        return found.end(), ["%"]
    if found["all"]:
        return found.end(), Array(variables.get("@", []))
    if found["argument"] == "0":
        return found.end(), [_path_parts(reading.script_path("\\"), found["parts"])]
    if found["argument"]:
        return found.end(), _bash_variable(found["argument"], written, reading)
    key = found["name"].upper()
    if found["mark"] == "!" and key not in variables and "!" not in variables:
        return None  # delayed expansion is off, so these are only exclamation marks
    values = reading.value_of(key, written)
    if not found["edit"]:
        return found.end(), values
    edited = _cmd_edited(" ".join(values), found["edit"]) if reading.is_known(" ".join(values)) else None
    return found.end(), reading.as_unknown(written) if edited is None else [edited]


def _cmd_edited(value: str, edit: str) -> str | None:
    if cut := re.fullmatch(r":~(-?[0-9]{1,4})(?:,(-?[0-9]{1,4}))?", edit):
        return value[int(cut[1]) :][: int(cut[2]) if cut[2] else None]
    if swap := re.fullmatch(r":([^=*\w]+)=(.?)", edit):  # only signs, as cmd ignores the case of letters
        return value.replace(swap[1], swap[2])
    return None


def _path_parts(path: str, letters: str | None) -> str:
    """As in %~dp0, where the letters ask for the drive and the folder."""
    if not letters or "f" in letters:
        return path
    folder, name = split_path(path)
    stem, dot, extension = name.rpartition(".") if "." in name else (name, "", "")
    parts = {"p": folder + "\\", "n": stem, "x": dot + extension}
    return "".join(part for letter, part in parts.items() if letter in letters)

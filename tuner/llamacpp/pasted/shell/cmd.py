"""The values of cmd's %...% references, and whether its `if` holds. None stands for a test that cannot be settled."""

import re

from tuner.llamacpp.pasted.paths import base_name, parent_folder
from tuner.llamacpp.pasted.reading import Array, Reading
from tuner.llamacpp.pasted.shell.arithmetic import is_nonzero, negated

DELAYED_EXPANSION = "!"  # a variable of this name marks that !NAME! is a reference too

_OPERAND = r'(?:"[^"\n]*"|[^\s="(])++'
CONDITION = re.compile(
    r"(?P<switches>(?:/i\s+)?(?P<not>not\s+)?(?:/i\s+)?)"
    rf"(?:(?P<check>defined|exist|errorlevel)\s+(?P<subject>{_OPERAND})"
    rf"|(?P<left>{_OPERAND})\s*(?P<operator>==|\b(?:equ|neq|lss|leq|gtr|geq)\b)\s*(?P<right>{_OPERAND}))",
    re.IGNORECASE,
)
_COMPARISONS = {"lss": "<", "leq": "<=", "gtr": ">", "geq": ">="}
_REFERENCE = re.compile(
    r"(?P<percent>%%cd:~,%)"  # how our own exports write a percent sign for the prompt
    r"|(?P<all_arguments>%\*)"
    r"|%(?:~(?P<parts>[dpfnxs]*))?(?P<argument>[0-9])"
    r"|%%(?:~(?P<loop_parts>[dpfnxs]*))?(?P<loop>[A-Za-z])"
    r"|(?P<doubled>%%)"
    r"|(?P<mark>[%!])(?P<name>[A-Za-z_]\w*+)(?P<edit>[:\[][^%!\n]{0,80})?(?P=mark)"
)
_SUBSTRING = re.compile(r":~(?P<start>-?[0-9]{1,4})(?:,(?P<length>-?[0-9]{1,4}))?")
_REPLACEMENT = re.compile(r":(?P<old>[^=*\w]+)=(?P<new>.?)")  # not of letters, because cmd ignores their case


def reference_at(text: str, at: int, reading: Reading) -> tuple[int, list[str]] | None:
    """Returns where the reference at that index ends, and its words. None means that none starts there."""
    found = _REFERENCE.match(text, at)
    if not found:
        return None
    scope = reading.scope
    if found["loop"] and f"%%{found['loop']}" in scope.variables:
        return found.end(), [_path_parts(scope.text(f"%%{found['loop']}"), found["loop_parts"])]
    if found["loop"] or found["doubled"]:
        return at + len("%%"), ["%"]
    if found["percent"]:
        return found.end(), ["%"]
    if found["all_arguments"]:
        return found.end(), Array(scope.arguments())
    if found["argument"] == "0":
        return found.end(), [_path_parts(reading.script_path("\\"), found["parts"])]
    if found["argument"]:
        return found.end(), reading.argument(found["argument"], found[0])

    key = found["name"].upper()
    if found["mark"] == "!" and key not in scope.variables and DELAYED_EXPANSION not in scope.variables:
        return None  # these are only exclamation marks
    values = reading.value_of(key, found[0])
    if not found["edit"]:
        return found.end(), values
    value = " ".join(values)
    edited = _edited(value, found["edit"]) if reading.is_known(value) else None
    return found.end(), [reading.as_unknown(found[0]) if edited is None else edited]


def expanded(text: str, reading: Reading) -> str:
    """Returns the text with its variables filled in, and its quotes left alone."""
    parts = []
    at = 0
    while at < len(text):
        if found := reference_at(text, at, reading):
            at, values = found
            parts.append(" ".join(values))
        else:
            parts.append(text[at])
            at += 1
    return "".join(parts)


def without_carets(text: str) -> str:
    """Removes the carets that escape a character. Within quotes, a caret is an ordinary character."""
    return re.sub(r'\^(.)|"[^"]*"', lambda found: found[1] or found[0], text)


def condition_holds(text: str, reading: Reading) -> bool | None:
    """Settles what follows `if`."""
    condition = CONDITION.match(text)
    assert condition
    holds = None
    if condition["operator"]:
        holds = _comparison_holds(condition, reading)
    elif condition["check"].lower() == "defined":
        value = reading.value_of(condition["subject"].upper(), f"%{condition['subject']}%")
        holds = negated(reading.is_empty(" ".join(value)))
    return negated(holds) if condition["not"] else holds


def _comparison_holds(condition: re.Match[str], reading: Reading) -> bool | None:
    left = expanded(condition["left"], reading).replace('"', "")
    right = expanded(condition["right"], reading).replace('"', "")
    # [%NAME%]==[] and %NAME%.==. are other ways to test for an empty value.
    if right in ("[]", "{}", ".") and not condition["right"].startswith('"'):
        left = left.strip(right)
        right = ""
    operator = condition["operator"].lower()
    if operator in _COMPARISONS:
        return is_nonzero(f"{left} {_COMPARISONS[operator]} {right}")
    are_equal = reading.are_equal(left, right)
    if are_equal is False and "/i" in condition["switches"].lower():
        are_equal = left.lower() == right.lower()
    return negated(are_equal) if operator == "neq" else are_equal


def _edited(value: str, edit: str) -> str | None:
    """Applies the edit of %NAME:~1,2% or %NAME:a=b%. Returns None for one that is not understood."""
    if substring := _SUBSTRING.fullmatch(edit):
        rest = value[int(substring["start"]) :]
        return rest[: int(substring["length"])] if substring["length"] else rest
    if replacement := _REPLACEMENT.fullmatch(edit):
        return value.replace(replacement["old"], replacement["new"])
    return None


def _path_parts(path: str, letters: str | None) -> str:
    """Returns the parts of a path that the letters ask for, as in %~dp0 for the drive and the folder."""
    if not letters or "f" in letters:
        return path
    name = base_name(path)
    stem = name.rpartition(".")[0] if "." in name else name
    parts = {"p": parent_folder(path) + "\\", "n": stem, "x": name.removeprefix(stem)}
    return "".join(part for letter, part in parts.items() if letter in letters)

"""Whether a test in bash or cmd holds. None stands for one that only running the script could settle."""

import re
from fnmatch import fnmatchcase

from tuner.llamacpp.pasted.expansions import arithmetic, bash_words, expanded
from tuner.llamacpp.pasted.powershell import COMPARISONS
from tuner.llamacpp.pasted.reading import Reading, all_hold, any_holds, negated

_OPERAND = r'(?:"[^"\n]*"|[^\s="(])++'
CMD_CONDITION = re.compile(
    rf"(?:/i\s+)?(?P<not>not\s+)?(?:/i\s+)?(?:(?P<check>defined|exist|errorlevel)\s+(?P<subject>{_OPERAND})"
    rf"|(?P<left>{_OPERAND})\s*(?P<sign>==|\b(?:equ|neq|lss|leq|gtr|geq)\b)\s*(?P<right>{_OPERAND}))",
    re.IGNORECASE,
)
_ONE_OF = re.compile(r"\[\[ +([^\s!]+) +=~ +\^\(([\w|-]+)\)\$ +\]\]")  # as in [[ $MTP =~ ^(1|on|true)$ ]]
_CMD_COMPARISONS = {"lss": "<", "leq": "<=", "gtr": ">", "geq": ">="}


def bash_condition(text: str, reading: Reading) -> bool | None:
    """For `[ ... ]`, `[[ ... ]]`, `test ...` and `(( ... ))`."""
    if listed := _ONE_OF.fullmatch(text):
        subject = "".join(bash_words(listed[1], reading))
        return subject in listed[2].split("|") if reading.is_known(subject) else None
    words = bash_words(text, reading)
    if text.startswith("(("):
        number = arithmetic(" ".join(words), reading.scope.variables)
        return None if number is None else bool(number)
    return _test(words[1:] if text.startswith("test") else words[1:-1], reading, text.startswith("[["))


def matches(subject: str, pattern: str, reading: Reading) -> bool | None:
    if pattern == "*":
        return True
    if not pattern or not reading.is_known(f"{subject} {pattern}"):
        return reading.are_equal(subject, pattern)
    return fnmatchcase(subject, pattern)


def _test(words: list[str], reading: Reading, has_patterns: bool) -> bool | None:
    if "(" in words:
        return None
    for signs, combine in ((("||", "-o"), any_holds), (("&&", "-a"), all_hold)):
        for index, word in enumerate(words):
            if index and word in signs:
                return combine([_test(part, reading, has_patterns) for part in (words[:index], words[index + 1 :])])
    match words:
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
        case [left, "=" | "==" | "!=" as sign, right]:
            if left[:1] == right[:1] == "x" and "x" in (left, right):  # the old way to test for nothing
                left, right = left[1:], right[1:]
            holds = matches(left, right, reading) if has_patterns else reading.are_equal(left, right)
            return negated(holds) if sign == "!=" else holds
        case [left, sign, right] if sign[1:] in COMPARISONS:
            return _compared(left or "0", COMPARISONS[sign[1:]], right or "0")
    return None


def _compared(left: str, sign: str, right: str) -> bool | None:
    number = arithmetic(f"{left} {sign} {right}", {})
    return None if number is None else bool(number)


def cmd_condition(text: str, reading: Reading) -> bool | None:
    """For what follows `if`."""
    found = CMD_CONDITION.match(text)
    assert found
    holds = None
    if (found["check"] or "").lower() == "defined":
        value = reading.value_of(found["subject"].upper(), f"%{found['subject']}%")
        holds = negated(reading.is_empty(" ".join(value)))
    elif found["sign"]:
        left, right = (expanded(found[side], reading, "cmd").replace('"', "") for side in ("left", "right"))
        if right in ("[]", "{}", ".") and not found["right"].startswith('"'):  # other ways to test for nothing
            left, right = left.strip(right), ""
        sign = found["sign"].lower()
        if sign in _CMD_COMPARISONS:
            holds = _compared(left, _CMD_COMPARISONS[sign], right)
        else:
            holds = reading.are_equal(left, right)
            if holds is False and "/i" in text[:9].lower():
                holds = left.lower() == right.lower()
            holds = negated(holds) if sign == "neq" else holds
    return negated(holds) if found["not"] else holds

"""Whole numbers and truth values. None stands for one that only running the script could settle."""

import ast
import operator
import re
from collections.abc import Callable, Mapping, Sequence

COMPARISONS = {"eq": "==", "ne": "!=", "gt": ">", "ge": ">=", "lt": "<", "le": "<="}  # in bash and PowerShell

_OPERATORS: dict[type, Callable[[int, int], int]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: lambda left, right: int(left / right),
    ast.Mod: operator.mod,
    ast.Eq: operator.eq,
    ast.NotEq: operator.ne,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
}
_EXPRESSION = re.compile(r"[\w\s()*/%<>=!+-]{1,200}")
_NUMBER_WITH_LETTER = re.compile(r"\b[0-9]+[^\W0-9]")  # Python's parser would print a warning for some of these
_OVERFLOW = 2**63


def calculate(text: str, variables: Mapping[str, list[str]] = {}) -> int | None:
    """Returns the value of an expression with + - * / % and comparisons. Python parses it, but does not run it."""
    if not _EXPRESSION.fullmatch(text) or _NUMBER_WITH_LETTER.search(text):
        return None
    try:
        result = _value(ast.parse(text.strip(), mode="eval").body, variables)
    except (SyntaxError, ValueError, KeyError, ArithmeticError):
        return None
    return result if abs(result) < _OVERFLOW else None


def is_nonzero(text: str, variables: Mapping[str, list[str]] = {}) -> bool | None:
    """Returns whether an expression, such as `2 < 3`, counts as true."""
    number = calculate(text, variables)
    return None if number is None else bool(number)


def negated(truth: bool | None) -> bool | None:
    return None if truth is None else not truth


def all_hold(truths: Sequence[bool | None]) -> bool | None:
    if False in truths:
        return False
    return None if None in truths else True


def any_holds(truths: Sequence[bool | None]) -> bool | None:
    if True in truths:
        return True
    return None if None in truths else False


def _value(node: ast.expr, variables: Mapping[str, list[str]]) -> int:
    match node:
        case ast.Constant(int(number)):
            return number
        case ast.Name(name):
            return int(" ".join(variables[name]) or "0")
        case ast.UnaryOp(ast.USub(), operand):
            return -_value(operand, variables)
        case ast.BinOp(left, sign, right):
            return _OPERATORS[type(sign)](_value(left, variables), _value(right, variables))
        case ast.Compare(left, [comparison], [right]):
            return int(_OPERATORS[type(comparison)](_value(left, variables), _value(right, variables)))
    raise ValueError("This is not arithmetic on whole numbers.")

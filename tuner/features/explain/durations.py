"""Reads times as tables give them: 800 ms, 1m42s, 2 min 30 s, 1:42.4, or a number with its unit in the heading.

Libraries such as pytimeparse2 want a cell that is a time and nothing else, and read neither "250 µs" nor "3.2 s ± 0.1".
"""

import re

from tuner.core.log_text import parse_decimal
from tuner.core.units import SECONDS_IN

_UNIT = re.compile(rf"(?<![a-z])({'|'.join(SECONDS_IN)})(?![a-z])")
_NUMBER = r"(\d{1,6}(?:[.,]\d{1,9})?)"
_NEXT_PART = re.compile(rf" ?{_NUMBER} ?{_UNIT.pattern}")
_CLOCK = re.compile(rf"(?:(\d{{1,3}}):)?(\d{{1,4}}):{_NUMBER}")


def seconds_in(cell: str, first_number: float, heading: str) -> float:
    """Returns the time in a cell.

    The caller reads `first_number`, because only the whole column tells a decimal comma from a thousands mark.
    """
    cell = cell.lower()
    if clock := _CLOCK.match(cell):
        hours, minutes, rest = clock.groups()
        return 3600 * int(hours or 0) + 60 * int(minutes) + parse_decimal(rest)

    unit = _UNIT.search(cell)
    if not unit:
        heading_unit = _UNIT.search(heading)
        return first_number * SECONDS_IN[heading_unit[1]] if heading_unit else first_number

    seconds = first_number * SECONDS_IN[unit[1]]
    position = unit.end()
    while part := _NEXT_PART.match(cell, position):
        seconds += parse_decimal(part[1]) * SECONDS_IN[part[2]]
        position = part.end()
    return seconds

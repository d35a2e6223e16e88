"""Times as tables give them: 800 ms, 1m42s, 2 min 30 s, 1:42.4, or a number with its unit in the heading."""

import re

_SECONDS = {
    spelling: seconds
    for seconds, spellings in {
        1e-6: "us μs usec microseconds",
        1e-3: "ms msec milliseconds",
        1: "s sec secs second seconds",
        60: "m min mins minute minutes",
        3600: "h hr hrs hour hours",
    }.items()
    for spelling in spellings.split()
}
_UNIT = re.compile(rf"(?<![a-z])({'|'.join(_SECONDS)})(?![a-z])")
_PART = r"(\d{1,6}(?:[.,]\d{1,9})?)"
_NEXT_PART = re.compile(rf" ?{_PART} ?{_UNIT.pattern}")
_CLOCK = re.compile(rf"(?:(\d{{1,3}}):)?(\d{{1,4}}):{_PART}")


def seconds_in(cell: str, first_number: float, heading: str) -> float:
    """`first_number` is read by the column, which alone can tell a decimal comma from a thousands mark."""
    cell = cell.lower()
    if clock := _CLOCK.match(cell):
        return 3600 * int(clock[1] or 0) + 60 * int(clock[2]) + float(clock[3].replace(",", "."))
    if not (unit := _UNIT.search(cell)):
        return first_number * (_SECONDS[unit[1]] if (unit := _UNIT.search(heading)) else 1)
    seconds, at = first_number * _SECONDS[unit[1]], unit.end()
    while part := _NEXT_PART.match(cell, at):
        seconds, at = seconds + float(part[1].replace(",", ".")) * _SECONDS[part[2]], part.end()
    return seconds

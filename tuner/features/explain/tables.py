"""Tables as people and programs write them: Markdown, CSV in any locale, columns of spaces, JSON and SQL."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from tuner.core.errors import InputError
from tuner.features.explain.pasted_log import json_object

MOST_ROWS = 5000
_MOST_HEADERS = 2000  # lines that are tried as one
_LONGEST_ROW = 8000
_DELIMITERS = ("|", "\t", ";", ",", "  ")
_NUMBER = re.compile(r"(?<![\w.,])(\d{1,3}(?:[ '’]\d{3}){1,4}(?:[.,]\d{1,18})?|[.,]?\d[\d.,]{0,30})([eE][-+]?\d\d?)?")
_GROUPED = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3}){0,4}")
_LOGGED = re.compile(r": \S| = |^\{")  # a line of a log, not of a table
_SUMMARY = re.compile(r"(grand )?(totals?|sum|average|mean):?", re.IGNORECASE)
_FLAT_OBJECT = re.compile(r"\{[^{}]{2,8000}\}")
_INSERT = re.compile(r"INSERT INTO \w{1,40} \(([\w, ]{1,2000})\) VALUES \(")

Row = dict[str, str]  # by the column's name in lower case


@dataclass(frozen=True)
class Table:
    names: Sequence[str]
    delimiter: str = ""
    rows: list[Row] = field(default_factory=list)

    def numbers(self, name: str) -> list[list[float]]:
        """Those in each cell of a column. The column as a whole says whether 1,200 is more than a thousand."""
        texts = (row.get(name, "")[:80] for row in self.rows)
        cells = [[] if text.startswith("#") else _NUMBER.findall(text) for text in texts]  # as in #DIV/0!
        words = [word.rstrip(".,") for cell in cells for word, _ in cell]
        point = self._decimal_mark(words)
        return [[value for word, power in cell if (value := _number(word, power, point)) is not None] for cell in cells]

    def _decimal_mark(self, words: list[str]) -> str:
        marked = [word for word in words if "." in word or "," in word]
        for word in marked:
            if not _GROUPED.fullmatch(word):
                return max(".,", key=word.rfind)
        if not marked:
            return "."
        mark = "," if "," in marked[0] else "."
        # Only the likes of 1,200 are left. Beside a plain 850 they are thousands, and otherwise the locale decides.
        if any(len(word) == 3 for word in words if word not in marked) or any(w.count(mark) > 1 for w in marked):
            return "." if mark == "," else ","
        return mark if self.delimiter == ";" else "."


def find_tables(text: str, hint: re.Pattern[str], is_wanted: Callable[[Sequence[str]], bool]) -> list[Table]:
    """A header holds `hint`. Its rows run to the next header, past whatever else a terminal printed between them."""
    tables: list[Table] = []
    tried = count = 0
    for line in text.split("\n"):
        if not 0 < len(line) <= _LONGEST_ROW:
            continue
        if tried < _MOST_HEADERS and hint.search(line.lower()):
            tried += 1
            if table := _table_under(line, is_wanted):
                tables.append(table)
                continue
        if tables and (row := _row(line, tables[-1])):
            tables[-1].rows.append(row)
            _check_count(count := count + 1)
    return tables


def find_records(text: str, key: str) -> list[Table]:
    """JSON objects and SQL inserts that have this key, as one table. A list that was cut short will do."""
    if key not in text:
        return []
    rows = []
    for record in _records(text, key):
        if key in record:
            rows.append({name: str(int(value) if isinstance(value, bool) else value) for name, value in record.items()})
            _check_count(len(rows))
    return [Table(list(rows[0]), rows=rows)] if rows else []


def _records(text: str, key: str) -> Iterator[dict[str, object]]:
    yield from (json_object(found[0]) for found in _FLAT_OBJECT.finditer(text) if key in found[0])
    for line in text.split("\n"):
        if found := _INSERT.match(line.lstrip()):
            values = line.lstrip()[found.end() : _LONGEST_ROW].rstrip(" );").strip("'").split("', '")
            yield dict(zip(found[1].split(", "), values, strict=False))


def _check_count(rows: int) -> None:
    if rows > MOST_ROWS:
        raise InputError(f"The table has more than {MOST_ROWS:,} rows. Cut it down to the ones that matter.")


def _table_under(line: str, is_wanted: Callable[[Sequence[str]], bool]) -> Table | None:
    # Copied from a page, two columns may have only a single space between them.
    words = line.split(maxsplit=2)
    halved = [f"{' '.join(words[:count])}  {' '.join(words[count:])}" for count in (2, 1) if len(line) < 60]
    for delimiter, header in [*((each, line) for each in _DELIMITERS), *(("  ", each) for each in halved)]:
        names = [" ".join(cell.lower().split()) for cell in _cells(header, delimiter)]
        if len(names) > 1 and not _LOGGED.search(names[0]) and is_wanted(names):
            return Table(names, delimiter)
    return None


def _row(line: str, table: Table) -> Row | None:
    cells = _cells(line, table.delimiter)
    if table.delimiter.isspace() and len(cells) != len(table.names) and len(line.split()) == len(table.names):
        cells = line.split()
    if len(cells) < 2 or _LOGGED.search(cells[0]) or any(map(_SUMMARY.fullmatch, cells)):
        return None
    if table.delimiter == "," and any(cells[len(table.names) :]) and all(cell.isdigit() for cell in cells):
        raise InputError(
            f"The row {','.join(cells)[:40]} has more cells than the header. With decimal commas, separate the "
            "columns with semicolons."
        )
    return dict(zip(table.names, cells, strict=False))


def _cells(line: str, delimiter: str) -> list[str]:
    line = unicodedata.normalize("NFKC", line).replace("│", "|").replace("┃", "|")
    if delimiter not in line:
        return []
    if delimiter == "|":
        cells = line.strip().removeprefix("|").removesuffix("|").split("|")
    elif delimiter == "  ":
        cells = [cell for cell in line.split("  ") if cell.strip()]
    else:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip().strip("*`\"'").strip() for cell in cells]


def _number(word: str, exponent: str, point: str) -> float | None:
    word = word.rstrip(".,")
    if word.count(",") + word.count(".") == 1 and not _GROUPED.fullmatch(word):
        point = max(".,", key=word.rfind)  # whatever the rest of the column does
    digits = "".join(character for character in word if character.isdigit() or character == point)
    try:
        return float(digits.replace(",", ".") + exponent)
    except ValueError:
        return None

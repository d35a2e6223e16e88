"""Reads tables as people and programs write them: Markdown, CSV in any locale, columns of spaces, JSON and SQL."""

import csv
import re
import unicodedata
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field

from tuner.core.errors import InputError
from tuner.features.explain.pasted_log import json_object

MOST_ROWS = 5000
_MOST_HEADERS = 2000  # lines that are tried as a header
_LONGEST_ROW = 8000
_LONGEST_NUMBER_CELL = 80
_LONGEST_TWO_COLUMN_HEADER = 59
_SPACES = "  "
_DELIMITERS = ("|", "\t", ";", ",", _SPACES)
# The first group is the digits with their marks, and the second an exponent, or the k of 1.1k.
_NUMBER = re.compile(
    r"(?<![\w.,])(\d{1,3}(?:[ '’]\d{3}){1,4}(?:[.,]\d{1,18})?|[.,]?\d[\d.,]{0,30})([eE][-+]?\d\d?| ?[kKM]\b)?"
)
_EXPONENT_OF = {"k": "e3", "K": "e3", "M": "e6"}
_MAY_BE_THOUSANDS = re.compile(r"[1-9]\d{0,2}([.,])\d{3}(?:\1\d{3}){0,4}")
_LOG_LINE = re.compile(r": \S| = |^\{")
_SUMMARY_CELL = re.compile(r"(grand )?(totals?|sum|average|mean):?", re.IGNORECASE)
_FLAT_JSON_OBJECT = re.compile(r"\{[^{}]{2,8000}\}")
_SQL_INSERT = re.compile(r"INSERT INTO \w{1,40} \(([\w, ]{1,2000})\) VALUES \(")

Row = dict[str, str]  # the cells by their column's name in lower case


@dataclass(frozen=True)
class Table:
    columns: Sequence[str]
    delimiter: str = ""
    rows: list[Row] = field(default_factory=list)

    def numbers(self, column: str) -> list[list[float]]:
        """Returns the numbers in each row's cell. The column as a whole says whether 1,200 is more than a thousand."""
        cells = [_written_numbers(row.get(column, "")) for row in self.rows]
        decimal_mark = self._decimal_mark([digits for cell in cells for digits, _ in cell])
        numbers = []
        for cell in cells:
            values = (_parse_number(digits, exponent, decimal_mark) for digits, exponent in cell)
            numbers.append([value for value in values if value is not None])
        return numbers

    def _decimal_mark(self, numbers: list[str]) -> str:
        marked = [number for number in numbers if "." in number or "," in number]
        if not marked:
            return "."
        for number in marked:
            if not _MAY_BE_THOUSANDS.fullmatch(number):
                return _last_mark(number)
        # Only the likes of 1,200 are left. Beside a plain 850 they are thousands, and otherwise the locale decides.
        mark = "," if "," in marked[0] else "."
        has_plain_hundreds = any(len(number) == 3 and number.isdigit() for number in numbers)
        has_millions = any(number.count(mark) > 1 for number in marked)
        if has_plain_hundreds or has_millions:
            return "." if mark == "," else ","
        return mark if self.delimiter == ";" else "."


def _written_numbers(cell: str) -> list[tuple[str, str]]:
    """Returns the digits and the exponent of each number in a cell."""
    if cell.startswith("#"):  # a spreadsheet's error, such as #DIV/0!
        return []
    numbers = _NUMBER.findall(cell[:_LONGEST_NUMBER_CELL])
    return [(digits.rstrip(".,"), _EXPONENT_OF.get(scale.strip(), scale)) for digits, scale in numbers]


def _last_mark(number: str) -> str:
    return "," if number.rfind(",") > number.rfind(".") else "."


def _parse_number(digits: str, exponent: str, decimal_mark: str) -> float | None:
    has_one_mark = digits.count(",") + digits.count(".") == 1
    if has_one_mark and not _MAY_BE_THOUSANDS.fullmatch(digits):
        decimal_mark = _last_mark(digits)  # this one is plain, whatever the rest of the column does
    ungrouped = "".join(character for character in digits if character.isdigit() or character == decimal_mark)
    try:
        return float(ungrouped.replace(",", ".") + exponent)
    except ValueError:
        return None


def find_tables(text: str, hint: re.Pattern[str], is_wanted: Callable[[Sequence[str]], bool]) -> list[Table]:
    """Returns the tables whose header matches `hint` and whose columns pass `is_wanted`.

    A table's rows run to the next header, past whatever else a terminal printed between them.
    """
    tables: list[Table] = []
    headers_tried = row_count = 0
    for line in text.split("\n"):
        if not 0 < len(line) <= _LONGEST_ROW:
            continue
        if headers_tried < _MOST_HEADERS and hint.search(line.lower()):
            headers_tried += 1
            if table := _table_with_header(line, is_wanted):
                tables.append(table)
                continue
        if tables and (row := _read_row(line, tables[-1])):
            tables[-1].rows.append(row)
            row_count += any(character.isalnum() for cell in row.values() for character in cell)  # not a ruled line
            _check_row_count(row_count)
    return tables


def find_records(text: str, key: str) -> list[Table]:
    """Returns the JSON objects and SQL inserts that have this key, as one table. The list may be cut short."""
    if key not in text:
        return []
    rows = []
    for record in _records(text, key):
        if key in record:
            rows.append({name: str(int(value) if isinstance(value, bool) else value) for name, value in record.items()})
            _check_row_count(len(rows))
    return [Table(list(rows[0]), rows=rows)] if rows else []


def _records(text: str, key: str) -> Iterator[dict[str, object]]:
    for match in _FLAT_JSON_OBJECT.finditer(text):
        if key in match[0]:
            yield json_object(match[0])
    for line in map(str.lstrip, text.split("\n")):
        if insert := _SQL_INSERT.match(line):
            names = insert[1].split(", ")
            values = line[insert.end() : _LONGEST_ROW].rstrip(" );").strip("'").split("', '")
            yield dict(zip(names, values, strict=False))


def _check_row_count(rows: int) -> None:
    if rows > MOST_ROWS:
        raise InputError(f"The table has more than {MOST_ROWS:,} rows. Cut it down to the ones that matter.")


def _table_with_header(line: str, is_wanted: Callable[[Sequence[str]], bool]) -> Table | None:
    """Returns an empty table if some way to split the line gives wanted columns."""
    attempts = [(line, delimiter) for delimiter in _DELIMITERS]
    if len(line) <= _LONGEST_TWO_COLUMN_HEADER:
        # Copied from a page, two columns may have only a single space between them.
        words = line.split(maxsplit=2)
        for first_words in (2, 1):
            respaced = " ".join(words[:first_words]) + _SPACES + " ".join(words[first_words:])
            attempts.append((respaced, _SPACES))
    for header, delimiter in attempts:
        columns = [" ".join(cell.lower().split()) for cell in _split_cells(header, delimiter)]
        if len(columns) > 1 and not _LOG_LINE.search(columns[0]) and is_wanted(columns):
            return Table(columns, delimiter)
    return None


def _read_row(line: str, table: Table) -> Row | None:
    width = len(table.columns)
    cells = _split_cells(line, table.delimiter)
    if table.delimiter.isspace() and len(cells) != width and len(line.split()) == width:
        cells = line.split()
    if len(cells) < 2 or _LOG_LINE.search(cells[0]) or any(_SUMMARY_CELL.fullmatch(cell) for cell in cells):
        return None
    if table.delimiter == "," and any(cells[width:]) and all(cell.isdigit() for cell in cells):
        raise InputError(
            f"The row {','.join(cells)[:40]} has more cells than the header. With decimal commas, separate the "
            "columns with semicolons."
        )
    return dict(zip(table.columns, cells, strict=False))


def _split_cells(line: str, delimiter: str) -> list[str]:
    line = unicodedata.normalize("NFKC", line).replace("│", "|").replace("┃", "|")
    if delimiter not in line:
        return []
    if delimiter == "|":
        cells = line.strip().removeprefix("|").removesuffix("|").split("|")
    elif delimiter == _SPACES:
        cells = [cell for cell in line.split(_SPACES) if cell.strip()]
    else:
        cells = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True))
    return [cell.strip().strip("*`\"'").strip() for cell in cells]

"""Findings on a table of time or throughput against the number of requests at once, as llama-batched-bench prints."""

import re
import statistics
from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

from tuner.core.errors import InputError
from tuner.core.units import counted
from tuner.features.explain.durations import seconds_in
from tuner.features.explain.findings import Chart, Finding, Series
from tuner.features.explain.tables import Table, find_records, find_tables
from tuner.measure.batching import verdict

_HEADER_HINT = re.compile(r"batch|concurr|parallel|user|client|request|\bbs?\b")
# The following patterns tell a column's meaning from its name. Those for the batch size begin with the surest.
_BATCH_SIZE = (
    re.compile(r"concurren|parallel|^(#|n|num|number of)?[ _]?(users|clients)\b"),
    re.compile(r"^batch([ _-]?size)?\b(?! (time|latency))|^(b|bs|pl)$"),
    re.compile(r"^(#|n|num|number of)?[ _]?requests$"),
)
_RATE = re.compile(r"throughput|/ ?s(ec|econd)?\b|per[ _]sec|\b[qrt]ps\b|speed_tg")
_TOTAL_RATE = re.compile("throughput|total|aggregate|_tg|inferences")
_TIME = re.compile(r"time|latency|duration|elapsed|seconds|\(m?s\)")
_PART_OF_A_REQUEST = re.compile(r"first|ttft|tpot|\bitl\b|per[ _]token|stamp|s_pp|std")
_PER_ITEM = re.compile(r"(per|/)[ _]?(user|request|req|item|sample|image|input|client|stream)\b")
_AS_A_USER_WAITS = re.compile("latency|user|req|client|stream")
_TIME_OF_ONE_REQUEST = re.compile(r"latency|avg|average|mean|median|p\d\d")
_REQUEST_COUNT = re.compile(
    r"^(#|n|num|number of|total|completed|successful)?[ _]?(requests|prompts|samples|inferences)$"
)
_REPETITION = re.compile(r"run|rep|trial|iter|round|seed|attempt|date|^#?$")
_ASSIGNMENT = re.compile("[=:].")  # "batch: 4" is a setting and not a column
# A cell is a result if it opens with its number. "OOM (24 GB)", "error 500" and "60 s (timeout)" are none.
_RESULT = re.compile(r"(about|approx\.?|around|ca\.|avg\.?|mean)?[ ~≈=+\-\N{MINUS SIGN}]{0,4}[.,]?\d", re.IGNORECASE)
_FAILURE = re.compile(
    r"\boom\b|out of mem|\berr|fail|crash|time[d ]{0,2}out|abort|killed|hung|gateway|unavailable"
    r"|^[\d., ]{1,12}[gm]i?b$",
    re.IGNORECASE,
)
_LONGEST_COLUMN_NAME = 50

_FALLING_SHARE = 0.75  # a time that ends below this share of its start cannot be that of one batch
_CLEAR_PEAK = 1.1  # times the gain of the largest batch
_MOST_FINDINGS = 4
_ADVICE = {
    "serial": "Requests take turns, however many are sent. Check the server's slots or batch limit (-np for "
    "llama-server). With Triton, paste its config.pbtxt; if that is fine, look at the exported model's batch axis.",
    "partly batched": "Some work is shared, but most of each request's cost remains. That is usual where arithmetic "
    "is the limit, as on a CPU or with long prompts, or where the server's own batch limit is lower.",
    "batched": "Requests share the work of reading the model.",
}


class _Columns(NamedTuple):
    batch_size: str
    result: str


@dataclass(frozen=True)
class _Throughputs:
    by_size: dict[int, float]  # in any unit, since only their ratios count
    assumes_equal_work: bool = False  # the times were taken to be for the same work, and not for one batch


def read_batch_tables(text: str) -> list[Finding]:
    tables = find_records(text, "speed_tg")
    if not tables:
        tables = find_tables(text, _HEADER_HINT, lambda names: _choose_columns(names) is not None)
    findings = []
    for table in tables:
        columns = _choose_columns(table.columns) if table.rows else None
        if not columns:
            continue
        for label, experiment in _split_experiments(table, columns).items():
            if finding := _judge(experiment, columns, label):
                findings.append(finding)
            if len(findings) == _MOST_FINDINGS:
                return findings
    return findings


def _choose_columns(all_names: Sequence[str]) -> _Columns | None:
    """Returns the column of the batch size, and the one that best tells the total throughput."""
    names = [name for name in all_names if len(name) <= _LONGEST_COLUMN_NAME and not _ASSIGNMENT.search(name)]
    batch_size = next((name for pattern in _BATCH_SIZE for name in names if pattern.search(name)), None)
    others = [name for name in names if name != batch_size and not _PART_OF_A_REQUEST.search(name)]
    rates = [name for name in others if _RATE.search(name)]
    total_rates = [name for name in rates if _TOTAL_RATE.search(name)]
    times = [name for name in others if _TIME.search(name) and name not in rates]
    total_times = [name for name in times if "total" in name]
    best_first = [*total_rates, *total_times, *times, *rates]
    if not (batch_size and best_first):
        return None
    result = next((name for name in best_first if not _PER_ITEM.search(name)), best_first[0])
    return _Columns(batch_size, result)


def _split_experiments(table: Table, columns: _Columns) -> dict[str, Table]:
    """Splits a table that goes through the batch sizes for each of several models or settings, and labels the parts."""
    has_repeated_sizes = len({row.get(columns.batch_size) for row in table.rows}) < len(table.rows)
    is_batched_bench = "pp" in table.columns
    if is_batched_bench or not has_repeated_sizes:
        return {"": table}
    settings = [name for name in table.columns if _is_varied_setting(table, name, columns)]
    rows_by_label = defaultdict(list)
    for row in table.rows:
        label = ", ".join(f"{name} {row.get(name, '')[:40]}" for name in settings)
        rows_by_label[label].append(row)
    return {label: replace(table, rows=rows) for label, rows in rows_by_label.items()}


def _is_varied_setting(table: Table, name: str, columns: _Columns) -> bool:
    """Returns whether the column has several values, each of which was tried with several batch sizes."""
    if name in columns or _RATE.search(name) or _TIME.search(name) or _REPETITION.search(name):
        return False
    sizes_by_value = defaultdict(set)
    for row in table.rows:
        sizes_by_value[row.get(name, "")].add(row.get(columns.batch_size))
    return len(sizes_by_value) > 1 and all(len(sizes) > 1 for sizes in sizes_by_value.values())


def _read_column(table: Table, size_column: str, column: str) -> tuple[dict[int, float], int]:
    """Returns the column's median for each batch size, with times in seconds, and the number of rows without one."""
    heading = column
    if not table.rows[0].get(size_column):  # a second line of the header may hold the units
        heading += " " + table.rows[0].get(column, "")

    values_by_size = defaultdict(list)
    blank_rows = 0
    first_lengths = None
    for row, sizes, numbers in zip(table.rows, table.numbers(size_column), table.numbers(column), strict=True):
        if not (len(sizes) == 1 and 1 <= sizes[0] < 1e9 and sizes[0].is_integer()):
            continue
        # llama-batched-bench goes through the sizes again for each length of prompt and reply. The first pass counts.
        lengths = row.get("pp"), row.get("tg")
        first_lengths = first_lengths or lengths
        if lengths != first_lengths:
            continue
        cell = row.get(column, "")
        if not numbers or not _RESULT.match(cell) or _FAILURE.search(cell):
            blank_rows += 1
            continue
        size = int(sizes[0])
        value = numbers[0] if _RATE.search(column) else seconds_in(cell, numbers[0], heading)
        if not 1e-12 < value < 1e15 or cell.startswith(("-", "\N{MINUS SIGN}")):
            raise InputError(f"The table's {column} for {size} at once is out of range. Correct it, or remove the row.")
        values_by_size[size].append(value)
    medians = {size: statistics.median(values) for size, values in sorted(values_by_size.items())}
    return medians, blank_rows


def _throughputs(table: Table, columns: _Columns, results: dict[int, float]) -> _Throughputs:
    """Turns the result of each batch size into a total throughput, according to what the column measures."""
    name = columns.result
    is_per_item = bool(_PER_ITEM.search(name))
    request_counts = _request_counts(table, columns)
    if _RATE.search(name):
        if is_per_item:
            return _Throughputs({size: rate * size for size, rate in results.items()})
        return _Throughputs(results)
    if not is_per_item and request_counts.keys() >= results.keys():
        return _Throughputs({size: request_counts[size] / seconds for size, seconds in results.items()})

    is_falling = results[max(results)] < _FALLING_SHARE * results[min(results)]
    is_divided_by_batch = is_per_item and not _AS_A_USER_WAITS.search(name)
    if is_falling or is_divided_by_batch:
        return _Throughputs({size: 1 / seconds for size, seconds in results.items()}, assumes_equal_work=True)
    return _Throughputs({size: size / seconds for size, seconds in results.items()})


def _request_counts(table: Table, columns: _Columns) -> dict[int, float]:
    """Returns how many requests each batch size's result covers, if the table says so."""
    if not _TIME_OF_ONE_REQUEST.search(columns.result):
        for name in table.columns:
            if name != columns.batch_size and _REQUEST_COUNT.search(name):
                counts, _ = _read_column(table, columns.batch_size, name)
                return counts
    return {}


def _judge(table: Table, columns: _Columns, label: str) -> Finding | None:
    results, blank_rows = _read_column(table, columns.batch_size, columns.result)
    if not results and not blank_rows:
        return None
    if len(results) < 2:
        text = "The table needs a figure for at least two batch sizes: one request alone, and several at once."
        return Finding("batching-unknown", "Too few rows to judge", text)

    smallest, largest = min(results), max(results)
    throughputs = _throughputs(table, columns, results)
    gains = {size: rate / throughputs.by_size[smallest] for size, rate in throughputs.by_size.items()}
    gain = gains[largest]
    best = max(gains, key=lambda size: gains[size])
    peaks_earlier = gains[best] > _CLEAR_PEAK * gain
    judgement = verdict(max(2, round(largest / smallest)), gain)

    sentences = [f"With {largest:,} at once, total throughput is {gain:.1f} times that of {smallest:,}: {judgement}."]
    if peaks_earlier:
        sentences.append(f"It is highest with {best:,} at once, at {gains[best]:.1f} times.")
    if throughputs.assumes_equal_work:
        sentences.append("The times were taken to be for the same amount of work in every row.")
    else:
        sentences.append(f"Each request takes {largest / smallest / gain:.1f} times as long.")
    if blank_rows:
        sentences.append(f"Left out for want of a result: {counted(blank_rows, 'row')}.")
    sentences.append(_ADVICE[judgement])

    unit = "throughput" if _RATE.search(columns.result) else "seconds"
    labels = [str(size) for size in gains]
    series = [
        Series("Your table", "calculated", list(gains.values())),
        Series("Serial", "calculated", [1] * len(gains)),
    ]
    return Finding(
        judgement.replace(" ", "-"),
        f"With {label}, the server is {judgement}" if label else f"The server is {judgement}",
        " ".join(sentences),
        "problem" if judgement == "serial" else "note",
        measured={
            "batch_size": largest,
            f"smallest_batch_{unit}": results[smallest],
            f"largest_batch_{unit}": results[largest],
        },
        calculated={"gain_times": gain, "best_gain_times": gains[best] if peaks_earlier else None},
        chart=Chart("lines", "Total throughput", f"times that of {smallest}", labels, series, "requests at once"),
    )

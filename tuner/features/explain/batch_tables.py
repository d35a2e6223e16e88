"""A table of time or throughput against the number of requests at once, llama-batched-bench's among them."""

import itertools
import re
import statistics
from collections import Counter, defaultdict
from collections.abc import Sequence
from dataclasses import replace

from tuner.core.errors import InputError
from tuner.core.units import counted
from tuner.features.explain.durations import seconds_in
from tuner.features.explain.findings import Chart, Finding, Series, sentences
from tuner.features.explain.tables import Table, find_records, find_tables
from tuner.measure.batching import verdict

_HINT = re.compile(r"batch|concurr|parallel|user|client|request|\bbs?\b")
_SIZES = (
    re.compile(r"concurren|parallel|^(#|n|num|number of)?[ _]?(users|clients)\b"),
    re.compile(r"^batch([ _-]?size)?\b(?! (time|latency))|^(b|bs|pl)$"),
    re.compile(r"^(#|n|num|number of)?[ _]?requests$"),
)
_RATE = re.compile(r"throughput|/ ?s(ec|econd)?\b|per[ _]sec|\b[qrt]ps\b|speed_tg")
_TIME = re.compile(r"time|latency|duration|elapsed|seconds|\(m?s\)")
_NOT_THE_WHOLE = re.compile(r"first|ttft|tpot|\bitl\b|per[ _]token|stamp|s_pp|std")
_EACH = re.compile(r"(per|/)[ _]?(user|request|req|item|sample|image|input|client|stream)\b")
_COUNT = re.compile(r"^(#|n|num|number of|total|completed|successful)?[ _]?(requests|prompts|samples|inferences)$")
_OF_ONE = re.compile(r"latency|avg|average|mean|median|p\d\d")
_REPEAT = re.compile(r"run|rep|trial|iter|round|seed|attempt|date|^#?$")
_FALLING = 0.75  # a time that ends below this share of its start cannot be that of one batch
_MOST_TABLES = 4
_ADVICE = {
    "serial": "Requests take turns, however many are sent. Check the server's slots or batch limit (-np for "
    "llama-server). With Triton, paste its config.pbtxt; if that is fine, look at the exported model's batch axis.",
    "partly batched": "Some work is shared, but most of each request's cost remains. That is usual where arithmetic "
    "is the limit, as on a CPU or with long prompts, or where the server's own batch limit is lower.",
    "batched": "Requests share the work of reading the model.",
}


def read_batch_tables(text: str) -> list[Finding]:
    tables = find_records(text, "speed_tg") or find_tables(text, _HINT, lambda names: bool(_columns(names)))
    parts = (part for table in tables if table.rows for part in _experiments(table))
    return list(itertools.islice(filter(None, itertools.starmap(_judged, parts)), _MOST_TABLES))


def _experiments(table: Table) -> list[tuple[Table, str]]:
    """One table may go through the sizes for each of several models or settings. Each part comes with its label."""
    if not (columns := _columns(table.names)) or "pp" in table.names:
        return [(table, "")]
    sizes = [row.get(columns[0]) for row in table.rows]
    labelling = []
    for name in table.names if len(set(sizes)) < len(sizes) else ():
        values = [row.get(name, "") for row in table.rows]
        spans = Counter(value for value, _ in set(zip(values, sizes, strict=True)))
        is_figure = name in columns or _RATE.search(name) or _TIME.search(name) or _REPEAT.search(name)
        if not is_figure and len(spans) > 1 and min(spans.values()) > 1:
            labelling.append(name)
    parts = defaultdict(list)
    for row in table.rows:
        parts[", ".join(f"{name} {row.get(name, '')[:40]}" for name in labelling)].append(row)
    return [(replace(table, rows=rows), label) for label, rows in parts.items()]


def _columns(names: Sequence[str]) -> tuple[str, str] | None:
    """Those of the batch's size and of its result."""
    short = [name for name in names if len(name) <= 50 and not re.search("[=:].", name)]
    size = next((name for pattern in _SIZES for name in short if pattern.search(name)), None)
    others = [name for name in short if name != size and not _NOT_THE_WHOLE.search(name)]
    rates = [name for name in others if _RATE.search(name)]
    times = [name for name in others if _TIME.search(name) and name not in rates]
    totals = [name for name in rates if re.search("throughput|total|aggregate|_tg|inferences", name)]
    ranked = sorted([*totals, *sorted(times, key=lambda name: "total" not in name), *rates], key=_is_of_each)
    return (size, ranked[0]) if size and ranked else None


def _is_of_each(name: str) -> bool:
    return bool(_EACH.search(name))


def _results(table: Table, size_name: str, name: str) -> tuple[dict[int, float], int]:
    """By size, in seconds if they are times; and the count of rows without one. Repeats give their median."""
    rows = [
        (row, int(sizes[0]), values)
        for row, sizes, values in zip(table.rows, table.numbers(size_name), table.numbers(name), strict=True)
        if len(sizes) == 1 and 1 <= sizes[0] < 1e9 and sizes[0].is_integer()
    ]
    # llama-batched-bench goes through the sizes again for each length of prompt and reply.
    rows = [each for each in rows if all(each[0].get(key) == rows[0][0].get(key) for key in ("pp", "tg"))]
    heading = " ".join([name, *(row.get(name, "") for row in table.rows[:1] if not row.get(size_name))])
    results = defaultdict(list)
    for row, size, values in rows:
        if values and (not 1e-9 < values[0] < 1e15 or row[name].startswith(("-", "\u2212"))):
            raise InputError(f"The table's {name} for {size} at once is out of range. Correct it, or remove the row.")
        if values:
            results[size].append(values[0] if _RATE.search(name) else seconds_in(row[name], values[0], heading))
    medians = {size: statistics.median(values) for size, values in sorted(results.items())}
    return medians, sum(not values for _, _, values in rows)


def _judged(table: Table, label: str) -> Finding | None:
    if not (columns := _columns(table.names)):
        return None
    results, blanks = _results(table, *columns)
    if len(results) < 2:
        text = "The table needs a figure for at least two batch sizes: one request alone, and several at once."
        return Finding("batching-unknown", "Too few rows to judge", text) if results or blanks else None
    name, first, last = columns[1], min(results), max(results)
    is_rate = bool(_RATE.search(name))
    is_shared_out = not is_rate and results[last] < _FALLING * results[first]
    is_shared_out |= not is_rate and _is_of_each(name) and not re.search("latency|user|req|client|stream", name)
    count = next((each for each in table.names if each != columns[0] and _COUNT.search(each)), None)
    counts = _results(table, columns[0], count)[0] if count and not _OF_ONE.search(name) else {}
    if not (is_rate or _is_of_each(name)) and counts.keys() >= results.keys():
        rates, is_shared_out = {size: counts[size] / value for size, value in results.items()}, False
    elif is_rate:
        rates = {size: value * (size if _is_of_each(name) else 1) for size, value in results.items()}
    else:
        rates = {size: (1 if is_shared_out else size) / value for size, value in results.items()}
    gains = {size: rate / rates[first] for size, rate in rates.items()}
    best = max(gains, key=gains.__getitem__)
    peaks_earlier = gains[best] > 1.1 * gains[last]
    judgement = verdict(max(2, round(last / first)), gains[last])
    text = sentences(
        f"With {last:,} at once, total throughput is {gains[last]:.1f} times that of {first:,}: {judgement}.",
        peaks_earlier and f"It is highest with {best:,} at once, at {gains[best]:.1f} times.",
        "The times were taken to be for the same amount of work in every row."
        if is_shared_out
        else f"Each request takes {last / first / gains[last]:.1f} times as long.",
        blanks and f"Left out for want of a number: {counted(blanks, 'row')}.",
        _ADVICE[judgement],
    )
    unit = "throughput" if is_rate else "seconds"
    series = [
        Series("Your table", "calculated", list(gains.values())),
        Series("Serial", "calculated", [1] * len(gains)),
    ]
    labels = [str(size) for size in gains]
    return Finding(
        judgement.replace(" ", "-"),
        f"With {label}, the server is {judgement}" if label else f"The server is {judgement}",
        text,
        "problem" if judgement == "serial" else "note",
        measured={"batch_size": last, f"smallest_batch_{unit}": results[first], f"largest_batch_{unit}": results[last]},
        calculated={"gain_times": gains[last], "best_gain_times": gains[best] if peaks_earlier else None},
        chart=Chart("lines", "Total throughput", f"times that of {first}", labels, series, across="requests at once"),
    )

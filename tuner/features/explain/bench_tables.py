"""Findings on llama-bench's results in any of its formats: what each varied setting did to each test."""

import itertools
import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

from tuner.core.units import figure_text
from tuner.features.explain.findings import Chart, Finding, Series, Settings
from tuner.features.explain.tables import Row, Table, find_records, find_tables
from tuner.measure.statistics import is_tie

_HEADER_HINT = re.compile(r"t/s|avg.ts")
_TEST_NAME = re.compile(r"(pp|tg) ?\d{1,7}(\+tg\d{1,7})?( ?@ ?d\d{1,8})?")
# Markdown names some columns differently from the other formats.
_SETTING_OF_COLUMN = {
    "model_type": "model",
    "backends": "backend",
    "ngl": "ngl",
    "n_gpu_layers": "ngl",
    "n_cpu_moe": "ncmoe",
    "threads": "threads",
    "n_threads": "threads",
    "n_batch": "batch",
    "n_ubatch": "ubatch",
    "fa": "flash_attn",
    "flash_attn": "flash_attn",
    "type_k": "cache_type_k",
    "type_v": "cache_type_v",
}
_SERVER_SETTINGS = set(_SETTING_OF_COLUMN.values()) - {"model", "backend"}
_NOT_A_SETTING = re.compile(
    r"^(test|t/s|size|params|model_(size|n_params|filename)|n_(prompt|gen|depth)|)$|_(ns|ts|time)$"
)
_FORMATTED_INTEGER = re.compile(r"(-?[1-9]\d{0,2}(?:[., ]\d{3}){1,4}|-?\d{1,12})(?:[.,]0{1,2})?")
_BUILD_LINE = re.compile(r"\bbuild: {1,4}(\w{1,40}) \((\d{1,9})\)")
_MOST_BUILDS = 50
_CLEAR_LOSS = 0.05
_GPU_BACKEND = re.compile("CUDA|ROCm|Vulkan|Metal|MTL|SYCL")
_FLASH_ATTENTION = {"0": "off", "1": "on", "-1": "auto"}
_LONGEST_NAME = 30
_LONGEST_VALUE = 60
_MOST_SETTINGS = 100
_MOST_SETTINGS_IN_LABEL = 5
_MOST_TIES_NAMED = 3
_MOST_TESTS = 8
_MOST_BARS = 12
_NOT_THE_SERVER = Finding(
    "bench-limits",
    "A benchmark is not the server",
    "llama-bench skips sampling and sizes the context to each test, so llama-server may be slower or run out "
    "of memory with the same flags. `gguf-tuner tune` measures the server itself.",
)


@dataclass(frozen=True)
class _Result:
    settings: dict[str, str]
    speed: float
    spread: float

    def ties_with(self, other: "_Result") -> bool:
        return is_tie(self.speed, self.spread, other.speed, other.spread)

    def label(self, varied: list[str]) -> str:
        """Names the row by its values of the varied settings."""
        parts = [f"{name} {self.settings.get(name, 'default')}" for name in varied[:_MOST_SETTINGS_IN_LABEL]]
        return ", ".join(part.removeprefix("model ") for part in parts)


class _BothTests(NamedTuple):
    """The results of one combination of settings."""

    pp: _Result
    tg: _Result


_ResultsByTest = dict[str, list[_Result]]


def read_bench_tables(text: str) -> tuple[Settings, list[Finding]]:
    """Returns the settings that all rows share, and the findings."""
    tests: _ResultsByTest = defaultdict(list)
    for table in find_records(text, "avg_ts") or _tables_with_builds(text):
        for test, result in _results(_undo_spreadsheet(table)):
            tests[test].append(result)
    if not tests:
        return {}, []

    rows = [result.settings for results in tests.values() for result in results]
    varied = _varied_settings(rows)
    shared = {name: value for name, value in rows[0].items() if name not in varied}
    findings = [_compare_rows(test, tests[test], varied) for test in list(tests)[:_MOST_TESTS]]
    if regression := _regression(tests):
        findings.append(regression)
    else:
        findings += filter(None, (_trade_off(tests, varied), _speed_at_depth(tests), _gpu_unused(shared)))
        findings.append(_NOT_THE_SERVER)

    settings: Settings = {}
    for name, value in shared.items():
        if name in _SERVER_SETTINGS:
            settings[name] = int(value) if re.fullmatch("-?[0-9]{1,9}", value) else value
    return settings, findings


def _tables_with_builds(text: str) -> list[Table]:
    """Returns the tables. Markdown names its build in a line below it, which becomes columns as in the other forms."""
    tables = find_tables(text, _HEADER_HINT, _is_bench_header)
    *pieces, rest = _BUILD_LINE.split(text)
    if not 1 < len(pieces) // 3 <= _MOST_BUILDS:
        return tables
    tables = []
    for section, commit, number in zip(pieces[::3], pieces[1::3], pieces[2::3], strict=True):
        for table in find_tables(section, _HEADER_HINT, _is_bench_header):
            rows = [row | {"build_commit": commit, "build_number": number} for row in table.rows]
            tables.append(Table(table.columns, table.delimiter, rows))
    return tables + find_tables(rest, _HEADER_HINT, _is_bench_header)


def _is_bench_header(columns: Sequence[str]) -> bool:
    is_markdown = "test" in columns and "t/s" in columns
    return is_markdown or "avg_ts" in columns or "avg ts" in columns


def _undo_spreadsheet(table: Table) -> Table:
    """Undoes what a spreadsheet does to llama-bench's names and whole numbers."""

    def plain(column: str, cell: str) -> str:
        cell = cell.strip().replace("\N{MINUS SIGN}", "-")
        is_speed = column.endswith(("_ts", " ts", "t/s"))
        integer = _FORMATTED_INTEGER.fullmatch(cell)
        return re.sub("[., ]", "", integer[1]) if integer and not is_speed else cell

    rows = [{column.replace(" ", "_"): plain(column, cell) for column, cell in row.items()} for row in table.rows]
    return Table([column.replace(" ", "_") for column in table.columns], table.delimiter, rows)


def _results(table: Table) -> Iterator[tuple[str, _Result]]:
    """Yields the test and the result of each row that has both."""
    speed_cells = table.numbers("avg_ts" if "avg_ts" in table.columns else "t/s")
    for row, speed_cell, spread_cell in zip(table.rows, speed_cells, table.numbers("stddev_ts"), strict=True):
        test = _test_name(row)
        if test and speed_cell and 1e-6 < speed_cell[0] < 1e9:
            spreads = speed_cell[1:] or spread_cell or [0]  # Markdown has "50.00 ± 0.10" in one cell
            yield test, _Result(_row_settings(row), speed_cell[0], spreads[0])


def _row_settings(row: Row) -> dict[str, str]:
    settings = {}
    for column, cell in row.items():
        if not _NOT_A_SETTING.search(column):
            name = _SETTING_OF_COLUMN.get(column, column[:_LONGEST_NAME])
            value = cell[:_LONGEST_VALUE]
            settings[name] = _FLASH_ATTENTION.get(value, value) if name == "flash_attn" else value
    commit, number = settings.pop("build_commit", ""), settings.pop("build_number", "")
    if commit:
        settings["build"] = f"{number} ({commit})"
    return settings


def _test_name(row: Row) -> str | None:
    """Returns the row's test as Markdown names it, such as "pp512", "pp512+tg128" or "tg128 @ d4096"."""
    name = row.get("test")
    if not name:
        parts = []
        if prompt := row.get("n_prompt", "").lstrip("0"):
            parts.append(f"pp{prompt}")
        if generated := row.get("n_gen", "").lstrip("0"):
            parts.append(f"tg{generated}")
        name = "+".join(parts)
        if depth := row.get("n_depth", "").lstrip("0"):
            name += f"@d{depth}"
    if not _TEST_NAME.fullmatch(name):
        return None
    return name.replace(" ", "").replace("@", " @ ")


def _varied_settings(rows: list[dict[str, str]]) -> list[str]:
    """Returns the settings that differ between rows: the model first, then the known settings, then the others."""
    names = list(dict.fromkeys(name for row in rows for name in row))[:_MOST_SETTINGS]
    names.sort(key=lambda name: (name != "model", name not in _SETTING_OF_COLUMN.values(), name))
    return [name for name in names if len({row.get(name) for row in rows}) > 1]


def _kind_of(test: str) -> str:
    if test.startswith("tg"):
        return "Generation"
    return "Prompt and generation" if "+" in test else "Prompt"


def _compare_rows(test: str, results: list[_Result], varied: list[str]) -> Finding:
    kind = _kind_of(test)
    ranked = sorted(results, key=lambda result: -result.speed)
    best, worst = ranked[0], ranked[-1]
    has_several = len(results) > 1

    gain = None
    if varied and not best.ties_with(worst):
        gain = best.speed / worst.speed
        sentences = [
            f"The fastest is {best.label(varied)}, at {figure_text(best.speed)} tokens/s: {gain:.2f} times the "
            f"slowest, {worst.label(varied)}, at {figure_text(worst.speed)}."
        ]
        ties = [result.label(varied) for result in ranked[1:] if best.ties_with(result)]
        if ties:
            more = " and more" if len(ties) > _MOST_TIES_NAMED else ""
            sentences.append(f"Within the noise of the fastest: {'; '.join(ties[:_MOST_TIES_NAMED])}{more}.")
    else:
        at_best = " at best" if has_several else ""
        sentences = [f"It ran at {figure_text(best.speed)} tokens/s{at_best}."]
        if varied and has_several:
            sentences.append("The rows differ by no more than the noise.")
    if kind == "Prompt" and (warning := _short_prompt_warning(test, results)):
        sentences.append(warning)

    title = f"{kind} speed ({test})"
    shown = results if len(results) <= _MOST_BARS else ranked[:_MOST_BARS]
    series = [Series(f"{kind} speed", "measured", [result.speed for result in shown])]
    return Finding(
        "bench-speed",
        title,
        " ".join(sentences),
        measured={"fastest_tokens_per_s": best.speed, "slowest_tokens_per_s": worst.speed if has_several else None},
        calculated={"gain_times": gain},
        chart=Chart("bars", title, "tokens/s", [result.label(varied) or test for result in shown], series),
    )


def _short_prompt_warning(test: str, results: list[_Result]) -> str | None:
    """Warns if micro-batches were compared on a prompt that does not fill the largest."""
    tokens = int(test.removeprefix("pp").partition(" @")[0])
    cells = {result.settings.get("ubatch", "") for result in results}
    ubatches = {int(cell) for cell in cells if re.fullmatch("[0-9]{1,9}", cell)}
    if len(ubatches) < 2 or max(ubatches) <= tokens:
        return None
    return f"A prompt of {tokens:,} tokens cannot show what a larger micro-batch does: add -p {max(ubatches)}."


def _trade_off(tests: _ResultsByTest, varied: list[str]) -> Finding | None:
    """Says from which prompt length the best settings for prompts beat the best settings for generation."""

    def first_test_of(phase: str) -> list[_Result]:
        return next((results for test, results in tests.items() if test.startswith(phase) and "+" not in test), [])

    generation = {result.label(varied): result for result in first_test_of("tg")}
    rows = [
        _BothTests(result, generation[result.label(varied)])
        for result in first_test_of("pp")
        if result.label(varied) in generation
    ]
    if not rows:
        return None
    for_prompts = max(rows, key=lambda row: row.pp.speed)
    for_generation = max(rows, key=lambda row: row.tg.speed)
    if any(row.pp.ties_with(for_prompts.pp) and row.tg.ties_with(for_generation.tg) for row in rows):
        return None
    saved_per_prompt_token = 1 / for_generation.pp.speed - 1 / for_prompts.pp.speed
    lost_per_reply_token = 1 / for_prompts.tg.speed - 1 / for_generation.tg.speed
    if saved_per_prompt_token <= 0:
        return None
    break_even = lost_per_reply_token / saved_per_prompt_token
    return Finding(
        "bench-trade-off",
        "Prompt and generation want different settings",
        f"No row is fastest at both. The one with {for_prompts.pp.label(varied)} beats "
        f"{for_generation.pp.label(varied)} once the new prompt is more than {figure_text(break_even)} times as long "
        "as the reply.",
        calculated={"break_even_prompt_to_reply_times": break_even},
    )


def _speed_at_depth(tests: _ResultsByTest) -> Finding | None:
    """Compares the fastest generation at the greatest depth with the same settings in an empty context."""
    by_depth = {int(test.partition("@ d")[2]): test for test in tests if test.startswith("tg") and "@" in test}
    if not by_depth:
        return None
    depth = max(by_depth)
    deep = max(tests[by_depth[depth]], key=lambda result: result.speed)
    test_without_depth = by_depth[depth].partition(" @")[0]
    empty = next((result for result in tests.get(test_without_depth, []) if result.settings == deep.settings), None)
    if not empty or deep.ties_with(empty):
        return None
    percent = 100 * deep.speed / empty.speed
    return Finding(
        "bench-depth",
        "Speed changes with depth",
        f"With {depth:,} tokens already in the context, generation has {percent:.0f}% of its speed when empty.",
        measured={"empty_tokens_per_s": empty.speed, "deep_tokens_per_s": deep.speed},
        calculated={"speed_left_percent": percent},
    )


def _regression(tests: _ResultsByTest) -> Finding | None:
    """Finds the two builds in a row between which a test lost most, with all else the same."""
    steps = [(test, *step) for test, results in list(tests.items())[:_MOST_TESTS] for step in _build_steps(results)]
    losses = [
        (test, old, new)
        for test, old, new in steps
        if new.speed < (1 - _CLEAR_LOSS) * old.speed and not new.ties_with(old)
    ]
    if not losses:
        return None
    test, old, new = min(losses, key=lambda loss: loss[2].speed / loss[1].speed)
    loss_percent = 100 * (1 - new.speed / old.speed)
    sentences = [
        f"With the same settings, {_kind_of(test).lower()} speed ({test}) fell from {figure_text(old.speed)} tokens/s "
        f"in build {old.settings['build']} to {figure_text(new.speed)} in build {new.settings['build']}, which is "
        f"{loss_percent:.0f}% less."
    ]
    for other_test, before, after in steps:
        if other_test != test and (before.settings, after.settings) == (old.settings, new.settings):
            change = "is unchanged" if after.ties_with(before) else f"changed by {after.speed / before.speed - 1:+.0%}"
            sentences.append(f"{_kind_of(other_test)} speed ({other_test}) {change}.")
    if old.settings.get("backend") != new.settings.get("backend"):
        sentences.append("The back ends differ too, so check how the newer one was built.")
    sentences.append(f"Stay on build {old.settings['build']}, or report the regression to llama.cpp with both tables.")
    return Finding(
        "bench-regression",
        "The newer build is slower",
        " ".join(sentences),
        "problem",
        measured={"old_tokens_per_s": old.speed, "new_tokens_per_s": new.speed},
        calculated={"loss_percent": loss_percent},
    )


def _build_steps(results: list[_Result]) -> Iterator[tuple[_Result, _Result]]:
    """Yields the results of each build with those of the next, where their settings agree."""
    results = [result for result in results if "build" in result.settings]
    # Builds print different columns, so only those that all of them have can be compared.
    names = [name for name in results[0].settings if all(name in each.settings for each in results)] if results else []
    by_settings: dict[tuple[str, ...], dict[str, _Result]] = defaultdict(dict)
    for result in results:
        settings = tuple(result.settings[name] for name in names if name not in ("build", "backend"))
        by_settings[settings][result.settings["build"]] = result
    for by_build in by_settings.values():
        # A shallow clone's build number is 1, and builds with the same number stay in the order of the text.
        yield from itertools.pairwise(sorted(by_build.values(), key=_build_number))


def _build_number(result: _Result) -> int:
    number = re.match("[0-9]{1,9}", result.settings["build"])
    return int(number[0]) if number else 0


def _gpu_unused(shared: dict[str, str]) -> Finding | None:
    if shared.get("ngl") != "0" or not _GPU_BACKEND.search(shared.get("backend", "")):
        return None
    text = "This is a GPU build, but every row has -ngl 0, so generation ran on the CPU. Try -ngl 99."
    return Finding("gpu-unused", "The model runs on the CPU, not the GPU", text, "problem")

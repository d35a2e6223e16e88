"""llama-bench's results in any of its formats: what each varied setting did to each test."""

import re
from collections import defaultdict
from dataclasses import dataclass

from tuner.core.units import figure_text
from tuner.features.explain.findings import Chart, Finding, Series, Settings, sentences
from tuner.features.explain.tables import Row, Table, find_records, find_tables
from tuner.measure.statistics import is_tie

_HINT = re.compile(r"t/s|avg.ts")
_TEST = re.compile(r"(pp|tg) ?\d{1,7}(\+tg\d{1,7})?( ?@ ?d\d{1,8})?")
# Markdown's names and the other formats' names, as settings.
_SETTINGS = {"ngl": "ngl", "n_gpu_layers": "ngl", "n_cpu_moe": "ncmoe", "threads": "threads", "n_threads": "threads"}
_SETTINGS |= {"n_batch": "batch", "n_ubatch": "ubatch", "fa": "flash_attn", "flash_attn": "flash_attn"}
_SETTINGS |= {"type_k": "cache_type_k", "type_v": "cache_type_v", "model_type": "model", "backends": "backend"}
_NOT_SETTINGS = re.compile(
    r"^(test|t/s|size|params|model_(size|n_params|filename)|n_(prompt|gen|depth)|)$|_(ns|ts|time)$"
)
_WHOLE = re.compile(r"(-?[1-9]\d{0,2}(?:[., ]\d{3}){1,4}|-?\d{1,12})(?:[.,]0{1,2})?")
_COUNTS = ("n_prompt", "n_gen", "n_depth")
_FLASH_ATTENTION = {"0": "off", "1": "on", "-1": "auto"}
_MOST_TESTS = 8
_MOST_BARS = 12


@dataclass(frozen=True)
class _Result:
    settings: dict[str, str]
    speed: float
    spread: float

    def ties_with(self, other: "_Result") -> bool:
        return is_tie(self.speed, self.spread, other.speed, other.spread)


def read_bench_tables(text: str) -> tuple[Settings, list[Finding]]:
    tables = find_records(text, "avg_ts") or find_tables(
        text, _HINT, lambda names: {"test", "t/s"} <= {*names} or bool({"avg_ts", "avg ts"} & {*names})
    )
    tests: dict[str, list[_Result]] = defaultdict(list)
    for table in tables:
        for test, result in _results(_as_written(table)):
            tests[test].append(result)
    everything = [result.settings for results in tests.values() for result in results]
    if not everything:
        return {}, []
    names = list({name: None for settings in everything for name in settings})[:100]
    names.sort(key=lambda name: (name != "model", name not in _SETTINGS.values(), name))
    varied = [name for name in names if len({settings.get(name) for settings in everything}) > 1]
    fixed = {name: value for name, value in everything[0].items() if name not in varied}
    findings = [_compared(test, results, varied) for test, results in list(tests.items())[:_MOST_TESTS]]
    findings += [each for each in (_trade_off(tests, varied), _depth(tests), _on_cpu(fixed)) if each]
    text = "llama-bench skips sampling and sizes the context to each test, so llama-server may be slower or run out "
    text += "of memory with the same flags. `gguf-tuner tune` measures the server itself."
    findings.append(Finding("bench-limits", "A benchmark is not the server", text))
    known = {*_SETTINGS.values()} - {"model", "backend"}
    return {n: int(v) if re.fullmatch(r"-?[0-9]{1,9}", v) else v for n, v in fixed.items() if n in known}, findings


def _as_written(table: Table) -> Table:
    """Undoes what a spreadsheet does to llama-bench's names and whole numbers."""

    def plain(name: str, cell: str) -> str:
        cell = cell.strip().replace("\u2212", "-")
        whole = None if name.endswith(("_ts", " ts", "t/s")) else _WHOLE.fullmatch(cell)
        return re.sub("[., ]", "", whole[1]) if whole else cell

    rows = [{name.replace(" ", "_"): plain(name, cell) for name, cell in row.items()} for row in table.rows]
    return Table([name.replace(" ", "_") for name in table.names], table.delimiter, rows)


def _results(table: Table) -> list[tuple[str, _Result]]:
    speeds = table.numbers("avg_ts" if "avg_ts" in table.names else "t/s")
    results = []
    for row, speed, spread in zip(table.rows, speeds, table.numbers("stddev_ts"), strict=True):
        if (test := _test(row)) and speed and 1e-6 < speed[0] < 1e9:
            settings = {_SETTINGS.get(n, n[:30]): v[:60] for n, v in row.items() if not _NOT_SETTINGS.search(n)}
            if "flash_attn" in settings:
                settings["flash_attn"] = _FLASH_ATTENTION.get(settings["flash_attn"], settings["flash_attn"])
            results.append((test, _Result(settings, speed[0], [*speed[1:], *spread, 0][0])))
    return results


def _test(row: Row) -> str | None:
    prompt, generated, depth = (row.get(name, "").lstrip("0") for name in _COUNTS)
    built = "+".join(filter(None, (prompt and f"pp{prompt}", generated and f"tg{generated}")))
    found = _TEST.fullmatch(row.get("test") or built + (depth and f"@d{depth}"))
    return found and found[0].replace(" ", "").replace("@", " @ ")


def _label(result: _Result, varied: list[str]) -> str:
    words = (f"{name} {result.settings.get(name, 'default')}".removeprefix("model ") for name in varied[:5])
    return ", ".join(words)


def _compared(test: str, results: list[_Result], varied: list[str]) -> Finding:
    kind = "Generation" if test.startswith("tg") else "Prompt and generation" if "+" in test else "Prompt"
    ranked = sorted(results, key=lambda result: -result.speed)
    best, worst = ranked[0], ranked[-1]
    differs = bool(varied) and not best.ties_with(worst)
    ties = [_label(result, varied) for result in ranked[1:] if best.ties_with(result)]
    tokens = int(re.split(r"\D", test[2:])[0])
    ubatches = {int(size) for each in results if re.fullmatch("[0-9]{1,9}", size := each.settings.get("ubatch", ""))}
    text = sentences(
        f"The fastest is {_label(best, varied)}, at {figure_text(best.speed)} tokens/s: {best.speed / worst.speed:.2f} "
        f"times the slowest, {_label(worst, varied)}, at {figure_text(worst.speed)}."
        if differs
        else f"It ran at {figure_text(best.speed)} tokens/s{' at best' * (len(results) > 1)}.",
        differs and ties and f"Within the noise of the fastest: {'; '.join(ties[:3])}{' and more' * (len(ties) > 3)}.",
        not differs and varied and len(results) > 1 and "The rows differ by no more than the noise.",
        kind == "Prompt"
        and len(ubatches) > 1
        and max(ubatches) > tokens
        and f"A prompt of {tokens:,} tokens cannot show what a larger micro-batch does: add -p {max(ubatches)}.",
    )
    shown = results if len(results) <= _MOST_BARS else ranked[:_MOST_BARS]
    series = [Series(f"{kind} speed", "measured", [result.speed for result in shown])]
    return Finding(
        "bench-speed",
        f"{kind} speed ({test})",
        text,
        measured={"fastest_tokens_per_s": best.speed, "slowest_tokens_per_s": worst.speed if ranked[1:] else None},
        calculated={"gain_times": best.speed / worst.speed if differs else None},
        chart=Chart("bars", f"{kind} speed ({test})", "tokens/s", [_label(r, varied) or test for r in shown], series),
    )


def _trade_off(tests: dict[str, list[_Result]], varied: list[str]) -> Finding | None:
    prompt, generation = (
        next((results for test, results in tests.items() if test.startswith(kind) and "+" not in test), [])
        for kind in ("pp", "tg")
    )
    by_label = {_label(result, varied): result for result in generation}
    pairs = [(result, by_label[label]) for result in prompt if (label := _label(result, varied)) in by_label]
    if not pairs:
        return None
    reader, writer = (max(pairs, key=lambda pair: pair[index].speed) for index in (0, 1))
    if any(pp.ties_with(reader[0]) and tg.ties_with(writer[1]) for pp, tg in pairs):
        return None
    saved, lost = 1 / writer[0].speed - 1 / reader[0].speed, 1 / reader[1].speed - 1 / writer[1].speed
    if saved <= 0:
        return None
    text = (
        f"No row is fastest at both. The one with {_label(reader[0], varied)} beats {_label(writer[0], varied)} once "
    )
    text += f"the new prompt is more than {figure_text(lost / saved)} times as long as the reply."
    figures = {"break_even_prompt_to_reply_times": lost / saved}
    return Finding("bench-trade-off", "Prompt and generation want different settings", text, calculated=figures)


def _depth(tests: dict[str, list[_Result]]) -> Finding | None:
    depths = {int(test.partition("@ d")[2]): test for test in tests if test.startswith("tg") and "@" in test}
    deepest = depths[max(depths)] if depths else ""
    empty = tests.get(deepest.partition(" @")[0], [])
    deep = max(tests.get(deepest, []), key=lambda result: result.speed, default=None)
    before = next((result for result in empty if deep and result.settings == deep.settings), None)
    if not (deep and before) or deep.ties_with(before):
        return None
    share = 100 * deep.speed / before.speed
    text = f"With {max(depths):,} tokens already in the context, generation has {share:.0f}% of its speed when empty."
    speeds = {"empty_tokens_per_s": before.speed, "deep_tokens_per_s": deep.speed}
    return Finding("bench-depth", "Speed changes with depth", text, "note", speeds, {"speed_left_percent": share})


def _on_cpu(fixed: dict[str, str]) -> Finding | None:
    if fixed.get("ngl") != "0" or not re.search("CUDA|ROCm|Vulkan|Metal|MTL|SYCL", fixed.get("backend", "")):
        return None
    text = "This is a GPU build, but every row has -ngl 0, so generation ran on the CPU. Try -ngl 99."
    return Finding("gpu-unused", "The model runs on the CPU, not the GPU", text, "problem")

"""Reads a pasted command, log or table, and says what it shows. Nothing in the text is run or opened."""

from tuner.core.errors import InputError
from tuner.core.text import tidy
from tuner.core.units import MIB
from tuner.features.explain.batch_tables import read_batch_tables
from tuner.features.explain.bench_tables import read_bench_tables
from tuner.features.explain.commands import command_findings, find_command
from tuner.features.explain.findings import Explanation, Finding
from tuner.features.explain.llama import read_llama
from tuner.features.explain.llama_start import is_llama_log
from tuner.features.explain.log import as_log
from tuner.features.explain.max_serve import read_max_serve
from tuner.features.explain.triton import read_triton
from tuner.features.explain.vllm import read_vllm

__all__ = ["LIMIT_BYTES", "Explanation", "Finding", "explain"]

LIMIT_BYTES = 8 * MIB
_MOST_LINES = 250_000
_LOAD_FAULTS = ("out-of-memory", "load-failed", "gpu-unused")
_SECONDS = (0.001, 1e6)
_NOT_UNDERSTOOD = Finding(
    "not-understood",
    "This text is not understood",
    "Paste one of these instead: a llama-server command; a log of llama-server (best with -lv 4, from its first line) "
    "or of llama-cpp-python (verbose=True); a table from llama-bench or llama-batched-bench; vLLM's lines with "
    "“Avg prompt throughput”; MAX Serve's start-up log; a Triton config.pbtxt; or a table with the columns "
    "“Batch size” and “Total time”.",
)
_NOTHING_FOUND = Finding(
    "nothing-found",
    "No known problem shows in this log",
    "It is from llama.cpp, but has no memory sizes and no timings. Start llama-server with -lv 4, send a request, "
    "and paste the log from its first line.",
)


def explain(text: str, request_seconds: float | None = None, target_seconds: float | None = None) -> Explanation:
    """`request_seconds` is how long one request took at the client, and `target_seconds` how long it should take."""
    for name, seconds in (("request", request_seconds), ("target", target_seconds)):
        if seconds is not None and not _SECONDS[0] <= seconds <= _SECONDS[1]:
            raise InputError(
                f"The {name} time cannot be {seconds:g}. Give {_SECONDS[0]} to {_SECONDS[1]:,.0f} seconds."
            )
    if len(text) > LIMIT_BYTES:
        raise InputError(f"The text is larger than {LIMIT_BYTES // MIB} MiB. Cut it down to the part that matters.")
    text = tidy(text)
    if text.count("\n") > _MOST_LINES:
        raise InputError(f"The text has more than {_MOST_LINES:,} lines. Cut it down to the part that matters.")
    if not text.strip():
        raise InputError("There is no text to explain. Give a command, a log or a table.")

    log = as_log(text)
    is_llama = is_llama_log(log)
    bench_settings, findings = read_bench_tables(text)
    is_benchmark = bool(findings) or "S_TG t/s" in text
    findings = findings or read_batch_tables(text)
    findings += read_vllm(log, request_seconds)
    findings += read_max_serve(log) or read_triton(text)  # both have a max_batch_size
    command = find_command(text, has_output=is_llama or bool(findings))
    given, kept = (command.settings, command.kept) if command else ({}, ())
    settings, logged = read_llama(log, given, kept, request_seconds, target_seconds) if is_llama else ({}, [])
    # A benchmark's slots and timings are its own, not a server's.
    findings += [finding for finding in logged if not is_benchmark or finding.id in _LOAD_FAULTS]
    if command:  # what the log shows outranks what the command suggests
        shown = {finding.id.replace("fit-gave-up", "fit-gives-up") for finding in findings}
        findings += [finding for finding in command_findings(command) if finding.id not in shown]
    if not findings:
        return Explanation(settings, kept, [_NOTHING_FOUND if is_llama else _NOT_UNDERSTOOD])
    findings += _unused_times(findings, request_seconds, target_seconds)
    findings.sort(key=lambda finding: finding.level != "problem")
    return Explanation(settings | bench_settings | given, kept, findings)


def _unused_times(
    findings: list[Finding], request_seconds: float | None, target_seconds: float | None
) -> list[Finding]:
    ids = " ".join(finding.id for finding in findings)
    unused = []
    if request_seconds and not ("-dominates" in ids or "window-averages" in ids):
        unused.append("A request time needs vLLM's throughput lines, or llama.cpp's timings.")
    if target_seconds and "target-" not in ids:
        unused.append("A target time needs llama.cpp's timings: the lines with “prompt eval time” and “eval time”.")
    return [Finding("time-unused", "A time that you gave was not used", " ".join(unused))] if unused else []

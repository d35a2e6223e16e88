"""Reads a pasted command, log or table, and says what it shows. Nothing in the text is run or opened.

Each kind of text has a module that turns it into the records of `findings`.
"""

from tuner.core.errors import InputError
from tuner.core.log_text import LogText
from tuner.core.text import tidy
from tuner.core.units import MIB
from tuner.features.explain.batch_tables import read_batch_tables
from tuner.features.explain.bench_tables import read_bench_tables
from tuner.features.explain.commands import command_findings, find_command
from tuner.features.explain.findings import Explanation, Finding
from tuner.features.explain.llama import llama_findings
from tuner.features.explain.max_serve import read_max_serve
from tuner.features.explain.pasted_log import clean_log
from tuner.features.explain.triton import read_triton
from tuner.features.explain.vllm import read_vllm
from tuner.llamacpp.log import parse

__all__ = ["LIMIT_BYTES", "Explanation", "Finding", "explain"]

LIMIT_BYTES = 8 * MIB
_MOST_LINES = 250_000
_LEAST_SECONDS = 0.001
_MOST_SECONDS = 1_000_000
_BATCHED_BENCH_COLUMN = "S_TG t/s"
_LOAD_FAULTS = ("out-of-memory", "load-failed", "gpu-unused")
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
    """Says what a pasted text shows.

    Args:
        text: A llama-server command, a server's log, a benchmark's table or a Triton configuration, of up to 8 MiB.
        request_seconds: How long one request took at the client.
        target_seconds: How long a request should take.

    Returns:
        The settings in the text and the findings on it. A text of no known kind gets a finding that says so.

    Raises:
        InputError: The text is empty or too large, a table cannot be read, or a time is out of range.
    """
    _check_seconds("request", request_seconds)
    _check_seconds("target", target_seconds)
    text = _checked_text(text)
    log = LogText(clean_log(text))
    llama_log = parse(log.text)

    bench_settings, bench_findings = read_bench_tables(text)
    findings = [
        *(bench_findings or read_batch_tables(text)),
        *read_vllm(log, request_seconds),
        *(read_max_serve(log) or read_triton(text)),  # both have a max_batch_size
    ]
    command = find_command(text, has_output=llama_log.is_from_llama_cpp or bool(findings))
    kept = command.kept if command else ()

    settings = {}
    if llama_log.is_from_llama_cpp:
        settings = llama_log.starts[-1].settings
        logged = llama_findings(llama_log, command, request_seconds, target_seconds)
        if bench_findings or _BATCHED_BENCH_COLUMN in text:
            # A benchmark's slots and timings are its own, and say nothing of a server's.
            logged = [finding for finding in logged if finding.id in _LOAD_FAULTS]
        findings += logged
    if command:
        findings += command_findings(command, already_found=findings)
    if not findings:
        return Explanation(settings, kept, [_NOTHING_FOUND if llama_log.is_from_llama_cpp else _NOT_UNDERSTOOD])

    findings += _unused_times(findings, request_seconds, target_seconds)
    findings.sort(key=lambda finding: finding.level != "problem")
    command_settings = command.settings if command else {}
    return Explanation(settings | bench_settings | command_settings, kept, findings)


def _check_seconds(name: str, seconds: float | None) -> None:
    if seconds is not None and not _LEAST_SECONDS <= seconds <= _MOST_SECONDS:
        raise InputError(f"The {name} time cannot be {seconds:g}. Give {_LEAST_SECONDS} to {_MOST_SECONDS:,} seconds.")


def _checked_text(text: str) -> str:
    """Returns the text tidied, or refuses it if it is empty or too large."""
    if len(text) > LIMIT_BYTES:
        raise InputError(f"The text is larger than {LIMIT_BYTES // MIB} MiB. Cut it down to the part that matters.")
    text = tidy(text)
    if text.count("\n") > _MOST_LINES:
        raise InputError(f"The text has more than {_MOST_LINES:,} lines. Cut it down to the part that matters.")
    if not text.strip():
        raise InputError("There is no text to explain. Give a command, a log or a table.")
    return text


def _unused_times(
    findings: list[Finding], request_seconds: float | None, target_seconds: float | None
) -> list[Finding]:
    """Returns a finding that says so if the user gave a time that no other finding could use."""
    ids = [finding.id for finding in findings]
    has_used_request = any(name.endswith("-dominates") or name == "window-averages" for name in ids)
    has_used_target = any(name.startswith("target-") for name in ids)
    sentences = []
    if request_seconds and not has_used_request:
        sentences.append("A request time needs vLLM's throughput lines, or llama.cpp's timings.")
    if target_seconds and not has_used_target:
        sentences.append("A target time needs llama.cpp's timings: the lines with “prompt eval time” and “eval time”.")
    if not sentences:
        return []
    return [Finding("time-unused", "A time that you gave was not used", " ".join(sentences))]

"""Reads a pasted command, log or table, and says what it shows. Nothing in the text is run or opened.

Each kind of text has a module that turns it into the records of `findings`. What can go wrong in a server's log is
the table in known_failures.toml.
"""

from tuner.core.errors import InputError
from tuner.core.log_text import LogText
from tuner.core.text import tidy
from tuner.core.units import MIB
from tuner.features.explain.batch_tables import read_batch_tables
from tuner.features.explain.bench_tables import read_bench_tables
from tuner.features.explain.commands import command_findings, find_command
from tuner.features.explain.findings import Explanation, Finding
from tuner.features.explain.known_failures import program_of, programs
from tuner.features.explain.max_serve import read_max_serve
from tuner.features.explain.pasted_log import clean_log, unwrapped
from tuner.features.explain.server_logs import LogReport, Times, read_log
from tuner.features.explain.starts import Program
from tuner.features.explain.triton import read_triton
from tuner.features.explain.vllm import read_vllm
from tuner.llamacpp.log import parse

__all__ = ["LIMIT_BYTES", "Explanation", "Finding", "explain"]

LIMIT_BYTES = 8 * MIB
_MOST_LINES = 250_000
_HEAD_CHARACTERS = 20_000
_LEAST_SECONDS = 0.001
_MOST_SECONDS = 1_000_000
_BATCHED_BENCH_COLUMN = "S_TG t/s"
_LOAD_FAULTS = (
    *("out-of-memory", "buffer-too-large", "gpus-uneven", "killed-for-ram", "load-failed", "crashed"),
    *("gpu-unused", "gpu-arch-unsupported", "gpu-lost", "integrated-gpu"),
)
_STARTED_BY_A_COMMAND = ("llama.cpp", "python")  # the commands in the logs of other programs are not the user's
_NOT_UNDERSTOOD = Finding(
    "not-understood",
    "This text is not understood",
    "Paste one of these instead: a llama-server command; a log of llama-server (best with -lv 4, from its first line), "
    "llama-cpp-python (verbose=True), Ollama, LM Studio, vLLM, MAX Serve or Triton; the output of `ollama ps` "
    "or `ollama run --verbose`; a table from llama-bench or llama-batched-bench; a Triton config.pbtxt; or a table "
    "with the columns “Batch size” and “Total time”.",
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
    messages = unwrapped(text)
    log = LogText(clean_log(messages))
    is_from_llama_cpp = parse(log.text).is_from_llama_cpp
    program = program_of(LogText(f"{log.text}\n{text[:_HEAD_CHARACTERS]}"))  # a prefix may be all that names it
    if is_from_llama_cpp and not program:
        program = programs()["llama.cpp"]
    is_another_program = program is not None and program.name not in _STARTED_BY_A_COMMAND

    bench_settings, bench_findings = read_bench_tables(messages)
    findings = [
        *(bench_findings or read_batch_tables(messages)),
        *read_vllm(log, request_seconds),
        *(read_max_serve(log) if program and program.name == "max" else read_triton(text)),
    ]
    command = None if is_another_program else find_command(text, has_output=is_from_llama_cpp or bool(findings))
    logged = LogReport()
    if program:
        logged = read_log(program, log, messages, command, Times(request_seconds, target_seconds))
    if bench_findings or _BATCHED_BENCH_COLUMN in text:
        # A benchmark's contexts and timings are its own, and say nothing of a server's.
        findings = [*(finding for finding in logged.findings if finding.id in _LOAD_FAULTS), *findings]
    else:
        findings = [*logged.findings, *findings]

    if is_another_program and not (findings or logged.settings):  # it may be a script that only mentions that program
        command = find_command(text, has_output=True)
    kept = command.kept if command else ()
    if command:
        findings += command_findings(command, already_found=findings, only_problems=logged.has_found_cause)
    if not findings:
        is_a_log = is_from_llama_cpp or is_another_program
        advice = _nothing_found(program) if program and is_a_log else _NOT_UNDERSTOOD
        return Explanation(logged.settings, kept, [advice])

    findings += _unused_times(findings, request_seconds, target_seconds)
    findings.sort(key=lambda finding: finding.level != "problem")
    command_settings = command.settings if command else {}
    return Explanation(logged.settings | bench_settings | command_settings, kept, findings)


def _nothing_found(program: Program) -> Finding:
    text = f"It is from {program.words['program']}, but has no memory sizes and no timings. {program.more_to_paste}"
    return Finding("nothing-found", "No known problem shows in this log", text)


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
        sentences.append("A request time needs vLLM's throughput lines, or the timings of llama.cpp or Ollama.")
    if target_seconds and not has_used_target:
        sentences.append("A target time needs llama.cpp's timings: the lines with “prompt eval time” and “eval time”.")
    if not sentences:
        return []
    return [Finding("time-unused", "A time that you gave was not used", " ".join(sentences))]

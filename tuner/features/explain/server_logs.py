"""Gathers the findings on a server's log: its known failures, and then where its time and memory went."""

from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tuner.core.log_text import LogText
from tuner.features.explain import llama_context, llama_memory, llama_speed, ollama_log
from tuner.features.explain.findings import Finding, Settings
from tuner.features.explain.known_failures import diagnose
from tuner.features.explain.starts import Program, Start, texts_of_starts
from tuner.llamacpp.log.timings import LoggedRequest
from tuner.llamacpp.pasted import PastedCommand

_MOST_STARTS = 50


class Times(NamedTuple):
    """The times that the user gave."""

    request_seconds: float | None
    target_seconds: float | None


@dataclass(frozen=True)
class LogReport:
    settings: Settings = field(default_factory=dict)
    findings: list[Finding] = field(default_factory=list)
    has_found_cause: bool = False


def read_log(
    program: Program, log: LogText, whole_lines: str, command: PastedCommand | None, times: Times
) -> LogReport:
    """Returns every finding on the last start, and the further problems that the starts before it show.

    `whole_lines` is the log before its long lines were cut. `command` is taken to be that of the last start.
    """
    *earlier_texts, last_text = texts_of_starts(log.text, program)
    last_start = Start(program, LogText(last_text), command)
    requests = last_start.llama.requests
    if program.name == "ollama":
        requests = ollama_log.read_requests(LogText(whole_lines)) or requests
    report = _report_on(last_start, requests, times)

    newest_first = list(enumerate(earlier_texts, 1))[::-1]
    for number, text in newest_first[: _MOST_STARTS - 1]:
        start = Start(program, LogText(text))
        known_ids = {finding.id for finding in report.findings}
        for finding in _report_on(start, start.llama.requests, times).findings:
            is_important = finding.level == "problem" or finding.id.endswith("-dominates")
            if is_important and finding.id not in known_ids:
                title = f"{finding.title} (start {number} of {len(earlier_texts) + 1})"
                report.findings.append(replace(finding, title=title))
    return report


def _report_on(start: Start, requests: list[LoggedRequest], times: Times) -> LogReport:
    diagnosis = diagnose(start)
    if not start.program.load_ends:  # it is not built on llama.cpp, and has a reader of its own for the rest
        return LogReport({}, diagnosis.findings, diagnosis.has_found_cause)

    # Once a cause is known, general advice would only bury it. The figures stay.
    with_advice = not diagnosis.has_found_cause
    notes = [llama_context.context_shrunk(start.llama) if start.program.name == "llama.cpp" else None]
    if requests:
        notes.append(llama_speed.time_split(start, requests, times.request_seconds, with_advice))
    if requests and (with_advice or times.target_seconds):
        notes.append(llama_speed.target_time(requests, times.target_seconds))
    if with_advice:
        notes.append(llama_speed.memory_bandwidth(start.llama, start.setting("threads")))
    asked = start.command.settings if start.command and start.llama.is_from_llama_cpp else {}
    if with_advice and (asked | start.logged_settings).get("flash_attn") == "off":
        notes.append(llama_speed.flash_attention_off(start))

    # The table's own notes, such as that no GPU is used, say less than the timings do.
    problems = [finding for finding in diagnosis.findings if finding.level == "problem"]
    remarks = [finding for finding in diagnosis.findings if finding.level == "note" and with_advice]
    findings = [*problems, *filter(None, notes), *remarks, *filter(None, [llama_memory.memory_use(start)])]
    settings = start.logged_settings if start.llama.is_from_llama_cpp or start.program.name == "ollama" else {}
    return LogReport(settings, findings, diagnosis.has_found_cause)

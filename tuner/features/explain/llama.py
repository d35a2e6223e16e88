"""Gathers the findings on a log of llama-server, llama-cli or llama-cpp-python."""

from collections.abc import Sequence
from dataclasses import replace

from tuner.features.explain import llama_context, llama_memory, llama_speed
from tuner.features.explain.findings import Finding, Settings
from tuner.llamacpp.log import LlamaLog
from tuner.llamacpp.pasted import PastedCommand

_MOST_STARTS = 5


def llama_findings(
    log: LlamaLog, command: PastedCommand | None, request_seconds: float | None, target_seconds: float | None
) -> list[Finding]:
    """Returns every finding on the last start, and the further problems that the starts before it show.

    `command` is one that was pasted with the log. It is taken to be that of the last start.
    """
    *earlier_starts, last_start = log.starts
    settings = command.settings | last_start.settings if command else last_start.settings
    flags = command.kept if command else ()
    findings = _findings_on_start(last_start, settings, flags, request_seconds, target_seconds)

    newest_first = list(enumerate(earlier_starts, 1))[::-1]
    for number, start in newest_first[: _MOST_STARTS - 1]:
        known_ids = {finding.id for finding in findings}
        for finding in _findings_on_start(start, start.settings, (), request_seconds, target_seconds):
            is_important = finding.level == "problem" or finding.id.endswith("-dominates")
            if is_important and finding.id not in known_ids:
                findings.append(replace(finding, title=f"{finding.title} (start {number} of {len(log.starts)})"))
    return findings


def _findings_on_start(
    log: LlamaLog,
    settings: Settings,
    flags: Sequence[str],
    request_seconds: float | None,
    target_seconds: float | None,
) -> list[Finding]:
    def number(name: str) -> int | None:
        value = settings.get(name)
        return value if isinstance(value, int) else None

    findings = [
        llama_memory.out_of_memory(log) or llama_memory.load_failed(log),
        llama_memory.fit_gave_up(log),
        llama_memory.gpu_unused(log, number("ngl")),
        llama_context.context_divided(log, number("ctx"), number("parallel"), flags),
        llama_context.prompt_too_long(log),
        llama_context.prompt_reprocessed(log),
        llama_context.context_shrunk(log),
    ]
    if log.requests:
        findings.append(llama_speed.time_split(log, request_seconds))
        findings.append(llama_speed.target_time(log, target_seconds))
        findings.append(llama_speed.memory_bandwidth(log, number("threads")))
    if settings.get("flash_attn") == "off":
        findings.append(llama_speed.flash_attention_off(log))
    findings.append(llama_memory.memory_use(log))
    return [finding for finding in findings if finding]

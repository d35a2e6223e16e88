"""A log of llama-server, llama-cli or llama-cpp-python."""

from collections.abc import Sequence
from dataclasses import replace

from tuner.features.explain import llama_context, llama_gpu, llama_memory, llama_speed
from tuner.features.explain.findings import Finding, Settings
from tuner.features.explain.llama_requests import prompt_reprocessed, read_requests
from tuner.features.explain.llama_start import Start, read_start, split_starts
from tuner.features.explain.log import Log

_MOST_STARTS = 5


def read_llama(
    log: Log, given: Settings, kept: Sequence[str], request_seconds: float | None, target_seconds: float | None
) -> tuple[Settings, list[Finding]]:
    """All about the last start, and what else the ones before it show. `given` and `kept` are of a pasted command."""
    logs = split_starts(log)
    settings: Settings = {}
    findings: list[Finding] = []
    for number, each in reversed(list(enumerate(logs, 1))[-_MOST_STARTS:]):
        start = read_start(each)
        if number == len(logs):
            settings = start.settings
            findings = _findings(replace(start, settings=given | settings), kept, request_seconds, target_seconds)
            continue
        known = {finding.id for finding in findings}
        findings += [
            replace(finding, title=f"{finding.title} (start {number} of {len(logs)})")
            for finding in _findings(start, (), request_seconds, target_seconds)
            if finding.id not in known and (finding.level == "problem" or finding.id.endswith("-dominates"))
        ]
    return settings, findings


def _findings(
    start: Start, kept: Sequence[str], request_seconds: float | None, target_seconds: float | None
) -> list[Finding]:
    requests = read_requests(start.log)
    findings = [
        llama_memory.out_of_memory(start) or llama_memory.load_failed(start),
        llama_memory.fit_gave_up(start),
        llama_gpu.gpu_unused(start),
        llama_context.context_divided(start, kept),
        llama_context.prompt_too_long(start),
        prompt_reprocessed(start.log, requests),
        llama_context.context_shrunk(start),
    ]
    if requests:
        findings += [
            llama_speed.time_split(start, requests, request_seconds),
            llama_speed.target(requests, target_seconds),
            llama_speed.bandwidth(start, requests),
        ]
    findings += [llama_speed.flash_attention_off(start, requests), llama_memory.placement(start)]
    return [finding for finding in findings if finding]

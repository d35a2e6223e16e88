"""A pasted llama-server command, alone or among the lines of its log."""

import re

from tuner.advice.explain.findings import Finding, counted
from tuner.commands.pasted import MOST_CHARACTERS, PastedCommand, looks_like_command, read_command

# Logs name flags too, as in "--gpu-layers option will be ignored", and their stray quotes would swallow a command.
_LOG_LINE = re.compile(
    r"\b(?:llama|llm|ggml|gguf|common|load|print|sched|system|device|clip|init|main|build|warning|error|srv|slot)"
    r"[a-z_() ]{0,40}: |\d\.\d\d\.\d{3}\.\d{3} [A-Z] |\b(?:INFO|WARN|WARNING|ERROR)\b|time =|^\s*[|{<]"
)
_PROBLEMS = ("context-divided", "ubatch-cut", "continuation-broken", "cache-needs-flash-attention", "value-unreadable")


def find_command(text: str, has_output: bool) -> PastedCommand | None:
    """`has_output` says that the text is known to hold a log or a table."""
    if has_output:
        # A command stands near one end of its log.
        half = MOST_CHARACTERS // 2 - 1
        ends = text if len(text) <= MOST_CHARACTERS else f"{text[:half]}\n{text[-half:]}"
        text = "\n".join(line for line in ends.split("\n") if not _LOG_LINE.search(line[:200]))
    if not looks_like_command(text):
        return None
    command = read_command(text)
    is_servers = "bench" not in command.launch.program and (command.launch.program or "model" in command.settings)
    return command if is_servers or command.launch.in_container or not has_output else None


def command_findings(command: PastedCommand) -> list[Finding]:
    text = f"It has {counted(len(command.settings), 'setting')} of those that decide speed and memory, and nothing was "
    text += "run. `gguf-tuner tune --from-command FILE` measures it against the alternatives."
    remarks = [
        Finding(
            remark.id,
            remark.id.replace("-", " ").capitalize(),
            remark.text,
            "problem" if remark.id in _PROBLEMS else "note",
            calculated=remark.figures,
        )
        for remark in command.remarks
    ]
    return [*remarks, Finding("command", "A llama-server command", text)]

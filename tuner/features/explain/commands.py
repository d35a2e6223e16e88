"""A pasted llama-server command, alone or among the lines of its log."""

import re

from tuner.features.explain.findings import Finding
from tuner.llamacpp.pasted import MOST_CHARACTERS, PastedCommand, looks_like_command, read_command
from tuner.llamacpp.pasted.routers import SPAWNING

# Logs name flags too, as in "--gpu-layers option will be ignored", and their stray quotes would swallow a command.
_LOG_LINE = re.compile(
    r"\b(?:llama|llm|ggml|gguf|common|load|print|sched|system|device|clip|init|main|build|warning|error|srv|slot)"
    r"[a-z_() ]{0,40}: |\d\.\d\d\.\d{3}\.\d{3} [A-Z] |\b(?:INFO|WARN|WARNING|ERROR)\b|time =|^\s*[|{<]"
)
_PROBLEMS = (
    "context-divided",
    "ubatch-cut",
    "continuation-broken",
    "cache-needs-flash-attention",
    "value-unreadable",
    "command-undecided",
)


def find_command(text: str, has_output: bool) -> PastedCommand | None:
    """`has_output` says that the text is known to hold a log or a table."""
    if SPAWNING in text and looks_like_command(spawned := _spawning_lines(text)):
        return read_command(spawned)
    if not has_output:
        return read_command(text) if looks_like_command(text) else None
    half = MOST_CHARACTERS // 2 - 1  # a command stands near one end of its log
    lines = (text if len(text) <= MOST_CHARACTERS else f"{text[:half]}\n{text[-half:]}").split("\n")
    is_logged = [bool(_LOG_LINE.search(line[:200])) for line in lines]
    others = [line for line, logged in zip(lines, is_logged, strict=True) if not logged]
    ends = [lines[: is_logged.index(True)], lines[len(lines) - is_logged[::-1].index(True) :]] if any(is_logged) else []
    commands = map(read_command, filter(looks_like_command, map("\n".join, [*ends, others])))
    return max(filter(_starts_a_server, commands), key=lambda command: len(command.options), default=None)


def _spawning_lines(text: str) -> str:
    """Of a router's log, however long, the lines on the servers that it starts."""
    lines = [line for line in text.split("\n") if "spawning server" in line or re.search(r"load: {2,3}\S", line[:200])]
    return "\n".join(lines)[-MOST_CHARACTERS:]


def _starts_a_server(command: PastedCommand) -> bool:
    launch = command.launch
    return "bench" not in launch.program and bool(launch.program or launch.in_container or "model" in command.settings)


def command_findings(command: PastedCommand) -> list[Finding]:
    text = "It was read, not run. `gguf-tuner tune --from-command FILE` measures it against the alternatives."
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

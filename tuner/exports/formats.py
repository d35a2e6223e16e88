"""A session in the forms that people take away."""

import json
from collections.abc import Callable
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal, NamedTuple

from tuner.core.errors import InputError
from tuner.core.files import save
from tuner.core.paths import AnyPath
from tuner.exports import llama_swap, ollama, python_arguments, router, summary, trial_table
from tuner.exports.tuned import UNCONFIRMED, Tuned, argv_of, take_apart, warnings_of
from tuner.llamacpp.shells import SCRIPT_SUFFIX, SHELLS, Shell, command_line, native_shell, script
from tuner.records.trials import Gain, Verdict
from tuner.sessions.session import Session

Format = Shell | Literal["json", "router", "llama-swap", "ollama", "llama-cpp-python", "csv", "markdown"]


class Kind(NamedTuple):
    title: str
    suffix: str
    purpose: str


FORMATS: dict[Format, Kind] = {
    "bash": Kind("bash", SCRIPT_SUFFIX["bash"], "The command, for Linux and macOS"),
    "powershell": Kind("PowerShell", SCRIPT_SUFFIX["powershell"], "The command, for PowerShell 5.1 and 7"),
    "cmd": Kind("cmd", SCRIPT_SUFFIX["cmd"], "The command, for the Windows command prompt"),
    "router": Kind("Router", ".ini", "A preset for llama-server's --models-preset"),
    "llama-swap": Kind("llama-swap", ".yaml", "An entry for llama-swap's config.yaml"),
    "ollama": Kind("Ollama", ".Modelfile", "An Ollama Modelfile"),
    "llama-cpp-python": Kind("Python", ".py", "The arguments for llama-cpp-python"),
    "json": Kind("JSON", ".json", "The report, for scripts"),
    "csv": Kind("CSV", ".csv", "Every trial, for a spreadsheet"),
    "markdown": Kind("Markdown", ".md", "A summary to post, without user names"),
}
# Each gives its lines, and a sentence for each thing that it cannot express.
_CONFIGS: dict[Format, Callable[[Tuned], tuple[list[str], list[str]]]] = {
    "router": router.write,
    "llama-swap": llama_swap.write,
    "ollama": ollama.write,
    "llama-cpp-python": python_arguments.write,
}


def report(session: Session) -> dict[str, Any]:
    """The JSON object of `tune --json`. Its keys are a promise to scripts: add to them, never take away."""
    setup, result, so_far, argv = session.setup, session.result, session.best, session.argv
    best = result.best if result else so_far.speeds if so_far else None
    chosen = result or so_far
    over_yours = _gain(None, "inconclusive" if setup.yours else None)
    if result:
        over_yours = _gain(result.gain_over_yours, result.verdict_over_yours)
    return {
        "session": session.id,
        "status": session.status,
        "argv": list(argv) if argv else None,
        "command": export_text(session, native_shell()) if argv else None,
        "environment": setup.fixed.environment,
        "secrets": list(setup.fixed.secrets),
        "translations": list(setup.fixed.translations),
        "settings": chosen.config.settings() if chosen else None,
        "trials": len(session.trials),
        "elapsed_s": round(session.at, 1),
        "verified": bool(result and result.verified),
        "proved_tokens": result.proved_tokens if result else 0,
        "best": asdict(best) if best else None,
        "baseline": asdict(chosen.baseline) if chosen and chosen.baseline else None,
        "gain": _gain(result.gain, result.verdict) if result else _gain(None, "inconclusive"),
        "yours": asdict(result.yours) if result and result.yours else None,
        "gain_over_yours": over_yours,
        "free_vram_mib": result.free_vram_mib if result else {},
        "headline": result.headline if result else session.reason or (UNCONFIRMED if so_far else ""),
        "notes": list(result.notes) if result else [],
        "warnings": list(warnings_of(session)),
        "model": {"path": setup.model.path, "name": setup.model.name},
        "engine": {"kind": setup.engine.kind, "version": setup.engine.version},
        "workload": asdict(setup.workload),
    }


def export_text(session: Session, format: Format) -> str:
    """For a shell, one line to paste; otherwise the text of the file."""
    if format == "csv":
        return trial_table.write(session)
    argv, fixed = argv_of(session), session.setup.fixed
    if format == "json":
        return json.dumps(report(session), indent=2)
    if format == "markdown":
        return summary.write(session)
    if format in _CONFIGS:
        return "\n".join(_CONFIGS[format](take_apart(session))[0])
    if shell := _shell(format):
        return command_line(argv, shell, fixed.environment, fixed.secrets)
    raise InputError(f"There is no format {format!r} here. Choose one of {', '.join(FORMATS)}.")


def export_notes(session: Session, form: Format) -> list[str]:
    """What the format cannot express of this session's command. Its text says so too, in comments."""
    return _CONFIGS[form](take_apart(session))[1] if form in _CONFIGS else []


def export_file(session: Session, format: Format, path: AnyPath, *, force: bool = False) -> None:
    """For a shell, a script that starts the server.

    It replaces a file that GGUF Tuner did not write, or that was changed since, only with `force`.
    """
    if shell := _shell(format):
        fixed = session.setup.fixed
        content = script(argv_of(session), shell, take_apart(session).about, fixed.environment, fixed.secrets)
    else:
        # Without a byte order mark, Excel reads a table in the ANSI code page.
        encoding = "utf-8-sig" if format == "csv" else "utf-8"
        content = (export_text(session, format) + "\n").encode(encoding, "replace")
    save(content, path, force=force, executable=format == "bash")


def format_of(file_name: str) -> Format | None:
    """By its ending."""
    name = "." + Path(file_name).name.lower().replace(".yml", ".yaml")  # a Modelfile may have no other name
    return next((form for form, kind in FORMATS.items() if name.endswith(kind.suffix.lower())), None)


def _shell(form: Format) -> Shell | None:
    return next((shell for shell in SHELLS if shell == form), None)


def _gain(gain: Gain | None, verdict: Verdict | None) -> dict[str, float | str | None]:
    # An interval of no width was never measured: older sessions have one where nothing was compared.
    if gain is None or gain.low == gain.high:
        return {"ratio": None, "low": None, "high": None, "verdict": verdict}
    return {**asdict(gain), "verdict": verdict}

"""A session's command in the forms that people take away."""

import json
from dataclasses import asdict
from pathlib import Path
from typing import Any, Literal

from tuner.commands.shells import SCRIPT_SUFFIX, Shell, command_line, native_shell, script
from tuner.errors import InputError, JobError
from tuner.records import Gain
from tuner.sessions.session import Session

Format = Shell | Literal["json"]
SUFFIXES: dict[Format, str] = {**{shell: suffix for shell, suffix in SCRIPT_SUFFIX.items()}, "json": ".json"}  # noqa: C416
_UNCONFIRMED = "The best so far of an unfinished run: neither confirmed nor proved."


def report(session: Session) -> dict[str, Any]:
    """The JSON object of `tune --json`. Its keys are a promise to scripts: add to them, never take away."""
    setup, result, so_far, argv = session.setup, session.result, session.best, session.argv
    best = result.best if result else so_far.speeds if so_far else None
    chosen = result or so_far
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
        "gain": _gain(result.gain if result else None),
        "yours": asdict(result.yours) if result and result.yours else None,
        "gain_over_yours": _gain(result.gain_over_yours if result else None),
        "free_vram_mib": result.free_vram_mib if result else {},
        "headline": result.headline if result else session.reason or (_UNCONFIRMED if so_far else ""),
        "notes": list(result.notes) if result else [],
        "warnings": list(result.warnings) if result else [],
        "model": {"path": setup.model.path, "name": setup.model.name},
        "engine": {"kind": setup.engine.kind, "version": setup.engine.version},
        "workload": asdict(setup.workload),
    }


def export_text(session: Session, form: Format) -> str:
    """One line to paste into a shell, or the JSON report."""
    argv, fixed = _argv(session), session.setup.fixed
    if form == "json":
        return json.dumps(report(session), indent=2)
    return command_line(argv, form, fixed.environment, fixed.secrets)


def export_file(session: Session, form: Format, path: Path) -> None:
    """A script that starts the server, or the JSON report."""
    if form == "json":
        content = (export_text(session, form) + "\n").encode()
    else:
        about = [f"{session.setup.model.name}, tuned by GGUF Tuner", report(session)["headline"]]
        content = script(_argv(session), form, about, session.setup.fixed.environment, session.setup.fixed.secrets)
    try:
        path.write_bytes(content)
        if form == "bash" and path.is_file():
            path.chmod(path.stat().st_mode | 0o111)
    except OSError as error:
        raise JobError(f"{path} cannot be written: {error.strerror}. Choose another place.") from None


def _gain(gain: Gain | None) -> dict[str, float | None]:
    return asdict(gain) if gain else {"ratio": None, "low": None, "high": None}


def _argv(session: Session) -> tuple[str, ...]:
    if session.argv is None:
        raise InputError(f"Session {session.id} has no working command yet. Resume it first.")
    return session.argv

"""An imported session is data: nothing that it names runs until the user has seen it and agreed."""

from collections.abc import Sequence

from tuner.core.errors import InputError
from tuner.llamacpp.shells import command_line, native_shell
from tuner.records.setup import Setup
from tuner.sessions.session import Session


def needs_acceptance(session: Session, argv: Sequence[str] | None = None) -> str | None:
    """For an imported session, what would run, with nothing in it that could hide a part.

    Without `argv`, it is what the session's trials run, to which the tuner adds only its own knobs.
    """
    if not session.imported:
        return None
    words = _named(session.setup) if argv is None else argv
    visible = ["".join(c if c.isprintable() else ascii(c)[1:-1] for c in word) for word in words]
    variables = ", ".join(ascii(f"{name}={value}") for name, value in session.setup.fixed.environment.items() if value)
    return command_line(visible, native_shell()) + (f" with {variables}" if variables else "")


def require_acceptance(session: Session, accept: bool, argv: Sequence[str] | None = None) -> None:
    if not accept and (command := needs_acceptance(session, argv)):
        raise InputError(f"Session {session.id} was imported, and would run {command}. Add --accept to allow that.")


def _named(setup: Setup) -> list[str]:
    flags = setup.options.fixed_flags
    if setup.options.command:
        flags = *(setup.yours.flags if setup.yours else setup.fixed.kept), *setup.fixed.export_only
    return [*setup.engine.dialect.start, "-m", setup.model.path, *flags]

"""A session's command taken apart into flags, for those who must rewrite it."""

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass, replace
from pathlib import PureWindowsPath

from tuner.core.errors import InputError
from tuner.core.knobs import Config
from tuner.core.text import printable
from tuner.llamacpp.flag_table import name_of
from tuner.llamacpp.flags import MODEL_SOURCES, Option, last_values, parse
from tuner.llamacpp.secrets import SECRETS
from tuner.records.setup import Setup
from tuner.sessions.session import Session

LOOPBACK = "127.0.0.1"
KEY = SECRETS["--api-key"]
MODEL_FLAGS = (*MODEL_SOURCES, "--hf-file")
UNCONFIRMED = "The best so far of an unfinished run: neither confirmed nor proved."


@dataclass(frozen=True)
class Tuned:
    setup: Setup
    start: tuple[str, ...]  # the words before the first flag
    options: tuple[Option, ...]
    config: Config  # with what llama.cpp chose for itself, where a trial saw that
    headline: str
    free_mib: dict[str, float]  # the least that a trial of it left, on each device that can be watched
    warnings: tuple[str, ...]

    @property
    def about(self) -> list[str]:
        """The first comments of every file."""
        warnings = [f"Warning: {warning}" for warning in self.warnings]
        return [printable(line) for line in (f"{self.setup.model.name}, tuned by GGUF Tuner", self.headline, *warnings)]

    @property
    def allows_only_local_pages(self) -> bool:
        return self.values.get("--cors-origins") == "localhost"

    @property
    def values(self) -> dict[str, str]:
        return last_values(self.options)

    @property
    def has_key(self) -> bool:
        return KEY in self.setup.fixed.secrets or "--api-key-file" in self.values

    @property
    def set_variables(self) -> dict[str, str]:
        return {name: value for name, value in self.setup.fixed.environment.items() if value}

    @property
    def unset_variables(self) -> list[str]:
        return [name for name, value in self.setup.fixed.environment.items() if not value]

    @property
    def model_id(self) -> str:
        """What clients ask for: the user's alias, or else the file's name. It needs no quoting anywhere."""
        stem = re.sub(r"(-00001-of-\d+)?\.gguf$", "", PureWindowsPath(self.setup.model.path).name)
        alias = self.values.get("--alias", "").split(",")[0]
        name = re.sub(r"[^\w./:-]+", "-", alias or stem).strip("-")
        return name if name not in ("", "default") else "tuned"  # a router keeps "default" for itself

    def only(self, names: Collection[str]) -> list[Option]:
        return [option for option in self.options if name_of(option[0]) in names]

    def without(self, names: Collection[str]) -> list[Option]:
        return [option for option in self.options if name_of(option[0]) not in names]

    def heading(self, *instructions: str, notes: Sequence[str]) -> list[str]:
        """The comments at the top of a file."""
        lacks = ["Not expressed here:", *(f"- {note}" for note in notes)] if notes else ["Nothing is left out."]
        lines = [*self.about, *instructions, *lacks]
        return [f"# {printable(line)}" for line in lines]


def argv_of(session: Session) -> tuple[str, ...]:
    if session.argv is None:
        raise InputError(f"Session {session.id} has no working command yet. Resume it first.")
    return session.argv


def warnings_of(session: Session) -> tuple[str, ...]:
    """The set-up's count too, since a session may have no result, or one that was saved without them."""
    of_result = session.result.warnings if session.result else ()
    return tuple(dict.fromkeys([*of_result, *session.setup.warnings]))


def take_apart(session: Session) -> Tuned:
    argv, setup, chosen = argv_of(session), session.setup, session.result or session.best
    assert chosen
    ran = [trial for trial in session.trials if trial.config == chosen.config and trial.speeds]
    readings = sorted((each for trial in ran for each in trial.least_free_mib.items()), reverse=True)  # the least wins
    config = replace(ran[-1].effective if ran else Config(), **chosen.config.settings())  # type: ignore[arg-type]
    count, headline = len(setup.engine.dialect.start), session.result.headline if session.result else UNCONFIRMED
    options = tuple(parse(argv[count:], setup.engine.dialect.flags))
    return Tuned(setup, argv[:count], options, config, headline, dict(readings), warnings_of(session))


def flags_of(options: Iterable[Option]) -> str:
    return ", ".join(dict.fromkeys(option[0] for option in options))


def refuse(words: Iterable[str], pattern: str, reason: str) -> None:
    """Also refuses line breaks, other control characters and bytes that are not UTF-8."""
    for word in words:
        if found := re.search(rf"{pattern}|[\x00-\x1f\x7f-\x9f\u2028\u2029\ufeff\ufffe\uffff\ud800-\udfff]", word):
            raise InputError(
                f"{word[-120:]!r} holds {found[0]!r}, which {reason}. "
                "Rename the file or change the value, and tune again; or export a script."
            )

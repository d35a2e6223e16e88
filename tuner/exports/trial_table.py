"""A session's trials as CSV."""

import csv
import io
import re
import unicodedata

from tuner.core.knobs import KNOBS
from tuner.records.trials import Trial
from tuner.sessions.session import Session

_COLUMNS = (
    "trial", "role", "yours", "chosen", "outcome", *KNOBS, "probe_pp", "probe_tg", "request_pp", "request_tg",
    "request_s", "request_basis", "depth", "load_s", "started_s", "ended_s", "least_free_vram_mib", "peak_ram_mib",
    "model", "why", "detail",
)  # fmt: skip


def write(session: Session) -> str:
    table = io.StringIO()
    # All text is quoted, for spreadsheets that would also split at a semicolon.
    writer = csv.writer(table, lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writerow(_COLUMNS)
    writer.writerows(map(_cell, _row(session, trial)) for trial in session.trials)
    return table.getvalue().removesuffix("\n")


def _row(session: Session, trial: Trial) -> list[object]:
    speeds, chosen = trial.speeds, session.result or session.best
    return [
        *(trial.number, trial.role, int(trial.yours), int(bool(chosen and chosen.config == trial.config))),
        *(trial.outcome, *map(trial.effective.settings().get, KNOBS), trial.pp, trial.tg),
        *((speeds.pp, speeds.tg, speeds.seconds, speeds.basis) if speeds else [None] * 4),
        *(trial.depth, trial.load_seconds, trial.started, trial.ended),
        *(min(trial.least_free_mib.values(), default=None), trial.peak_ram_mib),
        *(session.setup.model.name, trial.why, trial.detail),
    ]


def _cell(value: object) -> object:
    if isinstance(value, float):
        return round(value, 3)
    if isinstance(value, str):
        text = re.sub(r"[\x00-\x1f\x7f-\x9f]", " ", value)
        # An apostrophe keeps it from being taken for a formula, or a split such as 3/1 for a date.
        is_computed = re.match(r"\s*[=+@-]|[0-9.]+[,/][0-9.,/]+$", unicodedata.normalize("NFKC", text))
        return f"'{text}" if is_computed else text
    return value

"""A session's trials as CSV."""

import csv
import io
import re
import unicodedata

from tuner.core.knobs import FIRST_KNOBS, KNOBS
from tuner.records.trials import Trial
from tuner.sessions.session import Session

# Scripts may count on this order, so later knobs get their columns after the last of these.
_COLUMNS = (
    "trial", "role", "yours", "chosen", "outcome", *FIRST_KNOBS, "probe_pp", "probe_tg", "request_pp", "request_tg",
    "request_s", "request_basis", "depth", "load_s", "started_s", "ended_s", "least_free_vram_mib", "peak_ram_mib",
    "model", "why", "detail",
)  # fmt: skip
_CONTROL_CHARACTER = re.compile(r"[\x00-\x1f\x7f-\x9f]")
# A spreadsheet would take the first kind for a formula, and a split such as 3/1 for a date.
_FORMULA_OR_DATE = re.compile(r"\s*[=+@-]|[0-9.]+[,/][0-9.,/]+$")


def write(session: Session) -> str:
    """Returns a header line, and a line for each trial."""
    later_knobs = [name for name in KNOBS if name in session.setup.knobs and name not in FIRST_KNOBS]
    table = io.StringIO()
    # All text is quoted, for spreadsheets that would also split at a semicolon.
    writer = csv.DictWriter(table, [*_COLUMNS, *later_knobs], lineterminator="\n", quoting=csv.QUOTE_NONNUMERIC)
    writer.writeheader()
    for trial in session.trials:
        writer.writerow({column: _cell(value) for column, value in _row(session, trial).items()})
    return table.getvalue().removesuffix("\n")


def _row(session: Session, trial: Trial) -> dict[str, object]:
    """Returns the trial's values by column. A column that is missing stays empty."""
    row: dict[str, object] = {
        "trial": trial.number,
        "role": trial.role,
        "yours": int(trial.yours),
        "chosen": int(trial.config == session.config),
        "outcome": trial.outcome,
        **trial.effective.settings(),
        "probe_pp": trial.pp,
        "probe_tg": trial.tg,
        "depth": trial.depth,
        "load_s": trial.load_seconds,
        "started_s": trial.started,
        "ended_s": trial.ended,
        "least_free_vram_mib": min(trial.least_free_mib.values(), default=None),
        "peak_ram_mib": trial.peak_ram_mib,
        "model": session.setup.model.name,
        "why": trial.why,
        "detail": trial.detail,
    }
    if trial.speeds:
        row["request_pp"] = trial.speeds.pp
        row["request_tg"] = trial.speeds.tg
        row["request_s"] = trial.speeds.seconds
        row["request_basis"] = trial.speeds.basis
    return row


def _cell(value: object) -> object:
    if isinstance(value, float):
        return round(value, 3)
    if not isinstance(value, str):
        return value
    text = _CONTROL_CHARACTER.sub(" ", value)
    if _FORMULA_OR_DATE.match(unicodedata.normalize("NFKC", text)):
        return f"'{text}"  # the apostrophe makes a spreadsheet keep it as text
    return text

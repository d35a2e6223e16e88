"""The last step: what was found, how sure it is, and the command."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from tuner.core.units import duration_text, size_text
from tuner.exports.tuned import warnings_of
from tuner.records.trials import Result
from tuner.sessions.session import Session
from tuner.tuning.attribution_records import Attribution
from widgets.common.layout import STRETCH, Card, Facts, Messages, Paragraph, button, column, row, scrolling
from widgets.common.wording import gain_over_yours_text, gain_text, proof_text
from widgets.pages.result_export import CommandCard
from widgets.plots.comparison import Comparison
from widgets.tables.flags import FlagTable

_UNFINISHED = "The best so far of an unfinished run"
_UNCONFIRMED = "Until the run reaches its end, this is neither confirmed against the defaults nor proved."


class ResultPage(QWidget):
    measure_on_requested = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.headline, self._workload, self._warnings = Paragraph(role="headline"), Paragraph(role="muted"), Messages()
        self._comparison, self._facts, self._notes = Comparison(columns=3), Facts(), Messages()
        self._flags, self.command = FlagTable(), CommandCard()
        self.measure_on = button("Measure on", "primary")
        self.measure_on.setToolTip("Resumes this session. Everything that it has measured is kept.")
        self.measure_on.clicked.connect(self.measure_on_requested)
        self._session: Session | None = None
        self._found: tuple[str, Result | None] | None = None
        self._attribution: Attribution | None = None
        evidence, flags = Card("Evidence", self._facts, STRETCH), Card("", self._flags, STRETCH)
        findings = column(
            row(column(self.headline, self._workload, gap=2), self.measure_on, gap=16, stretches=(1, 0)),
            self._warnings,
            Card("Before and after", self._comparison),
            row(flags, evidence, gap=10, stretches=(5, 3)),
            self._notes,
            STRETCH,
            gap=10,
        )
        self.setLayout(column(scrolling(findings), self.command, gap=10, stretches=(1,)))

    def show_session(self, session: Session) -> None:
        """For a session that has a result or a best so far. Another result drops the attribution."""
        result = session.result
        if (session.id, result) != self._found:
            self._found, self._attribution = (session.id, result), None
        self._session = session
        self.headline.set_message(result.headline if result else _UNFINISHED)
        self.measure_on.setVisible(result is not None and not result.complete)
        warnings = (session.reason, *warnings_of(session), "" if result else _UNCONFIRMED)
        self._warnings.show_messages((warning, "warning") for warning in warnings if warning)
        self._notes.show_messages((note, "small") for note in (result.notes if result else ()))
        self._workload.set_message(f"For {session.setup.workload.describe()}.")
        self._facts.show_facts(_evidence(session))
        self.command.show_session(session)
        self.show_attribution(self._attribution)

    def show_attribution(self, attribution: Attribution | None) -> None:
        """Of the result that is shown."""
        self._attribution = attribution
        if self._session and (result := self._session.result):
            is_yours = _is_yours(self._session, result)
            name, yours = ("Yours", None) if is_yours else ("Tuned", result.yours)
            self._comparison.compare(name, result.best, result.baseline, True, attribution, yours)
            self._flags.show_flags(result.config, None if is_yours else attribution)
        elif self._session and (so_far := self._session.best):
            self._comparison.compare("Best", so_far.speeds, so_far.baseline, each_request=True)
            self._flags.show_flags(so_far.config, None)


def _is_yours(session: Session, result: Result) -> bool:
    return any(trial.yours and trial.config == result.config for trial in session.trials)


def _evidence(session: Session) -> dict[str, str]:
    facts, result = {}, session.result
    if result:
        facts = {"Gain": gain_text(result)}
        if session.setup.yours and not _is_yours(session, result):
            facts = {"Over yours": gain_over_yours_text(result), "Over defaults": gain_text(result)}
        facts["Proved to"] = proof_text(result, session.setup.workload.ctx)
        if result.free_vram_mib:
            free = (f"{size_text(mib)} on {device}" for device, mib in result.free_vram_mib.items())
            facts["VRAM left"] = f"{', '.join(free)}, at the peak"
    engine = session.setup.engine
    facts["Engine"] = f"{'llama-server' if engine.kind == 'server' else 'Embedded llama.cpp'} ({engine.version})"
    facts["Trials"] = f"{len(session.trials)} in {duration_text(session.at)}"
    return facts

"""The Result page: what was found, how sure that is, and the command."""

from PySide6.QtWidgets import QWidget

from tuner.core.units import duration_text, size_text
from tuner.exports.tuned import warnings_of
from tuner.records.trials import Result
from tuner.sessions.session import Session
from tuner.tuning.attribution_records import Attribution
from widgets.common.controls import button
from widgets.common.layout import STRETCH, column, row, scrolling
from widgets.common.text import Card, Facts, Messages, Paragraph, plain_tip
from widgets.common.wording import gain_over_yours_text, gain_text, proof_text
from widgets.pages.result_export import CommandCard
from widgets.plots.comparison import Comparison
from widgets.tables.flags import FlagTable

_UNFINISHED = "The best so far of an unfinished run"
_UNCONFIRMED = "Until the run reaches its end, this is neither confirmed against the defaults nor proved."
_MEASURE_ON_TIP = "Resumes this session. Everything that it has measured is kept."


class ResultPage(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._session: Session | None = None
        self._attribution: Attribution | None = None
        self._attributed: tuple[str, Result | None] | None = None  # The attribution is of this session and result.
        self.headline = Paragraph(role="headline")
        self._workload = Paragraph(role="muted")
        self.measure_on = button("Measure on", "primary")
        self._warnings = Messages()
        self._comparison = Comparison(columns=3, each_request=True)
        self._flags = FlagTable()
        self.delay = Paragraph(role="small")  # It says why the flags' effects are not worked out yet.
        self._evidence = Facts()
        self._notes = Messages()
        self.command = CommandCard()

        heading = row(column(self.headline, self._workload, gap=2), self.measure_on, gap=16, stretches=(1, 0))
        flags = Card("", self._flags, self.delay, STRETCH)
        evidence = Card("Evidence", self._evidence, STRETCH)
        findings = column(
            heading,
            self._warnings,
            Card("Before and after", self._comparison),
            row(flags, evidence, gap=10, stretches=(5, 3)),
            self._notes,
            STRETCH,
            gap=10,
        )
        self.setLayout(column(scrolling(findings), self.command, gap=10, stretches=(1,)))

    def show_session(self, session: Session) -> None:
        """Show a session that has a result or a best so far. Another result drops the attribution."""
        result = session.result
        if (session.id, result) != self._attributed:
            self._attributed = (session.id, result)
            self._attribution = None
        self._session = session
        self.headline.set_message(result.headline if result else _UNFINISHED)
        self._workload.set_message(f"For {session.setup.workload.describe()}.")
        self.measure_on.setVisible(result is not None and not result.complete)
        warnings = [session.reason, *warnings_of(session)]
        if not result:
            warnings.append(_UNCONFIRMED)
        self._warnings.show_messages((warning, "warning") for warning in warnings if warning)
        notes = result.notes if result else ()
        self._notes.show_messages((note, "small") for note in notes)
        self._evidence.show_facts(_evidence(session))
        self.command.show_session(session)
        self.show_attribution(self._attribution)

    def show_attribution(self, attribution: Attribution | None) -> None:
        """Show the speeds and the flags, with the intervals and effects of `attribution` if there is one."""
        self._attribution = attribution
        self.delay.set_message("")
        session = self._session
        if session is None:
            return
        result = session.result
        if result and _is_users_command(session, result):
            self._comparison.show_speeds("Yours", result.best, result.baseline, attribution)
            self._flags.show_flags(result.config, None)
        elif result:
            self._comparison.show_speeds("Tuned", result.best, result.baseline, attribution, result.yours)
            self._flags.show_flags(result.config, attribution)
        elif session.best:
            self._comparison.show_speeds("Best", session.best.speeds, session.best.baseline)
            self._flags.show_flags(session.best.config, None)

    def show_obstacle_to_measuring(self, reason: str) -> None:
        """Disable Measure on, and give the reason in its tooltip. An empty reason enables it."""
        self.measure_on.setEnabled(not reason)
        self.measure_on.setToolTip(plain_tip(reason or _MEASURE_ON_TIP))


def _is_users_command(session: Session, result: Result) -> bool:
    return any(trial.yours and trial.config == result.config for trial in session.trials)


def _evidence(session: Session) -> dict[str, str]:
    facts = {}
    result = session.result
    if result:
        if session.setup.yours and not _is_users_command(session, result):
            facts["Over yours"] = gain_over_yours_text(result)
            facts["Over defaults"] = gain_text(result)
        else:
            facts["Gain"] = gain_text(result)
        facts["Proved to"] = proof_text(result, session.setup.workload.ctx)
        if result.free_vram_mib:
            free = [f"{size_text(mib)} on {device}" for device, mib in result.free_vram_mib.items()]
            facts["VRAM left"] = f"{', '.join(free)}, at the peak"
    engine = session.setup.engine
    engine_name = "llama-server" if engine.kind == "server" else "Embedded llama.cpp"
    facts["Engine"] = f"{engine_name} ({engine.version})"
    facts["Trials"] = f"{len(session.trials)} in {duration_text(session.at)}"
    return facts

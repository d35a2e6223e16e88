"""The Result page: what was found and what to know about it, the details in a fold, and the command."""

from PySide6.QtWidgets import QWidget

from tuner.exports.tuned import warnings_of
from tuner.records.trials import Result, Speeds, Trial
from tuner.sessions.session import Session
from tuner.tuning.attribution_records import Attribution
from widgets.common.controls import Fold, button
from widgets.common.layout import STRETCH, column, row, scrolling
from widgets.common.text import Card, Facts, Messages, Paragraph, plain_tip
from widgets.pages import result_summary as summary
from widgets.pages.result_export import CommandCard
from widgets.plots.comparison import Comparison
from widgets.tables.flags import FlagTable

_UNFINISHED = "The best so far of an unfinished run"
_UNCONFIRMED = "The run did not reach its end, so this command may not be faster, or hold a full context."
_MEASURE_ON_TIP = "Resumes this session. Everything that it has measured is kept."
_FREELY_TIP = "Goes to Set up with this model and context but without your command, so that tuning places every weight."


class ResultPage(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._session: Session | None = None
        self._attribution: Attribution | None = None
        self._attributed: tuple[str, Result | None] | None = None  # The attribution is of this session and result.
        self.headline = Paragraph(role="headline")
        self.reasons = Paragraph()
        self.measure_on = button("Measure on", "primary")
        self.tune_again_button = button("Tune again…")
        self.tune_freely_button = button("Tune without your -ot…")
        self.tune_freely_button.setToolTip(plain_tip(_FREELY_TIP))
        self._warnings = Messages()
        self._comparison = Comparison(columns=3)
        self._takeaways = Facts()
        self._changes = FlagTable()
        self.delay = Paragraph(role="small")  # It says why the flags' effects are not worked out yet.
        self._all_speeds = Comparison(columns=3, each_request=True)
        self._changes_from_defaults = FlagTable()
        self._evidence = Facts()
        self._notes = Messages()
        self.details = Fold("Details", self._evidence, self._all_speeds, self._changes_from_defaults, self._notes)
        self.details.toggle.toggled.connect(self._show_details)
        self.command = CommandCard()

        buttons = self.measure_on, self.tune_freely_button, self.tune_again_button
        findings = column(
            row(self.headline, *buttons, gap=8, stretches=(1,)),
            self.reasons,
            self._warnings,
            Card("", self._comparison, self._takeaways),
            Card("", self._changes, self.delay),
            self.details,
            STRETCH,
            gap=8,
        )
        self.setLayout(column(scrolling(findings), self.command, gap=8, stretches=(1,)))

    def show_session(self, session: Session) -> None:
        """Show a session that has a result or a best so far. Another result drops the attribution."""
        result = session.result
        if (session.id, result) != self._attributed:
            self._attributed = (session.id, result)
            self._attribution = None
        self._session = session
        if result:
            self.headline.set_message(summary.short_headline(session, result))
            self.reasons.set_message(
                "" if summary.is_plain_gain(result) else result.headline.removeprefix("Inconclusive. ")
            )
            self._takeaways.show_facts(summary.takeaways(session, result))
        else:
            self.headline.set_message(_UNFINISHED)
            self.reasons.set_message(_UNCONFIRMED)
            self._takeaways.show_facts({})
        self.measure_on.setVisible(result is not None and not result.complete)
        setup = session.setup
        self.tune_freely_button.setVisible(bool(setup.yours and setup.fixed.overrides) and not session.imported)
        warnings = [session.reason, *warnings_of(session)]
        self._warnings.show_messages((warning, "warning") for warning in warnings if warning)
        self.command.show_session(session)
        self.show_attribution(self._attribution)

    def show_attribution(self, attribution: Attribution | None) -> None:
        """Show the speeds and the flags, with the intervals and effects of `attribution` if there is one."""
        self._attribution = attribution
        self.delay.set_message("")
        session = self._session
        if session is None:
            return
        if session.result:
            self._show_result(session, session.result)
        elif session.best:
            self._comparison.show_speeds("Best", session.best.speeds, session.best.baseline)
            self._changes.show_flags(session.best.config)
        self._show_details()

    def _show_result(self, session: Session, result: Result) -> None:
        name, yours = _name_and_rival(session, result)
        self._comparison.show_speeds(name, result.best, result.baseline, yours=yours)
        if own_run := _run_of_beaten_command(session, result):
            effects = self._attribution.effects_over_yours if self._attribution else ()
            self._changes.show_changes("Changes from your command", own_run.effective, result.config, effects)
        else:
            self._show_changes_from_defaults(self._changes, session, result)

    def _show_details(self) -> None:
        """Fill the fold, but only while it is open: it has more labels than all the rest of the page."""
        session = self._session
        if session is None or not self.details.toggle.isChecked():
            return
        result = session.result
        notes = summary.run_warnings(session)
        self._all_speeds.setVisible(result is not None)
        self._changes_from_defaults.hide()
        if result:
            notes += [note for note in result.notes if note not in result.speculation_notes]
            name, yours = _name_and_rival(session, result)
            self._all_speeds.show_speeds(name, result.best, result.baseline, self._attribution, yours)
            if _run_of_beaten_command(session, result):
                self._show_changes_from_defaults(self._changes_from_defaults, session, result)
                self._changes_from_defaults.show()
        self._notes.show_messages((note, "small") for note in notes)
        self._evidence.show_facts(summary.evidence(session))

    def _show_changes_from_defaults(self, table: FlagTable, session: Session, result: Result) -> None:
        attribution = self._attribution
        if attribution and attribution.effects and not summary.is_own_command(session, result):
            table.show_changes("Changes from the defaults", attribution.defaults, result.config, attribution.effects)
        else:
            table.show_flags(result.config, summary.is_defaults(session, result))

    def show_obstacle_to_measuring(self, reason: str) -> None:
        """Disable Measure on, and give the reason in its tooltip. An empty reason enables it."""
        self.measure_on.setEnabled(not reason)
        self.measure_on.setToolTip(plain_tip(reason or _MEASURE_ON_TIP))


def _name_and_rival(session: Session, result: Result) -> tuple[str, Speeds | None]:
    """Return what to call the result's bars, and the speeds of the user's command if that is another one."""
    return ("Yours", None) if summary.is_own_command(session, result) else ("Tuned", result.yours)


def _run_of_beaten_command(session: Session, result: Result) -> Trial | None:
    """Return the last good run of the user's command, unless that command is the result."""
    return None if summary.is_own_command(session, result) else summary.run_of_own_command(session)

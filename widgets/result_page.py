"""The last step: what was found, how sure it is, and the command."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QGridLayout, QWidget

from tuner.commands.knobs import KNOBS, Config
from tuner.sessions.session import Session
from tuner.units import duration_text, size_text
from widgets.command_card import CommandCard
from widgets.comparison import Comparison
from widgets.parts import STRETCH, Card, Facts, Label, Messages, Paragraph, clear, column, row, scrolling
from widgets.wording import gain_text, proof_text

_UNFINISHED = "The best so far of an unfinished run"
_UNCONFIRMED = "Until the run reaches its end, this is neither confirmed against the defaults nor proved."


class ResultPage(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.headline, self._workload, self._warnings = Paragraph(role="headline"), Paragraph(role="muted"), Messages()
        self._comparison, self._facts, self._notes = Comparison(columns=3), Facts(), Messages()
        self._flags = QGridLayout()
        self._flags.setHorizontalSpacing(14)
        self._flags.setVerticalSpacing(5)
        self._flags.setColumnStretch(1, 1)
        self.command = CommandCard()
        evidence, flags = Card("Evidence", self._facts, self._notes, STRETCH), Card("Flags", self._flags, STRETCH)
        findings = column(
            column(self.headline, self._workload, gap=2),
            self._warnings,
            Card("Before and after", self._comparison),
            row(evidence, flags, gap=10, stretches=(4, 5)),
            STRETCH,
            gap=10,
        )
        self.setLayout(column(scrolling(findings), self.command, gap=10, stretches=(1,)))

    def show_session(self, session: Session) -> None:
        """For a session that has a result or a best so far."""
        result, so_far = session.result, session.best
        if result:
            self.headline.say(result.headline)
            self._comparison.compare("Tuned", result.best, result.baseline, each_request=True)
            self._show_flags(result.config)
        elif so_far:
            self.headline.say(_UNFINISHED)
            self._comparison.compare("Best", so_far.speeds, so_far.baseline, each_request=True)
            self._show_flags(so_far.config)
        warnings = result.warnings if result else (session.reason, _UNCONFIRMED)
        self._warnings.show_messages((warning, "warning") for warning in warnings if warning)
        self._notes.show_messages((note, "muted") for note in (result.notes if result else ()))
        self._workload.say(f"For {session.setup.workload.describe()}.")
        self._facts.show_facts(_evidence(session))
        self.command.show_session(session)

    def _show_flags(self, config: Config) -> None:
        clear(self._flags)
        for index, (name, value) in enumerate(config.settings().items()):
            knob = KNOBS[name]
            self._flags.addWidget(Label(f"{knob.flags[0]} {value}", "strong"), index, 0, Qt.AlignmentFlag.AlignTop)
            self._flags.addWidget(Paragraph(knob.explanation, "muted"), index, 1)
        if not config.settings():
            self._flags.addWidget(Paragraph("None: the command leaves every choice to llama-server.", "muted"), 0, 1)


def _evidence(session: Session) -> dict[str, str]:
    facts, result = {}, session.result
    if result:
        facts = {"Gain": gain_text(result), "Proved to": proof_text(result, session.setup.workload.ctx)}
        if result.free_vram_mib:
            free = (f"{size_text(mib)} on {device}" for device, mib in result.free_vram_mib.items())
            facts["VRAM left"] = f"{', '.join(free)}, at the peak"
    engine = session.setup.engine
    facts["Engine"] = f"{'llama-server' if engine.kind == 'server' else 'Embedded llama.cpp'} ({engine.version})"
    facts["Trials"] = f"{len(session.trials)} in {duration_text(session.at)}"
    return facts

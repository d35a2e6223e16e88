"""Two sessions side by side. They were not measured in turns, so no gain of one over the other is claimed."""

from collections.abc import Sequence

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QDialog, QWidget

from tuner.core.knobs import KNOBS, Config
from tuner.sessions.session import Session
from tuner.sessions.store import SessionEntry
from widgets.common.controls import close_button, combo_box
from widgets.common.layout import STRETCH, clear_layout, column, dialog_layout, grid_layout, row, scrolling
from widgets.common.text import Card, Label, Line, Paragraph
from widgets.common.wording import (
    ESTIMATE_LEGEND,
    GENERATION_SPEED,
    PROMPT_SPEED,
    date_text,
    gain_text,
    proof_text,
    speeds_figure,
)

_CAVEAT = "Bold rows differ. The two were measured at different times, so a few percent may be noise."
_NAME_WIDTH = 170


class SessionComparison(QDialog):
    other_chosen = Signal(str)

    def __init__(self, parent: QWidget, session: Session, others: Sequence[SessionEntry]) -> None:
        super().__init__(parent)
        self.setWindowTitle("Compare sessions")
        self._session = session
        self.error = Paragraph(role="error")
        self.other = combo_box("Compare with", {each.id: f"{each.name} · {date_text(each.created)}" for each in others})
        self.other.currentIndexChanged.connect(lambda: self.other_chosen.emit(self.other.currentData()))
        facts = QWidget()
        self._grid = grid_layout(facts, across=14, down=5)
        self._grid.setColumnMinimumWidth(0, _NAME_WIDTH)
        self._grid.setColumnStretch(1, 1)
        self._grid.setColumnStretch(2, 1)

        heading = row(Line(session.name, "title"), self.other, stretches=(1, 1))
        heading.setContentsMargins(_NAME_WIDTH + 28, 0, 14, 0)  # This puts each name above its column.
        table = scrolling(column(Card("", facts), STRETCH))
        foot = row(Paragraph(f"{_CAVEAT} {ESTIMATE_LEGEND}.", "small"), close_button(self), stretches=(1,))
        self.setLayout(dialog_layout(heading, self.error, table, foot))
        self.resize(920, 620)

    def show_other(self, other: Session) -> None:
        self.show_error("")
        right_facts = _facts(other)
        for line, (name, left) in enumerate(_facts(self._session).items()):
            right = right_facts[name]
            if not left and not right:
                continue
            role = "" if left == right else "strong"
            self._grid.addWidget(Label(name, "muted"), line, 0, Qt.AlignmentFlag.AlignTop)
            self._grid.addWidget(Paragraph(left or "–", role), line, 1)
            self._grid.addWidget(Paragraph(right or "–", role), line, 2)

    def show_error(self, message: str) -> None:
        clear_layout(self._grid)
        self.error.set_message(message)


def _facts(session: Session) -> dict[str, str]:
    """Return the same names for every session, with an empty value for what this one lacks."""
    setup = session.setup
    result = session.result
    speeds = None
    config = Config()
    if result:
        speeds = result.best
        config = result.config
    elif session.best:
        speeds = session.best.speeds
        config = session.best.config
    return {
        "Typical request": speeds_figure(speeds.seconds, speeds, " s") if speeds else "",
        PROMPT_SPEED: speeds_figure(speeds.pp, speeds) if speeds else "",
        GENERATION_SPEED: speeds_figure(speeds.tg, speeds) if speeds else "",
        "Gain over its defaults": gain_text(result) if result else "",
        "Proved to": proof_text(result, setup.workload.ctx) if result else "",
        **{knob.label: str(config.settings().get(name, "")) for name, knob in KNOBS.items()},
        "Model": f"{setup.model.name}, {setup.model.facts()['Size']}",
        "Use": setup.workload.describe(),
        "GPU": ", ".join(device.description for device in setup.engine.devices),
        "Driver": setup.machine.driver or "",
        "CPU": setup.machine.cpu.describe(),
        "llama.cpp": f"{setup.engine.kind}, {setup.engine.version}",
        "Status": f"{session.status}, {len(session.trials)} trials",
    }

"""Two sessions side by side. They were not measured in turns, so no gain of one over the other is claimed."""

from collections.abc import Sequence

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QDialog, QGridLayout, QWidget

from tuner.core.knobs import KNOBS
from tuner.sessions.session import Session
from tuner.sessions.store import SessionEntry
from widgets.common.layout import (
    STRETCH,
    Card,
    Label,
    Line,
    Paragraph,
    choice,
    clear,
    closer,
    column,
    dialog_layout,
    row,
    scrolling,
)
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
        self._session, self.error = session, Paragraph(role="error")
        self.other = choice("Compare with", {each.id: f"{each.name} · {date_text(each.created)}" for each in others})
        self.other.currentIndexChanged.connect(lambda: self.other_chosen.emit(self.other.currentData()))
        self._grid = QGridLayout()
        self._grid.setVerticalSpacing(5)
        self._grid.setHorizontalSpacing(14)
        self._grid.setColumnMinimumWidth(0, _NAME_WIDTH)
        for side in (1, 2):
            self._grid.setColumnStretch(side, 1)
        heading = row(Line(session.name, "title"), self.other, stretches=(1, 1))
        heading.setContentsMargins(_NAME_WIDTH + 28, 0, 14, 0)
        table = scrolling(column(Card("", self._grid), STRETCH))
        foot = row(Paragraph(f"{_CAVEAT} {ESTIMATE_LEGEND}.", "small"), closer(self), stretches=(1,))
        self.setLayout(dialog_layout(heading, self.error, table, foot))
        self.resize(920, 620)

    def show_other(self, other: Session) -> None:
        self.error.set_message("")
        clear(self._grid)
        sides = _facts(self._session), _facts(other)
        for line, name in enumerate(sides[0]):
            values = [side[name] for side in sides]
            if any(values):
                self._grid.addWidget(Label(name, "muted"), line, 0, Qt.AlignmentFlag.AlignTop)
                for side, value in enumerate(values, 1):
                    self._grid.addWidget(Paragraph(value or "–", "strong" if len(set(values)) > 1 else ""), line, side)

    def show_problem(self, message: str) -> None:
        clear(self._grid)
        self.error.set_message(message)


def _facts(session: Session) -> dict[str, str]:
    """The same names for every session; what it lacks is empty."""
    setup, result, so_far = session.setup, session.result, session.best
    speeds = result.best if result else so_far.speeds if so_far else None
    chosen = result or so_far
    settings = chosen.config.settings() if chosen else {}
    return {
        "Typical request": speeds_figure(speeds.seconds, speeds, " s") if speeds else "",
        PROMPT_SPEED: speeds_figure(speeds.pp, speeds) if speeds else "",
        GENERATION_SPEED: speeds_figure(speeds.tg, speeds) if speeds else "",
        "Gain over its defaults": gain_text(result) if result else "",
        "Proved to": proof_text(result, setup.workload.ctx) if result else "",
        **{knob.label: str(settings.get(name, "")) for name, knob in KNOBS.items()},
        "Model": f"{setup.model.name}, {setup.model.facts()['Size']}",
        "Use": setup.workload.describe(),
        "GPU": ", ".join(device.description for device in setup.engine.devices),
        "Driver": setup.machine.driver or "",
        "CPU": setup.machine.cpu.describe(),
        "llama.cpp": f"{setup.engine.kind}, {setup.engine.version}",
        "Status": f"{session.status}, {len(session.trials)} trials",
    }

"""The trials that failed, in a lane of their own on the graphs' time axis."""

from collections.abc import Sequence

from PySide6.QtCore import QRectF, Qt, Signal
from PySide6.QtGui import QColor, QMouseEvent, QPainter, QPaintEvent
from PySide6.QtWidgets import QWidget

from tuner.records.trials import OUTCOME_TEXT, Trial
from widgets.common.layout import STRETCH, Label, row
from widgets.common.theme import current_theme
from widgets.plots.strip import PLOT_LEFT

_LEAST_WIDTH = 12  # a trial that fails at once must still be seen and hit


class FailureLane(QWidget):
    trial_clicked = Signal(Trial)

    def __init__(self) -> None:
        super().__init__()
        self._failed: Sequence[Trial] = ()
        self._seconds = 1.0
        self._count = Label("none", "muted")
        self.setLayout(row(Label("Failed trials", "strong"), self._count, STRETCH, gap=8))
        self.setFixedHeight(20)

    def show_failures(self, failed: Sequence[Trial], seconds: float) -> None:
        if (len(failed), seconds) != (len(self._failed), self._seconds):
            self.update()
        self._failed, self._seconds = failed, seconds
        self._count.setText(str(len(failed) or "none"))

    def box_of(self, trial: Trial) -> QRectF:
        scale = (self.width() - PLOT_LEFT) / self._seconds
        width = max(_LEAST_WIDTH, (trial.ended - trial.started) * scale)
        return QRectF(min(PLOT_LEFT + trial.started * scale, self.width() - width), 2, width, self.height() - 4)

    def mousePressEvent(self, event: QMouseEvent) -> None:
        if hit := next((trial for trial in self._failed if self.box_of(trial).contains(event.position())), None):
            self.trial_clicked.emit(hit)

    def paintEvent(self, event: QPaintEvent) -> None:
        theme, painter = current_theme(), QPainter(self)
        font = painter.font()
        font.setPixelSize(11)
        painter.setFont(font)
        painter.fillRect(PLOT_LEFT, self.height() // 2, self.width(), 1, QColor(theme.border))
        painter.setPen(QColor(theme.error))
        for trial in self._failed:
            box, words = self.box_of(trial), f"× {OUTCOME_TEXT[trial.outcome]}"
            painter.fillRect(box, QColor(theme.error_fill))
            fits = painter.fontMetrics().horizontalAdvance(words) < box.width()
            painter.drawText(box, Qt.AlignmentFlag.AlignCenter, words if fits else "×")

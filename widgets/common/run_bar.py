"""The bar from which a page starts and stops its measurement."""

from collections.abc import Sequence

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from widgets.common.controls import button
from widgets.common.layout import LayoutItem, column, row
from widgets.common.text import Paragraph


class RunBar(QWidget):
    """Some fields, the Start and Stop buttons, and a line each for progress and for an error."""

    start_requested = Signal()
    stop_requested = Signal()
    busy_changed = Signal(bool)

    def __init__(self, start_title: str, *fields: LayoutItem, stretches: Sequence[int] = ()) -> None:
        super().__init__()
        self.start_button = button(start_title, "primary")
        self.stop_button = button("Stop")
        self.stop_button.hide()
        self.status = Paragraph(role="info")
        self.obstacle = Paragraph(role="muted")
        self.error = Paragraph(role="error")
        controls = row(*fields, self.stop_button, self.start_button, gap=8, stretches=stretches)
        self.setLayout(column(controls, self.status, self.obstacle, self.error, gap=8))
        self.start_button.clicked.connect(self.start_requested)
        self.stop_button.clicked.connect(self.stop_requested)

    def show_status(self, status: str) -> None:
        """Say what the measurement is doing. An empty status means that it has ended."""
        is_busy = bool(status)
        had_focus = self.start_button.hasFocus() or self.stop_button.hasFocus()
        self.status.set_message(status)
        self.stop_button.setVisible(is_busy)
        self._update_start_button()
        self.busy_changed.emit(is_busy)
        if had_focus and is_busy:
            self.stop_button.setFocus()
        elif had_focus:
            self.start_button.setFocus()

    def show_obstacle(self, reason: str) -> None:
        """Say why a measurement cannot start now. An empty reason allows it again."""
        self.obstacle.set_message(reason)
        self._update_start_button()

    def _update_start_button(self) -> None:
        self.start_button.setEnabled(not self.status.text() and not self.obstacle.text())

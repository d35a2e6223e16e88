"""What the pages that measure share."""

from collections.abc import Sequence

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QBoxLayout, QGridLayout, QWidget

from widgets.common.layout import Item, Label, Paragraph, button, clear, column, row


class TextTable(QWidget):
    def __init__(self, name: str) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setHorizontalSpacing(14)
        self._grid.setVerticalSpacing(3)

    def show_rows(self, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        clear(self._grid)
        for line, cells in enumerate((headings, *rows)):
            for place, cell in enumerate(cells):
                self._grid.addWidget(Label(cell, "" if line else "muted"), line, place)


class RunBar(QWidget):
    """Some fields, a button that starts a measurement and one that stops it, and news of how it goes."""

    start_requested = Signal()
    stop_requested = Signal()
    busy_changed = Signal(bool)

    def __init__(self, action: str, *fields: Item, stretches: Sequence[int] = ()) -> None:
        super().__init__()
        self.start_button, self.stop_button = button(action, "primary"), button("Stop")
        self.status, self.error = Paragraph(role="info"), Paragraph(role="error")
        controls = row(*fields, self.stop_button, self.start_button, gap=8, stretches=stretches)
        self.setLayout(column(controls, self.status, self.error, gap=8))
        self.start_button.clicked.connect(self.start_requested)
        self.stop_button.clicked.connect(self.stop_requested)
        self.stop_button.hide()

    def show_status(self, doing: str) -> None:
        """Empty while nothing runs."""
        had_focus = self.start_button.hasFocus() or self.stop_button.hasFocus()
        self.status.set_message(doing)
        self.stop_button.setVisible(bool(doing))
        self.start_button.setEnabled(not doing)
        self.busy_changed.emit(bool(doing))
        if had_focus:
            (self.stop_button if doing else self.start_button).setFocus()


def labelled(title: str, field: QWidget) -> QBoxLayout:
    return row(Label(title, "muted"), field, gap=4)

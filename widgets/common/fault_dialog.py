"""The dialog that shows an unexpected error, with the details that a bug report needs."""

from PySide6.QtCore import Signal
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QDialog, QWidget

from tuner.core.privacy import anonymous
from widgets.common.controls import button, close_button
from widgets.common.layout import STRETCH, dialog_layout, row
from widgets.common.text import Label, Paragraph, code_box

_MOST_LINES = 2000  # A fault in painting comes back with every frame.


class FaultDialog(QDialog):
    fault_arrived = Signal(str)  # Any thread may emit it.

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Unexpected error")
        self._advice = Paragraph()
        self.details = code_box("Details of the error")
        self.details.setMaximumBlockCount(_MOST_LINES)
        self.copy_button = button("Copy details", "primary")
        self.copy_button.clicked.connect(self._copy)
        title = Label("GGUF Tuner has a fault of its own", "title")
        buttons = row(STRETCH, close_button(self), self.copy_button)
        self.setLayout(dialog_layout(title, self._advice, self.details, buttons))
        self.resize(680, 420)

    def name_log(self, path: str) -> None:
        """Tell the user which log file has the details too."""
        self._advice.set_message(
            f"Finished trials are saved. Please report it with these details, which also go to {path}"
        )

    def show_fault(self, details: str) -> None:
        """Add the details without users' names, and show the dialog unless it has shown the same before."""
        details = anonymous(details)
        if details not in self.details.toPlainText():
            self.details.appendPlainText(details)
            self.show()

    def _copy(self) -> None:
        QGuiApplication.clipboard().setText(self.details.toPlainText())

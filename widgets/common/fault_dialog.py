"""Owning up to an unexpected error, with the details that a report needs."""

from PySide6.QtCore import Signal
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QDialog, QWidget

from tuner.core.privacy import anonymous
from widgets.common.layout import STRETCH, Label, Paragraph, button, closer, code_box, dialog_layout, row

_MOST_LINES = 2000  # a fault in painting comes back with every frame


class FaultDialog(QDialog):
    fault_arrived = Signal(str)  # may be emitted by any thread

    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self.setWindowTitle("Unexpected error")
        self._advice, self.details = Paragraph(), code_box("Details of the error")
        self.details.setMaximumBlockCount(_MOST_LINES)
        self.copy_button = button("Copy details", "primary")
        self.copy_button.clicked.connect(lambda: QGuiApplication.clipboard().setText(self.details.toPlainText()))
        title = Label("GGUF Tuner has a fault of its own", "title")
        self.setLayout(dialog_layout(title, self._advice, self.details, row(STRETCH, closer(self), self.copy_button)))
        self.resize(680, 420)

    def name_log(self, path: str) -> None:
        self._advice.set_message(
            f"Finished trials are saved. Please report it with these details, which also go to {path}"
        )

    def show_fault(self, details: str) -> None:
        details = anonymous(details)
        if details not in self.details.toPlainText():
            self.details.appendPlainText(details)
            self.show()

"""The card of the server that Run started: its address, its log, and the button that stops it."""

from typing import TYPE_CHECKING

from PySide6.QtCore import QUrl
from PySide6.QtGui import QDesktopServices, QGuiApplication, QTextCursor
from PySide6.QtWidgets import QPlainTextEdit, QWidget

from widgets.common.controls import button
from widgets.common.layout import column, row
from widgets.common.text import Card, Label, Line, Paragraph, code_box

if TYPE_CHECKING:  # Importing it would delay the window's start.
    from tuner.features.serve import Serving

_SHOWN_LINES = 4000


class ServerCard(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._shown_log = ""
        self.state = Label(role="strong")
        self.address = Paragraph()
        self.address.setWordWrap(False)
        self.address.setMinimumWidth(0)
        self.address.setAccessibleName("The server's address")
        self._session_name = Line(role="muted")
        self.copy_button = button("Copy address")
        self.copy_button.clicked.connect(lambda: QGuiApplication.clipboard().setText(self.address.text()))
        self._browse_button = button("Open in browser")
        self._browse_button.clicked.connect(lambda: QDesktopServices.openUrl(QUrl(self.address.text())))
        self.stop_button = button("Stop server")
        self.close_button = button("Close")
        self.close_button.clicked.connect(self.hide)
        self.notes = Paragraph(role="small")
        self.error = Paragraph(role="error")
        self.log = code_box("The server's log")
        self.log.setFixedHeight(84)
        self.log.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        self.log.setMaximumBlockCount(_SHOWN_LINES)

        buttons = row(self.copy_button, self._browse_button, self.stop_button, self.close_button, gap=8)
        heading = row(self.state, self.address, self._session_name, buttons, gap=8, stretches=(0, 0, 1))
        self.setLayout(column(Card("", heading, self.notes, self.error, self.log)))
        self.setContentsMargins(16, 0, 16, 12)
        self.hide()

    def show_start(self, session_name: str) -> None:
        self._session_name.set_message(session_name)
        self._show_state("Starting…", is_running=True)
        self._show_log("")
        self.show()

    def show_serving(self, serving: "Serving") -> None:
        self._show_state(
            "Serving at" if serving.is_ready else "Loading the model for", is_running=True, serving=serving
        )
        self._show_log(serving.log)

    def show_end(self, error_message: str) -> None:
        self._show_state("The server is not running" if error_message else "The server is stopped", is_running=False)
        self.error.set_message(error_message)
        self.log.setVisible(bool(self._shown_log))

    def _show_state(self, state: str, is_running: bool, serving: "Serving | None" = None) -> None:
        notes = list(serving.notes) if serving else []
        if serving and serving.has_key:
            notes.append("Requests need your key.")
        self.state.setText(state)
        self.address.set_message(serving.address if serving else "")
        self.notes.set_message(" ".join(notes))
        self.error.set_message("")
        self.log.show()
        for running_button in (self.copy_button, self._browse_button, self.stop_button):
            running_button.setVisible(is_running)
        self.copy_button.setEnabled(serving is not None)
        self._browse_button.setEnabled(serving is not None and serving.is_ready)
        self.close_button.setVisible(not is_running)

    def _show_log(self, log: str) -> None:
        """Show the log and follow its end, unless the user has scrolled away from that."""
        scroll_bar = self.log.verticalScrollBar()
        scrolled_to = scroll_bar.value()
        was_at_the_end = scrolled_to == scroll_bar.maximum()
        if log.startswith(self._shown_log):
            cursor = QTextCursor(self.log.document())
            cursor.movePosition(QTextCursor.MoveOperation.End)
            cursor.insertText(log.removeprefix(self._shown_log))
        else:
            self.log.setPlainText(log)
        self._shown_log = log
        scroll_bar.setValue(scroll_bar.maximum() if was_at_the_end else scrolled_to)

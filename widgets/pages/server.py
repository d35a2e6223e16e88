"""The server that Run started: its address, its log, and the way to stop it."""

from typing import TYPE_CHECKING

from PySide6.QtCore import QUrl, Signal
from PySide6.QtGui import QDesktopServices, QGuiApplication, QTextCursor
from PySide6.QtWidgets import QWidget

from widgets.common.layout import Card, Label, Line, Paragraph, button, code_box, column, row

if TYPE_CHECKING:  # it is slow to import
    from tuner.features.serve import Serving

_SHOWN_LINES = 4000


class ServerCard(QWidget):
    stop_requested = Signal()

    def __init__(self) -> None:
        super().__init__()
        state, address, name = Label(role="strong"), Paragraph(), Line(role="muted")
        copy, browse, stop, close = map(button, ("Copy address", "Open in browser", "Stop server", "Close"))
        notes, error, log = Paragraph(role="small"), Paragraph(role="error"), code_box("The server's log")
        heading = row(state, address, name, copy, browse, stop, close, gap=8, stretches=(0, 0, 1))
        self.setLayout(column(Card("", heading, notes, error, log)))
        self.setContentsMargins(16, 0, 16, 12)
        self.state, self.address, self._name, self.notes, self.error, self.log = state, address, name, notes, error, log
        self.copy_button, self._browse, self.stop_button, self.close_button = copy, browse, stop, close
        self._log = ""

        address.setWordWrap(False)
        address.setMinimumWidth(0)
        address.setAccessibleName("The server's address")
        log.setFixedHeight(84)
        log.setLineWrapMode(log.LineWrapMode.NoWrap)
        log.setMaximumBlockCount(_SHOWN_LINES)
        copy.clicked.connect(lambda: QGuiApplication.clipboard().setText(address.text()))
        browse.clicked.connect(lambda: QDesktopServices.openUrl(QUrl(address.text())))
        stop.clicked.connect(self.stop_requested)
        close.clicked.connect(self.hide)
        self.hide()

    def show_start(self, name: str) -> None:
        self._name.set_message(name)
        self._show_state("Starting…", is_running=True)
        self._show_log("")
        self.show()

    def show_serving(self, serving: "Serving") -> None:
        notes = [*serving.notes, *["Requests need your key."] * serving.has_key]
        self._show_state("Serving at" if serving.is_ready else "Loading the model for", True, serving, " ".join(notes))
        self._show_log(serving.log)

    def show_end(self, problem: str) -> None:
        self._show_state("The server is not running" if problem else "The server is stopped", is_running=False)
        self.error.set_message(problem)
        self.log.setVisible(bool(self._log))

    def _show_state(self, state: str, is_running: bool, serving: "Serving | None" = None, notes: str = "") -> None:
        self.state.setText(state)
        self.address.set_message(serving.address if serving else "")
        self.notes.set_message(notes)
        self.error.set_message("")
        self.log.show()
        for each in (self.copy_button, self._browse, self.stop_button):
            each.setVisible(is_running)
        self.copy_button.setEnabled(serving is not None)
        self._browse.setEnabled(bool(serving and serving.is_ready))
        self.close_button.setVisible(not is_running)

    def _show_log(self, log: str) -> None:
        """It follows the end, unless the reader has scrolled away."""
        bar = self.log.verticalScrollBar()
        place, is_following = bar.value(), bar.value() == bar.maximum()
        if log.startswith(self._log):
            end = QTextCursor(self.log.document())
            end.movePosition(QTextCursor.MoveOperation.End)
            end.insertText(log[len(self._log) :])
        else:
            self.log.setPlainText(log)
        self._log = log
        bar.setValue(bar.maximum() if is_following else place)

"""The command in the chosen shell's quoting, to copy or export."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QGuiApplication

from tuner.commands.export import Format, export_text
from tuner.commands.shells import native_shell
from tuner.errors import TunerError
from tuner.sessions.session import Session
from widgets.parts import Card, Line, Paragraph, button, code_box, row, tab_bar

FORMAT_TITLES: dict[Format, str] = {"bash": "bash", "powershell": "PowerShell", "cmd": "cmd", "json": "JSON"}


class CommandCard(Card):
    export_requested = Signal(str)  # a Format

    def __init__(self) -> None:
        formats, status, error = tab_bar(FORMAT_TITLES.values()), Line(role="muted"), Paragraph(role="error")
        copy, export, text = button("Copy"), button("Export config", "primary"), code_box("The command")
        super().__init__("", row(formats, status, copy, export, gap=8, stretches=(0, 1)), text, error)
        self.formats, self.status, self.error = formats, status, error
        self.copy_button, self.export_button, self.text = copy, export, text
        self._session: Session | None = None

        text.setFixedHeight(64)
        status.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        formats.setAccessibleName("Format")
        formats.setCurrentIndex(list(FORMAT_TITLES).index(native_shell()))
        export.setToolTip("Save a script that starts the server, or the JSON report")
        formats.currentChanged.connect(self._write)
        copy.clicked.connect(self._copy)
        export.clicked.connect(lambda: self.export_requested.emit(self._format()))

    def show_session(self, session: Session) -> None:
        self._session = session
        self._write()

    def show_outcome(self, status: str = "", error: str = "") -> None:
        self.status.say(status)
        self.error.say(error)

    def _format(self) -> Format:
        return list(FORMAT_TITLES)[self.formats.currentIndex()]

    def _write(self) -> None:
        text, problem = "", ""
        try:
            text = export_text(self._session, self._format()) if self._session else ""
        except TunerError as error:
            problem = str(error)
        self.text.setPlainText(text)
        self.copy_button.setEnabled(bool(text))
        self.show_outcome(error=problem)

    def _copy(self) -> None:
        # Not the text box's own text, in which Qt turns no-break spaces into spaces.
        if self._session:
            QGuiApplication.clipboard().setText(export_text(self._session, self._format()))
            self.show_outcome("Copied.")

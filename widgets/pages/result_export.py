"""The result in the chosen format, to copy, export or run."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtGui import QGuiApplication

from tuner.core.errors import TunerError
from tuner.exports.formats import FORMATS, Format, export_notes, export_text
from tuner.llamacpp.shells import SHELLS, native_shell
from tuner.sessions.session import Session
from widgets.common.layout import STRETCH, Card, Line, Paragraph, button, code_box, column, row, tab_bar

_LINE_HEIGHT, _FILE_HEIGHT = 66, 170
_RUN_TIP = "Starts the tuned llama-server for this machine only, and shows its address and log"


class CommandCard(Card):
    export_requested = Signal(str)  # a Format
    plots_requested = Signal()
    run_requested = Signal()

    def __init__(self) -> None:
        formats, status = tab_bar(kind.title for kind in FORMATS.values()), Line(role="muted")
        copy, export = button("Copy"), button("Export config", "primary")
        run, plots = button("Run"), button("Save plots")
        text, error = code_box("The export"), Paragraph(role="error")
        buttons = (column(*pair, STRETCH, gap=6) for pair in ((copy, run), (export, plots)))
        body = row(text, *buttons, gap=8, stretches=(1,))
        super().__init__("", row(formats, status, gap=8, stretches=(0, 1)), body, error)
        self.formats, self.status, self.error, self.text = formats, status, error, text
        self.copy_button, self.export_button, self.run_button, self.plots_button = copy, export, run, plots
        self._session: Session | None = None

        text.setMinimumHeight(_LINE_HEIGHT)
        status.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        formats.setAccessibleName("Format")
        formats.setUsesScrollButtons(True)  # else the tabs would set the least width of the window
        formats.setCurrentIndex(list(FORMATS).index(native_shell()))
        for index, kind in enumerate(FORMATS.values()):
            formats.setTabToolTip(index, kind.purpose)
        export.setToolTip("Saves this as a file. A command becomes a script.")
        plots.setToolTip("Saves the run's graphs and those of the Explore page as one PNG")
        formats.currentChanged.connect(self._write)
        copy.clicked.connect(self._copy)
        export.clicked.connect(lambda: self.export_requested.emit(self._format()))
        plots.clicked.connect(self.plots_requested)
        run.clicked.connect(self.run_requested)
        self.forbid_running("")
        self._write()

    def show_session(self, session: Session) -> None:
        self._session = session
        self._write()

    def show_outcome(self, status: str = "", error: str = "") -> None:
        self.status.set_message(status)
        self.error.set_message(error)

    def forbid_running(self, reason: str) -> None:
        """An empty reason allows it again."""
        self.run_button.setEnabled(not reason)
        self.run_button.setToolTip(reason or _RUN_TIP)

    def _format(self) -> Format:
        return list(FORMATS)[self.formats.currentIndex()]

    def _write(self) -> None:
        form, text, problem, notes = self._format(), "", "", list[str]()
        try:
            if self._session:
                text, notes = export_text(self._session, form), export_notes(self._session, form)
        except TunerError as error:
            problem = str(error)
        self.text.setMaximumHeight(_LINE_HEIGHT if form in SHELLS else _FILE_HEIGHT)
        self.text.setLineWrapMode(
            self.text.LineWrapMode.NoWrap if form == "csv" else self.text.LineWrapMode.WidgetWidth
        )
        self.text.setPlainText(text)
        self.copy_button.setEnabled(bool(text))
        self.show_outcome("Not all is expressed." if notes else "", problem)

    def _copy(self) -> None:
        # Not the text box's own text, in which Qt turns no-break spaces into spaces.
        if self._session:
            QGuiApplication.clipboard().setText(export_text(self._session, self._format()))
            self.show_outcome("Copied.")

"""Where the user pastes the command that they run now, or takes it from their server, and sees how it was read."""

from collections.abc import Sequence

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtWidgets import QMenu, QWidget

from tuner.core.errors import InputError
from tuner.core.options import OwnCommand
from tuner.llamacpp.pasted import read_command
from tuner.llamacpp.running_servers import RunningServer
from widgets.common.layout import STRETCH, Facts, Messages, Paragraph, button, code_box, column, row

_PAUSE_MS = 250  # in typing
_LONGEST_FACT = 400
_HINT = "Paste a command, script, systemd unit, Compose file, llama-swap entry or router preset. Nothing in it is run."
_FROM_RUNNING = "Taken from llama-server {}. After you press Tune, tuning waits until you have stopped that server."


class CommandBox(QWidget):
    changed = Signal()
    model_named = Signal(OwnCommand)  # when the text names another model than before
    running_requested = Signal()
    program_named = Signal(str)  # that of the running server

    def __init__(self) -> None:
        super().__init__()
        self.text, self.facts, self.remarks = code_box("Your present command"), Facts(), Messages()
        self.error, self._hint = Paragraph(role="error"), Paragraph(_HINT, "small")
        self._read_text, self._model, self._named = "", "", ""
        self._command: OwnCommand | None = None
        self.running: RunningServer | None = None  # while its command stands in place of the text
        self.running_button = button("Use the llama-server that is running now")
        self.paste_button, self.servers_menu = button("Paste a command instead"), QMenu(self)
        self._source = Paragraph(role="info")
        self._timer = QTimer(self, singleShot=True, interval=_PAUSE_MS)
        self.text.setReadOnly(False)
        self.text.setTextInteractionFlags(Qt.TextInteractionFlag.TextEditorInteraction)
        self.text.setPlaceholderText("llama-server -m model.gguf -ngl 99 -c 16384")
        self.text.setFixedHeight(84)
        self.paste_button.hide()
        buttons = row(self.running_button, self.paste_button, STRETCH, gap=8)
        self.setLayout(
            column(self.text, self._hint, self._source, self.error, self.facts, self.remarks, buttons, gap=6)
        )
        self.running_button.clicked.connect(self.running_requested)
        self.paste_button.clicked.connect(lambda: self._take_running(None))
        self.text.textChanged.connect(self._timer.start)
        self._timer.timeout.connect(self._announce)

    def command(self) -> OwnCommand | None:
        """Of the text as it is now. Raises InputError if that cannot be used."""
        if self.text.toPlainText() != self._read_text:
            self._read()
        if self.error.text():
            raise InputError(f"Your command cannot be used. {self.error.text()}")
        return self._command

    def show_model(self, path: str) -> None:
        """It picks among several commands in the text."""
        self._model = path
        self._read()

    def offer_running(self, servers: Sequence[RunningServer]) -> None:
        """Takes the only one, or lets the user choose."""
        if len(servers) == 1:
            self._take_running(servers[0])
            return
        self.servers_menu.clear()
        for server in servers:
            action = self.servers_menu.addAction(f"Process {server.describe()}".replace("&", "&&"))
            action.triggered.connect(lambda _=False, server=server: self._take_running(server))
        self.servers_menu.popup(self.running_button.mapToGlobal(self.running_button.rect().bottomLeft()))

    def show_none_running(self, reason: str) -> None:
        self._source.set_message(reason)

    def _take_running(self, server: RunningServer | None) -> None:
        self.running = server
        self.text.setVisible(not server)
        self.running_button.setVisible(not server)
        self.paste_button.setVisible(bool(server))
        self._source.set_message(_FROM_RUNNING.format(server.describe()) if server else "")
        self._announce()
        if server and server.program:
            self.program_named.emit(server.program)

    def _announce(self) -> None:
        self._read()
        before, self._named = self._named, self._command.model if self._command else ""
        if self._named not in ("", before):
            self.model_named.emit(self._command)
        self.changed.emit()

    def _read(self) -> None:
        self._read_text, self._command = self.text.toPlainText(), None
        facts, remarks, error = {}, [], ""
        if self.running or self._read_text.strip():
            try:
                pasted = self.running.command if self.running else read_command(self._read_text, self._model)
                self._command = pasted.for_tuning(self.running.folder if self.running else "")
            except InputError as problem:
                error = str(problem)
            else:
                settings = pasted.settings
                facts = {
                    "Model": str(settings.pop("model", "")),
                    "Settings": ", ".join(f"{name.replace('_', ' ')} {value}" for name, value in settings.items()),
                    "Other flags": " ".join(pasted.kept),
                    "Variables": " ".join(f"{name}={value}" for name, value in pasted.env.items()),
                }
                remarks = [remark.text for remark in pasted.remarks]
        self._hint.setVisible(not (facts or self.running))
        self.error.set_message(error)
        self.facts.show_facts({name: _shortened(value) for name, value in facts.items() if value})
        self.remarks.show_messages((remark, "small") for remark in remarks[:12])


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_FACT else f"{text[:_LONGEST_FACT]}…"

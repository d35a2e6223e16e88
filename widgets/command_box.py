"""Where the user pastes the command that they run now, and sees how it was read."""

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtWidgets import QWidget

from tuner.commands.pasted import read_command
from tuner.errors import InputError
from tuner.options import OwnCommand
from widgets.parts import Facts, Messages, Paragraph, code_box, column

_PAUSE_MS = 250  # in typing
_LONGEST_FACT = 400
_HINT = "Paste a command, script, systemd unit, Compose file, llama-swap entry or router preset. Nothing in it is run."


class CommandBox(QWidget):
    changed = Signal()
    model_named = Signal(OwnCommand)  # when the text names another model than before

    def __init__(self) -> None:
        super().__init__()
        self.text, self.facts, self.remarks = code_box("Your present command"), Facts(), Messages()
        self.error, self._hint = Paragraph(role="error"), Paragraph(_HINT, "small")
        self._read_text, self._model, self._named = "", "", ""
        self._command: OwnCommand | None = None
        self.users = 1
        self._timer = QTimer(self, singleShot=True, interval=_PAUSE_MS)
        self.text.setReadOnly(False)
        self.text.setTextInteractionFlags(Qt.TextInteractionFlag.TextEditorInteraction)
        self.text.setPlaceholderText("llama-server -m model.gguf -ngl 99 -c 16384")
        self.text.setFixedHeight(84)
        self.setLayout(column(self.text, self._hint, self.error, self.facts, self.remarks, gap=6))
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

    def _announce(self) -> None:
        self._read()
        before, self._named = self._named, self._command.model if self._command else ""
        if self._named not in ("", before):
            self.model_named.emit(self._command)
        self.changed.emit()

    def _read(self) -> None:
        self._read_text, self._command, self.users = self.text.toPlainText(), None, 1
        facts, remarks, error = {}, [], ""
        if self._read_text.strip():
            try:
                pasted = read_command(self._read_text, self._model)
                self._command, self.users = pasted.for_tuning(), pasted.users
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
        self._hint.setVisible(not facts)
        self.error.say(error)
        self.facts.show_facts({name: _shortened(value) for name, value in facts.items() if value})
        self.remarks.show_messages((remark, "small") for remark in remarks[:12])


def _shortened(text: str) -> str:
    return text if len(text) <= _LONGEST_FACT else f"{text[:_LONGEST_FACT]}…"

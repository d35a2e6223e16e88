"""Everything about one trial: its command, its memory and its log."""

from PySide6.QtWidgets import QDialog, QWidget

from tuner.core.errors import TunerError
from tuner.core.units import duration_text, size_text
from tuner.llamacpp.shells import command_line, native_shell
from tuner.records.trials import HOST, OUTCOME_TEXT, Trial
from widgets.common.layout import STRETCH, Facts, Label, Paragraph, closer, code_box, dialog_layout, row


class TrialDetails(QDialog):
    def __init__(self, parent: QWidget) -> None:
        super().__init__(parent)
        self._title, self._why, self._facts = Label(role="title"), Paragraph(role="muted"), Facts()
        self.command, self.log = code_box("The trial's command"), code_box("The end of llama.cpp's log")
        self.command.setFixedHeight(84)
        self.log.setPlaceholderText("This trial left no log.")
        texts = Label("Command", "strong"), self.command, Label("Log", "strong"), self.log
        self.setLayout(dialog_layout(self._title, self._why, self._facts, *texts, row(STRETCH, closer(self))))
        self.resize(760, 560)

    def show_trial(self, trial: Trial) -> None:
        self.setWindowTitle(f"Trial {trial.number}")
        self._title.setText(f"Trial {trial.number}: {OUTCOME_TEXT[trial.outcome]}")
        self._why.set_message(f"{trial.why} {trial.detail}".strip())
        self._facts.show_facts(_facts(trial))
        self.command.setPlainText(_command(trial))
        self.log.setPlainText(trial.log)
        self.log.moveCursor(self.log.textCursor().MoveOperation.End)
        self.show()


def _command(trial: Trial) -> str:
    try:
        if not trial.argv:
            return trial.effective.describe()
        return command_line(trial.argv, native_shell(), trial.config.environment())
    except TunerError as error:
        return str(error)


def _facts(trial: Trial) -> dict[str, str]:
    loading = f", {trial.load_seconds:.1f} s of it loading" if trial.load_seconds else ""
    facts = {"Took": duration_text(trial.ended - trial.started) + loading}
    for device, sizes in trial.buffers.items():
        parts = {"weights": sizes.weights_mib, "cache": sizes.cache_mib, "compute": sizes.compute_mib}
        if known := [f"{name} {size_text(mib)}" for name, mib in parts.items() if mib]:
            facts["Buffers in RAM" if device == HOST else f"Buffers on {device}"] = ", ".join(known)
    for device, mib in trial.least_free_mib.items():
        facts[f"Least free on {device}"] = size_text(mib)
    if trial.peak_ram_mib:
        facts["Peak RAM"] = size_text(trial.peak_ram_mib)
    return facts

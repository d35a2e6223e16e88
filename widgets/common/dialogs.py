"""Questions and file choosers. None blocks, so a run's events keep arriving behind them.

Each function calls `then` once the user has agreed or chosen, and does nothing if they cancel.
"""

import os
import re
from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QDir, Qt
from PySide6.QtWidgets import QDialog, QFileDialog, QInputDialog, QMessageBox, QWidget

from widgets.common.controls import button
from widgets.common.layout import STRETCH, dialog_layout, row
from widgets.common.text import Paragraph, code_box

_LONGEST_STEM = 100
_FROM_A_FILE = "This session came from a file. Going on runs the command below, so accept only if you trust it."


def confirm(parent: QWidget, question: str, action: str, then: Callable[[], None], details: str = "") -> None:
    """Ask before doing something. `action` is the title of the button that agrees, and `details` are shown whole."""
    dialog = QDialog(parent)
    dialog.setWindowTitle("GGUF Tuner")
    agree = button(action)
    cancel = button("Cancel")
    layout = dialog_layout(Paragraph(question), row(STRETCH, agree, cancel))
    if details:
        box = code_box("Details")
        box.setPlainText(details)
        layout.insertWidget(1, box)
    dialog.setLayout(layout)
    dialog.setMinimumWidth(640 if details else 420)
    agree.clicked.connect(dialog.accept)
    cancel.clicked.connect(dialog.reject)
    cancel.setDefault(True)
    cancel.setFocus()
    dialog.accepted.connect(then)
    _open(dialog)


def confirm_imported(parent: QWidget, command: str | None, then: Callable[[bool], None]) -> None:
    """Ask before running the `command` of an imported session. Without a command, go on at once.

    `then` is told whether the user accepted a command.
    """
    if command:
        confirm(parent, _FROM_A_FILE, "Accept and run", lambda: then(True), command)
    else:
        then(False)


def inform(parent: QWidget, text: str) -> None:
    box = QMessageBox(QMessageBox.Icon.NoIcon, "GGUF Tuner", text, parent=parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    _open(box)


def ask_for_name(parent: QWidget, title: str, name: str, then: Callable[[str], None]) -> None:
    dialog = QInputDialog(parent)
    dialog.setWindowTitle(title)
    dialog.setLabelText("&Name")
    dialog.setTextValue(name)
    dialog.resize(420, dialog.sizeHint().height())
    dialog.textValueSelected.connect(then)
    _open(dialog)


def file_name(title: str, suffix: str) -> str:
    """Turn any title into a file name that every system accepts."""
    stem = re.sub(r"[^\w.-]+", "-", title)
    return stem[:_LONGEST_STEM].strip("-") + suffix


def choose_existing(
    parent: QWidget, title: str, then: Callable[[str], None], name_filter: str = "All files (*)"
) -> None:
    dialog = QFileDialog(parent, title, filter=name_filter)
    dialog.setFileMode(QFileDialog.FileMode.ExistingFile)
    _ask_for_path(dialog, then)


def choose_model(parent: QWidget, then: Callable[[str], None]) -> None:
    choose_existing(parent, "Open a model", then, "GGUF models (*.gguf);;All files (*)")


def choose_folder(parent: QWidget, title: str, then: Callable[[str], None]) -> None:
    dialog = QFileDialog(parent, title)
    dialog.setFileMode(QFileDialog.FileMode.Directory)
    dialog.setOption(QFileDialog.Option.ShowDirsOnly)
    _ask_for_path(dialog, then)


def choose_new(parent: QWidget, title: str, name: str, name_filter: str, then: Callable[[str, bool], None]) -> None:
    """Ask where to save. `then` is given the path, and whether the user agreed to replace the file that is there."""

    def on_selected(chosen: str) -> None:
        if os.path.lexists(chosen):  # The file dialog has already asked whether to replace it.
            then(chosen, True)
            return
        # The suffix is added here. Qt would add it after a system's dialog has asked about the name without it.
        path = chosen if Path(chosen).suffix else chosen + Path(name).suffix
        if os.path.lexists(path):
            confirm(parent, f"{path} exists already.", "Replace", lambda: then(path, True))
        else:
            then(path, False)

    dialog = QFileDialog(parent, title, filter=name_filter)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.selectFile(name)
    _ask_for_path(dialog, on_selected)


def _ask_for_path(dialog: QFileDialog, then: Callable[[str], None]) -> None:
    """Qt gives paths with forward slashes, which Windows users do not expect to see."""
    dialog.fileSelected.connect(lambda path: then(QDir.toNativeSeparators(path)))
    _open(dialog)


def _open(dialog: QDialog) -> None:
    dialog.finished.connect(dialog.deleteLater)
    dialog.open()

"""Questions and file choosers. None blocks, so a run's events keep arriving behind them."""

import os
import re
from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QDialog, QFileDialog, QInputDialog, QMessageBox, QWidget

from widgets.common.layout import STRETCH, Paragraph, button, code_box, dialog_layout, row

_LONGEST_STEM = 100
_FROM_A_FILE = "This session came from a file. Going on runs the command below, so accept only if you trust it."


def confirm(parent: QWidget, question: str, action: str, then: Callable[[], None], details: str = "") -> None:
    """`details` are shown whole, however long."""
    dialog, agree, cancel = QDialog(parent), button(action), button("Cancel")
    dialog.setWindowTitle("GGUF Tuner")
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


def once_accepted(parent: QWidget, command: str | None, start: Callable[[bool], None]) -> None:
    """`command` is what an imported session would run. `start` is told whether the user had to accept one."""
    if command:
        confirm(parent, _FROM_A_FILE, "Accept and run", lambda: start(True), command)
    else:
        start(False)


def inform(parent: QWidget, text: str) -> None:
    box = QMessageBox(QMessageBox.Icon.NoIcon, "GGUF Tuner", text, parent=parent)
    box.setTextFormat(Qt.TextFormat.PlainText)
    _open(box)


def ask_text(parent: QWidget, title: str, text: str, then: Callable[[str], None]) -> None:
    dialog = QInputDialog(parent)
    dialog.setWindowTitle(title)
    dialog.setLabelText("&Name")
    dialog.setTextValue(text)
    dialog.resize(420, dialog.sizeHint().height())
    dialog.textValueSelected.connect(then)
    _open(dialog)


def file_name(title: str, suffix: str) -> str:
    return re.sub(r"[^\w.-]+", "-", title)[:_LONGEST_STEM].strip("-") + suffix


def choose_existing(parent: QWidget, title: str, name_filter: str, then: Callable[[str], None]) -> None:
    dialog = QFileDialog(parent, title, filter=name_filter)
    dialog.setFileMode(QFileDialog.FileMode.ExistingFile)
    dialog.fileSelected.connect(then)
    _open(dialog)


def choose_folder(parent: QWidget, title: str, then: Callable[[str], None]) -> None:
    dialog = QFileDialog(parent, title)
    dialog.setFileMode(QFileDialog.FileMode.Directory)
    dialog.setOption(QFileDialog.Option.ShowDirsOnly)
    dialog.fileSelected.connect(then)
    _open(dialog)


def choose_new(parent: QWidget, title: str, name: str, name_filter: str, then: Callable[[str, bool], None]) -> None:
    """`then` is given the path, and whether the user agreed to replace the file that is there."""

    def take(chosen: str) -> None:
        # The ending is added here. Qt would add it after a system's dialog has asked about the name without it.
        path = chosen if Path(chosen).suffix or os.path.lexists(chosen) else chosen + Path(name).suffix
        if not os.path.lexists(path):
            then(path, False)
        elif path == chosen:  # the dialog has asked
            then(path, True)
        else:
            confirm(parent, f"{path} exists already.", "Replace", lambda: then(path, True))

    dialog = QFileDialog(parent, title, filter=name_filter)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.selectFile(name)
    dialog.fileSelected.connect(take)
    _open(dialog)


def _open(dialog: QDialog) -> None:
    dialog.finished.connect(dialog.deleteLater)
    dialog.open()

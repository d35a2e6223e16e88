"""Questions and file choosers. None blocks, so a run's events keep arriving behind them."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QFileDialog, QMessageBox, QWidget


def confirm(parent: QWidget, question: str, action: str, then: Callable[[], None]) -> None:
    box = QMessageBox(parent)
    box.setWindowTitle("GGUF Tuner")
    box.setTextFormat(Qt.TextFormat.PlainText)
    box.setText(question)
    box.addButton(action, QMessageBox.ButtonRole.AcceptRole)
    box.setDefaultButton(box.addButton("Cancel", QMessageBox.ButtonRole.RejectRole))
    box.accepted.connect(then)
    box.finished.connect(box.deleteLater)
    box.open()


def choose_existing(parent: QWidget, title: str, name_filter: str, then: Callable[[str], None]) -> None:
    dialog = QFileDialog(parent, title, filter=name_filter)
    dialog.setFileMode(QFileDialog.FileMode.ExistingFile)
    _open(dialog, then)


def choose_new(parent: QWidget, title: str, name: str, name_filter: str, then: Callable[[str], None]) -> None:
    dialog = QFileDialog(parent, title, filter=name_filter)
    dialog.setAcceptMode(QFileDialog.AcceptMode.AcceptSave)
    dialog.setDefaultSuffix(Path(name).suffix)
    dialog.selectFile(name)
    _open(dialog, then)


def _open(dialog: QFileDialog, then: Callable[[str], None]) -> None:
    dialog.fileSelected.connect(then)
    dialog.finished.connect(dialog.deleteLater)
    dialog.open()

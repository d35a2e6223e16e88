"""Ways to work the real window."""

from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QKeySequence
from PySide6.QtTest import QTest
from PySide6.QtWidgets import QApplication, QDialog, QFileDialog, QLineEdit, QPushButton

from tests.support.scenes import click
from tuner.sessions.store import Store

RUN_MS = 60_000


def shown_dialog(window, kind=QDialog):
    (dialog,) = [dialog for dialog in window.findChildren(kind) if dialog.isVisible()]
    return dialog


def choose_file(window, path):
    dialog = shown_dialog(window, QFileDialog)
    dialog.findChild(QLineEdit, "fileNameEdit").setText(str(path))
    dialog.accept()


def answer(window, text):
    click(next(button for button in shown_dialog(window).findChildren(QPushButton) if button.text() == text))


def press(window, keys):
    window.activateWindow()
    assert QTest.qWaitForWindowActive(window)
    QTest.keySequence(window, QKeySequence(keys))


def drop(window, path):
    dragged = QMimeData()
    dragged.setUrls([QUrl.fromLocalFile(path)])
    gesture = QPointF(400, 200), Qt.DropAction.CopyAction, dragged, Qt.MouseButton.LeftButton, Qt.KeyboardModifier(0)
    QApplication.sendEvent(window, QDragEnterEvent(*gesture))
    QApplication.sendEvent(window, QDropEvent(*gesture))


def open_newest_session(qtbot, window):
    view = window.sessions.list
    qtbot.mouseClick(view.viewport(), Qt.MouseButton.LeftButton, pos=view.visualItemRect(view.item(0)).center())


def press_tune(qtbot, window, budget, ctx="512"):
    page = window.workspace.setup_page
    form = page.form
    click(form.engine_fold.toggle)
    form.engine.setCurrentText("Embedded llama.cpp")
    for field, text in {form.ctx: ctx, form.prompt_tokens: "128", form.gen_tokens: "16", form.budget: budget}.items():
        qtbot.keyClicks(field, text)
    qtbot.waitUntil(page.tune_button.isEnabled, timeout=RUN_MS)
    click(page.tune_button)


def save(events):
    list(Store().record(event for event in events))

import threading

import pytest
from PySide6.QtCore import QTimer
from PySide6.QtGui import QGuiApplication
from PySide6.QtWidgets import QWidget

from app.gui import errors as faults
from tests.support.scenes import OFFSCREEN, click
from tuner.core.logs import logging_to_file
from widgets.common.fault_dialog import FaultDialog

pytestmark = OFFSCREEN


def fail():
    raise ZeroDivisionError("oops")


def fail_in_a_thread():
    thread = threading.Thread(target=fail)
    thread.start()
    thread.join()


@pytest.fixture
def dialog(qtbot):
    parent = QWidget()
    qtbot.addWidget(parent)
    yield FaultDialog(parent)  # not return: the parent must outlive the test


@pytest.mark.parametrize("cause", [fail_in_a_thread, lambda: QTimer.singleShot(0, fail)])
def test_a_fault_in_any_thread_is_shown_copied_and_logged(qtbot, dialog, home, cause):
    with logging_to_file(), faults.reporting_faults(dialog):
        cause()
        qtbot.waitUntil(dialog.isVisible)
    click(dialog.copy_button)
    for text in (QGuiApplication.clipboard().text(), (home / "gguf-tuner.log").read_text()):
        assert "in fail" in text
        assert "ZeroDivisionError: oops" in text


def test_the_details_and_the_log_name_no_user(qtbot, dialog, home):
    with logging_to_file(), faults.reporting_faults(dialog):
        faults.log_fault(OSError("/media/alice/disk/a.gguf"))
        qtbot.waitUntil(dialog.isVisible)
    click(dialog.copy_button)
    for text in (QGuiApplication.clipboard().text(), (home / "gguf-tuner.log").read_text()):
        assert "/media/USER/disk/a.gguf" in text and "alice" not in text


def test_the_dialog_shows_even_if_no_log_can_be_written(qtbot, dialog, home):
    home.write_text("A file stands where the folder should be.")
    with logging_to_file(), faults.reporting_faults(dialog):
        fail_in_a_thread()
        qtbot.waitUntil(dialog.isVisible)
    assert "oops" in dialog.details.toPlainText()

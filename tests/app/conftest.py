import gc
import threading

import pytest

from app.gui.appearance import follow_system
from app.gui.main_window import Window


@pytest.fixture(scope="session")
def dressed(qapp):
    follow_system(qapp)


@pytest.fixture
def open_window(qtbot, dressed):
    def open_one():
        window = Window()
        qtbot.addWidget(window, before_close_func=Window.end_work)
        window.sessions.show_action.setChecked(True)  # the offscreen platform's screen is a narrow one
        window.show()
        window.look_around()
        return window

    threads = set(threading.enumerate())
    gc.disable()  # as the app does: a worker thread must not be the one to free a widget
    yield open_one
    gc.collect()
    gc.enable()
    assert set(threading.enumerate()) <= threads

"""The fixtures of the tests that use Qt. A conftest.py imports those that its folder needs."""

import gc
import sqlite3
import sys
import threading
import traceback

import pytest
import shiboken6
from PySide6.QtCore import QCoreApplication, QEvent, QTimer

import tuner
from app.gui.appearance import follow_system
from app.gui.main_window import MainWindow
from app.gui.settings import Preferences
from app.gui.workers import Bridge
from tests.support.scenes import make_setup
from tuner import Store
from tuner.records.setup import Survey

_WINDOW_PACKAGES = ("app.gui.", "widgets.")


@pytest.fixture(autouse=True)
def no_leaks(qapp):
    """Fails a test that leaves a thread or a timer running."""
    threads = set(threading.enumerate())
    gc.disable()  # As in the app, a worker thread must not be the one to free a widget.
    gc.freeze()  # Only what the test makes is searched and collected, which is far quicker.
    yield
    QCoreApplication.sendPostedEvents(None, QEvent.Type.DeferredDelete)
    leaked_timers = running_timers()
    for timer in leaked_timers:
        timer.stop()
    gc.collect()
    gc.unfreeze()
    gc.enable()
    assert [thread.name for thread in threading.enumerate() if thread not in threads] == []
    assert leaked_timers == []


def running_timers():
    timers = [each for each in gc.get_objects() if type(each) is QTimer]
    return [timer for timer in timers if shiboken6.isValid(timer) and timer.isActive()]


@pytest.fixture(autouse=True)
def sqlite_on_the_windows_thread(monkeypatch):
    """Fails a test in which the window's own code opens a database on the window's thread. The test itself may."""
    callers = []
    connect = sqlite3.connect

    def watched_connect(*arguments, **keywords):
        if threading.current_thread() is threading.main_thread():
            modules = [frame.f_globals.get("__name__", "") for frame, _ in traceback.walk_stack(sys._getframe())]
            callers.extend(module for module in modules if module.startswith(_WINDOW_PACKAGES))
        return connect(*arguments, **keywords)

    monkeypatch.setattr(sqlite3, "connect", watched_connect)
    yield callers
    assert callers == [], "SQLite was called on the window's thread"


@pytest.fixture
def bridge(qapp):
    made = Bridge()
    yield made
    made.close()


@pytest.fixture(scope="session")
def themed(qapp):
    follow_system(qapp)


@pytest.fixture
def open_window(qtbot, themed):
    def open_one():
        window_bridge = Bridge()
        window = MainWindow(window_bridge, Store(), Preferences())
        window.bridge = window_bridge  # settle() waits on it.
        qtbot.addWidget(window, before_close_func=lambda window: window.state.jobs.close())
        window.commands.show_session_list.setChecked(True)  # The offscreen platform's screen is a narrow one.
        window.show()
        window.state.look_around()
        return window

    return open_one


@pytest.fixture
def imagined_pc(monkeypatch, sample):
    """Makes the survey find the PC with a GPU on which the sessions of tests.support.scenes were tuned."""
    setup = make_setup(sample)
    monkeypatch.setattr(tuner, "survey", lambda *_: Survey(setup.machine, setup.engine))
    return setup

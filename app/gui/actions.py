"""The menu bar, which is also the list of the keyboard's shortcuts."""

import functools
import importlib.metadata

from PySide6.QtGui import QKeySequence
from PySide6.QtWidgets import QAbstractButton, QMainWindow, QMenu

from app.gui.controllers.setup import SetupController
from widgets.common import dialogs
from widgets.pages.server import ServerCard
from widgets.pages.sessions import SessionList
from widgets.pages.workspace import Step, Workspace

_Key = QKeySequence.StandardKey


def add_menus(
    window: QMainWindow, workspace: Workspace, sessions: SessionList, setting_up: SetupController, server: ServerCard
) -> None:
    file, run, session, view, about = map(window.menuBar().addMenu, ("&File", "&Run", "&Session", "&View", "&Help"))
    file.addAction(sessions.new_action)
    file.addAction("&Open a model…", _Key.Open, setting_up.browse_model)
    file.addAction("Use the &sample", setting_up.open_sample)
    file.addSeparator()
    file.addActions([sessions.import_action, sessions.export_action])
    file.addSeparator()
    file.addAction("&Quit", "Ctrl+Q", window.close)

    command = workspace.result_page.command
    presses = [
        ("&Tune", "Ctrl+Return", workspace.setup_page.tune_button),
        ("&Pause or resume", "Ctrl+P", workspace.tune_page.pause_button),
        ("&Stop and keep best", "Ctrl+.", workspace.tune_page.stop_button),
        ("&Copy the command", "Ctrl+Shift+C", command.copy_button),
        ("&Export config…", "Ctrl+S", command.export_button),
        ("Save p&lots…", "Ctrl+Shift+S", command.plots_button),
        ("&Run the server", "F5", command.run_button),
        ("St&op the server", "Shift+F5", server.stop_button),
    ]
    for title, keys, button in presses:
        _add_press(run, title, keys, button)

    session.addActions([*sessions.more_menu.actions(), sessions.restore_action, sessions.undo_action])
    session.insertAction(session.actions()[0], sessions.resume_action)
    session.addSeparator()
    session.addAction("&Search", _Key.Find, sessions.start_search)
    for step in Step:
        view.addAction(step.title, f"Ctrl+{step + 1}", functools.partial(workspace.turn_to, step))
    view.addSeparator()
    view.addAction(sessions.show_action)
    about.addAction("&About GGUF Tuner", lambda: dialogs.inform(window, _about()))


def _add_press(menu: QMenu, title: str, keys: str, button: QAbstractButton) -> None:
    """An item that presses a button, if the button is there to be pressed."""
    action = menu.addAction(title, keys, lambda: button.click() if button.isVisible() else None)
    menu.aboutToShow.connect(lambda: action.setEnabled(button.isVisible() and button.isEnabled()))
    menu.aboutToHide.connect(lambda: action.setEnabled(True))  # else its shortcut would stay off


def _about() -> str:
    about = importlib.metadata.metadata("gguf-tuner")
    return f"GGUF Tuner {about['Version']}\n\n{about['Summary']}"

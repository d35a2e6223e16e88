"""The main window, which puts the state, the actions and the controllers together."""

import importlib.metadata

from PySide6.QtCore import QEvent, QSize
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QMainWindow

from app.gui.actions import Actions
from app.gui.context import Context
from app.gui.controllers.server import ServerController
from app.gui.controllers.sessions import SessionsController
from app.gui.pages import TABS, PageSwitcher
from app.gui.settings import Preferences
from app.gui.state.app_state import AppState
from app.gui.state.navigation import SET_UP_PAGE
from app.gui.workers import Bridge
from tuner.sessions.archive import is_session_file
from tuner.sessions.store import Store
from widgets.common import dialogs
from widgets.common.controls import dragged_file
from widgets.common.layout import column, container, row

_FIRST_SIZE = QSize(1280, 800)
_WIDTH_FOR_THE_LIST = 1100  # A full HD screen at 200% is 960 wide, and the pages need all of that.


class MainWindow(QMainWindow):
    def __init__(self, bridge: Bridge, store: Store, preferences: Preferences) -> None:
        super().__init__()
        self._preferences = preferences
        self.state = AppState(bridge, store, preferences)
        self.commands = Actions(self, [tab.title for tab in TABS])  # QWidget has a method named `actions`.
        context = Context(self.state, bridge, self.commands)
        self.pages = PageSwitcher(context)
        self.session_list = SessionsController(context).view
        self.server_card = ServerController(context).view

        # The server's card stands below the pages, so that a running server is always in sight.
        pages = column(self.pages.workspace, self.server_card, gap=0, stretches=(1,))
        self.setCentralWidget(container(row(self.session_list, pages, gap=0)))
        self.setWindowTitle("GGUF Tuner")
        self.setAcceptDrops(True)
        self.commands.fill_menu_bar(self.menuBar())
        self.commands.open_model.triggered.connect(lambda: dialogs.choose_model(self, self._open_model))
        self.commands.open_sample.triggered.connect(self.open_sample)
        self.commands.quit.triggered.connect(self.close)
        self.commands.about.triggered.connect(self._show_about)

        screen_size = self.screen().availableSize()
        if not self.restoreGeometry(preferences.geometry()):
            self.resize(screen_size.boundedTo(_FIRST_SIZE))
        self.commands.show_session_list.setChecked(screen_size.width() >= _WIDTH_FOR_THE_LIST)
        self.pages.controllers[self.state.navigation.value.page].widget.setFocus()

    def open_file(self, path: str) -> None:
        """Open a model, or import an exported session."""
        if is_session_file(path):
            self.state.sessions.import_file(path)
        else:
            self._open_model(path)

    def open_sample(self) -> None:
        self.state.navigation.turn_to(SET_UP_PAGE)
        self.state.model.open_sample()

    def changeEvent(self, event: QEvent) -> None:
        is_activated = event.type() == QEvent.Type.ActivationChange and self.isActiveWindow()
        if is_activated and not self.state.jobs.value.is_measuring:
            # While the user was elsewhere, another instance may have begun or ended a session.
            self.state.sessions.reload_list()
            self.state.jobs.look_for_other_instance()
        super().changeEvent(event)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if dragged_file(event.mimeData()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        path = dragged_file(event.mimeData())
        if path:
            self.open_file(path)

    def closeEvent(self, event: QCloseEvent) -> None:
        warning = self.state.jobs.value.closing_warning()
        if warning:
            event.ignore()
            dialogs.confirm(self, warning, "Stop and close", self._stop_and_close)
        else:
            self._preferences.remember_geometry(self.saveGeometry())
            self.state.jobs.close()

    def _stop_and_close(self) -> None:
        self.state.jobs.close()
        self.close()

    def _open_model(self, path: str) -> None:
        self.state.navigation.turn_to(SET_UP_PAGE)
        self.state.model.open(path)

    def _show_about(self) -> None:
        about = importlib.metadata.metadata("gguf-tuner")
        dialogs.inform(self, f"GGUF Tuner {about['Version']}\n\n{about['Summary']}")

"""The main window: it puts the views together with what works behind them."""

from PySide6.QtCore import QEvent, QSize
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QMainWindow

import tuner
from app.gui.actions import add_menus
from app.gui.controllers.result import Findings
from app.gui.controllers.server import Server
from app.gui.controllers.sessions import Library
from app.gui.controllers.setup import SetupController
from app.gui.controllers.tune import RunController
from app.gui.pages import QuestionPages
from app.gui.settings import Preferences
from app.gui.workers import Bridge
from tuner.core.options import Options
from tuner.sessions.archive import is_session_file
from widgets.common import dialogs
from widgets.common.layout import column, file_in, holding, row
from widgets.pages.server import ServerCard
from widgets.pages.sessions import SessionList
from widgets.pages.workspace import Step, Workspace

_WIDTH_FOR_THE_LIST = 1100  # full HD at 200% scale has 960, and the pages need all of it


class Window(QMainWindow):
    def __init__(self) -> None:
        super().__init__()
        self.sessions, self.workspace, self.server_card = SessionList(), Workspace(), ServerCard()
        pages = column(self.workspace, self.server_card, gap=0, stretches=(1,))  # a server is in sight on every page
        self.setCentralWidget(holding(row(self.sessions, pages, gap=0)))
        self.setWindowTitle("GGUF Tuner")
        self.setAcceptDrops(True)

        self._bridge, self._preferences = Bridge(self), Preferences()
        self.setting_up = SetupController(self.workspace.setup_page, self._bridge, self._preferences)
        self._running = RunController(self.workspace, self._bridge)
        self._library = Library(self.sessions, self.workspace, self._running, self._bridge)
        self._findings = Findings(self.workspace, self._bridge)
        self._desk = QuestionPages(self.workspace, self._bridge, self.setting_up, self._running)
        self._server = Server(self.workspace, self.server_card, self._running, self._bridge)
        add_menus(self, self.workspace, self.sessions, self.setting_up, self.server_card)
        self.setting_up.opening.connect(lambda: self.workspace.turn_to(Step.SET_UP))
        self.setting_up.surveyed.connect(self._library.mark_unlike)
        self.workspace.setup_page.tune_requested.connect(self._tune)

        if not self.restoreGeometry(self._preferences.geometry()):
            self.resize(self.screen().availableSize().boundedTo(QSize(1280, 800)))
        self.sessions.show_action.setChecked(self.screen().availableSize().width() >= _WIDTH_FOR_THE_LIST)
        self.workspace.setup_page.open_button.setFocus()
        self._library.refresh()

    def look_around(self) -> None:
        """Finds the hardware, the engine and the models. Called once the window shows, so as not to delay it."""
        self.setting_up.survey()
        self.setting_up.find_models()
        self._running.look_for_rival()

    def open_file(self, path: str) -> None:
        (self._library.import_file if is_session_file(path) else self.setting_up.open_model)(path)

    def end_work(self) -> None:
        """Stops a run, keeping its best, and waits until no thread or child is left."""
        self._running.abandon()
        self._server.abandon()
        self.setting_up.abandon()
        self._desk.closing.emit()
        self._bridge.close()

    def changeEvent(self, event: QEvent) -> None:
        # Meanwhile, another instance may have begun or ended a session.
        if event.type() == QEvent.Type.ActivationChange and self.isActiveWindow() and not self._running.is_busy:
            self._library.refresh()
            self._running.look_for_rival()
        super().changeEvent(event)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if file_in(event.mimeData()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        if path := file_in(event.mimeData()):
            self.open_file(path)

    def closeEvent(self, event: QCloseEvent) -> None:
        if self._running.is_busy:
            event.ignore()
            question = "Tuning is under way. Its trials are saved, and it can be resumed later."
            dialogs.confirm(self, question, "Stop and close", self._stop_and_close)
        elif self._server.is_up:
            event.ignore()
            dialogs.confirm(self, "The server stops when this window closes.", "Stop and close", self._stop_and_close)
        else:
            self._preferences.remember_geometry(self.saveGeometry())
            self.end_work()

    def _stop_and_close(self) -> None:
        self.end_work()
        self.close()

    def _tune(self, options: Options) -> None:
        self._running.start(lambda control: tuner.tune(options, control), self.workspace.setup_page.error.set_message)

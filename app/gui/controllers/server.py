"""Behind the Run button: the one server that may be up. It and tuning exclude each other."""

from PySide6.QtCore import QObject

from app.gui.controllers.tune import RunController
from app.gui.workers import Bridge
from tuner.core.control import Control
from tuner.core.errors import TunerError
from tuner.sessions.acceptance import needs_acceptance
from tuner.sessions.session import Session
from widgets.common import dialogs
from widgets.pages.server import ServerCard
from widgets.pages.workspace import Workspace

_SERVING = "Stop the server first: it would spoil the timings."
_TUNING = "Tuning is under way, and a server would spoil its timings."


class Server(QObject):
    def __init__(self, workspace: Workspace, card: ServerCard, running: RunController, bridge: Bridge) -> None:
        super().__init__(card)
        self._workspace, self._card, self._running, self._bridge = workspace, card, running, bridge
        self._control: Control | None = None
        workspace.result_page.command.run_requested.connect(self._ask)
        card.stop_requested.connect(self.stop)
        running.changed.connect(self._exclude)

    @property
    def is_up(self) -> bool:
        return self._control is not None

    def stop(self) -> None:
        if self._control:
            self._control.stop()

    def abandon(self) -> None:
        """Stops without waiting for the news of it."""
        self.stop()
        self._control = None

    def _ask(self) -> None:
        if session := self._workspace.session:
            try:
                command = needs_acceptance(session, session.argv)
            except TunerError as error:
                self._workspace.result_page.command.show_outcome(error=str(error))
            else:
                dialogs.once_accepted(self._card, command, lambda accept: self._start(session, accept))

    def _start(self, session: Session, accept: bool) -> None:
        from tuner.features.serve import serve  # slow to import

        if self.is_up or self._running.is_busy:
            return
        control = self._control = Control()
        self._card.show_start(session.name)
        self._exclude()
        self._bridge.stream("server", lambda: serve(session, control, accept), self._card.show_serving, self._end)

    def _end(self, problem: str) -> None:
        was_stopped, self._control = self._control and self._control.stopped, None
        self._card.show_end("" if was_stopped else problem)
        self._exclude()

    def _exclude(self) -> None:
        """Whatever else measures is kept out by the lock that the server holds."""
        workspace, is_tuning = self._workspace, self._running.is_busy
        workspace.result_page.command.forbid_running(_TUNING if is_tuning else "A server is running." * self.is_up)
        if not is_tuning:
            workspace.setup_page.wait_for(_SERVING * self.is_up)

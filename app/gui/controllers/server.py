"""The controller of the server's card, which runs the tuned command when the user presses Run."""

import functools
from collections.abc import Generator
from typing import TYPE_CHECKING

from PySide6.QtCore import QObject

from app.gui.context import Context
from app.gui.state.jobs import SERVING
from tuner.core.control import Control
from tuner.core.errors import TunerError
from tuner.sessions.acceptance import needs_acceptance
from tuner.sessions.session import Session
from widgets.common import dialogs
from widgets.common.controls import bind_button
from widgets.pages.server import ServerCard

if TYPE_CHECKING:
    from tuner.features.serve import Serving


class ServerController(QObject):
    def __init__(self, context: Context) -> None:
        self.view = ServerCard()
        super().__init__(self.view)
        self._state = context.state
        self._stop_action = context.actions.stop_server
        self._is_stopped = False
        bind_button(self.view.stop_button, self._stop_action)
        self._stop_action.triggered.connect(self._stop)
        context.actions.run_server.triggered.connect(self._confirm_and_start)
        self._state.jobs.changed.connect(self._refresh)

    def _refresh(self) -> None:
        self._stop_action.setEnabled(SERVING in self._state.jobs.value.activities)

    def _confirm_and_start(self) -> None:
        session = self._state.sessions.value.shown
        if session is None:
            return
        try:
            command = needs_acceptance(session, session.argv)
        except TunerError as error:
            self._state.navigation.set_error(str(error))
            return
        dialogs.confirm_imported(self.view, command, functools.partial(self._start, session))

    def _start(self, session: Session, accept: bool) -> None:
        self._is_stopped = False
        self.view.show_start(session.name)
        self._state.jobs.start(SERVING, functools.partial(_serve, session, accept), self.view.show_serving, self._end)

    def _stop(self) -> None:
        self._is_stopped = True
        self._state.jobs.stop(SERVING)

    def _end(self, error_message: str) -> None:
        self.view.show_end("" if self._is_stopped else error_message)


def _serve(session: Session, accept: bool, control: Control) -> Generator["Serving", None, None]:
    from tuner.features.serve import serve  # At the top it would delay the window's start.

    return serve(session, control, accept)

"""The one run that may be under way: starting it, steering it and following its events."""

from collections.abc import Callable, Generator

from PySide6.QtCore import QObject, Signal

from app.gui.workers import Bridge, OnError
from tuner.core.control import Control
from tuner.events import BestSoFar, Event, Started
from tuner.sessions.session import Session
from widgets.pages.workspace import Step, Workspace

Start = Callable[[Control], Generator[Event, None, None]]
ONE_AT_A_TIME = "One tuning at a time: two would spoil each other's timings."


class RunController(QObject):
    changed = Signal()  # a run was asked for, got its session, or ended

    def __init__(self, workspace: Workspace, bridge: Bridge) -> None:
        super().__init__(workspace)
        self._workspace, self._bridge = workspace, bridge
        self._control: Control | None = None
        self.session: Session | None = None  # once the run has started
        workspace.tune_page.stop_requested.connect(self.stop)
        workspace.tune_page.pause_requested.connect(self._pause)

    @property
    def is_busy(self) -> bool:
        return self._control is not None

    def start(self, start: Start, refuse: OnError, past: Session | None = None) -> None:
        """`refuse` hears why a run never began. `past` is the session that it adds to."""
        if self.is_busy:
            refuse(ONE_AT_A_TIME)
            return
        control = self._control = Control()
        self._workspace.error.set_message("")
        self._workspace.setup_page.wait_for("Starting…")
        self.changed.emit()
        self._bridge.measure(
            "tuning",
            lambda: start(control),
            lambda event: self._take(event, past),
            lambda problem: self._end(problem, refuse),
        )

    def look_for_rival(self) -> None:
        page = self._workspace.setup_page
        self._bridge.call("rival", _rival_warning, page.rival.set_message, page.error.set_message)

    def stop(self) -> None:
        if self._control:
            self._control.stop()

    def abandon(self) -> None:
        """Stops without waiting for the news of it."""
        self.stop()
        self._control = None

    def _pause(self, paused: bool) -> None:
        if self._control:
            (self._control.pause if paused else self._control.unpause)()

    def _take(self, event: Event, past: Session | None) -> None:
        workspace = self._workspace
        if isinstance(event, Started):
            self.session = past or Session(event.session, event.setup)
            self.session.apply(event)
            workspace.setup_page.wait_for(ONE_AT_A_TIME)
            workspace.show_session(self.session, True, Step.TUNE)
            self.changed.emit()
        elif self.session:
            self.session.apply(event)
            if self.session is workspace.session:
                workspace.tune_page.show_session(self.session, live=True)
                if isinstance(event, BestSoFar):
                    workspace.offer_result()

    def _end(self, problem: str, refuse: OnError) -> None:
        workspace, ended = self._workspace, self.session
        self.session = self._control = None
        workspace.setup_page.wait_for("")
        if ended and ended is workspace.session:
            was_watching = workspace.step == Step.TUNE
            workspace.show_session(ended, False, Step.RESULT if ended.result and was_watching else workspace.step)
        self.changed.emit()
        if problem:
            (workspace.error.set_message if ended else refuse)(problem)


def _rival_warning() -> str:
    from tuner.sessions.lock import is_tuning_elsewhere, occupation  # slow to import

    return f"{occupation()}. You can browse here, and tune when it ends." if is_tuning_elsewhere() else ""

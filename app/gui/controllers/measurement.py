"""A measurement that a question's page starts, follows and stops."""

from collections.abc import Callable, Generator
from typing import TypeVar

from PySide6.QtCore import QObject

from app.gui.pages import QuestionPages
from tuner.core.control import Control
from tuner.core.errors import InputError
from tuner.events import Notice
from widgets.common.run_bar import RunBar

T = TypeVar("T")
Work = Callable[[Control], Generator[T | Notice, None, None]]
_TUNING = "Tuning is under way, and two measurements would spoil each other. Wait for it, or stop it."


class Measurement(QObject):
    def __init__(self, desk: QuestionPages, bar: RunBar, name: str) -> None:
        super().__init__(bar)
        self._desk, self._bar, self._name, self._control = desk, bar, name, Control()
        bar.stop_requested.connect(self._stop)
        desk.closing.connect(self._stop)

    def start(self, plan: Callable[[], Work[T]], on_item: Callable[[T], None]) -> bool:
        """`plan` reads the form, and may raise InputError. Says whether the work began."""
        bar = self._bar
        try:
            if self._desk.running.is_busy:
                raise InputError(_TUNING)
            work = plan()
        except InputError as error:
            bar.error.set_message(str(error))
            return False

        def take(item: T | Notice) -> None:
            if isinstance(item, Notice):
                bar.show_status(item.text)
            else:
                on_item(item)

        def end(problem: str) -> None:
            bar.show_status("")
            bar.error.set_message(problem)

        control = self._control = Control()
        bar.error.set_message("")
        bar.show_status("Starting…")
        self._desk.bridge.measure(self._name, lambda: work(control), take, end)
        return True

    def abandon(self) -> None:
        """Stops, and drops its news."""
        self._stop()
        self._desk.bridge.forget(self._name)
        self._bar.show_status("")
        self._bar.error.set_message("")

    def _stop(self) -> None:
        self._control.stop()

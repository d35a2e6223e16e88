"""The one way between the window's thread and worker threads."""

import contextlib
import functools
import logging
import threading
from collections.abc import Callable, Generator
from dataclasses import dataclass, field
from typing import TypeVar

from PySide6.QtCore import QObject, Qt, QTimer, Signal

from tuner.core.control import Control
from tuner.core.errors import TunerError

_T = TypeVar("_T")
OnError = Callable[[str], None]
_LOG = logging.getLogger(__name__)


@dataclass(eq=False)
class _Job:
    name: str
    control: Control = field(default_factory=Control)


class Bridge(QObject):
    """Runs jobs in threads, and calls their callbacks in the window's thread.

    Every job has a name. Starting a job cancels the earlier one of that name. Each job's work is given a Control,
    which is stopped when the job is cancelled or the bridge is closed.
    """

    _posted = Signal(object, object)  # It carries a job and the callback to call for it.

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self._jobs: dict[str, _Job] = {}
        self._timers: dict[str, QTimer] = {}
        self._threads: list[threading.Thread] = []  # Cancelled jobs stay here until they have ended.
        self._is_closed = False
        self._posted.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    def call(
        self, name: str, work: Callable[[Control], _T], on_result: Callable[[_T], None], on_error: OnError
    ) -> None:
        """Run `work`, and pass on its result or the message of its error."""
        self.stream(name, as_stream(work), on_result, errors_only(on_error))

    def stream(
        self,
        name: str,
        work: Callable[[Control], Generator[_T, None, None]],
        on_item: Callable[[_T], None],
        on_end: OnError,
    ) -> Control:
        """Run `work`, and pass on each item that it yields. Return the Control that stops or pauses it.

        Unless the job is cancelled, `on_end` comes last, with the message of the error or else an empty one.
        """
        self.cancel(name)
        job = _Job(name)

        def end(error_message: str) -> None:
            del self._jobs[name]
            on_end(error_message)

        def run() -> None:
            error_message = ""
            try:
                with contextlib.closing(work(job.control)) as items:
                    for item in items:
                        self._posted.emit(job, functools.partial(on_item, item))
            except Exception as error:
                error_message = _describe(error)
            self._posted.emit(job, functools.partial(end, error_message))

        if not self._is_closed:
            self._jobs[name] = job
            self._start_thread(name, run)
        return job.control

    def debounce(self, name: str, delay_ms: int, callback: Callable[[], None]) -> None:
        """Cancel the job of that name, and call `callback` after the delay. Asking again restarts the delay."""
        self.cancel(name)
        if self._is_closed:
            return

        def on_timeout() -> None:
            self.cancel(name)
            callback()

        timer = QTimer(self, singleShot=True, interval=delay_ms)
        timer.timeout.connect(on_timeout)
        timer.start()
        self._timers[name] = timer

    def cancel(self, name: str) -> None:
        """Stop the job or the delay of that name, if there is one. None of its callbacks is called after this."""
        if name in self._jobs:
            self._jobs.pop(name).control.stop()
        if name in self._timers:
            timer = self._timers.pop(name)
            timer.stop()
            # The callback may hold the last reference to the bridge. Dropped during the timer's deletion, it would
            # make the bridge delete the same timer again.
            timer.timeout.disconnect()
            timer.deleteLater()

    def pending(self) -> set[str]:
        """Return the names of the jobs and delays whose last callback has not come yet."""
        return {*self._jobs, *self._timers}

    def close(self) -> None:
        """Cancel everything, and wait for every thread. Nothing can be started afterwards."""
        self._is_closed = True
        for name in self.pending():
            self.cancel(name)
        for thread in self._threads:
            thread.join()

    def _start_thread(self, name: str, run: Callable[[], None]) -> None:
        self._threads = [thread for thread in self._threads if thread.is_alive()]
        thread = threading.Thread(target=run, name=name)
        self._threads.append(thread)
        thread.start()

    def _deliver(self, job: _Job, callback: Callable[[], None]) -> None:
        if self._jobs.get(job.name) is job:
            callback()


def as_stream(work: Callable[[Control], _T]) -> Callable[[Control], Generator[_T, None, None]]:
    """Turn work that returns a result into work that yields it."""

    def yield_result(control: Control) -> Generator[_T, None, None]:
        yield work(control)

    return yield_result


def errors_only(on_error: OnError) -> OnError:
    """Return an `on_end` callback that does nothing when a job ends well."""

    def on_end(error_message: str) -> None:
        if error_message:
            on_error(error_message)

    return on_end


def ignore(_: object) -> None:
    """Do nothing. This is the callback for a result or a message that nobody needs."""


def _describe(error: Exception) -> str:
    """Return what to tell the user. An error that the tuner did not raise on purpose is also logged as a bug."""
    if isinstance(error, TunerError):
        return str(error)
    _LOG.error("Unexpected error", exc_info=error)
    return f"GGUF Tuner has a fault of its own ({type(error).__name__}: {error}). Please report it."

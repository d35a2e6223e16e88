"""The one way from worker threads to the window's thread."""

import contextlib
import functools
import threading
import time
from collections.abc import Callable, Generator
from typing import TypeVar

from PySide6.QtCore import QObject, Qt, Signal

from app.gui.errors import log_fault
from tuner.core.errors import TunerError

T = TypeVar("T")
OnError = Callable[[str], None]
_LOOK_AGAIN_SECONDS = 0.25


class Bridge(QObject):
    """Jobs have names. A job supersedes any earlier one of its name, whose news is dropped."""

    _arrived = Signal(str, object, object)  # the job's name, its thread, and what to call

    def __init__(self, parent: QObject | None = None) -> None:
        super().__init__(parent)
        self._threads: list[threading.Thread] = []
        self._latest: dict[str, threading.Thread] = {}
        self._is_closed = False
        self._timed_jobs: set[object] = set()
        self._analysing = threading.Lock()
        self._arrived.connect(self._deliver, Qt.ConnectionType.QueuedConnection)

    def call(self, name: str, work: Callable[[], T], on_result: Callable[[T], None], on_error: OnError) -> None:
        def job() -> None:
            result = work()
            self._post(name, lambda: on_result(result))

        self._start(name, job, on_error)

    def analyse(
        self,
        name: str,
        work: Callable[[], T],
        on_result: Callable[[T], None],
        on_error: OnError,
        on_delay: Callable[[], None] = lambda: None,
    ) -> None:
        """Like call(), for work that would spoil timings. It waits while anything is timed, and `on_delay` says so."""

        def job() -> None:
            has_told = False
            while self._latest.get(name) is threading.current_thread():
                with self._analysing:
                    if not self._timed_jobs and not _is_timing_elsewhere():
                        result = work()
                        self._post(name, functools.partial(on_result, result))
                        return
                if not has_told:
                    self._post(name, on_delay)
                    has_told = True
                time.sleep(_LOOK_AGAIN_SECONDS)

        self._start(name, job, on_error)

    def measure(
        self, name: str, work: Callable[[], Generator[T, None, None]], on_item: Callable[[T], None], on_end: OnError
    ) -> None:
        """Like stream(), for work that is timed. It starts once the analysis under way has ended."""
        token = object()

        def alone() -> Generator[T, None, None]:
            try:
                with self._analysing:
                    pass
                yield from work()
            finally:
                self._timed_jobs.discard(token)

        self._timed_jobs.add(token)
        self.stream(name, alone, on_item, on_end)

    def stream(
        self,
        name: str,
        work: Callable[[], Generator[T, None, None]],
        on_item: Callable[[T], None],
        on_end: OnError,
    ) -> None:
        """`on_end` always comes last, with the error's message or an empty one."""

        def post(item: T) -> None:
            self._post(name, lambda: on_item(item))

        def job() -> None:
            with contextlib.closing(work()) as items:
                for item in items:
                    post(item)
            self._post(name, lambda: on_end(""))

        self._start(name, job, on_end)

    def forget(self, name: str) -> None:
        """Drops the news of that job, if it is still at work."""
        self._latest.pop(name, None)

    def close(self) -> None:
        """Waits for every job, and starts and delivers nothing more."""
        self._is_closed = True
        self._latest.clear()
        for thread in self._threads:
            thread.join()

    def _start(self, name: str, job: Callable[[], None], on_error: OnError) -> None:
        def guarded() -> None:
            try:
                job()
            except Exception as error:
                message = _message(error)
                self._post(name, lambda: on_error(message))

        if self._is_closed:
            return
        thread = self._latest[name] = threading.Thread(target=guarded, name=name)
        self._threads = [each for each in self._threads if each.is_alive()] + [thread]
        thread.start()

    def _post(self, name: str, news: Callable[[], None]) -> None:
        self._arrived.emit(name, threading.current_thread(), news)

    def _deliver(self, name: str, thread: threading.Thread, news: Callable[[], None]) -> None:
        if self._latest.get(name) is thread:
            news()


def _is_timing_elsewhere() -> bool:
    from tuner.sessions.lock import is_serving, is_tuning_elsewhere  # slow to import

    return is_tuning_elsewhere() and not is_serving()


def _message(error: Exception) -> str:
    if isinstance(error, TunerError):
        return str(error)
    log_fault(error)
    return f"GGUF Tuner has a fault of its own ({type(error).__name__}: {error}). Please report it."

"""Errors that nobody expected, from any thread: each goes to the log, and to a dialog."""

import contextlib
import importlib.metadata
import logging
import platform
import sys
import threading
from collections.abc import Callable, Iterator
from types import TracebackType

from PySide6.QtCore import Qt

from tuner.core.logs import log_path
from widgets.common.fault_dialog import FaultDialog

LOG = logging.getLogger(__name__)


class _Telling(logging.Handler):
    def __init__(self, tell: Callable[[str], None]) -> None:
        super().__init__(logging.ERROR)
        self._tell = tell

    def emit(self, record: logging.LogRecord) -> None:
        version = importlib.metadata.version("gguf-tuner")
        self._tell(f"GGUF Tuner {version}, Python {platform.python_version()}, {sys.platform}\n{self.format(record)}")


@contextlib.contextmanager
def reporting_faults(dialog: FaultDialog) -> Iterator[None]:
    dialog.name_log(str(log_path()))
    dialog.fault_arrived.connect(dialog.show_fault, Qt.ConnectionType.QueuedConnection)
    handler = _Telling(dialog.fault_arrived.emit)
    hooks = sys.excepthook, threading.excepthook
    LOG.addHandler(handler)
    sys.excepthook = _log_uncaught
    threading.excepthook = lambda fault: log_fault(fault.exc_value)
    try:
        yield
    finally:
        sys.excepthook, threading.excepthook = hooks
        LOG.removeHandler(handler)


def log_fault(error: BaseException | None) -> None:
    LOG.error("Unexpected error", exc_info=error)


def _log_uncaught(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    log_fault(error.with_traceback(trace))

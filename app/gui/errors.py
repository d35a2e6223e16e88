"""Errors that nobody expected, from any thread: each goes to a rotating log, and to a dialog."""

import contextlib
import importlib.metadata
import logging
import platform
import sys
import threading
from collections.abc import Callable, Iterator
from logging.handlers import RotatingFileHandler
from types import TracebackType

from PySide6.QtCore import Qt

from tuner.core.paths import data_dir, make_data_dir
from tuner.core.privacy import anonymous
from widgets.common.fault_dialog import FaultDialog

LOG = logging.getLogger("gguf-tuner")
LOG_BYTES, OLDER_LOGS = 500_000, 2


class _Telling(logging.Handler):
    def __init__(self, tell: Callable[[str], None]) -> None:
        super().__init__(logging.ERROR)
        self._tell = tell

    def emit(self, record: logging.LogRecord) -> None:
        version = importlib.metadata.version("gguf-tuner")
        self._tell(f"GGUF Tuner {version}, Python {platform.python_version()}, {sys.platform}\n{self.format(record)}")


class _LogFile(RotatingFileHandler):
    def format(self, record: logging.LogRecord) -> str:
        return anonymous(super().format(record))  # people attach it to their reports

    def emit(self, record: logging.LogRecord) -> None:
        with contextlib.suppress(OSError):  # on a full or read-only disk, the dialog still has the details
            make_data_dir()
            super().emit(record)


@contextlib.contextmanager
def reporting_faults(dialog: FaultDialog) -> Iterator[None]:
    file = _LogFile(data_dir() / "window.log", "a", LOG_BYTES, OLDER_LOGS, "utf-8", True, "backslashreplace")
    file.setFormatter(logging.Formatter("%(asctime)s %(threadName)s: %(message)s"))
    dialog.name_log(file.baseFilename)
    dialog.fault_arrived.connect(dialog.show_fault, Qt.ConnectionType.QueuedConnection)
    handlers, hooks = (file, _Telling(dialog.fault_arrived.emit)), (sys.excepthook, threading.excepthook)
    for handler in handlers:
        LOG.addHandler(handler)
    sys.excepthook = _log_uncaught
    threading.excepthook = lambda fault: log_fault(fault.exc_value)
    try:
        yield
    finally:
        sys.excepthook, threading.excepthook = hooks
        for handler in handlers:
            LOG.removeHandler(handler)
            handler.close()


def log_fault(error: BaseException | None) -> None:
    LOG.error("Unexpected error", exc_info=error)


def _log_uncaught(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    log_fault(error.with_traceback(trace))

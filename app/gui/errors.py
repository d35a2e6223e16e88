"""Errors that nobody expected. Each goes to the log and to a dialog, whichever thread it arose in."""

import contextlib
import importlib.metadata
import logging
import platform
import sys
import threading
from collections.abc import Iterator
from types import TracebackType

from PySide6.QtCore import Qt

from tuner.core.logs import log_path
from widgets.common.fault_dialog import FaultDialog

_LOG = logging.getLogger(__name__)
_WINDOW_LOG = logging.getLogger("app.gui")  # It also gets the errors that the bridge catches in workers.


class _DialogHandler(logging.Handler):
    """Passes each logged error to the dialog, with the versions that a bug report needs."""

    def __init__(self, dialog: FaultDialog) -> None:
        super().__init__(logging.ERROR)
        self._dialog = dialog

    def emit(self, record: logging.LogRecord) -> None:
        version = importlib.metadata.version("gguf-tuner")
        heading = f"GGUF Tuner {version}, Python {platform.python_version()}, {sys.platform}"
        self._dialog.fault_arrived.emit(f"{heading}\n{self.format(record)}")


@contextlib.contextmanager
def reporting_faults(dialog: FaultDialog) -> Iterator[None]:
    """Log and show every uncaught error while the block runs."""
    dialog.name_log(str(log_path()))
    dialog.fault_arrived.connect(dialog.show_fault, Qt.ConnectionType.QueuedConnection)
    handler = _DialogHandler(dialog)
    old_hook = sys.excepthook
    old_thread_hook = threading.excepthook
    _WINDOW_LOG.addHandler(handler)
    sys.excepthook = _log_uncaught
    threading.excepthook = lambda fault: log_fault(fault.exc_value)
    try:
        yield
    finally:
        sys.excepthook = old_hook
        threading.excepthook = old_thread_hook
        _WINDOW_LOG.removeHandler(handler)


def log_fault(error: BaseException | None) -> None:
    _LOG.error("Unexpected error", exc_info=error)


def _log_uncaught(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
    log_fault(error.with_traceback(trace))

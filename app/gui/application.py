"""Starting the window."""

import gc
import signal
import sys

from PySide6.QtCore import QTimer
from PySide6.QtWidgets import QApplication

from app.gui.appearance import follow_system
from app.gui.errors import reporting_faults
from app.gui.main_window import Window
from widgets.common.fault_dialog import FaultDialog

_COLLECT_MS = 2000
# A repaint gives up the interpreter's lock hundreds of times, and waits this long for a busy worker each time.
_SWITCH_SECONDS = 0.0002


def run(file: str | None, sample: bool) -> int:
    """`file` is a model or an exported session."""
    # Qt's loop would hold Ctrl+C back. Dying at once is safe: trials are saved, and children die with the app.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    application = QApplication.instance() or QApplication(sys.argv[:1])
    assert isinstance(application, QApplication)
    application.setApplicationName("GGUF Tuner")
    application.setDesktopFileName("gguf-tuner")  # Wayland finds the icon by it
    sys.setswitchinterval(_SWITCH_SECONDS)
    follow_system(application)
    window = Window()
    _collect_garbage_in_this_thread(window)
    with reporting_faults(FaultDialog(window)):
        window.show()
        application.processEvents()
        window.look_around()
        if sample:
            window.setting_up.open_sample()
        elif file:
            window.open_file(file)
        try:
            return application.exec()
        finally:
            window.end_work()


def _collect_garbage_in_this_thread(window: Window) -> None:
    """Left alone, the collector runs in whichever thread is at work, and a widget freed by a worker crashes Qt."""

    def collect() -> None:
        counts, thresholds = gc.get_count(), gc.get_threshold()
        gc.collect(max((age for age in (1, 2) if counts[age] > thresholds[age]), default=0))

    gc.disable()
    gc.freeze()  # what exists by now lives to the end, and walking it again would stall the window
    timer = QTimer(window)
    timer.timeout.connect(collect)
    timer.start(_COLLECT_MS)

"""Starting the window."""

import signal
import sys

from PySide6.QtWidgets import QApplication

from app.appearance import follow_system
from app.window import Window


def run(model: str | None, sample: bool) -> int:
    # Qt's loop would hold Ctrl+C back. Dying at once is safe: trials are saved, and children die with the app.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    application = QApplication(sys.argv[:1])
    application.setApplicationName("GGUF Tuner")
    follow_system(application)
    window = Window()
    window.show()
    if sample:
        window.open_sample()
    elif model:
        window.open_model(model)
    try:
        return application.exec()
    finally:
        window.end_work()

"""Saves a session's plots as a PNG file, for the command line."""

import sys

from PySide6.QtWidgets import QApplication

from app.gui.appearance import follow_system
from tuner.core.files import save
from tuner.features.explore.exploration import explore
from tuner.sessions.session import Session
from widgets.plots.sheet import plots_png


def save_without_a_window(session: Session, path: str, force: bool) -> None:
    if not QApplication.instance():
        arguments = sys.argv[:1]
        if sys.platform == "linux":  # Other systems always have a display, and only its platform has fonts.
            arguments += ["-platform", "offscreen"]
        follow_system(QApplication(arguments))
    save(plots_png(session, explore(session)), path, force=force)

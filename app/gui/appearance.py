"""Gives the application the light or the dark theme, whichever the system uses."""

from dataclasses import asdict
from string import Template

from PySide6.QtCore import Qt
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QApplication

import resources
from widgets.common.theme import DARK, LIGHT, Theme, current_theme

_THEMES = {Qt.ColorScheme.Light: LIGHT, Qt.ColorScheme.Dark: DARK}
_FONT_PIXELS = 13


def follow_system(application: QApplication) -> None:
    """Apply the system's theme now, and again whenever it changes."""
    # Some desktops name no colour scheme. Their palette shows it, but only until ours replaces that.
    theme_at_start = current_theme()

    def apply_scheme(scheme: Qt.ColorScheme) -> None:
        apply_theme(application, _THEMES.get(scheme, theme_at_start))

    application.setStyle("Fusion")
    application.setWindowIcon(QIcon(str(resources.ICON)))
    font = application.font()
    font.setPixelSize(_FONT_PIXELS)
    application.setFont(font)
    hints = application.styleHints()
    hints.colorSchemeChanged.connect(apply_scheme)
    apply_scheme(hints.colorScheme())


def apply_theme(application: QApplication, theme: Theme) -> None:
    template = Template(resources.STYLE_SHEET.read_text(encoding="utf-8"))
    application.setPalette(theme.palette())
    application.setStyleSheet(template.substitute(asdict(theme), folder=resources.FOLDER.as_posix()))

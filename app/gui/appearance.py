"""Dressing the application in the light or the dark theme, as the system asks."""

from dataclasses import asdict
from string import Template

from PySide6.QtCore import Qt
from PySide6.QtGui import QIcon
from PySide6.QtWidgets import QApplication

import resources
from widgets.common.theme import DARK, LIGHT, Theme, current_theme


def follow_system(application: QApplication) -> None:
    # Some desktops name no scheme; their palette tells it until ours replaces it.
    at_start = current_theme()
    themes = {Qt.ColorScheme.Light: LIGHT, Qt.ColorScheme.Dark: DARK}
    application.setStyle("Fusion")
    application.setWindowIcon(QIcon(str(resources.ICON)))
    font = application.font()
    font.setPixelSize(13)
    application.setFont(font)
    hints = application.styleHints()
    hints.colorSchemeChanged.connect(lambda scheme: apply_theme(application, themes.get(scheme, at_start)))
    apply_theme(application, themes.get(hints.colorScheme(), at_start))


def apply_theme(application: QApplication, theme: Theme) -> None:
    template = Template(resources.STYLE_SHEET.read_text(encoding="utf-8"))
    application.setPalette(theme.palette())
    application.setStyleSheet(template.substitute(asdict(theme), folder=resources.FOLDER.as_posix()))

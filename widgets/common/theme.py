"""The colours of the light and the dark look."""

from dataclasses import dataclass

from PySide6.QtGui import QColor, QGuiApplication, QPalette

# These follow Okabe and Ito's palette. They can be told apart with any colour vision, and on both backgrounds.
BLUE = "#2b8ad6"
ORANGE = "#e08e00"
GREEN = "#009e73"
PINK = "#cc79a7"
VERMILION = "#d55e00"
SKY_BLUE = "#56b4e9"
SERIES_COLOURS = (BLUE, ORANGE, GREEN, PINK, VERMILION, SKY_BLUE)


@dataclass(frozen=True, kw_only=True)
class Theme:
    window: str
    sidebar: str
    card: str
    band: str
    border: str
    outline: str
    text: str
    muted: str
    faint: str
    accent: str
    on_accent: str
    selected: str
    warning: str
    warning_fill: str
    error: str
    error_fill: str

    def palette(self) -> QPalette:
        palette = QPalette(QColor(self.card), QColor(self.window))
        role = QPalette.ColorRole
        for colour, roles in (
            (self.text, (role.WindowText, role.Text, role.ButtonText, role.ToolTipText)),
            (self.card, (role.Base, role.ToolTipBase)),
            (self.accent, (role.Highlight, role.Link)),
            (self.on_accent, (role.HighlightedText,)),
        ):
            for each in roles:
                palette.setColor(each, QColor(colour))
        return palette


LIGHT = Theme(
    window="#f5f6f8",
    sidebar="#eceef2",
    card="#ffffff",
    band="#f0f2f5",
    border="#dfe2e8",
    outline="#c5cad3",
    text="#1c2129",
    muted="#5a6370",
    faint="#8f97a3",
    accent="#1b66c2",
    on_accent="#ffffff",
    selected="#dce9f9",
    warning="#6f4700",
    warning_fill="#fdf0d3",
    error="#a12118",
    error_fill="#fce4e1",
)
DARK = Theme(
    window="#181b20",
    sidebar="#131519",
    card="#21252c",
    band="#2a2f37",
    border="#30353e",
    outline="#454c58",
    text="#e5e8ed",
    muted="#a2aab6",
    faint="#6f7885",
    accent="#62a8f5",
    on_accent="#0c1a2b",
    selected="#243851",
    warning="#f3cd82",
    warning_fill="#3b3018",
    error="#ffaaa1",
    error_fill="#46262a",
)


def current_theme() -> Theme:
    """Return the theme in use, for what is painted by hand and not by the style sheet."""
    return DARK if QGuiApplication.palette().window().color().lightnessF() < 0.5 else LIGHT

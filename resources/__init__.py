"""The icon and the style sheet."""

from pathlib import Path

FOLDER = Path(__file__).parent
ICON = FOLDER / "icon.svg"
STYLE_SHEET = FOLDER / "style.qss"

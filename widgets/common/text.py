"""Widgets that show text. None of them reads it as markup, so a user's text always stays text.

A `role` picks a look from the style sheet, such as "title", "muted", "small", "info", "warning" or "error".
"""

import html
from collections.abc import Iterable, Mapping

from PySide6.QtCore import Qt
from PySide6.QtGui import QFont, QFontDatabase, QPainter, QPaintEvent
from PySide6.QtWidgets import QFrame, QLabel, QPlainTextEdit, QSizePolicy, QWidget

from widgets.common.layout import LayoutItem, add_items, clear_layout, column, grid_layout

SMALL_FONT_PIXELS = 11


class Label(QLabel):
    def __init__(self, text: str = "", role: str = "") -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setProperty("role", role)
        self.setText(text)


class Paragraph(Label):
    """A label that wraps, can be selected, and takes no room while it is empty."""

    def __init__(self, text: str = "", role: str = "") -> None:
        super().__init__(text, role)
        self.setWordWrap(True)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setMinimumWidth(1)  # Otherwise one long path would widen the window.
        if not text:
            self.hide()

    def set_message(self, text: str) -> None:
        self.setText(text)
        self.setVisible(bool(text))


class Line(Label):
    """A label of one line, which is shortened in the middle to fit. Its tooltip has the whole text."""

    def __init__(self, text: str = "", role: str = "") -> None:
        super().__init__("", role)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Fixed)
        self.set_message(text)

    def set_message(self, text: str) -> None:
        self.setText(" ".join(text.splitlines()))
        self.setToolTip(plain_tip(text))

    def paintEvent(self, event: QPaintEvent) -> None:
        shortened = self.fontMetrics().elidedText(self.text(), Qt.TextElideMode.ElideMiddle, self.width())
        QPainter(self).drawText(self.rect(), self.alignment(), shortened)


class Card(QFrame):
    """A framed column, with a title unless that is empty."""

    def __init__(self, title: str = "", *items: LayoutItem) -> None:
        super().__init__()
        self.setProperty("role", "card")
        self._column = column(gap=8)
        self._column.setContentsMargins(14, 10, 14, 12)
        self.setLayout(self._column)
        if title:
            self.add(Label(title, "strong"))
        self.add(*items)

    def add(self, *items: LayoutItem) -> None:
        add_items(self._column, items)


class Facts(QWidget):
    """A table of names and their values."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: dict[str, str] = {}
        self._grid = grid_layout(self, across=16, down=4)
        self._grid.setColumnStretch(1, 1)

    def show_facts(self, facts: Mapping[str, str]) -> None:
        if facts == self._shown:
            return
        self._shown = dict(facts)
        clear_layout(self._grid)
        for index, (name, value) in enumerate(facts.items()):
            self._grid.addWidget(Label(name, "muted"), index, 0, Qt.AlignmentFlag.AlignTop)
            self._grid.addWidget(Paragraph(value), index, 1)


class Messages(QWidget):
    """A column of paragraphs, each with its own role. It takes no room while it is empty."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: list[tuple[str, str]] = []
        self._column = column(gap=6)
        self.setLayout(self._column)
        self.hide()

    def show_messages(self, texts_and_roles: Iterable[tuple[str, str]]) -> None:
        messages = list(texts_and_roles)
        if messages == self._shown:
            return
        self._shown = messages
        clear_layout(self._column)
        for text, role in messages:
            self._column.addWidget(Paragraph(text, role))
        self.setVisible(bool(messages))


def code_box(name: str) -> QPlainTextEdit:
    """Return a read-only box for commands and logs. `name` is what a screen reader calls it."""
    box = QPlainTextEdit(readOnly=True)
    box.setFont(code_font())
    box.setAccessibleName(name)
    box.setTabChangesFocus(True)
    box.setTextInteractionFlags(box.textInteractionFlags() | Qt.TextInteractionFlag.TextSelectableByKeyboard)
    return box


def code_font() -> QFont:
    font = QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont)
    font.setPixelSize(12)
    return font


def small_font(font: QFont) -> QFont:
    """Return the font at the size of legends and axis labels."""
    small = QFont(font)
    small.setPixelSize(SMALL_FONT_PIXELS)
    return small


def plain_tip(*paragraphs: str) -> str:
    """Return a tooltip that shows the text as it is. Qt would otherwise guess whether the text is markup."""
    return "".join(f"<p style='white-space: pre-wrap'>{html.escape(text)}</p>" for text in paragraphs if text)


def plain_menu_text(text: str) -> str:
    """Escape the ampersands, which a menu would take for the marks of shortcut keys."""
    return text.replace("&", "&&")

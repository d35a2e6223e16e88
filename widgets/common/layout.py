"""The small parts that pages are made of. Text that passes through them is never read as markup."""

import html
from collections.abc import Iterable, Mapping
from typing import TypeVar

from PySide6.QtCore import QMimeData, Qt
from PySide6.QtGui import QFontDatabase, QPainter, QPaintEvent
from PySide6.QtWidgets import (
    QBoxLayout,
    QComboBox,
    QDialog,
    QFrame,
    QGridLayout,
    QHBoxLayout,
    QLabel,
    QLayout,
    QPlainTextEdit,
    QPushButton,
    QScrollArea,
    QSizePolicy,
    QSplitter,
    QTabBar,
    QVBoxLayout,
    QWidget,
)

GAP = 12
STRETCH = None  # in a row or a column: the space that is left over
Item = QWidget | QLayout | None
Key = TypeVar("Key")


class Label(QLabel):
    """`role` picks a look from the style sheet."""

    def __init__(self, text: str = "", role: str = "") -> None:
        super().__init__()
        self.setTextFormat(Qt.TextFormat.PlainText)
        self.setProperty("role", role)
        self.setText(text)


class Paragraph(Label):
    """Wraps, can be selected, and takes no room while it is empty."""

    def __init__(self, text: str = "", role: str = "") -> None:
        super().__init__(text, role)
        self.setWordWrap(True)
        self.setTextInteractionFlags(Qt.TextInteractionFlag.TextSelectableByMouse)
        self.setMinimumWidth(1)  # else one long path would widen the window
        if not text:
            self.hide()

    def set_message(self, text: str) -> None:
        self.setText(text)
        self.setVisible(bool(text))


class Line(Label):
    """One line, shortened in the middle to the room that it is given."""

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
    def __init__(self, title: str, *items: Item) -> None:
        super().__init__()
        self.setProperty("role", "card")
        layout = column(*([Label(title, "strong")] if title else []), *items, gap=8)
        layout.setContentsMargins(14, 10, 14, 12)
        self.setLayout(layout)


class Facts(QWidget):
    """Names beside their values."""

    def __init__(self) -> None:
        super().__init__()
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setHorizontalSpacing(16)
        self._grid.setVerticalSpacing(4)
        self._grid.setColumnStretch(1, 1)

    def show_facts(self, facts: Mapping[str, str]) -> None:
        clear(self._grid)
        for index, (name, value) in enumerate(facts.items()):
            self._grid.addWidget(Label(name, "muted"), index, 0, Qt.AlignmentFlag.AlignTop)
            self._grid.addWidget(Paragraph(value), index, 1)


class Messages(QWidget):
    """Paragraphs, each with its role."""

    def __init__(self) -> None:
        super().__init__()
        self._shown: list[tuple[str, str]] = []
        self._column = column(gap=6)
        self.setLayout(self._column)
        self.hide()

    def show_messages(self, texts_and_roles: Iterable[tuple[str, str]]) -> None:
        messages = list(texts_and_roles)
        if messages != self._shown:
            self._shown = messages
            clear(self._column)
            for text, role in messages:
                self._column.addWidget(Paragraph(text, role))
            self.setVisible(bool(messages))


def button(text: str, role: str = "") -> QPushButton:
    made = QPushButton(text)
    made.setProperty("role", role)
    return made


def choice(name: str, titles: Mapping[Key, str]) -> QComboBox:
    box = QComboBox()
    box.setAccessibleName(name)
    box.setMinimumWidth(120)
    for key, title in titles.items():
        box.addItem(title, key)
    return box


def code_box(name: str) -> QPlainTextEdit:
    box, font = QPlainTextEdit(readOnly=True), QFontDatabase.systemFont(QFontDatabase.SystemFont.FixedFont)
    font.setPixelSize(12)
    box.setFont(font)
    box.setAccessibleName(name)
    box.setTabChangesFocus(True)
    box.setTextInteractionFlags(box.textInteractionFlags() | Qt.TextInteractionFlag.TextSelectableByKeyboard)
    return box


def tab_bar(titles: Iterable[str]) -> QTabBar:
    bar = QTabBar()
    bar.setDrawBase(False)
    bar.setExpanding(False)
    bar.setUsesScrollButtons(False)
    for title in titles:
        bar.addTab(title)
    return bar


def plain_tip(*paragraphs: str) -> str:
    """Qt guesses whether a tooltip is markup, so make it certain and escape the text."""
    return "".join(f"<p style='white-space: pre-wrap'>{html.escape(text)}</p>" for text in paragraphs if text)


def row(*items: Item, gap: int = GAP, stretches: Iterable[int] = ()) -> QBoxLayout:
    return _filled(QHBoxLayout(), items, gap, stretches)


def column(*items: Item, gap: int = GAP, stretches: Iterable[int] = ()) -> QBoxLayout:
    return _filled(QVBoxLayout(), items, gap, stretches)


def _filled(layout: QBoxLayout, items: Iterable[Item], gap: int, stretches: Iterable[int]) -> QBoxLayout:
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(gap)
    for item in items:
        if item is None:
            layout.addStretch(1)
        elif isinstance(item, QLayout):
            layout.addLayout(item)
        else:
            layout.addWidget(item)
    for index, stretch in enumerate(stretches):
        layout.setStretch(index, stretch)
    return layout


def dialog_layout(*items: Item) -> QBoxLayout:
    layout = column(*items, gap=8)
    layout.setContentsMargins(16, 12, 16, 12)
    return layout


def closer(dialog: QDialog) -> QPushButton:
    made = button("Close")
    made.clicked.connect(dialog.reject)
    return made


def holding(layout: QLayout) -> QWidget:
    widget = QWidget()
    widget.setLayout(layout)
    return widget


def scrolling(layout: QLayout) -> QScrollArea:
    area, content = QScrollArea(), holding(layout)
    content.setProperty("role", "scrolled")
    area.setWidgetResizable(True)
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    area.setWidget(content)
    return area


def squeezable(page: QWidget) -> QScrollArea:
    """Scrolls only below the page's least size."""
    frame = QSplitter()  # it hides the page's preferred height, which a scroll area would insist on
    frame.addWidget(page)
    return scrolling(column(frame))


def clear(layout: QLayout) -> None:
    while layout.count():
        item = layout.takeAt(0)
        if item and (widget := item.widget()):
            widget.hide()
            widget.deleteLater()


def file_in(dragged: QMimeData) -> str | None:
    return next((url.toLocalFile() for url in dragged.urls() if url.isLocalFile()), None)

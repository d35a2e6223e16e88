"""Short ways to put widgets in rows, columns and scroll areas."""

from collections.abc import Iterable

from PySide6.QtCore import Qt
from PySide6.QtWidgets import (
    QBoxLayout,
    QGridLayout,
    QHBoxLayout,
    QLayout,
    QScrollArea,
    QSplitter,
    QVBoxLayout,
    QWidget,
)

GAP = 12
STRETCH = None  # In a row or a column, this stands for the space that is left over.
LayoutItem = QWidget | QLayout | None


def row(*items: LayoutItem, gap: int = GAP, stretches: Iterable[int] = ()) -> QBoxLayout:
    """Lay the items out from left to right. `stretches` are the shares of spare room that the first items get."""
    return _fill(QHBoxLayout(), items, gap, stretches)


def column(*items: LayoutItem, gap: int = GAP, stretches: Iterable[int] = ()) -> QBoxLayout:
    """Lay the items out from top to bottom. `stretches` are the shares of spare room that the first items get."""
    return _fill(QVBoxLayout(), items, gap, stretches)


def _fill(layout: QBoxLayout, items: Iterable[LayoutItem], gap: int, stretches: Iterable[int]) -> QBoxLayout:
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setSpacing(gap)
    add_items(layout, items)
    for index, stretch in enumerate(stretches):
        layout.setStretch(index, stretch)
    return layout


def add_items(layout: QBoxLayout, items: Iterable[LayoutItem]) -> None:
    for item in items:
        if isinstance(item, QLayout):
            layout.addLayout(item)
        elif isinstance(item, QWidget):
            layout.addWidget(item)
        else:
            layout.addStretch(1)


def grid_layout(parent: QWidget, across: int, down: int) -> QGridLayout:
    """Give `parent` a grid without margins. `across` and `down` are the gaps between its cells."""
    grid = QGridLayout(parent)
    grid.setContentsMargins(0, 0, 0, 0)
    grid.setHorizontalSpacing(across)
    grid.setVerticalSpacing(down)
    return grid


def dialog_layout(*items: LayoutItem) -> QBoxLayout:
    layout = column(*items, gap=8)
    layout.setContentsMargins(16, 12, 16, 12)
    return layout


def container(layout: QLayout) -> QWidget:
    """Wrap a layout in a widget, which can then be hidden or sized as a whole."""
    widget = QWidget()
    widget.setLayout(layout)
    return widget


def scrolling(layout: QLayout) -> QScrollArea:
    content = container(layout)
    content.setProperty("role", "scrolled")
    area = QScrollArea()
    area.setWidgetResizable(True)
    area.setFocusPolicy(Qt.FocusPolicy.NoFocus)
    area.setWidget(content)
    return area


def squeezable(content: QWidget) -> QScrollArea:
    """Return an area that shrinks `content` to its minimum size before it starts to scroll."""
    # A splitter hides the content's preferred height, which a scroll area would insist on.
    frame = QSplitter()
    frame.addWidget(content)
    return scrolling(column(frame))


def clear_layout(layout: QLayout) -> None:
    """Remove and delete everything in the layout."""
    while layout.count():
        item = layout.takeAt(0)
        widget = item.widget() if item else None
        if widget:
            widget.hide()
            widget.deleteLater()

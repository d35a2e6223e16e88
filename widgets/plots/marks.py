"""The symbols of the plots, and their legend. Filled ones were measured; hollow ones and dashes are predicted."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import Qt
from PySide6.QtGui import QBrush, QColor, QGuiApplication, QPainter, QPaintEvent, QPen
from PySide6.QtWidgets import QWidget

# isort: split
# Only after PySide6, which tells pyqtgraph which Qt to use.
import pyqtgraph as pg
from pyqtgraph.graphicsItems.ScatterPlotItem import drawSymbol

from tuner.features.explore.records import Tried
from widgets.common.layout import Label, clear, holding, row
from widgets.common.theme import SERIES_COLOURS, current_theme

BLUE, ORANGE, GREEN, _, VERMILION, _ = SERIES_COLOURS
HOLLOW = Qt.BrushStyle.NoBrush


def line_pen(colour: QColor | str, width: float, style: Qt.PenStyle = Qt.PenStyle.SolidLine) -> QPen:
    """pyqtgraph counts a pen's width in device pixels, which would make hairlines on a dense screen."""
    return QPen(pg.mkPen(colour, width=width * QGuiApplication.primaryScreen().devicePixelRatio(), style=style))


@dataclass(frozen=True)
class Mark:
    name: str
    symbol: str  # pyqtgraph's
    size: int
    colour: str  # or the name of one of the theme's
    fill: Qt.BrushStyle = Qt.BrushStyle.SolidPattern

    def brush(self) -> QBrush:
        return QBrush(self._colour(), self.fill)

    def style(self) -> dict[str, Any]:
        """As ScatterPlotItem takes it."""
        pen = line_pen(self._colour(), 1.6) if self.fill == HOLLOW else line_pen(current_theme().card, 0.8)
        return {"symbol": self.symbol, "size": self.size, "pen": pen, "brush": self.brush()}

    def _colour(self) -> QColor:
        return QColor(pg.mkColor(getattr(current_theme(), self.colour, self.colour)))


PREDICTED = Mark("Predicted", "o", 11, BLUE, HOLLOW)
OFF_THE_SCALE = Mark("Predicted, above the scale", "t1", 8, BLUE, HOLLOW)
MEASURED = Mark("From trials", "o", 9, "text")
MEASURED_ELSEWHERE = Mark("From trials, other flags differed", "d", 9, "muted")
DEFAULTS = Mark("Defaults, from trials", "s", 11, ORANGE)
RESULT = Mark("Result, from trials", "star", 18, GREEN)
FAILED = Mark("Tried and rejected", "x", 12, VERMILION)
CHOSEN = Mark("Your choice", "o", 26, "text", HOLLOW)
NO_ROOM = Mark("Does not fit", "s", 15, "faint", Qt.BrushStyle.BDiagPattern)


def mark_of(tried: Tried) -> Mark:
    if tried.outcome != "ok":
        return FAILED
    return RESULT if tried.is_result else DEFAULTS if tried.is_defaults else MEASURED


class Legend(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._row = row(gap=14)
        self.setLayout(self._row)

    def show_marks(self, marks: Iterable[Mark]) -> None:
        """Each once, in order of appearance."""
        clear(self._row)
        for mark in {mark.name: mark for mark in marks}.values():
            self._row.addWidget(holding(row(_Swatch(mark), Label(mark.name, "small"), gap=3)))
        self._row.addStretch(1)


class _Swatch(QWidget):
    def __init__(self, mark: Mark) -> None:
        super().__init__()
        self._mark = mark
        self.setFixedSize(18, 18)

    def paintEvent(self, event: QPaintEvent) -> None:
        style = self._mark.style()
        with QPainter(self) as painter:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.translate(self.rect().toRectF().center())
            drawSymbol(painter, style["symbol"], min(style["size"], 15), style["pen"], style["brush"])

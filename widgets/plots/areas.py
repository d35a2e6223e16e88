"""Filled areas and limit lines, for the plots of a plan."""

from collections.abc import Sequence

import numpy as np
from PySide6.QtCore import Qt
from PySide6.QtGui import QColor

# isort: split
# Only after PySide6, which tells pyqtgraph which Qt to use.
import pyqtgraph as pg

from widgets.common.theme import current_theme
from widgets.plots.marks import Mark, line_pen
from widgets.plots.plot import Plot


def add_band(
    plot: Plot, xs: Sequence[float], lows: Sequence[float], highs: Sequence[float], colour: str, opacity: float
) -> None:
    fill = QColor(colour)
    fill.setAlphaF(opacity)
    edges = (pg.PlotCurveItem(list(xs), list(ys)) for ys in (lows, highs))
    band = pg.FillBetweenItem(*edges, brush=fill)
    band.setZValue(-1)
    plot.view.addItem(band)


def add_stack(plot: Plot, xs: Sequence[float], layers: dict[Mark, Sequence[float]]) -> None:
    """The first lies lowest."""
    edges = np.cumsum([[0.0] * len(xs), *layers.values()], axis=0).tolist()
    for mark, lows, highs in zip(layers, edges, edges[1:], strict=False):
        add_band(plot, xs, lows, highs, mark.colour, 0.8)


def add_limit(plot: Plot, y: float, text: str) -> None:
    theme, font = current_theme(), plot.font()
    font.setPixelSize(11)
    backing = QColor(theme.card)
    backing.setAlphaF(0.75)
    label = {"position": 1, "anchors": [(1, 1), (1, 1)], "color": theme.text, "fill": backing}
    line = pg.InfiniteLine(y, 0, line_pen(theme.text, 1, Qt.PenStyle.DashLine), label=text, labelOpts=label)
    line.label.setFont(font)
    line.label.textItem.document().setDocumentMargin(1)
    plot.view.addItem(line)

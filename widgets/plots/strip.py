"""One graph over time, with its readings at the side."""

import math
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import QEvent, Qt, Signal
from PySide6.QtWidgets import QGraphicsRectItem, QGridLayout, QSizePolicy, QWidget

# isort: split
# Only after PySide6, which tells pyqtgraph which Qt to use.
import numpy as np
import pyqtgraph as pg

from tuner.core.units import figure_text
from widgets.common.layout import STRETCH, Label, Line, Paragraph, clear, column, holding, row
from widgets.common.theme import SERIES_COLOURS, current_theme
from widgets.plots.traces import Trace

_READINGS_WIDTH, _SCALE_WIDTH, _AXIS_HEIGHT, _GAP = 180, 42, 18, 6
PLOT_LEFT = _READINGS_WIDTH + _GAP + _SCALE_WIDTH  # where time begins
_HEADROOM = 1.12
_FILL_ALPHA = "48"


@dataclass(frozen=True)
class Series:
    name: str
    trace: Trace
    total: float | None = None
    limit: float | None = None  # where the reserve begins


@dataclass(frozen=True)
class Band:
    """The stretch of time that one trial took."""

    start: float
    end: float
    fill: str  # a field of Theme


Ticks = Sequence[tuple[float, str]]


class Strip(QWidget):
    time_clicked = Signal(float)

    def __init__(self, title: str, unit: str = "", first_colour: int = 0, filled: bool = False) -> None:
        super().__init__()
        self._unit, self._colours = unit, SERIES_COLOURS[first_colour:]
        self._fill_level = 0 if filled else None
        self._series: Sequence[Series] = ()
        self._figures: list[Label] = []
        self._bands: Sequence[Band] = ()
        self._range = (0.0, 0.0)
        self._ticks: dict[str, Ticks] = {}
        # Kept for reuse: the garbage collector may run in a worker thread, where it must find no Qt object to free.
        self._items: list[tuple[pg.PlotCurveItem, pg.InfiniteLine, pg.InfiniteLine]] = []

        self.plot = pg.PlotWidget(background=None, enableMenu=False)
        self.plot.setAccessibleName(f"Graph: {title}")
        self.plot.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.plot.setMinimumHeight(48)
        self.plot.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.plot.getPlotItem().layout.setContentsMargins(0, 0, 0, 6)  # room for the lower half of the zero
        self.plot.setMouseEnabled(False, False)
        self.plot.disableAutoRange()
        self.plot.hideButtons()
        self.plot.scene().sigMouseClicked.connect(self._tell_time)
        self.plot.hideAxis("bottom")
        self.plot.getAxis("left").setWidth(_SCALE_WIDTH)
        self._band_bars = pg.BarGraphItem(x0=[], x1=[], height=0, pen=pg.mkPen(None))
        self._band_bars.setZValue(-1)
        self.plot.addItem(self._band_bars)
        self._running_band = QGraphicsRectItem()
        self._running_band.setPen(Qt.PenStyle.NoPen)
        self._running_band.setZValue(-1)
        self.plot.addItem(self._running_band)

        self._absence, self._caption = Paragraph(role="muted"), Paragraph(role="small")
        self._absence.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._readings = column(gap=0)
        side = holding(column(STRETCH, Label(title, "strong"), self._readings, self._caption, STRETCH, gap=0))
        side.setFixedWidth(_READINGS_WIDTH)
        grid = QGridLayout(self)
        grid.setContentsMargins(0, 0, 0, 0)
        grid.setSpacing(_GAP)
        grid.addWidget(side, 0, 0)
        grid.addWidget(self.plot, 0, 1)
        grid.addWidget(self._absence, 0, 1)
        self._restyle()

    def show_series(self, series: Sequence[Series], caption: str = "", absence: str = "") -> None:
        """`absence` says why there is nothing to draw."""
        self._series, self._range = series, (0.0, 0.0)
        self._caption.set_message(caption)
        self._absence.set_message(absence)
        while len(self._items) < len(series):
            self._add_items()
        clear(self._readings)
        self._figures = [self._add_reading(index, each.name) for index, each in enumerate(series)]
        for index, (curve, *lines) in enumerate(self._items):
            curve.setData([], [])
            levels = (series[index].total, series[index].limit) if index < len(series) else (None, None)
            for line, level in zip(lines, levels, strict=True):
                line.setVisible(level is not None)
                line.setValue(level or 0)

    def show_ticks(self, side: str, ticks: Ticks) -> None:
        if ticks != self._ticks.get(side):
            self._ticks[side] = ticks
            self.plot.showAxis(side)
            self.plot.getAxis(side).setHeight(_AXIS_HEIGHT)
            self.plot.getAxis(side).setTicks([ticks])

    def redraw(self, seconds: float, bands: Sequence[Band], running: tuple[float, float], live: bool) -> None:
        """`running`: start and length of the trial under way. Readings are the latest while `live`, else peaks."""
        top = self._top()
        if (seconds, top, bands) != (*self._range, self._bands):
            self._range, self._bands = (seconds, top), bands
            self.plot.setRange(xRange=(0, seconds), yRange=(0, top * _HEADROOM), padding=0)
            levels = (0, top / 2, top) if any(each.trace.peak for each in self._series) else ()
            self.plot.getAxis("left").setTicks([[(level, _level_text(level)) for level in levels]])
            self._draw_bands()
        self._running_band.setRect(running[0], 0, running[1], top * _HEADROOM)
        for series, (curve, _, _), figure in zip(self._series, self._items, self._figures, strict=False):
            trace = series.trace
            if len(curve.xData) != len(trace.times):
                curve.setData(np.array(trace.times), np.array(trace.values), connect="finite")
            value = trace.latest if live else trace.peak
            figure.setText("–" if value is None else f"{figure_text(value)}{self._unit}")

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange:
            self._restyle()
        super().changeEvent(event)

    def _tell_time(self, click: Any) -> None:
        self.time_clicked.emit(self.plot.getViewBox().mapSceneToView(click.scenePos()).x())

    def _top(self) -> float:
        """The total, unless it is far off and no limit depends on it; else a round figure, which seldom moves."""
        peak = max((each.trace.peak or 0 for each in self._series), default=0) or 1
        total = max((each.total or 0 for each in self._series), default=0)
        decade: float = 10.0 ** math.floor(math.log10(peak))
        if peak <= total and (peak > total / 4 or any(each.limit for each in self._series)):
            return total
        return min(k * decade for k in (1, 2, 3, 4, 6, 8, 10, 20) if k * decade >= peak)

    def _colour(self, index: int) -> str:
        return self._colours[index % len(self._colours)]

    def _add_items(self) -> None:
        colour = self._colour(len(self._items))
        total, limit = (
            pg.InfiniteLine(angle=0, pen=pg.mkPen(colour, style=style))
            for style in (Qt.PenStyle.SolidLine, Qt.PenStyle.DashLine)
        )
        curve = pg.PlotCurveItem(pen=pg.mkPen(colour, width=2), fillLevel=self._fill_level, brush=colour + _FILL_ALPHA)
        self._items.append((curve, total, limit))
        for item in self._items[-1]:
            self.plot.addItem(item)

    def _add_reading(self, index: int, name: str) -> Label:
        swatch, figure = Label(), Label()
        swatch.setFixedSize(8, 8)
        swatch.setStyleSheet(f"background: {self._colour(index)}; border-radius: 4px")
        figure.setFixedWidth(58)
        figure.setAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
        self._readings.addWidget(holding(row(swatch, Line(name, "small"), figure, gap=4, stretches=(0, 1))))
        return figure

    def _draw_bands(self) -> None:
        self._band_bars.setVisible(bool(self._bands))
        if self._bands:
            theme = current_theme()
            self._band_bars.setOpts(
                x0=[band.start for band in self._bands],
                x1=[band.end for band in self._bands],
                height=self._range[1] * _HEADROOM,
                brushes=[getattr(theme, band.fill) for band in self._bands],
            )

    def _restyle(self) -> None:
        theme, font = current_theme(), self.font()
        font.setPixelSize(11)
        self._running_band.setBrush(pg.mkBrush(theme.selected))
        for side in ("left", "top", "bottom"):
            axis = self.plot.getAxis(side)
            axis.setPen(theme.outline if side != "top" else theme.card)
            axis.setTextPen(theme.muted)
            axis.setStyle(tickFont=font, tickLength=0, tickTextOffset=3, hideOverlappingLabels=False)
        self._draw_bands()


def _level_text(level: float) -> str:
    return f"{round(level, 1 if level >= 1 else 3):,g}"

"""What the plots of Explore and of the questions share: a fixed view, the theme, and marks that explain themselves."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

from PySide6.QtCore import QEvent, Qt
from PySide6.QtGui import QBrush, QShowEvent, QTransform
from PySide6.QtWidgets import QGraphicsRectItem, QGraphicsSimpleTextItem, QSizePolicy, QWidget

# isort: split
# Only after PySide6, which tells pyqtgraph which Qt to use.
import pyqtgraph as pg

from tuner.core.estimate import MEASURES, Estimates
from tuner.core.knobs import Config
from tuner.features.explore.records import Tried
from tuner.records.trials import OUTCOME_TEXT, Speeds
from widgets.common.estimates import MEASURE_TITLES, MEASURE_UNITS, predicted_text
from widgets.common.layout import column, plain_tip
from widgets.common.theme import current_theme
from widgets.common.wording import speeds_figure
from widgets.plots.marks import BLUE, Mark, line_pen


class Spot(NamedTuple):
    x: float
    y: float
    mark: Mark
    tip: str = ""


class Plot(QWidget):
    """`draw` adds the items. It is called again when the theme changes, and never while the plot is hidden."""

    def __init__(self, draw: Callable[[], None]) -> None:
        super().__init__()
        self._draw, self._is_stale = draw, True
        self.setSizePolicy(QSizePolicy.Policy.Expanding, QSizePolicy.Policy.Expanding)
        self.view = pg.PlotWidget(background=None, enableMenu=False)
        self.view.setFocusPolicy(Qt.FocusPolicy.NoFocus)
        self.view.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)
        self.view.setMinimumHeight(110)
        self.view.setMouseEnabled(False, False)
        self.view.setAntialiasing(True)
        self.view.disableAutoRange()
        self.view.hideButtons()
        self.view.getPlotItem().layout.setContentsMargins(0, 7, 12, 0)  # room for labels at the ends of the axes
        self.setLayout(column(self.view))

    def redraw(self) -> None:
        self._is_stale = not self.isVisible()
        if not self._is_stale:
            self.view.clear()
            self._draw()

    def showEvent(self, event: QShowEvent) -> None:
        if self._is_stale:
            self.redraw()

    def changeEvent(self, event: QEvent) -> None:
        if event.type() == QEvent.Type.StyleChange:
            self.redraw()
        super().changeEvent(event)

    def show_axis(self, side: str, title: str, low: float, high: float, labels: Sequence[str] = ()) -> None:
        """`labels` name the positions 0, 1, 2 and so on; without them the axis is a scale."""
        theme, font, axis = current_theme(), self.font(), self.view.getAxis(side)
        font.setPixelSize(11)
        axis.setPen(theme.outline)
        axis.setTextPen(theme.muted)
        axis.setStyle(tickFont=font, tickLength=3, tickTextOffset=3, maxTickLevel=0, hideOverlappingLabels=False)
        axis.setSIPrefixEnableRanges(())  # else a second drawing labels 0.6 as 600
        axis.enableAutoSIPrefix(False)
        axis.setLabel(title, color=theme.muted, **{"font-size": "11px"})
        axis.setTicks([list(enumerate(labels))] if labels else None)
        (self.view.setXRange if side == "bottom" else self.view.setYRange)(low, high, padding=0)

    def add_spots(self, spots: Sequence[Spot]) -> pg.ScatterPlotItem:
        """Later ones lie on top."""
        item = pg.ScatterPlotItem(hoverable=True, pxMode=True, useCache=False, antialias=True, tip=_tip)
        item.addPoints([{"pos": (spot.x, spot.y), "data": spot.tip, **spot.mark.style()} for spot in spots])
        self.view.addItem(item)
        return item

    def add_line(
        self, xs: Sequence[float], ys: Sequence[float], colour: str, width: float = 1.5, dashed: bool = False
    ) -> None:
        pen = line_pen(colour, width, Qt.PenStyle.DashLine if dashed else Qt.PenStyle.SolidLine)
        self.view.addItem(pg.PlotCurveItem(list(xs), list(ys), pen=pen, antialias=True))

    def add_predicted_line(self, xs: Sequence[float], ys: Sequence[float]) -> None:
        self.add_line(xs, ys, BLUE, dashed=True)

    def add_box(self, xs: tuple[float, float], ys: tuple[float, float], brush: QBrush, tip: str = "") -> None:
        box = QGraphicsRectItem(xs[0], ys[0], xs[1] - xs[0], ys[1] - ys[0])
        box.setPen(Qt.PenStyle.NoPen)
        box.setBrush(brush)
        box.setToolTip(tip)
        box.setZValue(-1)
        self.view.addItem(box)

    def add_text(self, x: float, y: float, text: str, offset: tuple[int, int] = (0, 0), italic: bool = False) -> None:
        """Centred on (x, y), and then moved by `offset` pixels."""
        item, font = QGraphicsSimpleTextItem(text), self.font()
        font.setPixelSize(11)
        font.setItalic(italic)
        item.setFont(font)
        item.setBrush(pg.mkBrush(current_theme().text))
        item.setFlag(item.GraphicsItemFlag.ItemIgnoresTransformations)
        centre = item.boundingRect().center()
        item.setTransform(QTransform.fromTranslate(offset[0] - centre.x(), offset[1] - centre.y()))
        item.setPos(x, y)
        self.view.addItem(item)


def _tip(x: float, y: float, data: str) -> str:
    return data


def predicted_tip(config: Config, predicted: Estimates) -> str:
    figures = (f"{MEASURE_TITLES[measure]}: {predicted_text(measure, predicted[measure])}" for measure in MEASURES)
    return plain_tip("\n".join([f"Predicted for {config.describe()}", *figures]))


def measured_text(speeds: Speeds) -> str:
    return "\n".join(
        f"{MEASURE_TITLES[measure]}: {speeds_figure(getattr(speeds, measure), speeds)} {MEASURE_UNITS[measure]}"
        for measure in MEASURES
    )


def tried_tip(tried: Tried) -> str:
    name = f"{'the defaults, which ran as ' if tried.is_defaults else ''}{tried.config.describe()}"
    if tried.speeds:
        return plain_tip(f"Measured for {name}\n{measured_text(tried.speeds)}")
    return plain_tip(f"Tried {name}: {OUTCOME_TEXT[tried.outcome]}")

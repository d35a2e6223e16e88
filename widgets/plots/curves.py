"""A small plot for each knob: what happens if only that one is turned."""

import itertools
import statistics
from dataclasses import astuple, replace

from PySide6.QtCore import QTimer
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QGridLayout, QSizePolicy, QWidget

# isort: split
# Only after PySide6, which tells pyqtgraph which Qt to use.
import pyqtgraph as pg

from tuner.core.estimate import MEASURES, Measure
from tuner.core.knobs import KNOBS
from tuner.features.explore.records import Curve
from widgets.common.estimates import MEASURE_TITLES, MEASURE_UNITS, change_text, value_text
from widgets.common.layout import STRETCH, Card, Label, Paragraph, column, holding, row, tab_bar
from widgets.plots.marks import BLUE, MEASURED_ELSEWHERE, NO_ROOM, OFF_THE_SCALE, PREDICTED, Legend, Mark, mark_of
from widgets.plots.plot import Plot, Spot, predicted_tip, tried_tip

_HOW = (
    "Each plot turns one knob and leaves the others as in the result (★). The dashes are the prediction, and the "
    "band is its 95% interval: wide where little was tried. {} is better; a flat line means that the knob hardly "
    "matters."
)
_NOTHING = "Every knob is fixed, or has only one value to take on this machine, so there is nothing to turn."
_UNITS = {"ubatch": " (tokens)", "threads": " (threads)", "batch_threads": " (threads)"} | dict.fromkeys(
    ("ngl", "ncmoe", "ncffn"), " (layers)"
)
_SHORT_TITLES = {"seconds": "Request time", "pp": "Prompt", "tg": "Generation"}
_RING = replace(PREDICTED, size=7)
_BAND = f"{BLUE}38"
_MOST_COLUMNS = 4
_MOST_LABELS = 9
_MARGIN = 0.05
_FURTHEST = 1.7  # times the result's figure; a taller scale would flatten what matters


class CurvesView(Card):
    def __init__(self) -> None:
        measures, grid, legend, how = tab_bar(MEASURE_TITLES.values()), QGridLayout(), Legend(), Paragraph(role="muted")
        heading = row(Label("What does each knob do?", "strong"), STRETCH, measures)
        super().__init__("", column(heading, how, holding(grid), legend, gap=8, stretches=(0, 0, 1)))
        grid.setContentsMargins(0, 0, 0, 0)
        self.measures, self._grid, self._legend, self._how = measures, grid, legend, how
        self._curves: tuple[Curve, ...] = ()
        self._panels: list[_Panel] = []
        self._marks: list[list[Mark]] = []  # of the panels that are up to date
        # Plots are slow to make, so they wait until they are seen, come one at a time, and are used again.
        self._filling = QTimer(self, interval=0)
        self._filling.timeout.connect(self._fill_next)
        grid.setHorizontalSpacing(14)
        measures.setAccessibleName("Figure to plot")
        measures.currentChanged.connect(lambda: self.show_curves(self._curves))

    def show_curves(self, curves: tuple[Curve, ...]) -> None:
        self._curves, self._marks = curves, []
        better = "Lower" if self._measure() == "seconds" else "Higher"
        self._how.set_message(_HOW.format(better) if curves else _NOTHING)
        self._legend.setVisible(bool(curves))
        self.measures.setVisible(bool(curves))
        for panel in self._panels:
            panel.hide()
            self._grid.removeWidget(panel)
        for place in range(_MOST_COLUMNS):
            self._grid.setColumnStretch(place, int(place < self._columns()))
        self._grid.setRowStretch(0, 1)
        self._grid.setRowStretch(1, int(len(curves) > self._columns()))
        self._filling.start()

    def showEvent(self, event: QShowEvent) -> None:
        self._filling.start()

    def _measure(self) -> Measure:
        return MEASURES[self.measures.currentIndex()]

    def _columns(self) -> int:
        return max(2, (len(self._curves) + 1) // 2)

    def _fill_next(self) -> None:
        index, measure = len(self._marks), self._measure()
        if index == len(self._curves) or not self.isVisible():
            self._filling.stop()
            return
        if index == len(self._panels):
            self._panels.append(_Panel())
        panel = self._panels[index]
        self._marks.append(panel.show_curve(self._curves[index], measure, _scale(self._curves, measure)))
        self._grid.addWidget(panel, *divmod(index, self._columns()))
        panel.show()
        self._legend.show_marks(itertools.chain(*self._marks))


def _scale(curves: tuple[Curve, ...], measure: Measure) -> tuple[float, float]:
    """One for all plots, so that the knobs that matter stand out."""
    fitting = [point.predicted[measure] for curve in curves for point in curve.points if point.fits]
    measured = [getattr(tried.speeds, measure) for curve in curves for _, tried in curve.tried_on + curve.tried_off]
    own = curves[0].points[curves[0].chosen].predicted[measure]
    low = min(own.low, *(each.value for each in fitting), *measured)
    high = max(own.high, min(max(each.value for each in fitting), _FURTHEST * own.value), *measured)
    room = 3 * _MARGIN * (high - low)
    return max(0, low - room), high + room


class _Panel(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._title, self._explanation, self._plot = Label(role="strong"), Paragraph(role="small"), Plot(self._draw)
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Ignored)  # all get the same share
        self.setLayout(column(self._title, self._explanation, self._plot, gap=1))

    def show_curve(self, curve: Curve, measure: Measure, scale: tuple[float, float]) -> list[Mark]:
        """Returns the marks that it uses."""
        self._curve, self._measure, self._scale, knob = curve, measure, scale, KNOBS[curve.knob]
        self._is_count = not knob.choices and curve.knob != "ubatch"
        self._xs = [
            knob.as_number(point.value) if self._is_count else index for index, point in enumerate(curve.points)
        ]
        self._title.setText(knob.label)
        self._explanation.set_message(knob.explanation)
        self._plot.setAccessibleName(f"Graph: {MEASURE_TITLES[measure]} against {knob.label}")
        self._plot.setAccessibleDescription(_in_words(curve, measure))
        self._plot.redraw()
        return [*(spot.mark for spot in self._spots()), *(NO_ROOM for point in curve.points if not point.fits)]

    def _spots(self) -> list[Spot]:
        curve, measure, xs = self._curve, self._measure, self._xs
        ceiling = self._scale[1] - _MARGIN * (self._scale[1] - self._scale[0])
        above = [point.fits and point.predicted[measure].value > self._scale[1] for point in curve.points]
        spots = []
        for index, point in enumerate(curve.points):
            # A whole row of arrows would read as a plateau.
            if point.fits and not all(above[max(0, index - 1) : index + 2]):
                y, mark = (ceiling, OFF_THE_SCALE) if above[index] else (point.predicted[measure].value, _RING)
                spots.append(Spot(xs[index], y, mark, predicted_tip(point.config, point.predicted)))
        marked = [(index, tried, MEASURED_ELSEWHERE) for index, tried in curve.tried_off]
        marked += [(index, tried, mark_of(tried)) for index, tried in curve.tried_on]
        return spots + [
            Spot(xs[index], getattr(tried.speeds, measure), mark, tried_tip(tried)) for index, tried, mark in marked
        ]

    def _draw(self) -> None:
        room = max(0.5, (self._xs[-1] - self._xs[0]) * _MARGIN)
        edges = [self._xs[0] - room, *map(statistics.fmean, itertools.pairwise(self._xs)), self._xs[-1] + room]
        self._draw_axes(edges[0], edges[-1])
        for fits, run in itertools.groupby(range(len(self._xs)), key=lambda index: self._curve.points[index].fits):
            indices = list(run)
            if fits:
                self._draw_prediction(indices)
            else:
                self._plot.add_box((edges[indices[0]], edges[indices[-1] + 1]), self._scale, NO_ROOM.brush())
        self._plot.add_spots(self._spots())

    def _draw_axes(self, left: float, right: float) -> None:
        curve, plot, measure = self._curve, self._plot, self._measure
        labels = [] if self._is_count else [value_text(curve.knob, point.value) for point in curve.points]
        moved = "; layers move to fit" if curve.moves_layers else ""
        plot.show_axis(
            "bottom", f"{KNOBS[curve.knob].spelling}{_UNITS.get(curve.knob, '')}{moved}", left, right, labels
        )
        plot.show_axis("left", f"{_SHORT_TITLES[measure]}, {MEASURE_UNITS[measure]}", *self._scale)
        if self._is_count:
            counts = _round_counts(int(self._xs[0]), int(self._xs[-1]))
            plot.view.getAxis("bottom").setTicks([[(count, str(count)) for count in counts]])

    def _draw_prediction(self, indices: list[int]) -> None:
        xs = [self._xs[index] for index in indices]
        values, lows, highs = zip(
            *(astuple(self._curve.points[i].predicted[self._measure]) for i in indices), strict=True
        )
        if KNOBS[self._curve.knob].choices or len(xs) == 1:  # nothing lies between two choices
            for x, low, high in zip(xs, lows, highs, strict=True):
                self._plot.add_box((x - 0.12, x + 0.12), (low, high), pg.mkBrush(_BAND))
        else:
            ends = (pg.PlotCurveItem(xs, list(end)) for end in (lows, highs))
            self._plot.view.addItem(pg.FillBetweenItem(*ends, _BAND))
            self._plot.add_predicted_line(xs, values)


def _in_words(curve: Curve, measure: Measure) -> str:
    """For those who cannot see the plot."""
    changes = (
        f"{value_text(curve.knob, point.value)}: "
        f"{change_text(measure, point.against_result[measure]) if point.fits else 'does not fit'}"
        for index, point in enumerate(curve.points)
        if index != curve.chosen
    )
    return f"Predicted against the result. {'; '.join(changes)}."


def _round_counts(low: int, high: int) -> range:
    step = next((step for step in (1, 2, 4, 8, 16, 32) if (high - low) / step < _MOST_LABELS), high)
    return range(-(-low // step) * step, high + 1, step)

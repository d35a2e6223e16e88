"""A small plot for each knob: what happens if only that one is turned."""

import itertools
from dataclasses import replace

from PySide6.QtWidgets import QGridLayout, QWidget

# isort: split
# Only after PySide6, which tells pyqtgraph which Qt to use.
import pyqtgraph as pg

from tuner.advice.figures import MEASURES, Curve, Measure
from tuner.commands.knobs import KNOBS
from widgets.estimates import MEASURE_TITLES, MEASURE_UNITS
from widgets.explore.marks import BLUE, MEASURED_ELSEWHERE, NO_ROOM, PREDICTED, Legend, mark_of
from widgets.explore.plot import Plot, Spot, predicted_tip, tried_tip
from widgets.parts import STRETCH, Card, Label, Paragraph, clear, column, row, tab_bar
from widgets.theme import current_theme

_HOW = (
    "One knob is turned at a time, starting from the result. The band is the 95% interval: wide where little was tried."
)
_NOTHING = "Every knob is fixed, or has only one value to take on this machine, so there is nothing to turn."
_UNITS = {"ubatch": " (tokens)", "threads": " (threads)", "batch_threads": " (threads)"} | dict.fromkeys(
    ("ngl", "ncmoe", "ncffn"), " (layers)"
)
_BAND = f"{BLUE}38"
_MOST_LABELS = 9
_MARGIN = 0.05
_FURTHEST = 2.5  # times the result's figure; a taller scale would flatten what matters


class CurvesView(Card):
    def __init__(self) -> None:
        measures, grid, legend, how = tab_bar(MEASURE_TITLES.values()), QGridLayout(), Legend(), Paragraph(role="muted")
        super().__init__("", row(Label("What does each knob do?", "strong"), STRETCH, measures), how, grid, legend)
        self.measures, self._grid, self._legend, self._how = measures, grid, legend, how
        self._curves: tuple[Curve, ...] = ()
        grid.setHorizontalSpacing(18)
        measures.setAccessibleName("Figure to plot")
        measures.currentChanged.connect(lambda: self.show_curves(self._curves))

    def show_curves(self, curves: tuple[Curve, ...]) -> None:
        self._curves, measure = curves, MEASURES[self.measures.currentIndex()]
        clear(self._grid)
        better = "Lower" if measure == "seconds" else "Higher"
        self._how.say(f"{_HOW} {better} is better." if curves else _NOTHING)
        self.measures.setVisible(bool(curves))
        panels = [_Panel(curve, measure, _scale(curves, measure)) for curve in curves]
        columns = max(2, (len(curves) + 1) // 2)
        for index, panel in enumerate(panels):
            self._grid.addWidget(panel, *divmod(index, columns))
        marks = [spot.mark for panel in panels for spot in panel.spots]
        no_room = [NO_ROOM for curve in curves for point in curve.points if not point.fits]
        self._legend.show_marks(dict.fromkeys([*marks, *no_room]))


def _scale(curves: tuple[Curve, ...], measure: Measure) -> tuple[float, float]:
    """One for all plots, so that the knobs that matter stand out."""
    estimates = [point.predicted[measure] for curve in curves for point in curve.points]
    measured = [getattr(tried.speeds, measure) for curve in curves for _, tried in curve.tried_on + curve.tried_off]
    own = curves[0].points[curves[0].chosen].predicted[measure].value
    low = min([*(each.low for each in estimates), *measured])
    high = max([min(max(each.high for each in estimates), _FURTHEST * own), *measured])
    return max(0, low - _MARGIN * high), high * (1 + _MARGIN)


class _Panel(QWidget):
    def __init__(self, curve: Curve, measure: Measure, scale: tuple[float, float]) -> None:
        super().__init__()
        self._curve, self._measure, self._scale, knob = curve, measure, scale, KNOBS[curve.knob]
        self._is_count = not knob.choices and curve.knob != "ubatch"
        self._xs = [float(point.value or 0) if self._is_count else index for index, point in enumerate(curve.points)]
        self.spots = self._spots()
        self._plot = Plot(self._draw)
        self._plot.setAccessibleName(f"Graph: {MEASURE_TITLES[measure]} against {knob.label}")
        self._plot.setAccessibleDescription(knob.explanation)
        layout = column(Label(knob.label, "strong"), Paragraph(knob.explanation, "small"), self._plot, gap=1)
        layout.setStretch(2, 1)
        self.setLayout(layout)
        self._plot.redraw()

    def _spots(self) -> list[Spot]:
        curve, measure, xs = self._curve, self._measure, self._xs
        ring = replace(PREDICTED, size=7)
        spots = [
            Spot(x, point.predicted[measure].value, ring, predicted_tip(point.config, point.predicted))
            for x, point in zip(xs, curve.points, strict=True)
        ]
        for index, tried in (*curve.tried_off, *curve.tried_on):
            plain = (index, tried) not in curve.tried_on and not tried.is_defaults
            mark = MEASURED_ELSEWHERE if plain else mark_of(tried)
            spots.append(Spot(xs[index], getattr(tried.speeds, measure), mark, tried_tip(tried)))
        return spots

    def _draw(self) -> None:
        curve, plot, xs, knob = self._curve, self._plot, self._xs, KNOBS[self._curve.knob]
        estimates = [point.predicted[self._measure] for point in curve.points]
        room = max(0.5, (xs[-1] - xs[0]) * _MARGIN)
        labels = [] if self._is_count else [str(point.value or "default") for point in curve.points]
        title = f"{knob.flags[0]}{_UNITS.get(curve.knob, '')}{', with as much on the GPU as fits' * curve.moves_layers}"
        plot.show_axis("bottom", title, xs[0] - room, xs[-1] + room, labels)
        plot.show_axis("left", f"{MEASURE_TITLES[self._measure]}, {MEASURE_UNITS[self._measure]}", *self._scale)
        if self._is_count:
            plot.view.getAxis("bottom").setTicks([[(x, str(x)) for x in _round_counts(int(xs[0]), int(xs[-1]))]])
        edges = [xs[0] - room, *((left + right) / 2 for left, right in itertools.pairwise(xs)), xs[-1] + room]
        for fits, run in itertools.groupby(range(len(xs)), key=lambda index: curve.points[index].fits):
            if not fits:
                indices = list(run)
                span = edges[indices[0]], edges[indices[-1] + 1]
                plot.add_box(span, self._scale, current_theme().border)
        lows, highs = [each.low for each in estimates], [each.high for each in estimates]
        if knob.choices:  # nothing lies between two choices
            for x, low, high in zip(xs, lows, highs, strict=True):
                plot.add_box((x - 0.12, x + 0.12), (low, high), _BAND)
        else:
            plot.view.addItem(pg.FillBetweenItem(pg.PlotCurveItem(xs, lows), pg.PlotCurveItem(xs, highs), _BAND))
            plot.add_predicted_line(xs, [each.value for each in estimates])
        plot.add_spots(self.spots)


def _round_counts(low: int, high: int) -> range:
    step = next((step for step in (1, 2, 4, 8, 16, 32) if (high - low) / step < _MOST_LABELS), high)
    return range(-(-low // step) * step, high + 1, step)

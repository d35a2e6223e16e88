"""The trade between prompt speed and generation speed, and choosing a point on it."""

from collections.abc import Sequence
from dataclasses import astuple

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QSlider, QWidget

# isort: split
# Only after PySide6, which tells pyqtgraph which Qt to use.
import numpy as np
import pyqtgraph as pg

from tuner.core.estimate import MEASURES
from tuner.core.knobs import Config
from tuner.features.explore.records import Exploration, FrontPoint
from widgets.common.layout import Card, Label, Paragraph, holding, row
from widgets.pages.explore_choice import ChoiceCard
from widgets.plots.marks import BLUE, CHOSEN, PREDICTED, Legend, line_pen, mark_of
from widgets.plots.plot import Plot, Spot, predicted_tip, tried_tip

_TWO_SPEEDS = "To answer, the server first reads your prompt and then generates text, each at a speed of its own. "
_TRADE = _TWO_SPEEDS + (
    "Each ring is a setting that should fit this machine, and its cross is the 95% interval of the prediction."
)
_SLIDE = " Slide right if long prompts keep you waiting, or left if you want the text to flow faster."
_NO_TRADE = _TWO_SPEEDS + (
    "Here there is nothing to trade: no other setting that fits is predicted to beat the result at either by more "
    "than the noise."
)
_MARGIN = 0.08
_LABEL_WIDTH = 0.085  # of the plot


class FrontView(QWidget):
    def __init__(self, with_controls: bool = True) -> None:
        super().__init__()
        self._with_controls = with_controls
        self._exploration: Exploration | None = None
        self._explanation, self._legend, self.plot = Paragraph(role="muted"), Legend(), Plot(self._draw)
        self.plot.setAccessibleName("Graph: generation speed against prompt speed")
        self._choice_mark = pg.ScatterPlotItem(useCache=False, antialias=True)
        self.slider, self.choice = QSlider(Qt.Orientation.Horizontal), ChoiceCard()
        self.slider.setAccessibleName("Setting, from faster generation to faster prompts")
        self.slider.setPageStep(1)
        self.slider.setTickPosition(QSlider.TickPosition.TicksBelow)
        self.slider.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.slider.valueChanged.connect(self._choose)
        self._sliding = holding(row(Label("Faster generation"), self.slider, Label("Faster prompts")))
        graph = Card("Read faster or write faster?", self._explanation, self.plot, self._legend, self._sliding)
        self.setLayout(row(graph, self.choice, gap=10, stretches=(1, 0)))
        self.choice.setVisible(with_controls)

    def show_exploration(self, exploration: Exploration) -> None:
        self._exploration, front = exploration, exploration.front
        slides = self._with_controls and len(front) > 1
        self._explanation.set_message((_TRADE if len(front) > 1 else _NO_TRADE) + (_SLIDE if slides else ""))
        self._sliding.setVisible(slides)
        measured = (mark_of(tried) for tried in exploration.tried if tried.speeds)
        self._legend.show_marks([PREDICTED, *measured, *([CHOSEN] if slides else ())])
        with QSignalBlocker(self.slider):
            self.slider.setMaximum(len(front) - 1)
            self.slider.setValue([point.is_result for point in front].index(True))
        self._choose()
        self.plot.redraw()

    def _choose(self) -> None:
        if self._exploration:
            point = self._exploration.front[self.slider.value()]
            self.choice.show_point(point)
            self.slider.setAccessibleDescription(point.config.describe())
            mark = {"pos": _position(point), **CHOSEN.style()}
            self._choice_mark.setData([mark] if self._with_controls and self.slider.maximum() else [])

    def _draw(self) -> None:
        if not self._exploration:
            return
        front, plot = self._exploration.front, self.plot
        # Each (point, 3): the value and the ends of its interval.
        pp, tg = (np.array([astuple(point.predicted[measure]) for point in front]) for measure in MEASURES[1:])
        measured = [
            Spot(tried.speeds.pp, tried.speeds.tg, mark_of(tried), tried_tip(tried))
            for tried in self._exploration.tried
            if tried.speeds
        ]
        xs, ys = [*pp.flat, *(spot.x for spot in measured)], [*tg.flat, *(spot.y for spot in measured)]
        room = _MARGIN * (max(ys) - min(ys))
        plot.show_axis("bottom", "Prompt speed, tokens/s (further right is better)", 0, max(xs) * (1 + _MARGIN))
        plot.show_axis("left", "Generation speed, tokens/s (higher is better)", min(ys) - room, max(ys) + 2 * room)
        plot.view.getAxis("left").setTickDensity(1.6)
        (x, left, right), (y, bottom, top) = pp.T, tg.T
        pen = line_pen(f"{BLUE}90", 1)
        plot.view.addItem(
            pg.ErrorBarItem(x=x, y=y, left=x - left, right=right - x, bottom=y - bottom, top=top - y, pen=pen)
        )
        plot.add_predicted_line(x, y)
        rings = [Spot(*_position(point), PREDICTED, predicted_tip(point.config, point.predicted)) for point in front]
        self._name_rings(front, max(xs) * _LABEL_WIDTH, room)
        # The rings come first, so that a spot's index is its place on the slider.
        spots = plot.add_spots([*rings, *sorted(measured, key=lambda spot: spot.mark.size)])
        spots.sigClicked.connect(self._choose_clicked)
        plot.view.addItem(self._choice_mark)
        self._choose()

    def _name_rings(self, front: Sequence[FrontPoint], width: float, height: float) -> None:
        """By the micro-batch, which is what mostly tells them apart. A name that would touch the last is left out."""
        last_x = last_y = -width
        for point in front:
            x, y = _position(point)
            if point.config.ubatch and (x - last_x >= width or abs(y - last_y) >= height):
                self.plot.add_text(x, y, Config(ubatch=point.config.ubatch).describe(), offset=(26, -20))
                last_x, last_y = x, y

    def _choose_clicked(self, _: object, clicked: Sequence[pg.SpotItem]) -> None:
        for spot in clicked:
            if spot.index() <= self.slider.maximum():
                self.slider.setValue(spot.index())


def _position(point: FrontPoint) -> tuple[float, float]:
    return point.predicted["pp"].value, point.predicted["tg"].value

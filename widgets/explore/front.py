"""The trade between prompt speed and generation speed, and choosing a point on it."""

from collections.abc import Sequence
from dataclasses import astuple

from PySide6.QtCore import QSignalBlocker, Qt
from PySide6.QtWidgets import QSlider, QWidget

# isort: split
# Only after PySide6, which tells pyqtgraph which Qt to use.
import numpy as np
import pyqtgraph as pg

from tuner.advice.figures import MEASURES, Exploration
from widgets.explore.choice import ChoiceCard
from widgets.explore.marks import BLUE, CHOSEN, PREDICTED, Legend, mark_of
from widgets.explore.plot import Plot, Spot, predicted_tip, tried_tip
from widgets.parts import Card, Label, Paragraph, holding, row

_TRADE = (
    "Before it answers, the server reads your prompt; then it writes. Each ring is a setting that fits this machine, "
    "and that no other beats at both. Further right, a long prompt is answered sooner; higher up, text flows faster."
)
_NO_TRADE = (
    "Before it answers, the server reads your prompt; then it writes. Here there is nothing to trade: no other "
    "setting that fits is predicted to be faster than the result at either."
)
_MARGIN = 0.08


class FrontView(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._exploration: Exploration | None = None
        self._explanation, self._legend, self.plot = Paragraph(role="muted"), Legend(), Plot(self._draw)
        self.plot.setAccessibleName("Graph: generation speed against prompt speed")
        self.slider, self.choice = QSlider(Qt.Orientation.Horizontal), ChoiceCard()
        self.slider.setAccessibleName("Setting, from faster generation to faster prompts")
        self.slider.setPageStep(1)
        self.slider.setTickPosition(QSlider.TickPosition.TicksBelow)
        self.slider.setFocusPolicy(Qt.FocusPolicy.StrongFocus)
        self.slider.valueChanged.connect(self._choose)
        self._sliding = holding(row(Label("Faster generation"), self.slider, Label("Faster prompts")))
        graph = Card("Read faster or write faster?", self._explanation, self.plot, self._legend, self._sliding)
        self.setLayout(row(graph, self.choice, gap=10, stretches=(1, 0)))

    def show_exploration(self, exploration: Exploration) -> None:
        self._exploration, front = exploration, exploration.front
        self._explanation.say(_TRADE if len(front) > 1 else _NO_TRADE)
        self._sliding.setVisible(len(front) > 1)
        measured = (mark_of(tried) for tried in exploration.tried if tried.speeds)
        self._legend.show_marks(dict.fromkeys([PREDICTED, *measured, CHOSEN]))
        with QSignalBlocker(self.slider):
            self.slider.setMaximum(len(front) - 1)
            self.slider.setValue([point.is_result for point in front].index(True))
        self._choose()

    def _choose(self) -> None:
        if self._exploration:
            point = self._exploration.front[self.slider.value()]
            self.choice.show_point(point)
            self.slider.setAccessibleDescription(point.config.describe())
            self.plot.redraw()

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
        plot.show_axis("bottom", "Prompt speed, tokens/s (further right is better)", 0, max(xs) * (1 + _MARGIN))
        plot.show_axis(
            "left", "Generation speed, tokens/s (higher is better)", min(ys) * (1 - _MARGIN), max(ys) * (1 + _MARGIN)
        )
        (x, left, right), (y, bottom, top) = pp.T, tg.T
        pen = pg.mkPen(f"{BLUE}70")
        plot.view.addItem(
            pg.ErrorBarItem(x=x, y=y, left=x - left, right=right - x, bottom=y - bottom, top=top - y, pen=pen)
        )
        plot.add_predicted_line(x, y)
        chosen = self.slider.value()
        rings = [Spot(x[i], y[i], PREDICTED, predicted_tip(p.config, p.predicted)) for i, p in enumerate(front)]
        measured.sort(key=lambda spot: spot.mark.size)
        spots = plot.add_spots([Spot(x[chosen], y[chosen], CHOSEN), *rings, *measured])
        spots.sigClicked.connect(self._choose_clicked, Qt.ConnectionType.QueuedConnection)

    def _choose_clicked(self, _: object, clicked: Sequence[pg.SpotItem]) -> None:
        """The rings follow the mark of the choice."""
        for spot in clicked:
            if 0 <= spot.index() - 1 <= self.slider.maximum():
                self.slider.setValue(spot.index() - 1)

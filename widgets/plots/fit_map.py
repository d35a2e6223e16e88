"""The map of micro-batch against layers on the CPU, with the edge of what fits."""

import itertools

import numpy as np
import pyqtgraph as pg

from tuner.core.knobs import KNOBS
from tuner.core.units import figure_text
from tuner.features.explore.records import Cell, FitMap
from widgets.common.layout import STRETCH, Card, Paragraph, column, plain_tip
from widgets.common.theme import current_theme
from widgets.plots.marks import BLUE, HOLLOW, NO_ROOM, Legend, Mark, line_pen, mark_of
from widgets.plots.plot import Plot, Spot, tried_tip

_HOW = (
    "Two things compete for the GPU's memory. Going up, the server reads more of the prompt in one pass (the "
    "micro-batch), which is faster but takes memory. Going right, more of the model moves to the CPU, which frees "
    "memory but is slower. So the best settings lie along the edge of what fits. The times are predictions for your "
    "typical request; only the cells with a mark were run. "
    "The defaults, which can split a layer, are marked at the nearest cell."
)
_NO_GPU = "This session ran without a GPU, so there is no GPU memory to share out, and no map."
_FIXED = "Where the layers live was fixed in this session, so there is no map."
_PALEST_AT = 1.4  # times the quickest cell's seconds
_HALF_CELL = 0.48
_QUICK, _SLOW = Mark("Quicker, predicted", "s", 14, f"{BLUE}a0"), Mark("Slower, predicted", "s", 14, f"{BLUE}24")
_EDGE = Mark("Edge of fitting", "_", 14, "text", HOLLOW)


class FitMapView(Card):
    def __init__(self) -> None:
        how, legend, plot = Paragraph(role="muted"), Legend(), Plot(self._draw)
        self._map: FitMap | None = None
        super().__init__("What fits in the GPU's memory?", how, column(plot, STRETCH, stretches=(1000,)), legend)
        self._how, self._legend, self.plot = how, legend, plot
        plot.setAccessibleName("Map: request time by micro-batch and layers on the CPU")

    def show_map(self, fit_map: FitMap | None, has_gpu: bool) -> None:
        self._map = fit_map
        self._how.set_message(_HOW if fit_map else _FIXED if has_gpu else _NO_GPU)
        self.plot.setVisible(fit_map is not None)
        cells = [cell for row in fit_map.rows for cell in row] if fit_map else []
        no_room = [NO_ROOM, _EDGE] if any(cell.seconds is None for cell in cells) else []
        tried = [mark_of(each) for cell in cells for each in cell.tried]
        self._legend.show_marks([_QUICK, _SLOW, *no_room, *tried] if fit_map else ())
        self.plot.redraw()

    def _draw(self) -> None:
        if not self._map:
            return
        fit_map, plot, theme, knob = self._map, self.plot, current_theme(), KNOBS[self._map.knob]
        whole = "; after +, whole layers too" if any("+" in label for label in fit_map.placements) else ""
        title = f"{knob.label} ({knob.spelling}{whole}): more of the model on the CPU →"
        plot.show_axis("bottom", title, -0.5, len(fit_map.placements) - 0.5, fit_map.placements)
        sizes = [str(size) for size in fit_map.ubatches]
        plot.show_axis("left", "Micro-batch (-ub), tokens in one pass", -0.5, len(sizes) - 0.5, sizes)
        cells = {(x, y): cell for y, row in enumerate(fit_map.rows) for x, cell in enumerate(row)}
        quickest = min((cell.seconds for cell in cells.values() if cell.seconds), default=1)
        spots = []
        for (x, y), cell in cells.items():
            brush = pg.mkBrush(_shade(cell.seconds / quickest)) if cell.seconds else NO_ROOM.brush()
            plot.add_box((x - _HALF_CELL, x + _HALF_CELL), (y - _HALF_CELL, y + _HALF_CELL), brush, _tip(cell))
            if cell.seconds:
                plot.add_text(x, y - 0.2, f"{figure_text(cell.seconds)} s", italic=True)
            marks = {mark_of(each): each for each in cell.tried}
            spots += [
                Spot(x + 0.27 * (place - (len(marks) - 1) / 2), y + 0.17, mark, tried_tip(each))
                for place, (mark, each) in enumerate(marks.items())
            ]
        ends = np.array(_edge(cells)).reshape(-1, 2)
        plot.view.addItem(pg.PlotCurveItem(*ends.T, connect="pairs", pen=line_pen(theme.text, 2)))
        plot.add_spots(spots)


def _shade(slowness: float) -> str:
    strength = np.interp(np.log(slowness), (0, np.log(_PALEST_AT)), (1, 0)) ** 2
    return f"{BLUE}{round(0x24 + strength * (0xA0 - 0x24)):02x}"


def _tip(cell: Cell) -> str:
    verdict = f"Predicted: about {figure_text(cell.seconds)} s" if cell.seconds else "Predicted not to fit"
    return plain_tip(f"{cell.config.describe()}\n{verdict}")


def _edge(cells: dict[tuple[int, int], Cell]) -> list[tuple[float, float]]:
    """Both ends of each border between a cell that fits and one that does not."""
    ends = []
    for ((x, y), cell), (right, up) in itertools.product(cells.items(), ((1, 0), (0, 1))):
        if (cells.get((x + right, y + up), cell).seconds is None) != (cell.seconds is None):
            ends += [(x + 0.5, y + 0.5), (x + 0.5 - up, y + 0.5 - right)]
    return ends

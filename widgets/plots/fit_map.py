"""The map of micro-batch against layers on the CPU, with the edge of what fits."""

import math
from collections.abc import Mapping

import pyqtgraph as pg

from tuner.core.knobs import KNOBS
from tuner.core.units import figure_text
from tuner.features.explore.records import Cell, FitMap
from widgets.common.layout import STRETCH, column
from widgets.common.text import Card, Paragraph, plain_tip
from widgets.common.theme import BLUE, current_theme
from widgets.plots.marks import HOLLOW, NO_ROOM, Legend, Mark, line_pen, mark_of, tried_tip
from widgets.plots.plot import Plot, Spot

_HELP = (
    "Two things compete for the GPU's memory. Going up, the server reads more of the prompt in one pass (the "
    "micro-batch), which is faster but takes memory. Going right, more of the model moves to the CPU, which frees "
    "memory but is slower. So the best settings lie along the edge of what fits. The times are predictions for your "
    "typical request; only the cells with a mark were run. "
    "The defaults, which can split a layer, are marked at the nearest cell."
)
_NO_GPU = "This session ran without a GPU, so there is no GPU memory to share out, and no map."
_FIXED = "Where the layers live was fixed in this session, so there is no map."
_DARKEST_ALPHA = 0xA0
_PALEST_ALPHA = 0x24
_PALEST_AT = 1.4  # A cell that takes this many times as long as the quickest has the palest shade.
_HALF_CELL = 0.48
_MARK_SPACING = 0.27
_QUICK = Mark("Quicker, predicted", "s", 14, f"{BLUE}{_DARKEST_ALPHA:02x}")
_SLOW = Mark("Slower, predicted", "s", 14, f"{BLUE}{_PALEST_ALPHA:02x}")
_EDGE = Mark("Edge of fitting", "_", 14, "text", HOLLOW)

_Position = tuple[int, int]


class FitMapView(Card):
    def __init__(self) -> None:
        super().__init__("What fits in the GPU's memory?")
        self._map: FitMap | None = None
        self._help = Paragraph(role="muted")
        self._legend = Legend()
        self.plot = Plot(self._draw)
        self.plot.setAccessibleName("Map: request time by micro-batch and layers on the CPU")
        # The plot takes nearly all the spare room. Without a plot, the stretch holds the text at the top.
        self.add(self._help, column(self.plot, STRETCH, stretches=(1000,)), self._legend)

    def show_map(self, fit_map: FitMap | None, has_gpu: bool) -> None:
        self._map = fit_map
        self.plot.setVisible(fit_map is not None)
        self.plot.redraw()
        if fit_map is None:
            self._help.set_message(_FIXED if has_gpu else _NO_GPU)
            self._legend.show_marks([])
            return
        self._help.set_message(_HELP)
        cells = _cells(fit_map).values()
        marks = [_QUICK, _SLOW]
        if not all(_fits(cell) for cell in cells):
            marks += [NO_ROOM, _EDGE]
        marks += [mark_of(tried) for cell in cells for tried in cell.tried]
        self._legend.show_marks(marks)

    def _draw(self) -> None:
        if self._map is None:
            return
        plot = self.plot
        self._draw_axes(self._map)
        cells = _cells(self._map)
        quickest = min((cell.seconds for cell in cells.values() if cell.seconds), default=1)
        spots = []
        for (x, y), cell in cells.items():
            brush = pg.mkBrush(_shade(cell.seconds / quickest)) if cell.seconds else NO_ROOM.brush()
            plot.add_box((x - _HALF_CELL, x + _HALF_CELL), (y - _HALF_CELL, y + _HALF_CELL), brush, _tip(cell))
            if cell.seconds:
                plot.add_text(x, y - 0.2, f"{figure_text(cell.seconds)} s", italic=True)
            spots += _trial_spots(cell, x, y + 0.17)
        ends = _edge_of_fitting(cells)
        pen = line_pen(current_theme().text, 2)
        plot.view.addItem(pg.PlotCurveItem([x for x, _ in ends], [y for _, y in ends], connect="pairs", pen=pen))
        plot.add_spots(spots)

    def _draw_axes(self, fit_map: FitMap) -> None:
        knob = KNOBS[fit_map.knob]
        flag = knob.spelling
        if any("+" in label for label in fit_map.placements):
            flag += "; after +, whole layers too"
        title = f"{knob.label} ({flag}): more of the model on the CPU →"
        self.plot.show_axis("bottom", title, -0.5, len(fit_map.placements) - 0.5, fit_map.placements)
        sizes = [str(size) for size in fit_map.ubatches]
        self.plot.show_axis("left", "Micro-batch (-ub), tokens in one pass", -0.5, len(sizes) - 0.5, sizes)


def _cells(fit_map: FitMap) -> dict[_Position, Cell]:
    return {(x, y): cell for y, cells in enumerate(fit_map.rows) for x, cell in enumerate(cells)}


def _fits(cell: Cell) -> bool:
    return cell.seconds is not None


def _trial_spots(cell: Cell, x: float, y: float) -> list[Spot]:
    """Return one spot for each kind of trial in the cell, in a row that is centred on (x, y)."""
    tried_by_mark = {mark_of(tried): tried for tried in cell.tried}
    left = x - _MARK_SPACING * (len(tried_by_mark) - 1) / 2
    return [
        Spot(left + _MARK_SPACING * place, y, mark, tried_tip(tried))
        for place, (mark, tried) in enumerate(tried_by_mark.items())
    ]


def _shade(slowness: float) -> str:
    """Return the colour of a cell that takes `slowness` times as long as the quickest."""
    closeness = max(0.0, 1 - math.log(slowness) / math.log(_PALEST_AT))
    alpha = _PALEST_ALPHA + closeness**2 * (_DARKEST_ALPHA - _PALEST_ALPHA)
    return f"{BLUE}{round(alpha):02x}"


def _tip(cell: Cell) -> str:
    verdict = f"Predicted: about {figure_text(cell.seconds)} s" if cell.seconds else "Predicted not to fit"
    return plain_tip(f"{cell.config.describe()}\n{verdict}")


def _edge_of_fitting(cells: Mapping[_Position, Cell]) -> list[tuple[float, float]]:
    """Return both ends of each border between a cell that fits and one that does not."""
    ends = []
    for (x, y), cell in cells.items():
        to_the_right = cells.get((x + 1, y))
        above = cells.get((x, y + 1))
        if to_the_right and _fits(to_the_right) != _fits(cell):
            ends += [(x + 0.5, y + 0.5), (x + 0.5, y - 0.5)]
        if above and _fits(above) != _fits(cell):
            ends += [(x + 0.5, y + 0.5), (x - 0.5, y + 0.5)]
    return ends

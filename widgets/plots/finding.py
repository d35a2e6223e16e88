"""The chart of one finding. What is predicted is shaded, not solid."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from tuner.core.units import figure_text
from tuner.features.explain.findings import Chart, Series
from widgets.common.layout import Paragraph, column, plain_tip
from widgets.common.theme import SERIES_COLOURS, current_theme
from widgets.plots.marks import VERMILION, Legend, Mark
from widgets.plots.plot import Plot, Spot

_HALF_BAR = 0.3
_LEAST_ROWS = 3  # so that a lone bar is not a wall
_LONGEST_LABEL = 28
_MOST_TICKS = 12


class FindingPlot(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.chart: Chart | None = None
        self._plot, self._legend, self._basis = Plot(self._draw), Legend(), Paragraph(role="small")
        self.setLayout(column(self._plot, self._legend, self._basis, gap=4))

    def show_chart(self, chart: Chart) -> None:
        self.chart = chart
        self._legend.show_marks(_mark(*each) for each in enumerate(chart.series))
        self._basis.set_message(_basis_text(chart))
        self.setAccessibleName(f"Chart: {chart.title}")
        rows = (
            f"{label}: {', '.join(_value_text(chart, series, index) for series in chart.series)}."
            for index, label in enumerate(chart.labels)
        )
        self.setAccessibleDescription(" ".join(rows))
        self._plot.redraw()

    def _draw(self) -> None:
        if self.chart:
            (self._draw_bars if self.chart.kind == "bars" else self._draw_lines)(self.chart)

    def _draw_bars(self, chart: Chart) -> None:
        plot, count = self._plot, len(chart.labels)
        ends = [0.0] * count
        for number, series in enumerate(chart.series):
            brush = _mark(number, series).brush()
            for index, value in enumerate(series.values):
                y, tip = count - 1 - index, plain_tip(chart.labels[index], _value_text(chart, series, index))
                plot.add_box((ends[index], ends[index] + value), (y - _HALF_BAR, y + _HALF_BAR), brush, tip)
                ends[index] += value
        limit = chart.limit[1] if chart.limit else 0
        longest = max(*ends, limit) or 1
        for index, end in enumerate(ends):
            text, is_by_the_line = _number_text(end), 0 < limit - end < longest / 6
            plot.add_text(limit if is_by_the_line else end, count - 1 - index, text, (6 + 3 * len(text), 0))
        margin = max(0, _LEAST_ROWS - count) / 2 + 0.5
        top = count - 1 + margin
        if chart.limit:
            name, value = chart.limit
            plot.add_line([value, value], [-margin, top], current_theme().muted, 1.2, dashed=True)
            plot.add_text(value, top, f"{name} {_number_text(value)}", (0, -8))
            top += max(count, _LEAST_ROWS) * 0.14
        labels = [_shortened(label) for label in reversed(chart.labels)]
        plot.show_axis("left", "", -margin, top, labels)
        plot.view.getAxis("left").setWidth(max(map(self.fontMetrics().horizontalAdvance, labels), default=0) + 8)
        plot.show_axis("bottom", chart.unit, 0, longest * 1.2)

    def _draw_lines(self, chart: Chart) -> None:
        plot, count = self._plot, len(chart.labels)
        for number, series in reversed(list(enumerate(chart.series))):
            mark = _mark(number, series, "o")
            plot.add_line(range(count), series.values, mark.colour, dashed=number > 0)
            if not number:  # the others are there to compare with
                tips = (plain_tip(_value_text(chart, series, index)) for index in range(count))
                plot.add_spots([Spot(x, series.values[x], mark, tip) for x, tip in enumerate(tips)])
                plot.add_text(count - 1, series.values[-1], _number_text(series.values[-1]), (0, -14))
        step = -(-count // _MOST_TICKS)
        labels = [label * (index % step == 0) for index, label in enumerate(chart.labels)]
        plot.show_axis("bottom", chart.across, -0.4, count - 0.6, labels)
        plot.show_axis("left", chart.unit, 0, max(max(series.values) for series in chart.series) * 1.25)
        plot.view.getAxis("left").setWidth(None)


def _mark(number: int, series: Series, symbol: str = "s") -> Mark:
    fill = Qt.BrushStyle.Dense4Pattern if series.basis == "predicted" else Qt.BrushStyle.SolidPattern
    colour = VERMILION if series.is_lacking else SERIES_COLOURS[number % len(SERIES_COLOURS)]
    return Mark(series.name, symbol, 11 if symbol == "s" else 9, colour, fill)


def _basis_text(chart: Chart) -> str:
    names: dict[str, list[str]] = {}
    for series in chart.series:
        names.setdefault(series.basis, []).append(series.name.lower())
    return " ".join(f"{basis.capitalize()}: {', '.join(each)}." for basis, each in names.items())


def _value_text(chart: Chart, series: Series, index: int) -> str:
    return f"{series.name} {_number_text(series.values[index])} {chart.unit} ({series.basis})"


def _number_text(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) else figure_text(value)


def _shortened(label: str) -> str:
    return label if len(label) <= _LONGEST_LABEL else f"…{label[1 - _LONGEST_LABEL :]}"

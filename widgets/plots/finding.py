"""The chart of one finding on the page "A log or command". What is predicted is shaded, and not solid."""

import math
from dataclasses import replace

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from tuner.core.units import figure_text
from tuner.features.explain.findings import Chart, Series
from widgets.common.layout import column
from widgets.common.text import Paragraph, plain_tip
from widgets.common.theme import SERIES_COLOURS, VERMILION, current_theme
from widgets.plots.marks import Legend, Mark
from widgets.plots.plot import Plot, Spot

_HALF_BAR = 0.3
_FEWEST_ROWS = 3  # With room for fewer, a lone bar would fill the plot.
_LONGEST_LABEL = 28
_MOST_TICKS = 12


class FindingPlot(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.chart: Chart | None = None
        self._plot = Plot(self._draw)
        self._legend = Legend()
        self._basis = Paragraph(role="small")
        self.setLayout(column(self._plot, self._legend, self._basis, gap=4))

    def show_chart(self, chart: Chart) -> None:
        self.chart = chart
        self._legend.show_marks(_mark(number, series) for number, series in enumerate(chart.series))
        self._basis.set_message(_basis_text(chart))
        self.setAccessibleName(f"Chart: {chart.title}")
        self.setAccessibleDescription(_describe(chart))
        self._plot.redraw()

    def _draw(self) -> None:
        if self.chart is None:
            return
        if self.chart.kind == "bars":
            self._draw_bars(self.chart)
        else:
            self._draw_lines(self.chart)

    def _draw_bars(self, chart: Chart) -> None:
        """Draw a horizontal bar for each label, with the first at the top, and the limit as a dashed line."""
        plot = self._plot
        count = len(chart.labels)
        totals = [self._draw_stacked_bar(chart, index, y=count - 1 - index) for index in range(count)]
        limit_name, limit = chart.limit or ("", 0)
        longest = max(*totals, limit) or 1
        for index, total in enumerate(totals):
            text = _number_text(total)
            would_cross_the_limit = 0 < limit - total < longest / 6
            x = limit if would_cross_the_limit else total
            plot.add_text(x, count - 1 - index, text, offset=(6 + 3 * len(text), 0))

        margin = max(0, _FEWEST_ROWS - count) / 2 + 0.5
        top = count - 1 + margin
        if chart.limit:
            plot.add_line([limit, limit], [-margin, top], current_theme().muted, 1.2, dashed=True)
            plot.add_text(limit, top, f"{limit_name} {_number_text(limit)}", offset=(0, -8))
            top += max(count, _FEWEST_ROWS) * 0.14  # This makes room for the limit's name.
        labels = [_shortened(label) for label in reversed(chart.labels)]
        widest_label = max((self.fontMetrics().horizontalAdvance(label) for label in labels), default=0)
        plot.show_axis("left", "", -margin, top, labels)
        plot.view.getAxis("left").setWidth(widest_label + 8)
        plot.show_axis("bottom", chart.unit, 0, longest * 1.2)

    def _draw_stacked_bar(self, chart: Chart, index: int, y: int) -> float:
        """Draw each series' value for one label end to end, and return their total."""
        left = 0.0
        for number, series in enumerate(chart.series):
            right = left + series.values[index]
            tip = plain_tip(chart.labels[index], _value_text(chart, series, index))
            self._plot.add_box((left, right), (y - _HALF_BAR, y + _HALF_BAR), _mark(number, series).brush(), tip)
            left = right
        return left

    def _draw_lines(self, chart: Chart) -> None:
        """Draw the first series with its points. The others are only there to compare with, so they are dashed."""
        plot = self._plot
        count = len(chart.labels)
        first, *others = chart.series
        for number, series in enumerate(others, 1):
            plot.add_line(range(count), series.values, _mark(number, series).colour, dashed=True)
        mark = replace(_mark(0, first), symbol="o", size=9)
        plot.add_line(range(count), first.values, mark.colour)
        plot.add_spots([Spot(x, y, mark, plain_tip(_value_text(chart, first, x))) for x, y in enumerate(first.values)])
        plot.add_text(count - 1, first.values[-1], _number_text(first.values[-1]), offset=(0, -14))

        step = math.ceil(count / _MOST_TICKS)
        labels = [label if index % step == 0 else "" for index, label in enumerate(chart.labels)]
        plot.show_axis("bottom", chart.across, -0.4, count - 0.6, labels)
        plot.show_axis("left", chart.unit, 0, max(max(series.values) for series in chart.series) * 1.25)
        plot.view.getAxis("left").setWidth(None)


def _mark(number: int, series: Series) -> Mark:
    fill = Qt.BrushStyle.Dense4Pattern if series.basis == "predicted" else Qt.BrushStyle.SolidPattern
    colour = VERMILION if series.is_lacking else SERIES_COLOURS[number % len(SERIES_COLOURS)]
    return Mark(series.name, "s", 11, colour, fill)


def _basis_text(chart: Chart) -> str:
    """Say which series are measured, which calculated and which predicted."""
    names_by_basis: dict[str, list[str]] = {}
    for series in chart.series:
        names_by_basis.setdefault(series.basis, []).append(series.name.lower())
    return " ".join(f"{basis.capitalize()}: {', '.join(names)}." for basis, names in names_by_basis.items())


def _describe(chart: Chart) -> str:
    """Put the chart in words, for a screen reader."""
    sentences = []
    for index, label in enumerate(chart.labels):
        values = [_value_text(chart, series, index) for series in chart.series]
        sentences.append(f"{label}: {', '.join(values)}.")
    return " ".join(sentences)


def _value_text(chart: Chart, series: Series, index: int) -> str:
    return f"{series.name} {_number_text(series.values[index])} {chart.unit} ({series.basis})"


def _number_text(value: float) -> str:
    return f"{value:,.0f}" if value == round(value) else figure_text(value)


def _shortened(label: str) -> str:
    """Cut a long label at its start, since labels mostly differ at their ends."""
    if len(label) <= _LONGEST_LABEL:
        return label
    return "…" + label[-(_LONGEST_LABEL - 1) :]

"""A setting's speeds beside those of llama-server's defaults and of the user's command, as labelled bars."""

from collections.abc import Sequence
from dataclasses import dataclass

from PySide6.QtCore import QLineF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QProgressBar, QWidget

from tuner.core.estimate import Estimate
from tuner.records.trials import Speeds
from tuner.tuning.attribution_records import Attribution, figures_of
from widgets.common.layout import clear_layout, grid_layout
from widgets.common.text import Label, Paragraph
from widgets.common.theme import current_theme
from widgets.common.wording import ESTIMATE_LEGEND, GENERATION_SPEED, PROMPT_SPEED, range_text, speeds_figure

_BAR_STEPS = 1000


@dataclass(frozen=True)
class _Contender:
    name: str
    speeds: Speeds | None
    intervals: Sequence[Estimate] = ()  # There is one for each figure of figures_of(), if they are known.
    is_best: bool = False


class Comparison(QWidget):
    def __init__(self, columns: int, each_request: bool = False) -> None:
        """Each figure gets a group of bars, in that many columns. `each_request` adds the workload's requests."""
        super().__init__()
        self._each_request = each_request
        self._columns = columns
        self._grid = grid_layout(self, across=28, down=8)
        for index in range(columns):
            self._grid.setColumnStretch(index, 1)

    def show_speeds(
        self,
        name: str,
        best: Speeds,
        baseline: Speeds | None,
        attribution: Attribution | None = None,
        yours: Speeds | None = None,
    ) -> None:
        """Show `best` under `name`. `attribution` brings the intervals."""
        contenders = [_Contender("Defaults", baseline, attribution.before if attribution else ())]
        if yours:
            contenders.append(_Contender("Yours", yours))
        contenders.append(_Contender(name, best, attribution.after if attribution else (), is_best=True))

        clear_layout(self._grid)
        figures = _titles_and_units(best, self._each_request)
        for index, (title, unit) in enumerate(figures):
            line, place = divmod(index, self._columns)
            self._grid.addWidget(_bars(title, unit, index, contenders), line, place)

        legends = []
        if attribution:
            legends.append(_interval_legend(attribution.rounds))
        if any(contender.speeds and contender.speeds.basis == "scaled" for contender in contenders):
            legends.append(ESTIMATE_LEGEND)
        if legends:
            # They go into what is left of the last row, or else into a row of their own.
            line, place = divmod(len(figures), self._columns)
            separator = "\n" if place else "    "
            self._grid.addWidget(Paragraph(separator.join(legends), "small"), line, place, 1, self._columns - place)


def _bars(title: str, unit: str, figure_index: int, contenders: Sequence[_Contender]) -> QWidget:
    """Return the group of bars for one figure, with a line for each contender."""
    values = [figures_of(each.speeds)[figure_index] if each.speeds else 0 for each in contenders]
    intervals = [each.intervals[figure_index] if each.intervals else None for each in contenders]
    longest = max(values + [interval.high for interval in intervals if interval]) or 1

    group = QWidget()
    grid = grid_layout(group, across=6, down=0)
    grid.setColumnMinimumWidth(2, 58)
    grid.addWidget(Label(title), 0, 0, 1, -1)
    for line, (contender, value, interval) in enumerate(zip(contenders, values, intervals, strict=True), 1):
        text = speeds_figure(value, contender.speeds, unit) if contender.speeds else "–"
        grid.addWidget(Label(contender.name, "small"), line, 0)
        grid.addWidget(_Bar(value, interval, longest, "after" if contender.is_best else "before"), line, 1)
        grid.addWidget(Label(text, "strong" if contender.is_best else ""), line, 2, Qt.AlignmentFlag.AlignRight)
        if interval:
            grid.addWidget(Label(range_text(interval), "small"), line, 3)
    return group


def _interval_legend(rounds: int) -> str:
    runs = f"{rounds} fresh runs" if rounds > 1 else "one fresh run"
    return f"Whiskers and ranges: 95% intervals of the run-to-run noise, from {runs} of each."


def _titles_and_units(speeds: Speeds, each_request: bool) -> list[tuple[str, str]]:
    """Return the title and the unit of each figure to show, in the order of figures_of()."""
    figures = [("Typical request (less is better)", " s"), (PROMPT_SPEED, ""), (GENERATION_SPEED, "")]
    if each_request and len(speeds.requests) > 1:
        figures += [(request.name.capitalize(), " s") for request in speeds.requests]
    return figures


class _Bar(QProgressBar):
    """A bar with a whisker for its interval."""

    def __init__(self, value: float, interval: Estimate | None, longest: float, role: str) -> None:
        super().__init__(maximum=_BAR_STEPS, textVisible=False)
        self._interval = interval
        self._longest = longest
        self.setProperty("role", role)
        self.setMinimumWidth(30)
        self.setValue(round(min(value / longest, 1) * _BAR_STEPS))  # Qt would ignore a value above the maximum.

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if self._interval is None:
            return
        scale = (self.width() - 1) / self._longest
        left = self._interval.low * scale
        right = self._interval.high * scale
        middle = self.height() / 2
        with QPainter(self) as painter:
            painter.setPen(QColor(current_theme().text))
            painter.drawLine(QLineF(left, middle, right, middle))
            for end in (left, right):
                painter.drawLine(QLineF(end, 1, end, self.height() - 2))

"""A setting's speeds beside those of llama-server's defaults and the user's command, as labelled bars."""

from PySide6.QtCore import QLineF, Qt
from PySide6.QtGui import QColor, QPainter, QPaintEvent
from PySide6.QtWidgets import QGridLayout, QProgressBar, QWidget

from tuner.core.estimate import Estimate
from tuner.records.trials import Speeds
from tuner.tuning.attribution_records import Attribution, figures_of
from widgets.common.estimates import range_text
from widgets.common.layout import Label, Paragraph, clear, column
from widgets.common.theme import current_theme
from widgets.common.wording import ESTIMATE_LEGEND, GENERATION_SPEED, PROMPT_SPEED, speeds_figure

_BAR_STEPS = 1000


class Comparison(QWidget):
    def __init__(self, columns: int) -> None:
        super().__init__()
        self._columns = columns
        self._grid = QGridLayout()
        self._grid.setHorizontalSpacing(28)
        self._grid.setVerticalSpacing(8)
        for index in range(columns):
            self._grid.setColumnStretch(index, 1)
        self.setLayout(column(self._grid))

    def compare(
        self,
        name: str,
        best: Speeds,
        baseline: Speeds | None,
        each_request: bool = False,
        attribution: Attribution | None = None,
        yours: Speeds | None = None,
    ) -> None:
        """`attribution` brings the intervals."""
        clear(self._grid)
        measures = _measures(best, each_request)
        for index, (title, unit) in enumerate(measures):
            before, after = (attribution.before[index], attribution.after[index]) if attribution else (None, None)
            sides = [("Defaults", "before", baseline, before), (name, "after", best, after)]
            if yours:
                sides.insert(1, ("Yours", "before", yours, None))
            bars = QWidget()
            grid = QGridLayout(bars)
            grid.setContentsMargins(0, 0, 0, 0)
            grid.setVerticalSpacing(0)
            grid.setColumnMinimumWidth(2, 58)
            grid.addWidget(Label(title), 0, 0, 1, -1)
            values = [figures_of(speeds)[index] for speeds in (baseline, yours, best) if speeds]
            longest = max(values + [span.high for span in (before, after) if span])
            for line, (side, role, speeds, span) in enumerate(sides, 1):
                value = figures_of(speeds)[index] if speeds else 0
                figure = Label(
                    speeds_figure(value, speeds, unit) if speeds else "–", "strong" if role == "after" else ""
                )
                grid.addWidget(Label(side, "small"), line, 0)
                grid.addWidget(_Bar(value, span, longest or 1, role), line, 1)
                grid.addWidget(figure, line, 2, Qt.AlignmentFlag.AlignRight)
                if span:
                    grid.addWidget(Label(range_text(span), "small"), line, 3)
            self._grid.addWidget(bars, *divmod(index, self._columns))
        legends = [_interval_legend(attribution.rounds)] if attribution else []
        if any(speeds and speeds.basis == "scaled" for speeds in (best, baseline, yours)):
            legends.append(ESTIMATE_LEGEND)
        if legends:  # in what is left of the last row, where that saves a line
            line, place = divmod(len(measures), self._columns)
            legend = Paragraph(("\n" if place else "    ").join(legends), "small")
            self._grid.addWidget(legend, line, place, 1, self._columns - place)


def _interval_legend(rounds: int) -> str:
    runs = f"{rounds} fresh runs" if rounds > 1 else "one fresh run"
    return f"Whiskers and ranges: 95% intervals of the run-to-run noise, from {runs} of each."


def _measures(speeds: Speeds, each_request: bool) -> list[tuple[str, str]]:
    """The title and unit of each of `figures_of`."""
    requests = speeds.requests if each_request and len(speeds.requests) > 1 else ()
    measures = [("Typical request (less is better)", " s"), (PROMPT_SPEED, ""), (GENERATION_SPEED, "")]
    return measures + [(request.name.capitalize(), " s") for request in requests]


class _Bar(QProgressBar):
    def __init__(self, value: float, span: Estimate | None, longest: float, role: str) -> None:
        super().__init__(maximum=_BAR_STEPS, textVisible=False)
        self.setProperty("role", role)
        self.setMinimumWidth(30)
        self.setValue(round(min(value / longest, 1) * _BAR_STEPS))  # Qt ignores a value out of range
        self._whisker = (span.low / longest, span.high / longest) if span else None

    def paintEvent(self, event: QPaintEvent) -> None:
        super().paintEvent(event)
        if self._whisker:
            low, high = (share * (self.width() - 1) for share in self._whisker)
            middle = self.height() / 2
            with QPainter(self) as painter:
                painter.setPen(QColor(current_theme().text))
                painter.drawLine(QLineF(low, middle, high, middle))
                painter.drawLines([QLineF(end, 1, end, self.height() - 2) for end in (low, high)])

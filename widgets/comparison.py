"""A setting's speeds beside those of llama-server's defaults, as labelled bars."""

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QGridLayout, QProgressBar, QWidget

from tuner.records import Speeds
from widgets.parts import Label, Paragraph, clear, column
from widgets.wording import ESTIMATE_LEGEND, GENERATION_SPEED, PROMPT_SPEED, speeds_figure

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
        self._legend = Paragraph(role="small")
        self.setLayout(column(self._grid, self._legend, gap=6))

    def compare(self, name: str, best: Speeds, baseline: Speeds | None, each_request: bool = False) -> None:
        clear(self._grid)
        sides = [("Defaults", "before", baseline), (name, "after", best)]
        for index, (title, unit) in enumerate(_measures(best, each_request)):
            bars = QWidget()
            grid = QGridLayout(bars)
            grid.setContentsMargins(0, 0, 0, 0)
            grid.setVerticalSpacing(0)
            grid.setColumnMinimumWidth(2, 58)
            grid.addWidget(Label(title), 0, 0, 1, 3)
            longest = max(_values(speeds)[index] for _, _, speeds in sides if speeds)
            for line, (side, role, speeds) in enumerate(sides, 1):
                value = _values(speeds)[index] if speeds else 0
                figure = Label(
                    speeds_figure(value, speeds, unit) if speeds else "–", "strong" if role == "after" else ""
                )
                grid.addWidget(Label(side, "small"), line, 0)
                grid.addWidget(_bar(value / longest if longest else 0, role), line, 1)
                grid.addWidget(figure, line, 2, Qt.AlignmentFlag.AlignRight)
            self._grid.addWidget(bars, *divmod(index, self._columns))
        estimated = any(speeds and speeds.basis == "scaled" for _, _, speeds in sides)
        self._legend.say(ESTIMATE_LEGEND if estimated else "")


def _measures(speeds: Speeds, each_request: bool) -> list[tuple[str, str]]:
    """The title and unit of each of `_values`."""
    requests = speeds.requests if each_request and len(speeds.requests) > 1 else ()
    measures = [("Typical request (less is better)", " s"), (PROMPT_SPEED, ""), (GENERATION_SPEED, "")]
    return measures + [(request.name.capitalize(), " s") for request in requests]


def _values(speeds: Speeds) -> list[float]:
    return [speeds.seconds, speeds.pp, speeds.tg, *(request.seconds for request in speeds.requests)]


def _bar(share: float, role: str) -> QProgressBar:
    bar = QProgressBar(maximum=_BAR_STEPS, textVisible=False)
    bar.setProperty("role", role)
    bar.setMinimumWidth(30)
    bar.setValue(round(share * _BAR_STEPS))
    return bar

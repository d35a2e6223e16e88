"""Three views of a probe: speeds against users, who was answered when, and the wait against the prompt's length."""

from collections.abc import Callable, Sequence

from PySide6.QtWidgets import QSizePolicy, QWidget

from tuner.features.probe import table
from tuner.features.probe.figures import Level
from widgets.common.layout import Line, column, plain_tip
from widgets.plots.marks import BLUE, GREEN, ORANGE, VERMILION, Legend, Mark
from widgets.plots.plot import Plot, Spot

_TOTAL, _EACH = Mark("All users", "o", 9, BLUE), Mark("Each, once begun", "s", 8, ORANGE)
_WAITING, _ARRIVING = Mark("Waiting", "s", 11, "outline"), Mark("Text arriving", "s", 11, BLUE)
_FAILED = Mark("Failed", "x", 11, VERMILION)
_HEADROOM = 1.1
_MOST_LABELS = 8


class _Panel(QWidget):
    def __init__(self, title: str) -> None:
        super().__init__()
        self.plot, self._legend = Plot(self._redraw), Legend()
        self._levels: Sequence[Level] = ()
        self.plot.setAccessibleName(f"Graph: {title}")
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Expanding)  # all get the same share
        self.setMinimumHeight(205)
        self.setLayout(column(Line(title, "strong"), self.plot, self._legend, gap=2))

    def show_levels(self, levels: Sequence[Level]) -> None:
        self._levels = levels
        self.plot.redraw()

    def _redraw(self) -> None:
        if self._levels:
            self._legend.show_marks(self._draw(self._levels))

    def _draw(self, levels: Sequence[Level]) -> list[Mark]:
        """Returns the marks that it used."""
        raise NotImplementedError

    def _add_series(
        self, mark: Mark, levels: Sequence[Level], at: Callable[[Level], tuple[float, float | None]]
    ) -> float:
        """Returns its greatest value."""
        points = ((*at(level), level) for level in levels)
        spots = [Spot(x, y, mark, _tip(level)) for x, y, level in points if y is not None]
        xs, ys = [spot.x for spot in spots], [spot.y for spot in spots]
        self.plot.add_line(xs, ys, mark.colour)
        self.plot.add_spots(spots)
        return max(ys, default=0)


class SpeedPanel(_Panel):
    def __init__(self) -> None:
        super().__init__("Measured speed against users")

    def _draw(self, levels: Sequence[Level]) -> list[Mark]:
        levels = _with_shortest_prompt(levels)
        each = self._add_series(_EACH, levels, lambda level: (levels.index(level), level.user_tokens_per_s))
        total = self._add_series(_TOTAL, levels, lambda level: (levels.index(level), level.total_tokens_per_s))
        self.plot.show_axis("bottom", "Users at once", -0.3, len(levels) - 0.7, [str(each.users) for each in levels])
        self.plot.show_axis("left", "Tokens/s", 0, _HEADROOM * max(each, total) or 1)
        return [_TOTAL, _EACH] if each else [_TOTAL]


class TurnsPanel(_Panel):
    def __init__(self) -> None:
        super().__init__("Who was answered when")

    def _draw(self, levels: Sequence[Level]) -> list[Mark]:
        requests = sorted(_with_shortest_prompt(levels)[-1].rounds[0], key=lambda r: r.first_token_s or r.ended_s)
        for place, request in enumerate(requests, 1):
            lane, begun = (place - 0.32, place + 0.32), request.first_token_s or request.ended_s
            tip = plain_tip(f"{request.tokens} tokens in {request.ended_s:.2f} s, measured; {request.outcome}")
            self.plot.add_box((0, begun), lane, _WAITING.brush(), tip)
            self.plot.add_box((begun, request.ended_s), lane, _ARRIVING.brush(), tip)
        failed = [
            Spot(request.ended_s, place, _FAILED, plain_tip(request.outcome))
            for place, request in enumerate(requests, 1)
            if request.outcome != "ok"
        ]
        self.plot.add_spots(failed)
        self.plot.view.invertY()
        self.plot.show_axis("bottom", "Seconds", 0, 1.03 * max(request.ended_s for request in requests))
        self.plot.show_axis("left", "User", 0.5, len(requests) + 0.5)
        places = range(1, len(requests) + 1, -(-len(requests) // _MOST_LABELS))
        self.plot.view.getAxis("left").setTicks([[(place, str(place)) for place in places]])
        return [_WAITING, _ARRIVING, *(spot.mark for spot in failed)]


class WaitPanel(_Panel):
    def __init__(self) -> None:
        super().__init__("Measured wait against prompt length")

    def _draw(self, levels: Sequence[Level]) -> list[Mark]:
        crowd = max(level.users for level in levels if level.prompt_tokens == levels[-1].prompt_tokens)
        marks = {1: Mark("Alone", "o", 9, GREEN)}
        marks.setdefault(crowd, Mark(f"Slowest of {crowd}", "d", 10, VERMILION))
        highest = 0.0
        for users, mark in marks.items():
            series = [level for level in levels if level.users == users]
            highest = max(highest, self._add_series(mark, series, _wait))
        self.plot.show_axis("bottom", "Prompt tokens", 0, _HEADROOM * max(_wait(level)[0] for level in levels))
        self.plot.show_axis("left", "First token, s", 0, _HEADROOM * highest or 1)
        return list(marks.values()) if highest else []


def _wait(level: Level) -> tuple[float, float | None]:
    seconds = level.first_token_s if level.users == 1 else level.slowest_first_token_s
    return level.counted_prompt_tokens or level.prompt_tokens, seconds


def _with_shortest_prompt(levels: Sequence[Level]) -> list[Level]:
    return [level for level in levels if level.prompt_tokens == levels[0].prompt_tokens]


def _tip(level: Level) -> str:
    return plain_tip("\n".join(map(": ".join, zip(table.COLUMNS, table.cells(level), strict=True))))

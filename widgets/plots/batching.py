"""Three plots of a probe: speeds against users, who was answered when, and the wait against the prompt's length."""

import math
from collections.abc import Iterable, Sequence

from PySide6.QtWidgets import QSizePolicy, QWidget

from tuner.features.probe import table
from tuner.features.probe.figures import Level
from widgets.common.layout import column
from widgets.common.text import Line, plain_tip
from widgets.common.theme import BLUE, GREEN, ORANGE, VERMILION
from widgets.plots.marks import Legend, Mark
from widgets.plots.plot import Plot, Spot

_TOTAL = Mark("All users", "o", 9, BLUE)
_EACH = Mark("Each, once begun", "s", 8, ORANGE)
_WAITING = Mark("Waiting", "s", 11, "outline")
_ARRIVING = Mark("Text arriving", "s", 11, BLUE)
_FAILED = Mark("Failed", "x", 11, VERMILION)
_ALONE = Mark("Alone", "o", 9, GREEN)
_HEADROOM = 1.1
_HALF_LANE = 0.32
_MOST_LABELS = 8


class _Panel(QWidget):
    """A title, a plot and its legend. A subclass draws the plot."""

    def __init__(self, title: str) -> None:
        super().__init__()
        self._levels: Sequence[Level] = ()
        self.plot = Plot(self._draw_with_legend)
        self.plot.setAccessibleName(f"Graph: {title}")
        self._legend = Legend()
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Expanding)  # All panels are equally wide.
        self.setMinimumHeight(205)
        self.setLayout(column(Line(title, "strong"), self.plot, self._legend, gap=2))

    def show_levels(self, levels: Sequence[Level]) -> None:
        self._levels = levels
        self.plot.redraw()

    def _draw_with_legend(self) -> None:
        if self._levels:
            self._legend.show_marks(self._draw(self._levels))

    def _draw(self, levels: Sequence[Level]) -> list[Mark]:
        """Draw the plot, and return the marks that it uses."""
        raise NotImplementedError

    def _add_series(self, mark: Mark, points: Iterable[tuple[float, float | None, Level]]) -> float:
        """Draw a line through the points (x, y, level) whose y is known, and return the greatest y."""
        spots = [Spot(x, y, mark, _tip(level)) for x, y, level in points if y is not None]
        self.plot.add_line([spot.x for spot in spots], [spot.y for spot in spots], mark.colour)
        self.plot.add_spots(spots)
        return max((spot.y for spot in spots), default=0)


class SpeedPanel(_Panel):
    def __init__(self) -> None:
        super().__init__("Measured speed against users")

    def _draw(self, levels: Sequence[Level]) -> list[Mark]:
        levels = _with_shortest_prompt(levels)
        each = self._add_series(_EACH, [(x, level.user_tokens_per_s, level) for x, level in enumerate(levels)])
        total = self._add_series(_TOTAL, [(x, level.total_tokens_per_s, level) for x, level in enumerate(levels)])
        labels = [str(level.users) for level in levels]
        self.plot.show_axis("bottom", "Users at once", -0.3, len(levels) - 0.7, labels)
        self.plot.show_axis("left", "Tokens/s", 0, _HEADROOM * max(each, total) or 1)
        return [_TOTAL, _EACH] if each else [_TOTAL]


class TurnsPanel(_Panel):
    """Shows a lane for each request of the first round with the most users."""

    def __init__(self) -> None:
        super().__init__("Who was answered when")

    def _draw(self, levels: Sequence[Level]) -> list[Mark]:
        most_users = _with_shortest_prompt(levels)[-1]
        requests = sorted(most_users.rounds[0], key=lambda request: request.first_token_s or request.ended_s)
        failed = []
        for user, request in enumerate(requests, 1):
            lane = (user - _HALF_LANE, user + _HALF_LANE)
            waited = request.first_token_s or request.ended_s
            tip = plain_tip(f"{request.tokens} tokens in {request.ended_s:.2f} s, measured; {request.outcome}")
            self.plot.add_box((0, waited), lane, _WAITING.brush(), tip)
            self.plot.add_box((waited, request.ended_s), lane, _ARRIVING.brush(), tip)
            if request.outcome != "ok":
                failed.append(Spot(request.ended_s, user, _FAILED, plain_tip(request.outcome)))
        self.plot.add_spots(failed)
        self.plot.view.invertY()
        self.plot.show_axis("bottom", "Seconds", 0, 1.03 * max(request.ended_s for request in requests))
        self.plot.show_axis("left", "User", 0.5, len(requests) + 0.5)
        self.plot.show_ticks("left", range(1, len(requests) + 1, math.ceil(len(requests) / _MOST_LABELS)))
        return [_WAITING, _ARRIVING, _FAILED] if failed else [_WAITING, _ARRIVING]


class WaitPanel(_Panel):
    def __init__(self) -> None:
        super().__init__("Measured wait against prompt length")

    def _draw(self, levels: Sequence[Level]) -> list[Mark]:
        longest_prompt = levels[-1].prompt_tokens
        most_users = max(level.users for level in levels if level.prompt_tokens == longest_prompt)
        marks = {1: _ALONE}
        if most_users > 1:
            marks[most_users] = Mark(f"Slowest of {most_users}", "d", 10, VERMILION)
        highest = 0.0
        for users, mark in marks.items():
            points = [(_prompt_tokens(level), _longest_wait(level), level) for level in levels if level.users == users]
            highest = max(highest, self._add_series(mark, points))
        self.plot.show_axis("bottom", "Prompt tokens", 0, _HEADROOM * max(_prompt_tokens(level) for level in levels))
        self.plot.show_axis("left", "First token, s", 0, _HEADROOM * highest or 1)
        return list(marks.values()) if highest else []


def _prompt_tokens(level: Level) -> float:
    """Return the prompt's length as the server counted it, or else as it was meant."""
    return level.counted_prompt_tokens or level.prompt_tokens


def _longest_wait(level: Level) -> float | None:
    return level.first_token_s if level.users == 1 else level.slowest_first_token_s


def _with_shortest_prompt(levels: Sequence[Level]) -> list[Level]:
    return [level for level in levels if level.prompt_tokens == levels[0].prompt_tokens]


def _tip(level: Level) -> str:
    lines = [f"{title}: {cell}" for title, cell in zip(table.COLUMNS, table.cells(level), strict=True)]
    return plain_tip("\n".join(lines))

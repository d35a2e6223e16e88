"""The plots of a probe: three for an OpenAI-compatible server, and three for Triton."""

import math
from collections.abc import Iterable, Sequence
from typing import Generic, TypeVar

from PySide6.QtWidgets import QSizePolicy, QWidget

from tuner.features.probe import table
from tuner.features.probe.figures import Level
from tuner.features.probe.triton.figures import TritonLevel
from widgets.common.layout import column
from widgets.common.text import Line, plain_tip
from widgets.common.theme import BLUE, GREEN, ORANGE, VERMILION, current_theme
from widgets.plots.marks import HOLLOW, Legend, Mark
from widgets.plots.plot import Plot, Spot

_TOTAL = Mark("All users", "o", 9, BLUE)
_EACH = Mark("Each, once begun", "s", 8, ORANGE)
_WAITING = Mark("Waiting", "s", 11, "outline")
_ARRIVING = Mark("Text arriving", "s", 11, BLUE)
_FAILED = Mark("Failed", "x", 11, VERMILION)
_ALONE = Mark("Alone", "o", 9, GREEN)
_ONE_REQUEST = Mark("Items in one request", "s", 8, ORANGE)
_JOINED = Mark("Separate requests", "o", 9, BLUE)
_IN_LINE = Mark("If it looped", "o", 8, "muted", HOLLOW)
_EXECUTION = Mark("One execution, first round", "s", 11, BLUE)
_HEADROOM = 1.1
_HALF_LANE = 0.32
_MOST_LABELS = 8
_GAP_SHARE = 0.012  # of the axis, on each side of an execution
_Level = TypeVar("_Level", Level, TritonLevel)


class _Panel(QWidget, Generic[_Level]):
    """A title, a plot and its legend. A subclass draws the plot."""

    def __init__(self, title: str) -> None:
        super().__init__()
        self._levels: Sequence[_Level] = ()
        self.plot = Plot(self._draw_with_legend)
        self.plot.setAccessibleName(f"Graph: {title}")
        self._legend = Legend()
        self.setSizePolicy(QSizePolicy.Policy.Ignored, QSizePolicy.Policy.Expanding)  # All panels are equally wide.
        self.setMinimumHeight(205)
        self.setLayout(column(Line(title, "strong"), self.plot, self._legend, gap=2))

    def show_levels(self, levels: Sequence[_Level]) -> None:
        self._levels = levels
        self.plot.redraw()

    def _draw_with_legend(self) -> None:
        if self._levels:
            self._legend.show_marks(self._draw(self._levels))

    def _draw(self, levels: Sequence[_Level]) -> list[Mark]:
        """Draw the plot, and return the marks that it uses."""
        raise NotImplementedError

    def _add_series(self, mark: Mark, points: Iterable[tuple[float, float | None, _Level]]) -> float:
        """Draw a line through the points (x, y, level) whose y is known, and return the greatest y."""
        spots = [Spot(x, y, mark, _tip(level)) for x, y, level in points if y is not None]
        self.plot.add_line([spot.x for spot in spots], [spot.y for spot in spots], mark.colour)
        self.plot.add_spots(spots)
        return max((spot.y for spot in spots), default=0)


class SpeedPanel(_Panel[Level]):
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


class TurnsPanel(_Panel[Level]):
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


class WaitPanel(_Panel[Level]):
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


class ItemsPanel(_Panel[TritonLevel]):
    def __init__(self) -> None:
        super().__init__("Measured speed")

    def _draw(self, levels: Sequence[TritonLevel]) -> list[Mark]:
        in_one_request = [(level.batch, level.items_per_s, level) for level in levels if level.users == 1]
        separate = [(level.users, level.items_per_s, level) for level in levels if level.batch == 1]
        marks = [_JOINED]
        highest = 0.0
        if len(in_one_request) > 1:
            marks.append(_ONE_REQUEST)
            highest = self._add_series(_ONE_REQUEST, in_one_request)
        highest = max(highest, self._add_series(_JOINED, separate))
        _show_size_axis(self.plot, "Items at once", [level.users * level.batch for level in levels])
        self.plot.show_axis("left", "Items/s", 0, _HEADROOM * highest or 1)
        return marks


class BatchesPanel(_Panel[TritonLevel]):
    """Shows a lane for each number of users, divided into the executions that their requests ran as."""

    def __init__(self) -> None:
        super().__init__("Batches that Triton ran")

    def _draw(self, levels: Sequence[TritonLevel]) -> list[Mark]:
        lanes = [level for level in levels if level.batch == 1 and level.batches_by_round]
        widest = max((sum(level.batches_by_round[0]) for level in lanes), default=1)
        gap = min(_GAP_SHARE * widest, _HALF_LANE)
        for place, level in enumerate(lanes):
            lane = (place - _HALF_LANE, place + _HALF_LANE)
            left = 0
            for size in level.batches_by_round[0]:
                tip = plain_tip(f"A batch of {size}, from Triton's statistics")
                self.plot.add_box((left + gap, left + size - gap), lane, _EXECUTION.brush(), tip)
                left += size
        self.plot.view.invertY()
        self.plot.show_axis("bottom", "Items", 0, widest)
        self.plot.show_ticks("bottom", range(0, widest + 1, math.ceil(widest / _MOST_LABELS)))
        labels = [str(level.users) for level in lanes]
        self.plot.show_axis("left", "Users at once", -0.5, max(1, len(lanes)) - 0.5, labels)
        return [_EXECUTION]


class ModelTimePanel(_Panel[TritonLevel]):
    """Shows the model's time for each size of batch, against the line on which a model that loops would lie."""

    def __init__(self) -> None:
        super().__init__("Model's time for a batch")

    def _draw(self, levels: Sequence[TritonLevel]) -> list[Mark]:
        in_one_request = [
            (level.batch, 1000 * level.model_s, level) for level in levels if level.users == 1 and level.model_s
        ]
        # Where several levels made batches of one size, that with the most users is shown.
        joined = {
            each.size: (each.size, 1000 * each.model_s, level)
            for level in levels
            if level.users > 1
            for each in level.batch_sizes
        }
        sizes = [1, *joined, *(size for size, _, _ in in_one_request)]
        looped = [1000 * (levels[0].model_s or 0) * size for size in (1, max(sizes))]
        self.plot.add_line([1, max(sizes)], looped, current_theme().muted, dashed=True)
        self.plot.add_spots([Spot(max(sizes), looped[-1], _IN_LINE, plain_tip("One item's time, times the size"))])
        highest = max(
            looped[-1],
            self._add_series(_ONE_REQUEST, in_one_request),
            self._add_series(_JOINED, [joined[size] for size in sorted(joined)]),
        )
        _show_size_axis(self.plot, "Items in the batch", sizes)
        self.plot.show_axis("left", "Milliseconds", 0, _HEADROOM * highest or 1)
        return [_IN_LINE]  # The first panel's legend names the two series.


def _show_size_axis(plot: Plot, title: str, sizes: Sequence[int]) -> None:
    largest = max(sizes)
    plot.show_axis("bottom", title, 0, _HEADROOM * largest)
    plot.show_ticks("bottom", range(0, largest + 1, math.ceil(largest / _MOST_LABELS)))


def _prompt_tokens(level: Level) -> float:
    """Return the prompt's length as the server counted it, or else as it was meant."""
    return level.counted_prompt_tokens or level.prompt_tokens


def _longest_wait(level: Level) -> float | None:
    return level.first_token_s if level.users == 1 else level.slowest_first_token_s


def _with_shortest_prompt(levels: Sequence[Level]) -> list[Level]:
    return [level for level in levels if level.prompt_tokens == levels[0].prompt_tokens]


def _tip(level: Level | TritonLevel) -> str:
    if isinstance(level, TritonLevel):
        titled_cells = zip(table.TRITON_COLUMNS, table.triton_cells(level), strict=True)
    else:
        titled_cells = zip(table.COLUMNS, table.cells(level), strict=True)
    return plain_tip("\n".join(f"{title}: {cell}" for title, cell in titled_cells))

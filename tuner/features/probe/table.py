"""A report's levels as the cells of a table, for the command line and the window."""

import collections
from collections.abc import Sequence

from tuner.core.units import figure_text
from tuner.features.probe.figures import Level, ProbeReport
from tuner.features.probe.triton.figures import TritonLevel

_UNKNOWN = "-"
# Each column has its title and its explanation.
COLUMNS = {
    "Prompt tokens": "Tokens in each prompt, as the server counts them. ~ marks an estimate.",
    "Users": "Requests sent together.",
    "Total time, s": "Seconds until the last reply had ended.",
    "Request time, s": "Seconds for the median request.",
    "First token, s": "The median wait for a first token.",
    "Slowest first, s": "The longest wait for a first token in a round.",
    "Tokens/s each": "One user's speed, once the reply has begun.",
    "Tokens/s total": "All generated tokens, over the total time.",
    "Gain": "Total tokens/s, over that of one user with such a prompt. Calculated.",
    "At once": "The most replies that were arriving together.",
    "Failed": "Requests that brought no whole reply, over all rounds.",
}
TRITON_COLUMNS = {
    "Users": "Requests sent together.",
    "Items each": "The size of the batch in each request.",
    "Total time, ms": "Until the last answer had ended.",
    "Request time, ms": "For the median request.",
    "Items/s": "All items, over the total time.",
    "Gain": "Items/s, over that of one request with one item. Calculated.",
    "Queue time, ms": "The mean wait in Triton's queue, from its statistics.",
    "Model time, ms": "One execution of the largest batch, in its fastest round, from Triton's statistics.",
    "Batches run": "The sizes of the executions in the first round, from Triton's statistics. 8 × 1 is eight of one.",
    "Failed": "Requests that brought no whole answer, over all rounds.",
}
_LEGEND = "Measured at this end of the connection; the gain is calculated. ~ marks an estimate."
_TRITON_LEGEND = (
    "The queue, the model's time and the batches are from Triton's statistics, where it gives them. The other times "
    "are measured at this end of the connection, and the gain is calculated."
)


def table_of(report: ProbeReport) -> tuple[dict[str, str], list[list[str]], str]:
    """Return the columns, the rows and the legend for the protocol that the server spoke."""
    if report.triton:
        return TRITON_COLUMNS, [triton_cells(level) for level in report.triton.levels], _TRITON_LEGEND
    return COLUMNS, [cells(level) for level in report.levels], _LEGEND


def cells(level: Level) -> list[str]:
    """Return the level's row, in the order of COLUMNS."""
    return [
        f"{level.counted_prompt_tokens:,}" if level.counted_prompt_tokens else f"~{level.prompt_tokens:,}",
        str(level.users),
        _seconds_cell(level.total_s),
        _seconds_cell(level.request_s),
        _seconds_cell(level.first_token_s),
        _seconds_cell(level.slowest_first_token_s),
        _UNKNOWN if level.user_tokens_per_s is None else figure_text(level.user_tokens_per_s),
        figure_text(level.total_tokens_per_s),
        _UNKNOWN if level.gain is None or level.users == 1 else f"{level.gain:.1f}",
        _UNKNOWN if level.at_once is None else str(level.at_once),
        str(level.failed),
    ]


def triton_cells(level: TritonLevel) -> list[str]:
    """Return the level's row, in the order of TRITON_COLUMNS."""
    is_baseline = level.users == level.batch == 1
    return [
        str(level.users),
        str(level.batch),
        _milliseconds_cell(level.total_s),
        _milliseconds_cell(level.request_s),
        figure_text(level.items_per_s),
        _UNKNOWN if level.gain is None or is_baseline else f"{level.gain:.1f}",
        _milliseconds_cell(level.queue_s),
        _milliseconds_cell(level.model_s),
        batches_text(level.batches_by_round[0]) if level.batches_by_round else _UNKNOWN,
        str(level.failed),
    ]


def batches_text(sizes: Sequence[int]) -> str:
    """Write the sizes of a round's executions, as in "1 + 7" or "6 × 1 + 2"."""
    counts = collections.Counter(sizes)
    return " + ".join(f"{count} × {size}" if count > 1 else str(size) for size, count in sorted(counts.items()))


def seconds_text(seconds: float) -> str:
    if seconds >= 0.1:
        return f"{figure_text(seconds)} s"
    if seconds >= 0.01:
        return f"{seconds * 1000:.0f} ms"
    return f"{seconds * 1000:.1f} ms"


def two_lines(title: str) -> str:
    """Return a column's title broken after its first word, so that the table fits a narrow window."""
    return title.replace(" ", "\n", 1)


def _milliseconds_cell(seconds: float | None) -> str:
    return _UNKNOWN if seconds is None else figure_text(seconds * 1000)


def _seconds_cell(seconds: float | None) -> str:
    if seconds is None:
        return _UNKNOWN
    return figure_text(seconds) if seconds >= 1 else f"{seconds:.3f}"

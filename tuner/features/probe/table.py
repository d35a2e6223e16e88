"""A report's levels as the cells of a table, for the command line and the window."""

from tuner.core.units import figure_text
from tuner.features.probe.figures import Level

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
LEGEND = "Measured at this end of the connection; the gain is calculated. ~ marks an estimate."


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


def two_lines(title: str) -> str:
    """Return a column's title broken after its first word, so that the table fits a narrow window."""
    return title.replace(" ", "\n", 1)


def _seconds_cell(seconds: float | None) -> str:
    if seconds is None:
        return _UNKNOWN
    return figure_text(seconds) if seconds >= 1 else f"{seconds:.3f}"

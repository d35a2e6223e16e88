"""A report's levels as the cells of a table, for the command line and the window."""

from collections.abc import Callable

from tuner.core.units import figure_text
from tuner.features.probe.figures import Level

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
    seconds = level.total_s, level.request_s, level.first_token_s, level.slowest_first_token_s
    return [
        f"{level.counted_prompt_tokens:,}" if level.counted_prompt_tokens else f"~{level.prompt_tokens:,}",
        str(level.users),
        *(_cell(value, lambda s: figure_text(s) if s >= 1 else f"{s:.3f}") for value in seconds),
        *(_cell(value, figure_text) for value in (level.user_tokens_per_s, level.total_tokens_per_s)),
        _cell(level.gain if level.users > 1 else None, "{:.1f}".format),
        _cell(level.at_once, str),
        str(level.failed),
    ]


def two_lines(title: str) -> str:
    """So that the table fits a narrow window."""
    return title.replace(" ", "\n", 1)


def _cell(value: float | None, text: Callable[[float], str]) -> str:
    return "-" if value is None else text(value)

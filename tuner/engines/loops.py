"""Noticing that a reply only repeats itself. That flatters drafting and the expert cache."""

from collections.abc import Sequence

_LONGEST_PERIOD = 100
# Healthy text repeats a line or draws a rule now and then. A loop goes on for both of these at least.
_LEAST_REPEATED_TOKENS = 32
_LEAST_REPETITIONS = 2


def loop_start(tokens: Sequence[int]) -> int | None:
    """Return the number of tokens before the repetitions that end the reply, or None if it does not end in a loop."""
    for period in range(1, min(_LONGEST_PERIOD, len(tokens)) + 1):
        start = len(tokens)
        while start > period and tokens[start - 1] == tokens[start - 1 - period]:
            start -= 1
        if len(tokens) - start >= max(_LEAST_REPEATED_TOKENS, _LEAST_REPETITIONS * period):
            return start
    return None

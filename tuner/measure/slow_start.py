"""Explaining a run's first wait, which can be far longer than any later one."""

import contextlib
from collections.abc import Generator

from tuner.engines.first_launch import FIRST_LAUNCH, SLOW_SECONDS
from tuner.events import Event, Notice, Sampled, SpeedSeen, TrialEnded


def explaining_a_slow_start(run: Generator[Event, None, None]) -> Generator[Event, None, None]:
    """Adds one notice, if the engine has been at work for long and has yet to show a speed."""
    since, is_settled = None, False
    with contextlib.closing(run):
        for event in run:
            yield event
            is_settled = is_settled or isinstance(event, SpeedSeen | TrialEnded)
            if isinstance(event, Sampled) and not is_settled:
                since = event.at if since is None else since
                if is_settled := event.at - since > 2 * SLOW_SECONDS:
                    yield Notice(event.at, "info", f"Still loading. A large model comes from the disk. {FIRST_LAUNCH}")

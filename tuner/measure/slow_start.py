"""Explaining a run's first wait, which can be far longer than any later one."""

import contextlib
from collections.abc import Generator

from tuner.engines.first_launch import FIRST_LAUNCH, SLOW_SECONDS
from tuner.events import Event, Notice, Sampled, SpeedSeen, TrialEnded


def explaining_a_slow_start(run: Generator[Event, None, None]) -> Generator[Event, None, None]:
    """Pass on a run's events, and add one notice if the engine works for long without showing a speed."""
    first_sample_at = None
    is_waiting = True
    with contextlib.closing(run):
        for event in run:
            yield event
            if isinstance(event, SpeedSeen | TrialEnded):
                is_waiting = False
            if not is_waiting or not isinstance(event, Sampled):
                continue
            if first_sample_at is None:
                first_sample_at = event.at
            if event.at - first_sample_at > 2 * SLOW_SECONDS:
                is_waiting = False
                yield Notice(event.at, "info", f"Still loading. A large model comes from the disk. {FIRST_LAUNCH}")

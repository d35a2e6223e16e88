"""Waiting for a llama-server that has never run on this PC."""

import time

from tuner.core.control import Control
from tuner.core.errors import JobError

FIRST_LAUNCH = "A first launch can take a few minutes, for a virus scan and to compile GPU code."
SLOW_SECONDS = 10  # a wait longer than this gets that explanation


class Stopped(JobError):
    """The user gave up waiting, or the time budget did."""


def stop_if_asked(control: Control | None) -> None:
    if control and control.stopped:
        raise Stopped("Stopped.")
    if control and time.monotonic() > control.deadline:
        raise Stopped(f"The time budget ran out before the engine had answered. {FIRST_LAUNCH} Give a larger budget.")

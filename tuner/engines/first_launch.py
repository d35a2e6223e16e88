"""Waiting for a llama-server that has never run on this PC."""

import time

from tuner.core.control import Control
from tuner.core.errors import JobError

FIRST_LAUNCH = "A first launch can take a few minutes, for a virus scan and to compile GPU code."
# A wait that is longer than this is explained with the sentence above.
SLOW_SECONDS = 10


class Stopped(JobError):
    """The user stopped the wait, or the time budget ran out during it."""


def stop_if_asked(control: Control | None) -> None:
    """Raise Stopped if the user has asked to stop, or the deadline has passed."""
    if control and control.stopped:
        raise Stopped("Stopped.")
    if control and time.monotonic() > control.deadline:
        raise Stopped(f"The time budget ran out before the engine had answered. {FIRST_LAUNCH} Give a larger budget.")

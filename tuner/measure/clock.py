"""The session's time."""

import time


class Clock:
    """Seconds of tuning since the session began, and the moment by which this run must have ended."""

    def __init__(self, already: float = 0.0) -> None:
        self._origin = time.monotonic() - already
        self.deadline = float("inf")

    def now(self) -> float:
        return round(time.monotonic() - self._origin, 3)

    def give_back(self, seconds: float) -> None:
        """Set the clock back, for time in which nothing could be measured."""
        self._origin += seconds

    def left(self) -> float:
        return self.deadline - self.now()


def seconds_since(moment: float | None) -> float:
    """Return the time since a value of time.monotonic(), or 0 if there is none."""
    return time.monotonic() - moment if moment else 0.0

"""The token by which another thread, or a signal handler, steers a run."""

import math


class Control:
    def __init__(self) -> None:
        self.stopped = False
        self.paused = False
        self.deadline = math.inf  # by time.monotonic(); a run with a budget sets it while it waits for an engine

    def stop(self) -> None:
        """Ends the trial under way and keeps the best so far."""
        self.stopped = True

    def pause(self) -> None:
        """Frees the machine at once. The trial under way is run again later, and the budget waits."""
        self.paused = True

    def unpause(self) -> None:
        self.paused = False

"""The token by which another thread, or a signal handler, steers a run."""

import math


class Control:
    """Stops or pauses a long call, such as tune(). Pass one to that call, and use it from any thread."""

    def __init__(self) -> None:
        self.stopped = False
        self.paused = False
        # A run with a budget sets this time.monotonic() value while it waits for an engine.
        self.deadline = math.inf

    def stop(self) -> None:
        """End the trial under way, and keep the best result so far."""
        self.stopped = True

    def pause(self) -> None:
        """Free the machine at once. The trial under way is run again later, and the budget waits."""
        self.paused = True

    def unpause(self) -> None:
        """Go on after pause()."""
        self.paused = False

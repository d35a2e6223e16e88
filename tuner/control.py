"""The token by which another thread, or a signal handler, steers a run."""


class Control:
    def __init__(self) -> None:
        self.stopped = False

    def stop(self) -> None:
        """Ends the trial under way and keeps the best so far."""
        self.stopped = True

"""Following a long job from a terminal: its progress on stderr, and Ctrl+C."""

import contextlib
import signal
import sys
from collections.abc import Generator, Iterator

from rich.console import Console
from rich.live import Live
from rich.text import Text

import tuner
from app.cli.common import print_json
from app.cli.display import print_result, setup_lines, trial_line
from tuner import Control, JobError, Session, Store, events
from tuner.core.units import duration_text, figure_text, size_text


@contextlib.contextmanager
def stopped_by_signals() -> Iterator[Control]:
    """Yield a Control that the first Ctrl+C stops, which keeps the best so far. A second one does not wait for that."""
    control = Control()

    def stop(*_: object) -> None:
        if control.stopped:
            raise KeyboardInterrupt
        control.stop()

    old_handlers = {number: signal.signal(number, stop) for number in (signal.SIGINT, signal.SIGTERM)}
    try:
        yield control
    finally:
        for number, handler in old_handlers.items():
            signal.signal(number, handler)


def follow(run: Generator[events.Event, None, None], as_json: bool) -> int:
    """Show a tuning's progress until it ends, and then print its result."""
    session_id = ""
    with contextlib.closing(run), contextlib.closing(StatusDisplay()) as display:
        progress = _TuningProgress(display)
        for event in run:
            if isinstance(event, events.Started):
                session_id = event.session
            if session_id:
                progress.show(event)
            elif isinstance(event, events.Notice):  # It tells of a wait before the session starts.
                print(event.text, file=sys.stderr, flush=True)
    session = Store().load(session_id, telemetry=False)
    # A run that failed leaves the result of an earlier one in place, which is no answer to this one.
    if session.reason or not session.result:
        raise JobError(session.reason)
    if as_json:
        print_json(tuner.report(session))
    else:
        print_result(session)
    return 0


class StatusDisplay:
    """Prints lines on stderr. On a terminal, it keeps a status below them that is redrawn in place."""

    def __init__(self) -> None:
        # Paths and model names are the user's text, so nothing in them is markup.
        self._console = Console(stderr=True, markup=False, emoji=False, highlight=False)
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)

    def print(self, *lines: str) -> None:
        self._console.print("\n".join(lines), soft_wrap=True)

    def set_status(self, text: str) -> None:
        if self._console.is_terminal:
            self._live.start()
            self._live.update(Text(text), refresh=True)

    def close(self) -> None:
        self._live.stop()


class _TuningProgress:
    """Prints a line for each trial and notice, and shows what is running in the status."""

    def __init__(self, display: StatusDisplay) -> None:
        self._display = display
        self._session: Session | None = None

    def show(self, event: events.Event) -> None:
        if isinstance(event, events.Started):
            self._session = Session(event.session, event.setup)
            self._display.print(*setup_lines(self._session))
        assert self._session
        self._session.apply(event)
        if isinstance(event, events.Notice):
            prefix = "Warning: " if event.level == "warning" else ""
            self._display.print(prefix + event.text)
        elif isinstance(event, events.TrialEnded):
            self._display.print(trial_line(event.trial))
        elif isinstance(event, events.Sampled):
            self._display.set_status(_status(self._session, event))


def _status(session: Session, sample: events.Sampled) -> str:
    seconds_left = max(0, (session.ends_at or 0) - sample.at)
    parts = [f"at most {duration_text(seconds_left)} left"]
    parts += [f"VRAM {size_text(mib)}" for mib in sample.usage.vram_mib if mib is not None]
    parts.append(f"RAM {size_text(sample.usage.ram_mib)}")
    if session.running and session.speeds:
        latest = session.speeds[-1]
        if latest.at > session.running.at:
            parts.append(f"{latest.phase} {figure_text(latest.tokens_per_second)}/s")
    activity = session.running.why if session.running else "Choosing the next trial."
    return f"{activity}\n{'  '.join(parts)}"

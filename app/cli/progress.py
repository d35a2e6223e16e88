"""A run's progress on stderr: a line for each trial, and on a terminal a live status line below them."""

from rich.live import Live
from rich.text import Text

from app.cli.display import plain_console, setup_lines, trial_line
from tuner import Session, events
from tuner.core.units import duration_text, figure_text, size_text


class ProgressDisplay:
    def __init__(self) -> None:
        self._console = plain_console(stderr=True)
        self._live = Live(console=self._console, auto_refresh=False, transient=True, redirect_stdout=False)
        self._session: Session | None = None

    def __enter__(self) -> "ProgressDisplay":
        return self

    def __exit__(self, *_: object) -> None:
        self._live.stop()

    def show(self, event: events.Event) -> None:
        if isinstance(event, events.Started):
            self._session = Session(event.session, event.setup)
            self._print(*setup_lines(self._session))
            if self._console.is_terminal:
                self._live.start()
        assert self._session
        self._session.apply(event)
        if isinstance(event, events.Notice):
            self._print(f"{'Warning: ' * (event.level == 'warning')}{event.text}")
        elif isinstance(event, events.TrialEnded):
            self._print(trial_line(event.trial))
        elif isinstance(event, events.Sampled) and self._live.is_started:
            self._live.update(Text(_status(self._session, event)), refresh=True)

    def _print(self, *lines: str) -> None:
        self._console.print("\n".join(lines), soft_wrap=True)


def _status(session: Session, sample: events.Sampled) -> str:
    parts = [f"at most {duration_text(max(0, (session.ends_at or 0) - sample.at))} left"]
    parts += [f"VRAM {size_text(mib)}" for mib in sample.usage.vram_mib if mib is not None]
    parts.append(f"RAM {size_text(sample.usage.ram_mib)}")
    if session.running and session.speeds and session.speeds[-1].at > session.running.at:
        parts.append(f"{session.speeds[-1].phase} {figure_text(session.speeds[-1].tokens_per_second)}/s")
    return f"{session.running.why if session.running else 'Choosing the next trial.'}\n{'  '.join(parts)}"

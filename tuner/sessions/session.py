"""The state of a tuning session: what its events add up to, whether they arrive live or from the store."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from tuner import events
from tuner.core.knobs import Config
from tuner.records.setup import Setup
from tuner.records.trials import Result, Trial

Status = Literal["finished", "incomplete", "stopped", "failed", "unfinished"]  # incomplete: resuming has more to do


@dataclass
class Session:
    id: str
    setup: Setup
    at: float = 0.0
    ends_at: float | None = None
    status: Status = "unfinished"  # also while it runs, until it first has a result
    reason: str = ""  # why the last run ended without a result
    paused: bool = False
    running: events.TrialStarted | None = None
    trials: list[Trial] = field(default_factory=list)
    samples: list[events.Sampled] = field(default_factory=list)
    speeds: list[events.SpeedSeen] = field(default_factory=list)
    notices: list[events.Notice] = field(default_factory=list)
    bests: list[events.BestSoFar] = field(default_factory=list)
    result: Result | None = None  # it stays while the session is resumed, until there is another
    name: str = ""  # the model's, until the user gives another
    imported: bool = False

    def __post_init__(self) -> None:
        self.name = self.name or self.setup.model.name

    @property
    def best(self) -> events.BestSoFar | None:
        return self.bests[-1] if self.bests else None

    @property
    def argv(self) -> tuple[str, ...] | None:
        """The command to export: the result's, or else the best so far."""
        chosen = self.result or self.best
        return chosen.argv if chosen else None

    @property
    def environment(self) -> dict[str, str]:
        """The variables with which `argv` is run. An empty value unsets one."""
        chosen = self.result or self.best
        return self.setup.environment_for(chosen.config if chosen else Config())

    def apply(self, event: events.Event) -> None:
        self.at = event.at
        match event:
            case events.Started():
                self.setup, self.running, self.reason = event.setup, None, ""
                self.paused = False
                self.status = _status_of(self.result) if self.result else "unfinished"
            case events.Notice():
                if all(notice.text != event.text for notice in self.notices):
                    self.notices.append(event)
            case events.Planned():
                self.ends_at = event.ends_at
            case events.Paused():
                self.paused = event.paused
            case events.TrialStarted():
                self.running = event
            case events.Sampled():
                self.samples.append(event)
            case events.SpeedSeen():
                self.speeds.append(event)
            case events.TrialEnded():
                self.running = None
                self.trials.append(event.trial)
            case events.BestSoFar():
                self.bests.append(event)
            case events.Finished():
                self.result, self.status = event.result, _status_of(event.result)
            case events.Ended():
                self.running, self.reason, self.status = None, event.reason, event.status


def status_and_summary(history: Sequence[events.Event]) -> tuple[Status, str]:
    """What a list shows of a session. While it runs, and after a kill, its last result still stands."""
    if isinstance(history[-1], events.Ended):
        return history[-1].status, history[-1].reason
    for event in reversed(history):
        if isinstance(event, events.Finished):
            return _status_of(event.result), event.result.headline
    return "unfinished", ""


def _status_of(result: Result) -> Status:
    if result.complete:
        return "finished"
    return "stopped" if result.stopped else "incomplete"

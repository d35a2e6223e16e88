"""The state of a tuning session: what its events add up to, whether they arrive live or from the store."""

from dataclasses import dataclass, field
from typing import Literal

from tuner import events
from tuner.records import Result, Trial
from tuner.setup import Setup

Status = Literal["finished", "incomplete", "stopped", "failed", "unfinished"]  # incomplete: the budget cut it short


@dataclass
class Session:
    id: str
    setup: Setup
    at: float = 0.0
    ends_at: float | None = None
    status: Status = "unfinished"  # also while it runs
    reason: str = ""  # why there is no result
    paused: bool = False
    running: events.TrialStarted | None = None
    trials: list[Trial] = field(default_factory=list)
    samples: list[events.Sampled] = field(default_factory=list)
    speeds: list[events.SpeedSeen] = field(default_factory=list)
    notices: list[events.Notice] = field(default_factory=list)
    bests: list[events.BestSoFar] = field(default_factory=list)
    result: Result | None = None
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

    def apply(self, event: events.Event) -> None:
        self.at = event.at
        match event:
            case events.Started():
                self.setup, self.running, self.result, self.reason = event.setup, None, None, ""
                self.paused = False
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
                self.result = event.result
            case events.Ended():
                self.running, self.reason = None, event.reason
        self.status = status_after(event)


def status_after(event: events.Event) -> Status:
    if isinstance(event, events.Finished):
        return "finished" if event.result.complete else "stopped" if event.result.stopped else "incomplete"
    return event.status if isinstance(event, events.Ended) else "unfinished"

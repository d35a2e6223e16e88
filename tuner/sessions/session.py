"""The state of a tuning session: what its events add up to, whether they arrive live or from the store."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Literal

from tuner import events
from tuner.core.knobs import Config
from tuner.records.setup import Setup
from tuner.records.trials import Result, Trial

Status = Literal["finished", "incomplete", "stopped", "failed", "unfinished"]


@dataclass
class Session:
    """One tuning, with all its resumptions.

    `Store.load` returns a saved one. To follow a run, make `Session(started.session, started.setup)` from its first
    event, and pass every event to `apply`.

    Attributes:
        id: The session's id in the store.
        setup: The model, machine, engine, workload and fixed flags of its latest run.
        at: The seconds of tuning so far.
        ends_at: When the run expects to end, on the same clock, or None if it has not said.
        status: "finished"; "incomplete" if it has a result but resuming has more to do; "stopped" by the user;
            "failed"; or "unfinished" if it still runs, or was killed, and has had no result.
        reason: Why the latest run ended without a result, if it did.
        paused: Whether the run is paused.
        running: The trial under way, or None.
        trials: The trials that have ended, in order.
        samples: Every reading of memory.
        speeds: Every reading of the live speed.
        notices: What the user was told, with each text once.
        bests: Each setting that was the best in its time.
        result: The latest result, or None. It stays while the session is resumed, until there is another.
        name: The model's name, until the user gives the session another.
        imported: Whether it came from a session file.
    """

    id: str
    setup: Setup
    at: float = 0.0
    ends_at: float | None = None
    status: Status = "unfinished"
    reason: str = ""
    paused: bool = False
    running: events.TrialStarted | None = None
    trials: list[Trial] = field(default_factory=list)
    samples: list[events.Sampled] = field(default_factory=list)
    speeds: list[events.SpeedSeen] = field(default_factory=list)
    notices: list[events.Notice] = field(default_factory=list)
    bests: list[events.BestSoFar] = field(default_factory=list)
    result: Result | None = None
    name: str = ""
    imported: bool = False

    def __post_init__(self) -> None:
        self.name = self.name or self.setup.model.name
        self._notice_texts = {notice.text for notice in self.notices}

    @property
    def best(self) -> events.BestSoFar | None:
        """The best setting so far, or None if no trial has succeeded."""
        return self.bests[-1] if self.bests else None

    @property
    def config(self) -> Config | None:
        """The setting to export: the result's, or else the best so far. None if there is neither."""
        chosen = self.result or self.best
        return chosen.config if chosen else None

    @property
    def argv(self) -> tuple[str, ...] | None:
        """The command to export: the result's, or else that of the best so far. None if there is neither."""
        chosen = self.result or self.best
        return chosen.argv if chosen else None

    @property
    def environment(self) -> dict[str, str]:
        """The variables with which `argv` is to be run. An empty value unsets one."""
        return self.setup.environment_for(self.config or Config())

    def apply(self, event: events.Event) -> None:
        """Brings the session up to date with `event`, the next event of its run."""
        self.at = event.at
        match event:
            case events.Started():
                self.setup = event.setup
                self.running = None
                self.reason = ""
                self.paused = False
                self.status = _status_of(self.result) if self.result else "unfinished"
            case events.Notice():
                if event.text not in self._notice_texts:
                    self._notice_texts.add(event.text)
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
                self.status = _status_of(event.result)
            case events.Ended():
                self.running = None
                self.reason = event.reason
                self.status = event.status


def status_and_summary(history: Sequence[events.Event]) -> tuple[Status, str]:
    """Returns what a list shows of a session. While it runs, and after a kill, its last result still stands."""
    latest = history[-1]
    if isinstance(latest, events.Ended):
        return latest.status, latest.reason
    for event in reversed(history):
        if isinstance(event, events.Finished):
            return _status_of(event.result), event.result.headline
    return "unfinished", ""


def _status_of(result: Result) -> Status:
    if result.complete:
        return "finished"
    return "stopped" if result.stopped else "incomplete"

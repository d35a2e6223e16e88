"""A tuning run is a stream of these events. The window, the command line and the store all consume the same ones.

Every event has `at`, the seconds of tuning since the session began. A resumed session counts on from where it was.
Events are stored, so fields may be added but never changed.
"""

from dataclasses import dataclass
from typing import Literal

from tuner.core.knobs import Config
from tuner.hardware.telemetry import Usage
from tuner.records.setup import Setup
from tuner.records.trials import Phase, Result, Role, Speeds, Trial


@dataclass(frozen=True)
class Started:
    """The first event of a session, and of each resumption of it.

    Attributes:
        session: The session's id, as `Store.load` and `resume` take it.
        setup: The model, machine, engine, workload and fixed flags with which it runs.
    """

    at: float
    session: str
    setup: Setup


@dataclass(frozen=True)
class Notice:
    """Something that the user should read, in whole sentences. `level` is "info" or "warning"."""

    at: float
    level: Literal["info", "warning"]
    text: str


@dataclass(frozen=True)
class Planned:
    """The run expects to end at `ends_at`, on the same clock as `at`. It may end sooner."""

    at: float
    ends_at: float


@dataclass(frozen=True)
class Paused:
    """The run was paused, or goes on if `paused` is False. No other event comes between the two."""

    at: float
    paused: bool


@dataclass(frozen=True)
class TrialStarted:
    """A trial has begun. Its fields mean the same as those of the `Trial` that `TrialEnded` then brings."""

    at: float
    number: int
    role: Role
    config: Config
    why: str


@dataclass(frozen=True)
class Sampled:
    """A reading of the RAM and VRAM that are in use."""

    at: float
    usage: Usage


@dataclass(frozen=True)
class SpeedSeen:
    """The speed of each user's prompt ("pp") or generation ("tg") between the times `since` and `at`."""

    at: float
    since: float
    phase: Phase
    tokens_per_second: float


@dataclass(frozen=True)
class TrialEnded:
    """A trial is over, whatever its outcome. It is in the store by the time this event is seen."""

    at: float
    trial: Trial


@dataclass(frozen=True)
class BestSoFar:
    """The best setting that the run has found so far. It is unconfirmed, so its lead is not yet a gain to claim.

    Attributes:
        trial: The number of a trial that ran this setting.
        config: The setting.
        argv: The command to export if the run ends now.
        speeds: Its speeds.
        baseline: The speeds of llama-server's defaults, or None if they have not run.
    """

    at: float
    trial: int
    config: Config
    argv: tuple[str, ...]
    speeds: Speeds
    baseline: Speeds | None


@dataclass(frozen=True)
class Finished:
    """The run is over, and `result` holds the command to export."""

    at: float
    result: Result


@dataclass(frozen=True)
class Ended:
    """The run is over without a result. `status` is "stopped" or "failed", and `reason` says why."""

    at: float
    status: Literal["stopped", "failed"]
    reason: str


Event = (
    Started | Notice | Planned | Paused | TrialStarted | Sampled | SpeedSeen | TrialEnded | BestSoFar | Finished | Ended
)

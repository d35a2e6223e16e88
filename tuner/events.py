"""A tuning run is a stream of these. The window, the command line and the store consume the same ones.

`at` counts seconds of tuning since the session began; a resumed session counts on from where it was.
"""

from dataclasses import dataclass
from typing import Literal

from tuner.core.knobs import Config
from tuner.hardware.telemetry import Usage
from tuner.records.setup import Setup
from tuner.records.trials import Phase, Result, Role, Speeds, Trial


@dataclass(frozen=True)
class Started:
    """Opens a session, and each resumption of it."""

    at: float
    session: str
    setup: Setup


@dataclass(frozen=True)
class Notice:
    at: float
    level: Literal["info", "warning"]
    text: str


@dataclass(frozen=True)
class Planned:
    at: float
    ends_at: float  # the run may end sooner


@dataclass(frozen=True)
class Paused:
    """No event follows until the pause ends with another of these."""

    at: float
    paused: bool


@dataclass(frozen=True)
class TrialStarted:
    at: float
    number: int
    role: Role
    config: Config
    why: str


@dataclass(frozen=True)
class Sampled:
    at: float
    usage: Usage


@dataclass(frozen=True)
class SpeedSeen:
    """The live rate from `since` to `at`, per user."""

    at: float
    since: float
    phase: Phase
    tokens_per_second: float


@dataclass(frozen=True)
class TrialEnded:
    at: float
    trial: Trial


@dataclass(frozen=True)
class BestSoFar:
    """Not yet confirmed, so the difference from the baseline is no gain to claim."""

    at: float
    trial: int
    config: Config
    argv: tuple[str, ...]
    speeds: Speeds
    baseline: Speeds | None


@dataclass(frozen=True)
class Finished:
    at: float
    result: Result


@dataclass(frozen=True)
class Ended:
    """The run is over with nothing to export."""

    at: float
    status: Literal["stopped", "failed"]
    reason: str


Event = (
    Started | Notice | Planned | Paused | TrialStarted | Sampled | SpeedSeen | TrialEnded | BestSoFar | Finished | Ended
)

"""What the Result and Explore pages show. No scipy here, so that the window starts fast."""

from dataclasses import dataclass
from typing import Literal

from tuner.core.knobs import Config
from tuner.records.trials import Outcome, Speeds

Measure = Literal["seconds", "pp", "tg"]  # of the typical request, named as in Speeds
MEASURES: tuple[Measure, ...] = ("seconds", "pp", "tg")
SIGMAS = 1.96  # from a value to either end of its interval


@dataclass(frozen=True)
class Estimate:
    """With its 95% interval."""

    value: float
    low: float
    high: float

    @property
    def is_a_change(self) -> bool:
        """For a ratio: whether it stands out from the noise, and by enough to show as a whole percent."""
        return (self.low > 1 or self.high < 1) and abs(self.value - 1) > 0.005


Estimates = dict[Measure, Estimate]


@dataclass(frozen=True)
class Effect:
    knobs: tuple[str, ...]  # that changed, and only make sense together
    ratios: Estimates  # predicted, after over before


@dataclass(frozen=True)
class Attribution:
    defaults: Config  # as they ran
    effects: tuple[Effect, ...]  # largest saving first; none without a confirmed gain
    rounds: int
    # From the confirmation trials, in the order of `figures_of`.
    before: tuple[Estimate, ...]
    after: tuple[Estimate, ...]


@dataclass(frozen=True)
class Tried:
    """A configuration that ran, or tried to."""

    config: Config  # spelt out
    outcome: Outcome
    speeds: Speeds | None  # None unless it ran well
    is_defaults: bool
    is_result: bool


@dataclass(frozen=True)
class FrontPoint:
    config: Config
    predicted: Estimates
    against_result: Estimates  # ratios
    measured: Speeds | None
    is_result: bool
    is_proved: bool


@dataclass(frozen=True)
class CurvePoint:
    value: int | str | None  # None leaves the knob to llama.cpp
    config: Config
    predicted: Estimates
    against_result: Estimates  # ratios
    fits: bool


@dataclass(frozen=True)
class Curve:
    knob: str
    points: tuple[CurvePoint, ...]
    chosen: int  # the result's place among the points
    moves_layers: bool  # each point has the fullest placement that fits it
    # Each with its place among the points. Off the curve, other flags differed too.
    tried_on: tuple[tuple[int, Tried], ...]
    tried_off: tuple[tuple[int, Tried], ...]


@dataclass(frozen=True)
class Cell:
    config: Config
    seconds: float | None  # predicted; None if it does not fit
    tried: tuple[Tried, ...]  # with this micro-batch and placement


@dataclass(frozen=True)
class FitMap:
    knob: str  # that places the weights
    placements: tuple[str, ...]  # a label for each column; ever more is on the CPU, and "…" marks a jump
    ubatches: tuple[int, ...]  # one for each row
    rows: tuple[tuple[Cell, ...], ...]


@dataclass(frozen=True)
class Exploration:
    front: tuple[FrontPoint, ...]  # by rising prompt speed; the result is always among them
    tried: tuple[Tried, ...]
    curves: tuple[Curve, ...]
    fit_map: FitMap | None  # None without a GPU, or with the placement fixed
    has_gpu: bool


def figures_of(speeds: Speeds) -> list[float]:
    """The measures, and then the seconds of each kind of request."""
    return [speeds.seconds, speeds.pp, speeds.tg, *(request.seconds for request in speeds.requests)]

"""What explore() returns. The window imports this at its start, so it must not import scipy."""

from dataclasses import dataclass

from tuner.core.estimate import Estimates
from tuner.core.knobs import Config, Value
from tuner.records.trials import Outcome, Speeds


@dataclass(frozen=True)
class Tried:
    """A configuration that a trial ran, or failed to run."""

    config: Config  # as it ran, with the values that llama.cpp chose for itself
    outcome: Outcome
    speeds: Speeds | None  # None unless it ran well
    is_defaults: bool
    is_result: bool


@dataclass(frozen=True)
class FrontPoint:
    """A configuration on the Pareto front: no other is faster at both prompts and generation."""

    config: Config
    predicted: Estimates
    against_result: Estimates  # its predicted figures over the result's
    measured: Speeds | None
    is_result: bool
    is_proved: bool


@dataclass(frozen=True)
class CurvePoint:
    """The prediction for one value of a knob."""

    value: Value | None  # None leaves the knob to llama.cpp
    config: Config
    predicted: Estimates
    against_result: Estimates  # its predicted figures over the result's
    fits: bool


@dataclass(frozen=True)
class Curve:
    """What happens when one knob is turned and the others stay as in the result."""

    knob: str
    points: tuple[CurvePoint, ...]
    chosen: int  # the index of the result's point
    moves_layers: bool  # each point has the fullest placement that fits it
    # Trials, each with the index of the point that has its value. Those off the curve differed in other flags too.
    tried_on: tuple[tuple[int, Tried], ...]
    tried_off: tuple[tuple[int, Tried], ...]


@dataclass(frozen=True)
class Cell:
    """One micro-batch with one placement."""

    config: Config
    seconds: float | None  # the predicted request time, or None if it does not fit
    tried: tuple[Tried, ...]


@dataclass(frozen=True)
class FitMap:
    """A grid of micro-batches against placements, which compete for VRAM."""

    knob: str  # the knob that places the weights
    placements: tuple[str, ...]  # a label for each column; ever more is on the CPU, and "…" marks a jump
    ubatches: tuple[int, ...]  # one for each row
    rows: tuple[tuple[Cell, ...], ...]


@dataclass(frozen=True)
class Exploration:
    """What a session's trials say about the settings that it did not choose, as explore() returns it.

    Attributes:
        front: The configurations that trade prompt speed against generation speed, by rising prompt speed. The
            result is always among them. Each has its `config`, and its `predicted` "seconds", "pp" and "tg".
        tried: Every configuration that a trial ran, with its outcome and measured speeds.
        curves: For each knob that could vary, the predictions along it.
        fit_map: The predicted time for each micro-batch and placement. It is None without a GPU, or if the
            placement was fixed.
        has_gpu: Whether the session could use a GPU.
    """

    front: tuple[FrontPoint, ...]
    tried: tuple[Tried, ...]
    curves: tuple[Curve, ...]
    fit_map: FitMap | None
    has_gpu: bool

"""What a measurement of speed against CPU threads finds.

The window imports this module as it starts, so it must not import SciPy.
"""

from dataclasses import dataclass
from typing import Literal

from tuner.core.estimate import Estimate
from tuner.core.knobs import Config
from tuner.hardware.cpu import Cpu
from tuner.records.trials import Phase

Cause = Literal["bandwidth", "smt", "slow_cores", "quota", "gpu", "small_model", "contention", "no_limit", "unknown"]
Boundary = Literal["cores", "slow_cores", "smt", "quota"]


@dataclass(frozen=True)
class Point:
    """The speed at one thread count."""

    threads: int
    speed: Estimate  # measured tokens/s
    runs: int


@dataclass(frozen=True)
class Change:
    """What one kind of thread adds."""

    kind: Boundary
    fewer: int
    more: int
    ratio: Estimate  # measured


@dataclass(frozen=True)
class Scaling:
    """How the speed of one phase, prompt reading or generation, grows with the threads."""

    phase: Phase
    points: tuple[Point, ...]
    stops_at: int  # more threads than this add little
    likely_cause: Cause
    best_threads: int  # of those that only noise tells from the fastest, the nearest to the fast cores
    changes: tuple[Change, ...]
    noise: float  # the relative standard deviation of one timing
    streamed_gib_per_second: float | None = None  # calculated: the weights in RAM that generation reads

    def speed_at(self, threads: int) -> float:
        return next(point.speed.value for point in self.points if point.threads == threads)


@dataclass(frozen=True)
class Forecast:
    """The whole request with the best threads, predicted from the probes."""

    prompt_tokens: int
    gen_tokens: int
    measured_depth: int  # the longest context that was timed
    seconds: Estimate
    pp: Estimate
    tg: Estimate


@dataclass(frozen=True)
class Target:
    """What a target time needs, calculated from the forecast.

    A speed is None where the other phase alone takes longer than the target.
    """

    seconds: float
    reached: Literal["yes", "no", "unsure"]
    pp_needed: float | None  # with generation as it is
    tg_needed: float | None  # with the prompt as it is
    longest_prompt: int  # predicted to meet the target, with the same reply; 0 if none does


@dataclass(frozen=True, kw_only=True)
class ThreadScaling:
    """The findings of `measure_threads`.

    Attributes:
        pp: How prompt reading scales. `stops_at` is the count beyond which more threads add little,
            `likely_cause` names the reason, and `best_threads` is the count to use.
        tg: The same for generation.
        forecast: The predicted time of the whole request, if token counts or a target were given.
        target: Whether the target time is reached, and the speeds that it needs.
        is_final: False for the findings so far, which are yielded after each run.
    """

    model: str
    engine: str
    cpu: Cpu
    config: Config  # with the best threads
    probe_tokens: int  # of each prompt that was timed
    pp: Scaling
    tg: Scaling
    unmeasured: tuple[int, ...]  # thread counts
    forecast: Forecast | None = None
    target: Target | None = None
    warnings: tuple[str, ...] = ()
    elapsed_s: float = 0.0
    is_final: bool = False

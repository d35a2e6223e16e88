"""What each micro-batch costs and gains, as records. No scipy here, so that the window starts fast."""

from dataclasses import dataclass
from typing import Literal

from tuner.core.estimate import Estimate
from tuner.core.knobs import Config


@dataclass(frozen=True)
class Step:
    """From a smaller micro-batch to a larger one."""

    smaller: int
    larger: int
    buffer_added_mib: float
    layers_displaced: int
    weights_displaced_mib: float
    pp: Estimate  # predicted ratios, larger over smaller
    tg: Estimate
    wins: Literal["always", "above", "never"]  # never: it reads no faster, beyond the noise
    prompt_per_reply: Estimate | None  # the ratio of tokens above which the larger one wins


@dataclass(frozen=True)
class Measured:
    trial: int
    pp: float
    tg: float
    basis: Literal["measured", "scaled"]
    config: Config  # the same micro-batch, but other flags may differ


@dataclass(frozen=True)
class Link:
    """One micro-batch, with as many weights on the GPU as then fit."""

    ubatch: int
    config: Config
    fits: bool
    buffer_mib: float  # on all GPUs; in RAM without one
    buffer_basis: Literal["measured", "calculated"]
    cpu_layers: int  # calculated: those with any weights in RAM
    cpu_weights_mib: float
    pp: Estimate  # predicted
    tg: Estimate
    measured: Measured | None
    step: Step | None  # from the next smaller one, if both fit


@dataclass(frozen=True)
class UbatchChain:
    """What each micro-batch costs and gains in one session."""

    session: str
    prompt_tokens: int
    gen_tokens: int
    has_gpu: bool
    result_ubatch: int
    links: tuple[Link, ...]
    # From the one nearest llama.cpp's default to the one that reads fastest; where none gains, to the largest.
    overall: Step | None

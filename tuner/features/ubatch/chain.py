"""What each micro-batch costs and gains, as records. They need no SciPy, so that the window starts fast."""

from dataclasses import dataclass
from typing import Literal

from tuner.core.estimate import Estimate
from tuner.core.knobs import Config

# A larger micro-batch wins "always", "above" some ratio of prompt to reply, or "never", as it reads no faster.
Wins = Literal["always", "above", "never"]


@dataclass(frozen=True)
class Step:
    """The change from a smaller micro-batch to a larger one."""

    smaller: int
    larger: int
    buffer_added_mib: float
    layers_displaced: int
    weights_displaced_mib: float
    pp: Estimate  # the predicted ratio of the larger one's speed to the smaller one's
    tg: Estimate  # likewise
    wins: Wins
    prompt_per_reply: Estimate | None  # the ratio of prompt to reply tokens above which the larger one wins


@dataclass(frozen=True)
class Measured:
    """A trial's speeds. It had the same micro-batch as its link, but other flags may differ."""

    trial: int
    pp: float
    tg: float
    basis: Literal["measured", "scaled"]
    config: Config


@dataclass(frozen=True)
class Link:
    """One micro-batch, with as many weights on the GPU as then fit."""

    ubatch: int
    config: Config
    fits: bool
    buffer_mib: float  # the compute buffers on all GPUs, or the one in RAM if there is no GPU
    buffer_basis: Literal["measured", "calculated"]
    cpu_layers: int  # the layers that are calculated to have any weights in RAM
    cpu_weights_mib: float
    pp: Estimate  # predicted
    tg: Estimate  # predicted
    measured: Measured | None
    step: Step | None  # the change from the next smaller micro-batch, if both fit


@dataclass(frozen=True)
class UbatchChain:
    """What each micro-batch costs and gains, as ubatch_chain() reads it from a session.

    Attributes:
        session: The session's ID.
        prompt_tokens: The length of the prompt that the speeds are for.
        gen_tokens: The length of its reply.
        has_gpu: Whether the session's result uses a GPU.
        result_ubatch: The micro-batch of the session's result.
        links: One entry for each micro-batch, in rising order.
        overall: The change from the micro-batch nearest llama.cpp's default to the one that reads fastest, or to the
            largest if none gains. It is None if fewer than two fit.
    """

    session: str
    prompt_tokens: int
    gen_tokens: int
    has_gpu: bool
    result_ubatch: int
    links: tuple[Link, ...]
    overall: Step | None

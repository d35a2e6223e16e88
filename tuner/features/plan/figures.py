"""What a plan says. No scipy here, so that the window starts fast."""

from dataclasses import dataclass
from typing import Literal

from tuner.core.estimate import Estimate
from tuner.core.knobs import Config
from tuner.core.workload import Request
from tuner.predict.memory.host_caches import HostCaches
from tuner.tuning.preview import DeviceUse

Part = Literal["prompt", "generation", "overhead"]


@dataclass(frozen=True)
class Limits:
    """0 where not even one user, or the shortest context, fits."""

    users: int  # at the context that was asked for
    ctx: int  # for the users that were asked for


@dataclass(frozen=True)
class Speed:
    """Predicted tokens/s for each user, while all are served at once."""

    pp: Estimate
    tg: Estimate
    tg_when_full: Estimate  # at the end of the context, where the others are for the typical request
    sessions: tuple[str, ...]  # that calibrated it


@dataclass(frozen=True)
class Load:
    """With another number of users. Sizes are of all devices together."""

    users: int
    weights_mib: float
    cache_mib: float
    compute_mib: float  # with the scratch
    fits: bool
    tg: Estimate | None


@dataclass(frozen=True)
class Purchase:
    id: str
    text: str
    mib: float | None = None  # of memory to add
    tg: Estimate | None = None  # predicted, with it


@dataclass(frozen=True)
class TimedRequest:
    """Predicted seconds."""

    prompt_tokens: int
    parts: dict[Part, float]
    total: Estimate


@dataclass(frozen=True)
class Lever:
    id: str
    text: str
    seconds: float  # predicted for the request, with the lever pulled


@dataclass(frozen=True, kw_only=True)
class RequestTimes:
    request: Request
    ctx: int
    argv: tuple[str, ...]
    tuned_in: str | None  # the session whose command that is
    sessions: tuple[str, ...]  # that calibrated the predictions
    asked: TimedRequest
    by_prompt: tuple[TimedRequest, ...]
    measured: tuple[tuple[int, float], ...]  # prompt tokens, and the seconds that this command took to read them
    dominant: Part
    is_sure: bool  # False where another part may be the largest, within the ranges
    even_at: int | None  # the prompt that takes as long to read as the reply to generate
    verdict: str
    levers: tuple[Lever, ...]  # the most helpful first
    basis: str  # in words


@dataclass(frozen=True, kw_only=True)
class Plan:
    model: str
    ctx: int
    users: int
    fits: bool
    verdict: str
    config: Config
    argv: tuple[str, ...]  # the command that the plan is for
    is_fixed: bool  # the user's flags decide the placement
    devices: dict[str, DeviceUse]  # the GPUs, then the host
    host_caches: HostCaches
    dry_run: bool  # the engine checked the sizes
    limits: Limits
    limits_on_gpu: Limits | None  # with nothing in RAM; None without a GPU, or with the placement fixed
    capacity: str  # the limits, in words
    speed: Speed | None  # where it does not fit: once the missing memory is there
    speed_text: str
    by_users: tuple[Load, ...]
    purchases: tuple[Purchase, ...]
    request_times: RequestTimes | None
    notes: tuple[str, ...]

"""What a tuning run finds: trials and the result. These are stored, so fields may be added but never changed."""

from dataclasses import dataclass, field
from typing import Literal

from tuner.core.knobs import Config

Phase = Literal["pp", "tg"]
Role = Literal["baseline", "search", "proof", "confirm"]
Outcome = Literal["ok", "beaten", "tight", "spill", "out_of_memory", "crash", "timeout", "stopped"]
Verdict = Literal["gain", "none", "inconclusive"]
NEGLIGIBLE_GAIN = 1.04  # a comparison that rules out a gain this large has found none
OUTCOME_TEXT: dict[Outcome, str] = {
    "ok": "ok",
    "beaten": "given up as too slow",
    "tight": "eats the reserve",
    "spill": "spilled into RAM",
    "out_of_memory": "out of memory",
    "crash": "crashed",
    "timeout": "hung",
    "stopped": "stopped",
}
FAILURES: tuple[Outcome, ...] = ("out_of_memory", "crash", "timeout")
HOST = "Host"


def is_host_buffer(name: str) -> bool:
    return name.startswith("CPU") or name.endswith("_Host")


@dataclass(frozen=True)
class Buffers:
    """llama.cpp's allocations on one device."""

    weights_mib: float = 0.0
    cache_mib: float = 0.0
    compute_mib: float = 0.0

    @property
    def total_mib(self) -> float:
        return self.weights_mib + self.cache_mib + self.compute_mib


@dataclass(frozen=True)
class Timing:
    """One timed stretch of prompt or generation. Token counts are per user."""

    phase: Phase
    tokens: int
    depth: int  # tokens in the cache before it
    seconds: float
    at: float = 0.0
    request: int | None = None  # which of the workload's requests it stands for


@dataclass(frozen=True)
class RequestTime:
    name: str
    prompt_seconds: float
    gen_seconds: float

    @property
    def seconds(self) -> float:
        return self.prompt_seconds + self.gen_seconds


@dataclass(frozen=True)
class Speeds:
    """For the typical request, per user."""

    pp: float
    tg: float
    seconds: float
    requests: tuple[RequestTime, ...]
    # "measured": the whole prompt was run. "scaled": shorter probes were, and the speed model stretched them.
    basis: Literal["measured", "scaled"]


@dataclass(frozen=True, kw_only=True)
class Trial:
    number: int
    role: Role
    config: Config  # as asked for
    effective: Config  # as run: where llama.cpp chose for itself, the nearest explicit setting
    why: str
    outcome: Outcome
    detail: str = ""
    started: float
    ended: float
    load_seconds: float | None = None  # None if no weights were loaded
    timings: tuple[Timing, ...] = ()
    pp: float | None = None  # of the probe itself
    tg: float | None = None
    speeds: Speeds | None = None
    depth: int = 0  # the most tokens that each slot held
    buffers: dict[str, Buffers] = field(default_factory=dict)
    # By device, and only for those that can be watched.
    room_mib: dict[str, float] = field(default_factory=dict)  # what other programs left for llama.cpp's buffers
    least_free_mib: dict[str, float] = field(default_factory=dict)
    others_moved: bool = False  # another program took or freed VRAM meanwhile, so the peak is not the trial's own
    peak_ram_mib: float | None = None
    argv: tuple[str, ...] = ()
    log: str = ""  # its end
    yours: bool = False  # it ran the user's own command
    sitting: int = 0  # goes up at each pause and each resumption
    crowded: bool = False  # other programs competed for the cores while it was timed
    displaced: bool = False  # it was stopped because another program had taken the VRAM that it needed


@dataclass(frozen=True)
class Gain:
    """How many times as fast as a baseline, with a 95% interval."""

    ratio: float
    low: float
    high: float

    def verdict(self, negligible: float = NEGLIGIBLE_GAIN) -> Verdict:
        if self.low > 1:
            return "gain"
        return "none" if self.high < negligible else "inconclusive"


@dataclass(frozen=True, kw_only=True)
class Result:
    config: Config
    argv: tuple[str, ...]
    best: Speeds
    baseline: Speeds | None  # None where the defaults do not run
    # Of this command over the defaults, or of the best other setting if this is the defaults. None until confirmed.
    gain: Gain | None
    verified: bool  # proved at full depth on a llama-server
    proved_tokens: int
    full_depth: bool  # on either engine
    free_vram_mib: dict[str, float]  # at the peak
    headline: str
    notes: tuple[str, ...] = ()
    warnings: tuple[str, ...] = ()
    complete: bool  # False: resuming has more to do
    stopped: bool = False  # by the user
    trials: int
    elapsed_s: float
    yours: Speeds | None = None  # of the user's own command, if there is one and it runs
    gain_over_yours: Gain | None = None  # as `gain`, with the user's command as the baseline
    verdict: Verdict | None = None  # None where the defaults do not run
    verdict_over_yours: Verdict | None = None
    chosen: bool = False  # by the user, rather than by the search

    def __post_init__(self) -> None:
        """A result that was stored without verdicts gets those that its intervals imply."""
        if self.verdict is None and self.baseline:
            object.__setattr__(self, "verdict", self.gain.verdict() if self.gain else "inconclusive")
        if self.verdict_over_yours is None and self.yours:
            gain = self.gain_over_yours
            object.__setattr__(self, "verdict_over_yours", gain.verdict() if gain else "inconclusive")

    @property
    def is_inconclusive(self) -> bool:
        return "inconclusive" in (self.verdict, self.verdict_over_yours)

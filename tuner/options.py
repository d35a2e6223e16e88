"""What the user asks for."""

from dataclasses import dataclass, field
from typing import Literal

EngineChoice = Literal["auto", "server", "embedded"]
Goal = Literal["request", "tg", "pp"]


@dataclass(frozen=True, kw_only=True)
class Options:
    model: str
    preset: str = "chat"
    ctx: int | None = None  # per user
    prompt_tokens: int | None = None
    gen_tokens: int | None = None
    cached_tokens: int | None = None
    users: int = 1
    goal: Goal = "request"  # the quickest typical request, or the fastest generation or prompt
    min_pp: float | None = None  # floors, in tokens/s
    min_tg: float | None = None
    budget: float | None = None  # a hard limit in seconds; without one, about five minutes
    vram_reserve: int | None = None  # MiB to leave free on each GPU
    engine: EngineChoice = "auto"
    server: str | None = None  # path of llama-server; found on PATH otherwise
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)  # knob -> lowest and highest value to try
    allow_cache_quantisation: bool = False
    fixed_flags: tuple[str, ...] = ()  # llama-server flags to hold fixed
    use_earlier_sessions: bool = True  # of the same model on this machine
    seed: int = 0

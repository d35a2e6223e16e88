"""What the user asks for."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Literal

from tuner.core.conversion import convert_fields

EngineChoice = Literal["auto", "server", "embedded"]
Goal = Literal["request", "tg", "pp"]


@dataclass(frozen=True, kw_only=True)
class Served:
    """The cache that llama-server gives a command."""

    tokens: int  # of all slots together; 0 if unknown
    slots: int
    unified: bool  # the slots share those tokens, and do not each get a part
    longest: int  # the most that the model allows one conversation; 0 if unknown


@dataclass(frozen=True, kw_only=True)
class OwnCommand:
    """The command that the user runs now, as PastedCommand.for_tuning() gives it. It holds no key or token."""

    model: str = ""  # a path, or a repository as for -hf
    source: tuple[str, ...] = ()  # the words that name the model, unless it is a plain file
    ctx: int | None = None  # per user
    context_flags: tuple[tuple[str, ...], ...] = ()  # -c and --kv-unified-per-slot, as the user wrote them
    flags: tuple[tuple[str, ...], ...] = ()  # all others, each with its values
    environment: dict[str, str] = field(default_factory=dict)
    folders: tuple[str, ...] = ()  # where relative paths may start
    warnings: tuple[str, ...] = ()
    served: Served | None = None  # asked once and then kept, as the answer depends on the memory that is free


@dataclass(frozen=True, kw_only=True)
class Options:
    model: str
    preset: str = "chat"
    ctx: int | None = None  # per user
    prompt_tokens: int | None = None
    gen_tokens: int | None = None
    cached_tokens: int | None = None
    users: int | None = None  # None keeps the slots of the command, or else is one
    goal: Goal = "request"  # the quickest typical request, or the fastest generation or prompt
    min_pp: float | None = None  # floors, in tokens/s
    min_tg: float | None = None
    budget: float | None = None  # a hard limit in seconds; without one, about five minutes
    vram_reserve: int | None = None  # MiB to leave free on each GPU
    engine: EngineChoice = "auto"
    server: str | None = None  # path of llama-server; otherwise one is looked for
    cpu_only: bool = False  # use no GPU; needed where the engine cannot use this machine's card
    ranges: dict[str, tuple[int, int]] = field(default_factory=dict)  # knob -> lowest and highest value to try
    allow_cache_quantisation: bool = False
    fixed_flags: tuple[str, ...] = ()  # llama-server flags to hold fixed
    command: OwnCommand | None = None  # a second baseline; its flags that are not tuned are held fixed too
    use_earlier_sessions: bool = True  # of the same model on this machine
    seed: int = 0

    def __post_init__(self) -> None:
        flags: object = self.fixed_flags
        if isinstance(flags, Iterable) and not isinstance(flags, str | bytes):  # as in ["--top-k", 20]
            words = [word if word is None or isinstance(word, bytes) else str(word) for word in flags]
            object.__setattr__(self, "fixed_flags", words)
        convert_fields(self)

    def context(self, trained: int) -> int | None:
        """As given, or else that of the user's command, which llama-server caps at what the model was trained for."""
        if self.ctx is not None or not (self.command and self.command.ctx):
            return self.ctx
        return min(self.command.ctx, trained or self.command.ctx)

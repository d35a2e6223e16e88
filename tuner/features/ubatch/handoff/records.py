"""What a handoff is asked to do, and what it finds. No scipy here, so that the window starts fast."""

from dataclasses import dataclass, field
from typing import Literal

from tuner.core.conversion import convert_fields
from tuner.core.estimate import Estimate
from tuner.core.knobs import Config

Verdict = Literal["pays", "no_trade", "within_noise", "short_prompt", "not_reused"]


@dataclass(frozen=True, kw_only=True)
class HandoffOptions:
    prompt: str | None = field(default=None, repr=False)  # without one, random tokens measure and no reply is made
    raw: bool = False  # the prompt as it is, and not as a user's message in the model's chat template
    prompt_tokens: int | None = None  # how many random ones; by default the session's longest prompt
    gen_tokens: int | None = None  # the most in each reply
    replies: int = 1
    rounds: int = 3  # times that the switch is measured
    server: str | None = None  # another llama-server than the session's
    accept: bool = False  # the user saw and agreed to the command that an imported session names

    def __post_init__(self) -> None:
        convert_fields(self)


@dataclass(frozen=True)
class Reply:
    number: int
    text: str
    tokens: int
    is_cut: bool  # by the limit on its length


@dataclass(frozen=True)
class Round:
    """One measured switch, between two timings of generation after the same prompt."""

    reader_tg: float
    save_seconds: float
    restart_seconds: float
    restore_seconds: float
    reread_seconds: float  # what the first token took longer than under the reader
    writer_tg: float

    @property
    def switch_seconds(self) -> float:
        return self.save_seconds + self.restart_seconds + self.restore_seconds + self.reread_seconds


@dataclass(frozen=True)
class Command:
    config: Config
    argv: tuple[str, ...]  # without the address and the slot's folder


@dataclass(frozen=True)
class Single:
    """The one command that stays ahead of the handoff for longest. Predicted."""

    config: Config
    prompt_seconds: float
    tg: float
    beaten_from_tokens: int | None  # None: never


@dataclass(frozen=True, kw_only=True)
class Handoff:
    session: str
    reader: Command  # the best at prompts
    writer: Command  # the best at generation
    environment: dict[str, str] = field(default_factory=dict)  # as in FixedFlags
    ctx: int
    prompt_tokens: int
    prompt_seconds: float
    slot_mib: float
    cache_n: int  # tokens of the prompt that the writer took from the saved slot
    refusal: str = ""  # the server's reason, where it would not save or restore
    rounds: tuple[Round, ...] = ()
    verdict: Verdict
    # Over the rounds. None where the prompt was not reused.
    reader_tg: float | None = None
    writer_tg: float | None = None
    switch_seconds: float | None = None
    tg_gain: Estimate | None = None
    pays_from_tokens: Estimate | None = None  # generated, in all replies, against staying with the reader; None: never
    single: Single | None = None
    replies: tuple[Reply, ...] = ()
    warnings: tuple[str, ...] = ()

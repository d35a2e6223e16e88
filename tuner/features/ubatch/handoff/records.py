"""What a handoff is asked to do, and what it finds. These need no SciPy, so that the window starts fast.

The reader is the command that is best at prompts, and the writer is the one that is best at generating.
"""

from dataclasses import dataclass, field
from typing import Literal

from tuner.core.conversion import convert_fields
from tuner.core.estimate import Estimate
from tuner.core.knobs import Config

Verdict = Literal["pays", "no_trade", "within_noise", "short_prompt", "not_reused"]


@dataclass(frozen=True, kw_only=True)
class HandoffOptions:
    """What hand_off() reads and generates.

    Attributes:
        prompt: The text to read. Without one, random tokens are measured and no reply is made.
        raw: Whether to read the prompt as it is, and not as a user's message in the model's chat template.
        prompt_tokens: The number of random tokens. By default, it is that of the session's longest prompt.
        gen_tokens: The most tokens in each reply. By default, a reply may fill the context.
        replies: The number of replies to generate.
        rounds: The number of times that the switch is measured.
        server: Another llama-server than the session's.
        accept: Whether the user saw and agreed to the command that an imported session names.
    """

    prompt: str | None = field(default=None, repr=False)
    raw: bool = False
    prompt_tokens: int | None = None
    gen_tokens: int | None = None
    replies: int = 1
    rounds: int = 3
    server: str | None = None
    accept: bool = False

    def __post_init__(self) -> None:
        convert_fields(self)


@dataclass(frozen=True)
class Reply:
    """One reply to the prompt. They are numbered from 1."""

    number: int
    text: str
    tokens: int
    is_cut: bool  # whether the limit on its length ended it


@dataclass(frozen=True)
class Round:
    """One measured switch, between two timings of generation after the same prompt."""

    reader_tg: float
    save_seconds: float
    restart_seconds: float
    restore_seconds: float
    reread_seconds: float  # how much longer the first token took than under the reader
    writer_tg: float

    @property
    def switch_seconds(self) -> float:
        return self.save_seconds + self.restart_seconds + self.restore_seconds + self.reread_seconds


@dataclass(frozen=True)
class Command:
    """The reader or the writer. Its words lack the address and the slot's folder."""

    config: Config
    argv: tuple[str, ...]


@dataclass(frozen=True)
class Single:
    """The single command that is predicted to stay ahead of the handoff for longest."""

    config: Config
    prompt_seconds: float
    tg: float
    beaten_from_tokens: int | None  # None if the handoff never catches up


@dataclass(frozen=True, kw_only=True)
class Handoff:
    """What hand_off() measured, and whether switching pays.

    Attributes:
        session: The session's ID.
        reader: The command that is best at prompts.
        writer: The command that is best at generating.
        environment: The variables of both commands. An empty value unsets one.
        ctx: The context, in tokens.
        prompt_tokens: The prompt's length.
        prompt_seconds: The time in which the reader read it.
        slot_mib: The size of the saved slot.
        cache_n: The number of the prompt's tokens that the writer took from the saved slot.
        refusal: The server's reason, if it would not save or restore the slot.
        rounds: Each measured switch.
        verdict: "pays", or why it does not. With "no_trade", one command is the best at both. With "within_noise",
            the writer is not measurably faster. With "short_prompt", a command as fast as the writer reads the prompt
            sooner than reading and switching. With "not_reused", the slot did not carry over, and the figures
            from `reader_tg` to `single` are None.
        reader_tg: The reader's generation speed over the rounds, in tokens/s.
        writer_tg: The writer's.
        switch_seconds: The median time of a switch.
        tg_gain: The writer's speed over the reader's.
        pays_from_tokens: The generated tokens, in all replies, from which the handoff beats staying with the reader.
            It is None if that never happens.
        single: A single command that stays ahead for longer than that, if one is predicted to.
        replies: The replies to the prompt.
        warnings: What may have disturbed the measurement, in sentences.
    """

    session: str
    reader: Command
    writer: Command
    environment: dict[str, str] = field(default_factory=dict)
    ctx: int
    prompt_tokens: int
    prompt_seconds: float
    slot_mib: float
    cache_n: int
    refusal: str = ""
    rounds: tuple[Round, ...] = ()
    verdict: Verdict
    reader_tg: float | None = None
    writer_tg: float | None = None
    switch_seconds: float | None = None
    tg_gain: Estimate | None = None
    pays_from_tokens: Estimate | None = None
    single: Single | None = None
    replies: tuple[Reply, ...] = ()
    warnings: tuple[str, ...] = ()

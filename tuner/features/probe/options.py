"""What the user asks of a probe."""

from dataclasses import dataclass, field

from tuner.core.conversion import convert_fields

KEY_VARIABLE = "GGUF_TUNER_API_KEY"


@dataclass(frozen=True, kw_only=True)
class ProbeOptions:
    url: str = field(repr=False)
    model: str | None = None  # needed where the server lists several
    key_env: str | None = field(default=None, repr=False)  # the name of the environment variable that holds the key
    allow_http: bool = False  # the key may go to another machine unencrypted
    users: int = 8  # the most at once
    prompt_tokens: int = 1024  # the longest prompt
    gen_tokens: int = 48
    max_requests: int = 60  # of every kind, with retries
    timeout: float = 300  # seconds for which a request may bring no token

    def __post_init__(self) -> None:
        convert_fields(self)

"""What the user asks of a probe."""

from dataclasses import dataclass, field

from tuner.core.conversion import convert_fields

KEY_VARIABLE = "GGUF_TUNER_API_KEY"


@dataclass(frozen=True, kw_only=True)
class ProbeOptions:
    """The server that probe() times, and how much it may ask of it.

    Attributes:
        url: The server's host and port, or its URL.
        model: The model's name. It is needed where the server lists several.
        key_env: The name of the environment variable that holds the key. By default, that is GGUF_TUNER_API_KEY.
        allow_http: Whether the key may go to another machine unencrypted.
        users: The most requests to send at once. For Triton, it is also the largest batch in one request.
        prompt_tokens: The length of the longest prompt.
        gen_tokens: The length of each reply.
        max_requests: The most requests to send in all, counting warm-ups and retries.
        timeout: The seconds for which a request may bring no token.
        request_file: For Triton, a JSON file with a sample request. Without one, the inputs are made up.
    """

    url: str = field(repr=False)
    model: str | None = None
    key_env: str | None = field(default=None, repr=False)
    allow_http: bool = False
    users: int = 8
    prompt_tokens: int = 1024
    gen_tokens: int = 48
    max_requests: int = 60
    timeout: float = 300
    request_file: str | None = None

    def __post_init__(self) -> None:
        convert_fields(self)

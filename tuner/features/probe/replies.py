"""What became of one request, and the reading of its answer: server-sent events, lines of JSON, or one JSON object."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

from tuner.engines.event_stream import EventStream, StreamEvent

Outcome = Literal["ok", "cut off", "dropped", "garbled", "timed out", "rate limited", "refused", "unreachable"]

_REASONING_FIELDS = ("reasoning_content", "reasoning")
_TEXT_FIELDS = ("content", "refusal", *_REASONING_FIELDS)
# Servers put the message of an error in one of these places.
_MESSAGE_PATHS = (("error", "message"), ("error",), ("message",), ("detail",))
# A count of tokens from this on is not believed.
_MOST_TOKENS = 10**7


@dataclass
class Reply:
    """One request and its answer. Times are readings of `time.perf_counter`."""

    sent: float  # when it began to go out, on a connection that was already open
    asked_tokens: int
    ended: float = 0.0
    arrivals: list[float] = field(default_factory=list)  # the time of each piece of text
    delivered: float = 0.0  # when the request's last byte had gone out
    outcome: Outcome = "ok"
    status: int = 0
    detail: str = ""  # the server's own words, which must pass Address.clean() before they are shown
    retry_after: float | None = None
    finish_reason: str | None = None
    # These three are the server's own counts.
    prompt_tokens: int | None = None
    cached_tokens: int | None = None
    counted_tokens: int | None = None

    @property
    def tokens(self) -> int:
        """The generated tokens. Where the server does not count them, each piece of text is taken for one."""
        return self.counted_tokens or len(self.arrivals)

    @property
    def seconds(self) -> float:
        return self.ended - self.sent

    @property
    def first_token_seconds(self) -> float | None:
        return self.arrivals[0] - self.sent if self.arrivals else None

    @property
    def streaming_seconds(self) -> float:
        """The time from the first piece of text to the last."""
        return self.arrivals[-1] - self.arrivals[0] if self.arrivals else 0.0

    @property
    def rate(self) -> float | None:
        """The tokens per second after the first piece, or None if all came at once."""
        if not self.streaming_seconds:
            return None
        tokens_after_first_piece = self.tokens * (1 - 1 / len(self.arrivals))
        return tokens_after_first_piece / self.streaming_seconds


class ReplyReader:
    """Fills in a reply from the bytes of its answer. Lines that it cannot read are passed over."""

    def __init__(self, reply: Reply) -> None:
        self._reply = reply
        self._stream = EventStream()
        self._body = bytearray()
        self._saw_choice = False
        self._saw_reasoning = False
        self._saw_done = False

    @property
    def is_done(self) -> bool:
        """Whether the server has said that the answer is complete, or has failed."""
        return self._saw_done or self._reply.outcome != "ok"

    def feed(self, data: bytes, now: float) -> None:
        """Read the next piece of the answer, which arrived at `now`."""
        self._body += data
        for event in self._stream.feed(data):
            self._read_event(event, now)

    def finish(self, now: float) -> None:
        """Read what is left when the answer has ended, and settle the reply's outcome."""
        for event in self._stream.finish():
            self._read_event(event, now)
        if not self._saw_choice:  # A server that does not stream may spread one object over many lines.
            self._read_chunk(parse_json(bytes(self._body)), now)

        reply = self._reply
        if reply.outcome != "ok":
            return
        if not self._saw_choice:
            # llama-cpp-python's server breaks off with a bare end, or with nothing at all.
            is_empty = all(line.startswith((b":", b"data: [DONE]")) for line in self._body.splitlines() if line)
            reply.outcome = "dropped" if is_empty else "garbled"
        elif not self._saw_done and not reply.finish_reason and reply.tokens < reply.asked_tokens:
            reply.outcome = "dropped"

    def _read_event(self, event: StreamEvent, now: float) -> None:
        if self.is_done:
            return
        if event.kind == "done":
            self._saw_done = True
        elif event.kind == "error":
            self._reply.outcome = "refused"
            self._reply.detail = error_text(event.payload)
        else:
            self._read_chunk(parse_json(event.payload), now)

    def _read_chunk(self, chunk: object, now: float) -> None:
        if value_at(chunk, "error"):
            self._reply.outcome = "refused"
            self._reply.detail = _error_message(chunk)
            return
        choice = value_at(chunk, "choices", 0)
        if isinstance(choice, dict):
            self._read_choice(choice, now)
        self._read_counts(chunk)

    def _read_choice(self, choice: dict[str, Any], now: float) -> None:
        self._saw_choice = True
        delta = choice.get("delta") or choice.get("message")
        if any(value_at(delta, name) for name in _REASONING_FIELDS):
            self._saw_reasoning = True
        if choice.get("text") or any(value_at(delta, name) for name in _TEXT_FIELDS):
            self._reply.arrivals.append(now)
        reason = choice.get("finish_reason")
        if reason and isinstance(reason, str):
            self._reply.finish_reason = reason

    def _read_counts(self, chunk: object) -> None:
        """Take the counts of tokens from OpenAI's `usage`, or else from llama-server's `timings`."""
        reply = self._reply
        generated = _count_at(chunk, "usage", "completion_tokens") or _count_at(chunk, "timings", "predicted_n")
        if generated:
            if reply.arrivals and not self._saw_reasoning:
                # Reasoning that was not streamed took its time before the first piece of text.
                generated -= _count_at(chunk, "usage", "completion_tokens_details", "reasoning_tokens") or 0
            reply.counted_tokens = max(generated, 1)
        reply.cached_tokens = (
            _count_at(chunk, "usage", "prompt_tokens_details", "cached_tokens")
            or _count_at(chunk, "timings", "cache_n")
            or reply.cached_tokens
        )
        reply.prompt_tokens = _count_at(chunk, "usage", "prompt_tokens") or reply.prompt_tokens


def parse_json(data: bytes) -> object:
    """Return the value, or None if the bytes are not JSON."""
    try:
        return json.loads(data.decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError):
        return None


def value_at(value: Any, *path: str | int) -> Any:
    """Return what lies at that path in parsed JSON, or None if nothing does."""
    try:
        for key in path:
            value = value[key]
    except (TypeError, LookupError):
        return None
    return value


def error_text(body: bytes) -> str:
    """Return the message in the body of an error. A page of HTML has none that is worth showing."""
    parsed = parse_json(body)
    if parsed is not None:
        return _error_message(parsed)
    if body.lstrip().startswith(b"<"):
        return ""
    return body.decode(errors="replace")


def _error_message(error: object) -> str:
    for path in _MESSAGE_PATHS:
        if message := value_at(error, *path):
            return str(message)
    return str(error)


def _count_at(chunk: object, *path: str) -> int | None:
    value = value_at(chunk, *path)
    if type(value) is int and 0 < value < _MOST_TOKENS:
        return value
    return None

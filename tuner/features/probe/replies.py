"""One request's fate, and the reading of its answer: server-sent events, lines of JSON, or one JSON object."""

import json
from dataclasses import dataclass, field
from typing import Any, Literal

Outcome = Literal["ok", "cut off", "dropped", "garbled", "timed out", "rate limited", "refused", "unreachable"]

_TEXT_FIELDS = ("content", "reasoning_content", "reasoning", "refusal")
_MOST_TOKENS = 10**7


@dataclass
class Reply:
    """Times are readings of `time.perf_counter`."""

    sent: float
    asked_tokens: int
    ended: float = 0.0
    arrivals: list[float] = field(default_factory=list)  # of each piece of text
    outcome: Outcome = "ok"
    status: int = 0
    detail: str = ""  # the server's own words; not yet fit to show
    retry_after: float | None = None
    finish_reason: str | None = None
    prompt_tokens: int | None = None  # these three as the server counts them
    cached_tokens: int | None = None
    counted_tokens: int | None = None

    @property
    def tokens(self) -> int:
        return self.counted_tokens or len(self.arrivals)

    @property
    def seconds(self) -> float:
        return self.ended - self.sent

    @property
    def first_token_seconds(self) -> float | None:
        return self.arrivals[0] - self.sent if self.arrivals else None

    @property
    def span(self) -> float:
        """The seconds for which text was arriving."""
        return self.arrivals[-1] - self.arrivals[0] if self.arrivals else 0.0

    @property
    def rate(self) -> float | None:
        """Tokens per second after the first piece."""
        return self.tokens * (1 - 1 / len(self.arrivals)) / self.span if self.span else None


class Reader:
    """Fills in a reply from the bytes of its answer. Lines that it cannot read are passed over."""

    def __init__(self, reply: Reply) -> None:
        self._reply, self._body, self._read_to = reply, bytearray(), 0
        self._understood = self._saw_reasoning = self._said_done = False

    @property
    def is_done(self) -> bool:
        return self._said_done or self._reply.outcome != "ok"

    def feed(self, data: bytes, now: float) -> None:
        self._body += data
        if (end := max(self._body.rfind(b"\n", self._read_to), self._body.rfind(b"\r", self._read_to))) >= 0:
            lines, self._read_to = self._body[self._read_to : end].splitlines(), end + 1
            for line in lines:
                self._line(bytes(line), now)

    def finish(self, now: float) -> None:
        self.feed(b"\n", now)
        if not self._understood:
            self._chunk(parse_json(bytes(self._body)), now)
        reply = self._reply
        if self.is_done and self._understood:
            return
        if reply.outcome == "ok" and not self._understood:
            # A bare end, or nothing at all, is how llama-cpp-python's server breaks off.
            is_empty = all(line.startswith((b":", b"data: [DONE]")) for line in self._body.splitlines() if line)
            reply.outcome = "dropped" if is_empty else "garbled"
        elif reply.outcome == "ok" and not reply.finish_reason and reply.tokens < reply.asked_tokens:
            reply.outcome = "dropped"

    def _line(self, line: bytes, now: float) -> None:
        name, _, value = line.removeprefix(b"\xef\xbb\xbf").partition(b":")
        if self.is_done:
            return
        if name == b"data" and value.strip() == b"[DONE]":
            self._said_done = True
        elif name == b"error":  # older llama-servers
            self._reply.outcome, self._reply.detail = "refused", error_text(value)
        elif name == b"data" or line.startswith(b"{"):
            self._chunk(parse_json(value if name == b"data" else line), now)

    def _chunk(self, chunk: object, now: float) -> None:
        reply = self._reply
        if pick(chunk, "error"):
            reply.outcome, reply.detail = "refused", _message(chunk)
            return
        if isinstance(choice := pick(chunk, "choices", 0), dict):
            self._understood = True
            delta = choice.get("delta") or choice.get("message")
            self._saw_reasoning |= bool(pick(delta, "reasoning_content") or pick(delta, "reasoning"))
            if choice.get("text") or any(pick(delta, name) for name in _TEXT_FIELDS):
                reply.arrivals.append(now)
            if isinstance(reason := choice.get("finish_reason"), str) and reason:
                reply.finish_reason = reason
        usage, timings = pick(chunk, "usage"), pick(chunk, "timings")
        if tokens := count(pick(usage, "completion_tokens")) or count(pick(timings, "predicted_n")):
            reasoning = count(pick(usage, "completion_tokens_details", "reasoning_tokens")) or 0
            # Reasoning that was not streamed took its time before the first piece of text.
            unseen = reasoning if reply.arrivals and not self._saw_reasoning else 0
            reply.counted_tokens = max(tokens - unseen, 1)
        cached = count(pick(usage, "prompt_tokens_details", "cached_tokens")) or count(pick(timings, "cache_n"))
        reply.cached_tokens = cached or reply.cached_tokens
        reply.prompt_tokens = count(pick(usage, "prompt_tokens")) or reply.prompt_tokens


def parse_json(data: bytes) -> object:
    try:
        return json.loads(data.decode("utf-8-sig", errors="replace"))
    except (ValueError, RecursionError):
        return None


def pick(value: Any, *path: str | int) -> Any:
    """What lies at that path in some JSON, or None."""
    try:
        for key in path:
            value = value[key]
    except (TypeError, LookupError):
        return None
    return value


def count(value: object) -> int | None:
    return value if type(value) is int and 0 < value < _MOST_TOKENS else None


def error_text(body: bytes) -> str:
    if (parsed := parse_json(body)) is not None:
        return _message(parsed)
    return "" if body.lstrip().startswith(b"<") else body.decode(errors="replace")


def _message(error: object) -> str:
    for path in (("error", "message"), ("error",), ("message",), ("detail",)):
        if found := pick(error, *path):
            return str(found)
    return str(error)

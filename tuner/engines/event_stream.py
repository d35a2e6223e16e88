"""Reading the server-sent events in which an inference server streams its answer.

httpx's iter_lines() will not do, as it also splits at Unicode's line separators, which a model can generate. Nor
will a reader that keeps to the standard, such as httpx-sse. Real servers leave out the blank line after an event,
send bare lines of JSON, or report a failure in an `error:` field, and all of that would be dropped.
"""

import codecs
from dataclasses import dataclass
from typing import Literal

# llama-server's last event repeats the whole prompt.
_LONGEST_LINE_BYTES = 64 << 20


@dataclass(frozen=True)
class StreamEvent:
    """One line of a stream. The payload of "data" and "error" is usually JSON, and "done" has none."""

    kind: Literal["data", "error", "done"]
    payload: bytes = b""


class EventStream:
    """Turns the pieces of a response's body into events, wherever the pieces happen to be cut."""

    def __init__(self) -> None:
        self._unfinished_line = bytearray()

    def feed(self, piece: bytes) -> list[StreamEvent]:
        """Return the events that this piece completes. Raises ValueError if a line never ends."""
        events = []
        # Unlike text, bytes are split only at CR and LF.
        for part in piece.splitlines(keepends=True):
            self._unfinished_line += part
            if part.endswith((b"\n", b"\r")):
                events += self.finish()
        if len(self._unfinished_line) > _LONGEST_LINE_BYTES:
            raise ValueError("a line without end")
        return events

    def finish(self) -> list[StreamEvent]:
        """Take the line so far as complete, and return its event if it has one."""
        event = _parse_line(bytes(self._unfinished_line))
        self._unfinished_line.clear()
        return [event] if event else []


def _parse_line(line: bytes) -> StreamEvent | None:
    """Return None for a blank line, a comment such as a ping, and the fields that nobody here needs."""
    line = line.removeprefix(codecs.BOM_UTF8).rstrip()
    if line.startswith(b"{"):
        return StreamEvent("data", line)
    field, _, value = line.partition(b":")
    value = value.lstrip()
    if field == b"data" and value == b"[DONE]":
        return StreamEvent("done")
    if field == b"data":
        return StreamEvent("data", value)
    if field == b"error":
        return StreamEvent("error", value)
    return None

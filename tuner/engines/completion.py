"""One streamed request to llama-server's /completion, read on a thread of its own."""

import json
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Annotated

import httpx
import msgspec

from tuner.engines.protocol import LEAST_GENERATED, Progress

_LONGEST_LINE_BYTES = 64 << 20  # the last one repeats the whole prompt
_Count = Annotated[int, msgspec.Meta(ge=-1, le=1 << 31)]
_Milliseconds = Annotated[float, msgspec.Meta(ge=-1, le=1e10)]


@dataclass(frozen=True)
class _PromptProgress:
    processed: _Count
    cache: _Count
    time_ms: _Milliseconds


@dataclass(frozen=True)
class _Timings:
    prompt_n: _Count
    prompt_ms: _Milliseconds
    predicted_n: _Count
    predicted_ms: _Milliseconds
    cache_n: _Count = -1  # older builds leave it out


@dataclass(frozen=True)
class _Chunk:
    error: object = None
    prompt_progress: _PromptProgress | None = None
    timings: _Timings | None = None
    tokens: tuple[_Count, ...] = ()
    content: str = ""
    stop: bool = False


def _lines(response: httpx.Response) -> Iterator[str]:
    """Not iter_lines(), which also splits at Unicode's line separators, and a model can generate those."""
    rest = b""
    for chunk in response.iter_bytes():
        *whole, rest = (rest + chunk).split(b"\n")
        if len(rest) > _LONGEST_LINE_BYTES:
            raise ValueError("a line without end")
        yield from (line.decode(errors="replace") for line in whole)


class Completion(threading.Thread):
    def __init__(
        self, client: httpx.Client, slot: int, prompt: list[int], tokens: int, seconds: float, may_end: bool = False
    ) -> None:
        """With `may_end`, the model may end its reply before either limit."""
        super().__init__(daemon=True)
        self._client, self._seconds = client, seconds
        self._body = {
            "prompt": prompt,
            "n_predict": tokens,
            "id_slot": slot,
            "stream": True,
            "cache_prompt": True,  # the conversation so far; a new one shares no token with the last
            "ignore_eos": not may_end,
            "return_progress": True,
            "return_tokens": True,
            "timings_per_token": True,
        }
        self._first: Progress | None = None
        self._prompt_tokens = len(prompt)
        self.conversation = list(prompt)
        self.text, self.generated = "", 0
        self.reused: int | None = None  # tokens of the prompt that came from the cache
        self.prompt: Progress | None = None  # the tokens that were not cached
        self.generation: Progress | None = None  # after the first token, which the prompt yields
        self.first_token_at = 0.0
        self.error: str | None = None

    def run(self) -> None:
        try:
            with self._client.stream("POST", "/completion", json=self._body, timeout=None) as response:
                if response.status_code != httpx.codes.OK:
                    start = next(response.iter_bytes(200), b"").decode(errors="replace")
                    self.error = f"answered {response.status_code}: {start}"
                    return
                for line in _lines(response):
                    if line.startswith("data: ") and self._is_done_after(msgspec.convert(json.loads(line[6:]), _Chunk)):
                        return
            self.error = "cut its answer short"
        except (ValueError, RecursionError, msgspec.ValidationError) as error:
            self.error = f"sent an answer that cannot be read ({error})"
        except (httpx.HTTPError, httpx.StreamError, RuntimeError, OSError) as error:
            self.error = f"dropped the connection ({error})"

    def _is_done_after(self, chunk: _Chunk) -> bool:
        if chunk.error is not None:
            self.error = f"reported an error: {str(chunk.error)[:200]}"
            return True
        if progress := chunk.prompt_progress:
            self.prompt = Progress(progress.processed - progress.cache, progress.time_ms / 1000)
            self.reused = progress.cache
            return False
        self.conversation += chunk.tokens
        self.text += chunk.content
        if timings := chunk.timings:
            self.prompt = Progress(timings.prompt_n, timings.prompt_ms / 1000)
            self.reused = timings.cache_n if timings.cache_n >= 0 else max(0, self._prompt_tokens - timings.prompt_n)
            self.generated = timings.predicted_n
            # Builds differ on whether the first token counts, so measure from it.
            now = Progress(timings.predicted_n, timings.predicted_ms / 1000)
            if self._first is None:
                self._first, self.first_token_at = now, time.monotonic()
            elif now.tokens > self._first.tokens:
                self.generation = Progress(now.tokens - self._first.tokens, now.seconds - self._first.seconds)
        so_far = self.generation
        return bool(chunk.stop or (so_far and so_far.tokens >= LEAST_GENERATED and so_far.seconds >= self._seconds))

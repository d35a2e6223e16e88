"""One streamed request to llama-server's /completion, read on a thread of its own."""

import json
import threading
import time
from collections.abc import Iterator
from typing import Any

import httpx

from tuner.engines.protocol import LEAST_GENERATED, Progress


def _lines(response: httpx.Response) -> Iterator[str]:
    """Not iter_lines(), which also splits at Unicode's line separators, and a model can generate those."""
    rest = b""
    for chunk in response.iter_bytes():
        *whole, rest = (rest + chunk).split(b"\n")
        yield from (line.decode(errors="replace") for line in whole)


class Completion(threading.Thread):
    def __init__(self, client: httpx.Client, slot: int, prompt: list[int], tokens: int, seconds: float) -> None:
        super().__init__(daemon=True)
        self._client, self._seconds = client, seconds
        self._body = {
            "prompt": prompt,
            "n_predict": tokens,
            "id_slot": slot,
            "stream": True,
            "cache_prompt": True,  # the conversation so far; a new one shares no token with the last
            "ignore_eos": True,
            "return_progress": True,
            "return_tokens": True,
            "timings_per_token": True,
        }
        self._first: Progress | None = None
        self.conversation = list(prompt)
        self.prompt: Progress | None = None  # the tokens that were not cached
        self.generation: Progress | None = None  # after the first token, which the prompt yields
        self.first_token_at = 0.0
        self.error: str | None = None

    def run(self) -> None:
        try:
            with self._client.stream("POST", "/completion", json=self._body, timeout=None) as response:
                if response.status_code != httpx.codes.OK:
                    self.error = f"answered {response.status_code}: {response.read()[:200].decode(errors='replace')}"
                    return
                for line in _lines(response):
                    if line.startswith("data: ") and self._is_done_after(json.loads(line[6:])):
                        return
            self.error = "cut its answer short"
        except (httpx.HTTPError, httpx.StreamError, RuntimeError, OSError) as error:
            self.error = f"dropped the connection ({error})"
        except (ValueError, LookupError, TypeError) as error:
            self.error = f"sent an answer that cannot be read ({error!r})"

    def _is_done_after(self, chunk: dict[str, Any]) -> bool:
        if "error" in chunk:
            self.error = f"reported an error: {str(chunk['error'])[:200]}"
            return True
        if "prompt_progress" in chunk:
            progress = chunk["prompt_progress"]
            self.prompt = Progress(progress["processed"] - progress["cache"], progress["time_ms"] / 1000)
            return False
        self.conversation += chunk.get("tokens", [])
        if "timings" in chunk:
            timings = chunk["timings"]
            self.prompt = Progress(timings["prompt_n"], timings["prompt_ms"] / 1000)
            # Builds differ on whether the first token counts, so measure from it.
            now = Progress(timings["predicted_n"], timings["predicted_ms"] / 1000)
            if self._first is None:
                self._first, self.first_token_at = now, time.monotonic()
            elif now.tokens > self._first.tokens:
                self.generation = Progress(now.tokens - self._first.tokens, now.seconds - self._first.seconds)
        so_far = self.generation
        return bool(
            chunk.get("stop") or (so_far and so_far.tokens >= LEAST_GENERATED and so_far.seconds >= self._seconds)
        )

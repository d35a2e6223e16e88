"""The embedded engine's child process. It reads one JSON request a line and answers with progress, then a result."""

import json
import os
import random
import sys
import time
from collections.abc import Callable
from typing import Any

from tuner.core.errors import JobError
from tuner.core.knobs import Config
from tuner.engines import libllama
from tuner.engines.prompts import random_tokens
from tuner.engines.protocol import LEAST_GENERATED, POLL_SECONDS


class Worker:
    def __init__(self, report: Callable[[int, float], None]) -> None:
        self._report = report
        self._random = random.Random(0)
        self._weights: libllama.Weights | None = None
        self._context: libllama.Context | None = None

    def describe(self) -> dict[str, Any]:
        return {"version": libllama.VERSION, "devices": libllama.gpus()}

    def dry_run(self, path: str, ctx: int, users: int, config: dict[str, Any]) -> list[str]:
        with libllama.sizes_logged() as log:
            weights = libllama.Weights(path, Config(**config), allocate=False)
            libllama.Context(weights, Config(**config), ctx, users).free()
            weights.free()
        return log

    def load_weights(self, path: str, ctx: int, users: int, config: dict[str, Any]) -> list[str]:
        with libllama.sizes_logged() as log:
            self._weights = libllama.Weights(path, Config(**config))
        return log

    def open_context(self, path: str, ctx: int, users: int, config: dict[str, Any]) -> list[str]:
        assert self._weights
        if self._context:
            self._context.free()
        with libllama.sizes_logged() as log:
            self._context = libllama.Context(self._weights, Config(**config), ctx, users)
        self.read(0, 2)  # llama-server warms up likewise
        return log

    def read(self, depth: int, tokens: int) -> tuple[int, float]:
        context = self._context
        assert context and self._weights
        if not depth:
            context.clear()
        # As llama-server does it: one user's prompt after the other, in full batches.
        entries = [
            (user, token, depth + index, index == tokens - 1)
            for user in range(context.users)
            for index, token in enumerate(random_tokens(self._random, self._weights.vocabulary, tokens))
        ]
        seconds = 0.0
        for start in range(0, len(entries), context.batch_size):
            batch = entries[start : start + context.batch_size]
            seconds += context.process(batch)
            self._report((start + len(batch)) // context.users, seconds)
        return tokens, seconds

    def generate(self, depth: int, tokens: int, seconds: float) -> tuple[int, float]:
        context = self._context
        assert context and self._weights
        latest = random_tokens(self._random, self._weights.vocabulary, context.users)
        began = reported = now = time.perf_counter()
        done = 0
        while done < tokens and (done < LEAST_GENERATED or now - began < seconds):
            context.process([(user, token, depth + done, True) for user, token in enumerate(latest)])
            latest = [context.sample(user) for user in range(context.users)]
            done, now = done + 1, time.perf_counter()
            if now - reported > POLL_SECONDS:
                self._report(done, now - began)
                reported = now
        return done, now - began


def main() -> None:
    # Back ends print to standard output as they please, so replies get a descriptor of their own.
    replies = os.fdopen(os.dup(1), "w", buffering=1)
    os.dup2(2, 1)

    def reply(**message: Any) -> None:
        print(json.dumps(message), file=replies)

    worker = Worker(lambda tokens, seconds: reply(progress=[tokens, seconds]))
    for line in sys.stdin:
        request = json.loads(line)
        try:
            libllama.start()
            reply(result=getattr(worker, request["verb"])(**request["arguments"]))
        except JobError as error:
            reply(refusal=str(error))
        except libllama.LlamaError as error:
            reply(error=str(error))
            return


if __name__ == "__main__":
    main()

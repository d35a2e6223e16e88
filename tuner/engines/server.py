"""The user's own llama-server as an engine."""

import math
import random
import re
import time
from collections.abc import Callable, Sequence

from tuner.core.knobs import Config
from tuner.engines.completion import Completion
from tuner.engines.loopback import LoopbackServer
from tuner.engines.process import Child
from tuner.engines.prompts import random_tokens
from tuner.engines.protocol import POLL_SECONDS, EngineFailure, Job, Progress, failure_of
from tuner.llamacpp import log as llama_log
from tuner.llamacpp.argv import trial_argv
from tuner.llamacpp.log import LoadReport
from tuner.llamacpp.variables import trial_variables
from tuner.records.setup import Setup
from tuner.records.trials import Buffers, Timing


class ServerEngine:
    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._random = random.Random(setup.options.seed)
        self._server = LoopbackServer()
        self._conversations: list[list[int]] = []

    @property
    def child(self) -> Child | None:
        return self._server.child

    @property
    def depth(self) -> int:
        return min(map(len, self._conversations), default=0)

    def holds_weights_for(self, config: Config) -> bool:
        return False

    def dry_run(self, config: Config) -> Job[dict[str, Buffers]]:
        # --fit begins by measuring the command as given. Unlike llama-fit-params, which reserves logits for a whole
        # micro-batch, this has the server's own compute buffer.
        if not self._setup.engine.fits_itself:
            return {}
        child = self._server.spawn(trial_argv(self._setup, config, fit=True), trial_variables(self._setup, config))
        try:
            while not (buffers := llama_log.read_breakdown(child.log)) and "model buffer size" not in child.log:
                if child.wait(POLL_SECONDS / 2) is not None:
                    break
                yield None
            return buffers or llama_log.read_breakdown(child.log)
        finally:
            self.close()

    def load(self, config: Config) -> Job[LoadReport]:
        child = yield from self._server.start(self._argv(config), trial_variables(self._setup, config))
        if lost := re.search(r"Failed to connect to \S+", child.log):  # newer builds go on without that RPC server
            raise EngineFailure("crash", lost[0])
        self.clear()
        return llama_log.read_load(child.log)

    def read(self, tokens: int) -> Job[Timing]:
        began = time.monotonic()
        for conversation in self._conversations:
            # A conversation ends in a sampled token that is not in the cache yet.
            conversation += random_tokens(self._random, self._setup.model.vocabulary, tokens - bool(conversation))
        length = self.depth
        done = yield from self._complete(1, math.inf, lambda completion: completion.prompt)
        read = self._mean([completion.prompt for completion in done])
        if read is None:
            raise EngineFailure("crash", "gave no timings for the prompt")
        # Several prompts wait for each other, which their own timings leave out.
        seconds = read.seconds if len(done) == 1 else max(completion.first_token_at for completion in done) - began
        return Timing("pp", round(read.tokens), max(0, length - round(read.tokens)), seconds)

    def generate(self, tokens: int, seconds: float) -> Job[Timing]:
        depth = self.depth
        done = yield from self._complete(tokens + 1, seconds, lambda completion: completion.generation)
        generated = self._mean([completion.generation for completion in done])
        if generated is None:
            raise EngineFailure("crash", "generated nothing")
        return Timing("tg", round(generated.tokens), depth, generated.seconds)

    def clear(self) -> None:
        self._conversations = [[] for _ in range(self._setup.workload.users)]

    def close(self) -> None:
        self._server.close()

    def _argv(self, config: Config) -> list[str]:
        return trial_argv(self._setup, config)

    def _complete(
        self, tokens: int, seconds: float, progress_of: Callable[[Completion], Progress | None]
    ) -> Job[list[Completion]]:
        assert self._server.client and self.child
        completions = [
            Completion(self._server.client, slot, conversation, tokens, seconds)
            for slot, conversation in enumerate(self._conversations)
        ]
        for completion in completions:
            completion.start()
        while running := [completion for completion in completions if completion.is_alive()]:
            running[0].join(POLL_SECONDS)
            yield self._mean([progress_of(completion) for completion in completions])
        for completion in completions:
            if completion.error:
                raise failure_of(self.child, completion.error)
        self._conversations = [completion.conversation for completion in completions]
        return completions

    @staticmethod
    def _mean(parts: Sequence[Progress | None]) -> Progress | None:
        known = [part for part in parts if part and part.tokens > 0 and part.seconds > 0]
        if not known:
            return None
        return Progress(
            sum(part.tokens for part in known) / len(parts), sum(part.seconds for part in known) / len(known)
        )

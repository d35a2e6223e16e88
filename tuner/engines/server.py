"""The user's own llama-server as an engine. Its methods are described in protocol.Engine."""

import math
from collections.abc import Callable, Sequence

from tuner.core.knobs import Config
from tuner.engines.completion import Completion
from tuner.engines.loading import with_signs_of_life
from tuner.engines.loopback import LoopbackServer
from tuner.engines.process import Child
from tuner.engines.prompts import PromptSource
from tuner.engines.protocol import POLL_SECONDS, EngineFailure, Job, Progress, failure_of
from tuner.llamacpp import log as llama_log
from tuner.llamacpp.argv import trial_argv
from tuner.llamacpp.log import LoadReport
from tuner.llamacpp.split_modes import split_mode
from tuner.llamacpp.variables import trial_variables
from tuner.records.setup import Setup
from tuner.records.trials import Buffers, Timing

_MOST_ATTEMPTS = 5


class ServerEngine:
    """Starts a llama-server for each load, and gives each user one of its slots."""

    def __init__(self, setup: Setup) -> None:
        self._setup = setup
        self._prompts = PromptSource(setup.options.seed)
        self._server = LoopbackServer()
        self._conversations: list[list[int]] = []

    @property
    def child(self) -> Child | None:
        return self._server.child

    @property
    def depth(self) -> int:
        return min((len(conversation) for conversation in self._conversations), default=0)

    def holds_weights_for(self, config: Config) -> bool:
        return False

    def dry_run(self, config: Config) -> Job[dict[str, Buffers]]:
        # --fit begins by measuring the command as given. Unlike llama-fit-params, which reserves logits for a whole
        # micro-batch, this has the server's own compute buffer.
        if not self._setup.engine.fits_itself or split_mode(self._setup) == "tensor":
            return {}
        child = self._server.spawn(trial_argv(self._setup, config, fit=True), trial_variables(self._setup, config))
        try:
            return (yield from with_signs_of_life(child, self._wait_for_sizes(child)))
        finally:
            self.close()

    def load(self, config: Config) -> Job[LoadReport]:
        child = yield from self._server.start(self._argv(config), trial_variables(self._setup, config))
        log = llama_log.parse(child.log)
        # Newer builds go on without an RPC server that they cannot reach, which would measure another placement.
        if log.rpc_failure:
            raise EngineFailure("crash", log.rpc_failure)
        self.clear()
        return log.load_report

    def read(self, tokens: int) -> Job[Timing]:
        for conversation in self._conversations:
            # A conversation that has begun ends in a sampled token, which is not in the cache yet and is read too.
            new_tokens = tokens - 1 if conversation else tokens
            conversation += self._prompts.tokens(self._setup.model.vocabulary, new_tokens)
        length = self.depth
        completions = yield from self._complete(tokens, 1, math.inf, lambda completion: completion.prompt)
        reading = _mean_progress([completion.prompt for completion in completions])
        if reading is None:
            raise EngineFailure("crash", "gave no timings for the prompt")
        seconds = reading.seconds
        if len(completions) > 1:
            # Several prompts wait for each other, which their own timings leave out.
            seconds = max(completion.first_token_at for completion in completions) - completions[0].made_at
        tokens_read = round(reading.tokens)
        return Timing("pp", tokens_read, max(0, length - tokens_read), seconds)

    def generate(self, tokens: int, seconds: float) -> Job[Timing]:
        depth = self.depth
        # The first token comes with the prompt and is not timed, so one more is asked for.
        completions = yield from self._complete(1, tokens + 1, seconds, lambda completion: completion.generation)
        generation = _mean_progress([completion.generation for completion in completions])
        if generation is None:
            raise EngineFailure("crash", "generated nothing")
        return Timing("tg", round(generation.tokens), depth, generation.seconds)

    def clear(self) -> None:
        self._conversations = [[] for _ in range(self._setup.workload.users)]

    def close(self) -> None:
        self._server.close()

    def _argv(self, config: Config) -> list[str]:
        """Return the command that load() starts. The handoff's engine has its own."""
        return trial_argv(self._setup, config)

    def _wait_for_sizes(self, child: Child) -> Job[dict[str, Buffers]]:
        with_mtp = self._setup.model.drafts_for_itself
        while child.wait(POLL_SECONDS / 2) is None:
            log = llama_log.parse(child.log)
            if log.fit_breakdown(with_mtp) or log.has_placed_weights:
                break
            yield None
        return llama_log.parse(child.log).fit_breakdown(with_mtp)

    def _complete(
        self, unread: int, tokens: int, seconds: float, progress_of: Callable[[Completion], Progress | None]
    ) -> Job[list[Completion]]:
        """Have the server read the last `unread` tokens of every conversation and generate. Return the requests.

        After random tokens a model may generate bytes that are not UTF-8, for which many builds fail the request. That
        says nothing of the setting. So the speed until then counts, or else other tokens take the unread ones' place.
        """
        assert self.child
        for attempt in range(1, _MOST_ATTEMPTS + 1):
            completions = yield from self._send_all(tokens, seconds, progress_of)
            errors = [completion.error for completion in completions if completion.error]
            if not errors:
                break
            said = llama_log.parse("\n".join([self.child.log, *errors]))
            if not said.has_refused_own_text or self.child.wait(POLL_SECONDS) is not None:
                raise failure_of(self.child, errors[0])
            if all(completion.has_timed_generation for completion in completions):
                break
            if attempt == _MOST_ATTEMPTS:
                raise failure_of(self.child, errors[0])
            for conversation in self._conversations:
                conversation[-unread:] = self._prompts.tokens(self._setup.model.vocabulary, unread)
        self._conversations = [completion.conversation for completion in completions]
        return completions

    def _send_all(
        self, tokens: int, seconds: float, progress_of: Callable[[Completion], Progress | None]
    ) -> Job[list[Completion]]:
        """Send every conversation at once, and return the requests when all have ended."""
        assert self._server.client
        completions = [
            Completion(self._server.client, slot, conversation, tokens, seconds)
            for slot, conversation in enumerate(self._conversations)
        ]
        for completion in completions:
            completion.start()
        while running := [completion for completion in completions if completion.is_alive()]:
            running[0].join(POLL_SECONDS)
            yield _mean_progress([progress_of(completion) for completion in completions])
        return completions


def _mean_progress(of_each_user: Sequence[Progress | None]) -> Progress | None:
    """Return the mean, or None if no user has begun. One who has not counts as no tokens, and adds no time."""
    begun = [progress for progress in of_each_user if progress and progress.tokens > 0 and progress.seconds > 0]
    if not begun:
        return None
    tokens = sum(progress.tokens for progress in begun) / len(of_each_user)
    seconds = sum(progress.seconds for progress in begun) / len(begun)
    return Progress(tokens, seconds)

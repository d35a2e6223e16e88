"""The user's own llama-server as an engine. Its methods are described in protocol.Engine."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace

from tuner.core.knobs import Config
from tuner.engines import answers
from tuner.engines.completion import Completion
from tuner.engines.loading import with_signs_of_life
from tuner.engines.loopback import LoopbackServer
from tuner.engines.process import Child
from tuner.engines.protocol import LEAST_GENERATED, POLL_SECONDS, EngineFailure, Job, Progress, failure_of
from tuner.engines.server_text import ASCII_GRAMMAR, ServerTokeniser
from tuner.engines.text_completion import TextCompletion
from tuner.engines.turns import Turns
from tuner.llamacpp import log as llama_log
from tuner.llamacpp.argv import speed_depends_on_text, trial_argv
from tuner.llamacpp.log import LoadReport
from tuner.llamacpp.speculation import loads_draft_file, loads_own_head
from tuner.llamacpp.split_modes import split_mode
from tuner.llamacpp.variables import trial_variables
from tuner.records.setup import Setup
from tuner.records.trials import Answers, Buffers, Drafting, Timing

_MOST_ATTEMPTS = 5
_FIRST_ASCII_ATTEMPT = 3  # from this one on, a grammar keeps the model to ASCII
_MOST_REPLIES = 3  # in one step of generation
_ROOM_FOR_A_TURN = 128  # tokens
_SPARE_TOKENS = 4  # at the end of a context
_ENOUGH_SHARE = 0.75  # of a step's tokens or seconds, after which no further reply is asked for
_LEAST_SOUND_TOKENS = 16  # before the loops, to give a speed


@dataclass(frozen=True)
class _Request:
    """The arguments of a Completion that all users share."""

    tokens: int
    seconds: float = math.inf
    may_end: bool = False
    ends_at_loop: bool = False
    fields: dict[str, object] = field(default_factory=dict)


class ServerEngine:
    """Starts a llama-server for each load, and gives each user one of its slots."""

    def __init__(self, setup: Setup, sitting: int = 0) -> None:
        self._setup = setup
        self._server = LoopbackServer()
        self._tokeniser = ServerTokeniser(self._server)
        self._turns = Turns(setup, self._tokeniser, sitting)
        self._conversations: list[list[int]] = []
        self._gains_from_loops = False  # whether the running server is faster on a reply that repeats itself

    @property
    def child(self) -> Child | None:
        return self._server.child

    @property
    def depth(self) -> int:
        return max((len(conversation) for conversation in self._conversations), default=0)

    def holds_weights_for(self, config: Config) -> bool:
        return False

    def dry_run(self, config: Config) -> Job[dict[str, Buffers]]:
        # --fit begins by measuring the command as given. Unlike llama-fit-params, which reserves logits for a whole
        # micro-batch, this has the server's own compute buffer.
        if not self._setup.engine.fits_itself or split_mode(self._setup) == "tensor" or config.split_mode:
            return {}
        child = self._server.spawn(trial_argv(self._setup, config, fit=True), trial_variables(self._setup, config))
        try:
            return (yield from with_signs_of_life(child, self._wait_for_sizes(child, config)))
        finally:
            self.close()

    def load(self, config: Config) -> Job[LoadReport]:
        child = yield from self._server.start(self._argv(config), trial_variables(self._setup, config))
        log = llama_log.parse(child.log)
        # Newer builds go on without an RPC server that they cannot reach, which would measure another placement.
        if log.rpc_failure:
            raise EngineFailure("crash", log.rpc_failure)
        self._clear()
        self._gains_from_loops = speed_depends_on_text([*self._argv(config), *(self._setup.config_flags or ())])
        return log.load_report

    def warm_up(self, tokens: int) -> Job[Timing]:
        self._conversations = [self._turns.random_tokens(tokens) for _ in self._conversations]
        timing = yield from self._time_reading(new_tokens=0)
        self._clear()
        return timing

    def read(self, tokens: int) -> Job[Timing]:
        assert self.child
        if self._setup.options.text_file:
            self.child.is_output_private = True
        # A conversation that has begun ends in a sampled token, which is not in the cache yet and is read too.
        is_first = self.depth == 0
        new_tokens = tokens if is_first else tokens - 1
        # Replies that were ended by the clock differ in length, so the shorter conversations catch up here.
        length = self.depth + new_tokens
        for conversation in self._conversations:
            conversation += yield from self._turns.exactly(length - len(conversation), is_first)
        return (yield from self._time_reading(new_tokens))

    def generate(self, tokens: int, seconds: float) -> Job[Timing]:
        """A reply that ends early or loops is followed by another turn and its reply. Only sound text is timed."""
        depth = self.depth
        sound = Progress(0, 0)
        whole = Progress(0, 0)
        has_looped = False
        quotations = []
        for number in range(1, _MOST_REPLIES + 1):
            tokens_left = tokens - round(sound.tokens)
            may_ask_again = number < _MOST_REPLIES and self._has_room_to_ask_again(tokens_left)
            completions = yield from self._reply(tokens_left, seconds - sound.seconds, may_ask_again, whole)
            whole += _mean_progress([completion.generation for completion in completions])
            sound += _mean_progress([completion.before_loop or completion.generation for completion in completions])
            quotations.append(completions[0].count_quotations())
            has_looped = has_looped or completions[0].before_loop is not None
            was_cut_short = completions[0].has_ended or completions[0].before_loop is not None
            has_enough = sound.tokens >= _ENOUGH_SHARE * tokens or sound.seconds >= _ENOUGH_SHARE * seconds
            if not (was_cut_short and may_ask_again) or (has_enough and sound.tokens >= LEAST_GENERATED):
                break
            room = self._room_beside(tokens - round(sound.tokens))
            self._conversations[0] += yield from self._turns.follow_up(room)
        if has_looped and sound.tokens < _LEAST_SOUND_TOKENS:
            if self._gains_from_loops:
                raise EngineFailure("looped", "drafting or an expert cache would make such replies look too fast")
            sound = whole  # Each token costs about the same here, so a model that always loops can still be tuned.
        if not sound.tokens:
            raise EngineFailure("crash", "generated nothing")
        quoted, quotes = map(sum, zip(*quotations, strict=True))
        drafting = Drafting(
            round(sound.drafted), round(min(sound.accepted, sound.tokens)), min(quoted, round(sound.tokens)), quotes
        )
        return Timing("tg", round(sound.tokens), depth, sound.seconds, drafting=drafting)

    def answers(self) -> Job[Answers | None]:
        depth = self.depth
        passage = yield from self._tokeniser.tokenise(answers.PASSAGE)
        text = answers.check_text(passage)
        if not text:
            return None
        before = self._conversations[0] or (yield from self._tokeniser.tokenise("", is_start=True))
        found = yield from answers.ask(text, depth, lambda tokens: self._tokeniser.likely_tokens([*before, *tokens]))
        if depth:
            self._conversations = [conversation + text for conversation in self._conversations]
        return found

    def close(self) -> None:
        self._server.close()

    def _clear(self) -> None:
        self._conversations = [[] for _ in range(self._setup.workload.users)]

    def _argv(self, config: Config) -> list[str]:
        """Return the command that load() starts. The handoff's engine has its own."""
        return trial_argv(self._setup, config)

    def _wait_for_sizes(self, child: Child, config: Config) -> Job[dict[str, Buffers]]:
        with_mtp = self._setup.model.drafts_for_itself or loads_own_head(config, self._setup.draft)
        with_draft_file = loads_draft_file(config, self._setup.draft)
        while child.wait(POLL_SECONDS / 2) is None:
            log = llama_log.parse(child.log)
            if log.fit_breakdown(with_mtp, with_draft_file) or log.has_placed_weights:
                break
            yield None
        return llama_log.parse(child.log).fit_breakdown(with_mtp, with_draft_file)

    @property
    def _judges_replies(self) -> bool:
        """Several users must generate in step to be timed together, and after random tokens no reply is sound."""
        return self._setup.workload.users == 1 and self._setup.workload.text != "random"

    def _time_reading(self, new_tokens: int) -> Job[Timing]:
        length = self.depth
        completions = yield from self._complete(_Request(tokens=1), new_tokens, lambda completion: completion.prompt)
        reading = _mean_progress([completion.prompt for completion in completions])
        if reading is None:
            raise EngineFailure("crash", "gave no timings for the prompt")
        seconds = reading.seconds
        if len(completions) > 1:
            # Several prompts wait for each other, which their own timings leave out.
            seconds = max(completion.first_token_at for completion in completions) - completions[0].made_at
        tokens_read = round(reading.tokens)
        return Timing("pp", tokens_read, max(0, length - tokens_read), seconds)

    def _room_beside(self, reply_tokens: int) -> int:
        return self._setup.workload.ctx - self.depth - reply_tokens - _SPARE_TOKENS

    def _has_room_to_ask_again(self, reply_tokens: int) -> bool:
        # The first reply may be as long as the second, and count for nothing.
        return self._judges_replies and self._room_beside(2 * reply_tokens) >= _ROOM_FOR_A_TURN

    def _reply(self, tokens: int, seconds: float, may_end: bool, earlier: Progress) -> Job[list[Completion]]:
        """Have the server generate. The progress that is passed on includes that of the step's `earlier` replies."""
        # The first token comes with the prompt and is not timed, so one more is asked for.
        request = _Request(tokens + 1, seconds, may_end, ends_at_loop=self._judges_replies)
        return (yield from self._complete(request, 0, lambda completion: earlier + completion.generation))

    def _complete(
        self, request: _Request, new_tokens: int, progress_of: Callable[[Completion], Progress | None]
    ) -> Job[list[Completion]]:
        """Have the server read what is new in every conversation and generate. Return the requests.

        A model may generate bytes that are not UTF-8, for which many builds fail the request. That says nothing of the
        setting. So the speed until then counts, or else other tokens take the place of the last `new_tokens`.
        """
        assert self.child
        for attempt in range(1, _MOST_ATTEMPTS + 1):
            if attempt == _FIRST_ASCII_ATTEMPT:
                request = replace(request, fields={**request.fields, "grammar": ASCII_GRAMMAR})
            completions = yield from self._send_all(request, progress_of)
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
                if new_tokens:
                    is_first = len(conversation) == new_tokens
                    conversation[-new_tokens:] = yield from self._turns.exactly(new_tokens, is_first)
                else:
                    conversation[-1:] = self._turns.random_tokens(1)
        self._conversations = [completion.conversation for completion in completions]
        return completions

    def _send_all(
        self, request: _Request, progress_of: Callable[[Completion], Progress | None]
    ) -> Job[list[Completion]]:
        """Send every conversation at once, and return the requests when all have ended."""
        assert self._server.client
        kind = Completion if self._setup.engine.dialect.family.streams_tokens else TextCompletion
        completions = [
            kind(self._server.client, slot, conversation, **vars(request))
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
    total = sum(begun, Progress(0, 0))
    users = len(of_each_user)
    return Progress(total.tokens / users, total.seconds / len(begun), total.drafted / users, total.accepted / users)

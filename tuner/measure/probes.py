"""What a trial does once the model is loaded: a short probe of the user's requests, or a proof at full context.

The steps come from generators, so each is planned with all that the steps before it have shown.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tuner.core.knobs import DEFAULT_UBATCH, Config
from tuner.core.workload import Workload
from tuner.engines.answers import CHECK_TOKENS
from tuner.engines.protocol import LEAST_GENERATED
from tuner.predict.speed_model import SpeedModel
from tuner.records.trials import Phase

PROOF_SLACK = 16  # a context counts as full this many tokens from its end; the server stops short of the last
_WARM_UP_TOKENS = 48
_CACHE_WARM_UP_TOKENS = 64
_TOKENS_FOR_DRAFTS = 256
_TOKENS_FOR_A_CACHE = 128
_LONGEST_STRETCH = 2.5
_FILL_STEP_SECONDS = 6.0
_FINAL_GEN_TOKENS = 12
_FINAL_GEN_SECONDS = 60
_LEAST_PROBE_GEN_TOKENS = 16
_UNUSABLE_TOKENS = 3  # at the end of a context, which the server never fills
_LEAST_ROOM_TO_GENERATE = 4
_LEAST_SHARE_OF_A_PASS = 0.25  # in the time of a prompt of one pass, however large its fixed cost seems
_CAUTION = 1.25  # a step is begun only if there is time for this many times its expected duration


@dataclass(frozen=True)
class Step:
    """One timed piece of work: reading a prompt (pp) or generating (tg)."""

    phase: Phase
    tokens: int
    expected_seconds: float
    seconds: float = 0.0  # generation stops after this long
    request: int | None = None  # the index of the workload's request that it stands for
    warm_up: bool = False  # if so, it is not recorded; the conversations are cleared after one that reads
    checks_answers: bool = False  # if so, it asks which tokens are likely to follow a fixed text, and is not timed


@dataclass(frozen=True)
class ProbeDuration:
    """About how long a probe reads and generates."""

    prompt_seconds: float
    gen_seconds: float


class Probes:
    """Plans the steps of trials. Each `depth` argument returns the tokens in the context at that moment."""

    def __init__(self, model: SpeedModel, workload: Workload) -> None:
        self._model = model
        self._workload = workload

    def probe(
        self, config: Config, duration: ProbeDuration, depth: Callable[[], int], checks_answers: bool = False
    ) -> Iterator[Step]:
        """Yield a warm-up, and the workload's requests, each cut to the whole micro-batches that the duration allows.

        llama.cpp's own warm-up is two tokens, which touch few of the experts in RAM and send none to the GPU.
        """
        if checks_answers and self._has_room_for_checks:
            yield self._check(config, 0)
        if self._model.explicit(config).moe_cache_mib:
            # An expert cache starts empty, and only generation fills it.
            tokens = min(_CACHE_WARM_UP_TOKENS, self._workload.ctx // 4)
            yield Step("tg", tokens, self._model.seconds(config, "tg", tokens, 0), math.inf, warm_up=True)
        warm_up_tokens = min(_WARM_UP_TOKENS, self._workload.ctx // 2)
        yield Step("pp", warm_up_tokens, self._model.seconds(config, "pp", warm_up_tokens, 0), warm_up=True)

        requests = self._workload.requests
        if requests[0].cached:
            yield self._read(config, requests[0].cached, depth(), duration.prompt_seconds)
        for index, request in enumerate(requests):
            tokens = max(1, min(request.prompt, self._room(depth()) - _LEAST_ROOM_TO_GENERATE))
            yield self._read(config, tokens, depth(), duration.prompt_seconds, index)
        tokens = max(_LEAST_PROBE_GEN_TOKENS, *(request.gen for request in requests))
        seconds = duration.gen_seconds * self.stretch_for_luck(config, duration)
        yield self._generate(config, tokens, depth(), seconds, len(requests) - 1)

    def proof(
        self, config: Config, duration: ProbeDuration, depth: Callable[[], int], time_left: Callable[[], float]
    ) -> Iterator[Step]:
        """Yield a probe, and then steps to the end of every user's context, or as far as the time allows."""
        yield from self.probe(config, duration, depth, checks_answers=True)
        ctx = self._workload.ctx
        final_tokens = min(_FINAL_GEN_TOKENS, ctx // 8)
        full_depth = ctx - final_tokens - _LEAST_ROOM_TO_GENERATE
        request_depth = min(self._workload.requests[-1].length, ctx - 4 * final_tokens)
        checked_depth = full_depth - CHECK_TOKENS if self._has_room_for_checks else full_depth
        while depth() < checked_depth:
            step = self._read(config, checked_depth - depth(), depth(), min(_FILL_STEP_SECONDS, time_left() / 2))
            if _CAUTION * step.expected_seconds + 2 * duration.gen_seconds > time_left():
                break
            yield step
            # If the time runs out before the depth of the user's request, these timings show how generation slows.
            if depth() < request_depth:
                yield self._generate(config, final_tokens, depth(), duration.gen_seconds)

        is_filled = depth() >= checked_depth
        if self._has_room_for_checks and depth() + CHECK_TOKENS < ctx - _LEAST_ROOM_TO_GENERATE - 1:
            yield self._check(config, depth())
        if is_filled and depth() < full_depth:  # there was no room for the check, or the engine made none
            yield self._read(config, full_depth - depth(), depth(), math.inf)
        if self._room(depth()) <= 0:
            return
        if depth() < full_depth:
            yield self._generate(config, 4 * final_tokens, depth(), 2 * duration.gen_seconds)
        else:
            # At the end of the context every token counts towards the proof, however long it takes.
            yield self._generate(config, final_tokens, depth(), _FINAL_GEN_SECONDS)

    def fixed_probe(self, config: Config, duration: ProbeDuration) -> list[Step]:
        """Return a probe that is planned beforehand, so that each of its repetitions does the same work."""
        steps: list[Step] = []

        def depth() -> int:
            return sum(step.tokens for step in steps if not step.warm_up)

        for step in self.probe(config, duration, depth):
            steps.append(step)
        return steps

    def probe_seconds(self, config: Config, duration: ProbeDuration) -> float:
        """Predict the timed part of a probe, without the load and the warm-up."""
        return sum(step.expected_seconds for step in self.fixed_probe(config, duration) if not step.warm_up)

    def proof_seconds_besides_filling(self, config: Config, duration: ProbeDuration) -> float:
        """Predict the time of a proof's warm-up, its first reply and its two checks of the answers."""
        steps = [step for step in self.fixed_probe(config, duration) if step.warm_up or step.phase == "tg"]
        if self._has_room_for_checks:
            steps += [self._check(config, 0), self._check(config, self._workload.ctx - CHECK_TOKENS)]
        return sum(step.expected_seconds for step in steps)

    def fill_seconds(self, config: Config) -> float:
        """Predict the time that it takes to fill the whole context."""
        ctx = self._workload.ctx
        return self._model.seconds(config, "pp", ctx, 0) + self._model.seconds(config, "tg", _FINAL_GEN_TOKENS, ctx)

    @property
    def _has_room_for_checks(self) -> bool:
        return self._workload.ctx >= 2 * CHECK_TOKENS

    def _check(self, config: Config, depth: int) -> Step:
        reading = 2 * self._model.seconds(config, "pp", CHECK_TOKENS // 2, depth)
        return Step("pp", CHECK_TOKENS, reading + self._model.seconds(config, "tg", 12, depth), checks_answers=True)

    def stretch_for_luck(self, config: Config, duration: ProbeDuration) -> float:
        """Return how many times as long a reply must be timed, if its speed depends on what it happens to say."""
        explicit = self._model.explicit(config)
        speculation = self._model.acceptance.speculation(explicit)
        if speculation.ngram_length:  # a reply may quote nothing for hundreds of tokens, and then a whole file
            return _LONGEST_STRETCH
        if not (speculation.drafter or explicit.moe_cache_mib) or not duration.gen_seconds:
            return 1.0
        wanted_tokens = _TOKENS_FOR_DRAFTS if speculation.drafter else _TOKENS_FOR_A_CACHE
        wanted_seconds = self._model.seconds(config, "tg", wanted_tokens, 0)
        return min(max(1.0, wanted_seconds / duration.gen_seconds), _LONGEST_STRETCH)

    def _room(self, depth: int) -> int:
        return self._workload.ctx - depth - _UNUSABLE_TOKENS

    def _generate(self, config: Config, most: int, depth: int, seconds: float, request: int | None = None) -> Step:
        tokens = max(1, min(most, self._room(depth)))
        token_seconds = self._model.seconds(config, "tg", 1, depth)
        time_limit = max(seconds, LEAST_GENERATED * token_seconds)
        return Step("tg", tokens, min(tokens * token_seconds, time_limit), seconds, request)

    def _read(self, config: Config, most: int, depth: int, seconds: float, request: int | None = None) -> Step:
        """Return a step that reads `most` tokens, or the whole micro-batches that take about `seconds`."""
        tokens = most
        pass_tokens = max(1, (config.ubatch or DEFAULT_UBATCH) // self._workload.users)
        if most > pass_tokens and self._model.seconds(config, "pp", most, depth) > 1.5 * seconds:
            passes = int(seconds / self._seconds_per_pass(config, pass_tokens, depth))
            tokens = min(most, max(1, passes) * pass_tokens)
        return Step("pp", tokens, self._model.seconds(config, "pp", tokens, depth), request=request)

    def _seconds_per_pass(self, config: Config, pass_tokens: int, depth: int) -> float:
        """Leave out what a prompt costs whatever its length. A probe that is mostly that would scale badly."""
        one = self._model.seconds(config, "pp", pass_tokens, depth)
        two = self._model.seconds(config, "pp", 2 * pass_tokens, depth)
        return min(one, max(two - one, _LEAST_SHARE_OF_A_PASS * one))

"""What a trial does once the model is loaded. Plans are generators, so each step uses all that is known by then."""

from collections.abc import Callable, Iterator
from dataclasses import dataclass

from tuner.core.knobs import DEFAULT_UBATCH, Config
from tuner.core.workload import Workload
from tuner.engines.protocol import LEAST_GENERATED
from tuner.predict.speed_model import SpeedModel
from tuner.records.trials import Phase

PROOF_SLACK = 16  # a context counts as full this many tokens from its end; the server stops short of the last
_WARM_UP_TOKENS = 48
_WARM_UP_SECONDS = 0.5  # a slower one is skipped, since first-call costs are then small beside the probe
_FILL_STEP_SECONDS = 6.0
_FINAL_GEN_TOKENS = 12
_FINAL_GEN_SECONDS = 60


@dataclass(frozen=True)
class Step:
    phase: Phase
    tokens: int
    expected_seconds: float
    seconds: float = 0.0  # for generation: stop after this long
    request: int | None = None
    warm_up: bool = False  # not recorded, and the conversations are cleared after it


@dataclass(frozen=True)
class ProbeDuration:
    """About how long a probe reads and generates."""

    prompt_seconds: float
    gen_seconds: float


class Probes:
    def __init__(self, model: SpeedModel, workload: Workload) -> None:
        self._model, self._workload = model, workload

    def probe(
        self, config: Config, duration: ProbeDuration, depth: Callable[[], int], cold: bool = False
    ) -> Iterator[Step]:
        """The workload's requests, each cut to the whole micro-batches that the effort allows."""
        tokens = min(_WARM_UP_TOKENS, self._workload.ctx // 2)
        if (seconds := self._model.seconds(config, "pp", tokens, 0)) < _WARM_UP_SECONDS or cold:
            yield Step("pp", tokens, seconds, warm_up=True)
        yield from self._requests(config, duration, depth)

    def proof(
        self, config: Config, duration: ProbeDuration, depth: Callable[[], int], time_left: Callable[[], float]
    ) -> Iterator[Step]:
        """A probe, and then on to the end of every user's context, or as far as the time allows."""
        yield from self.probe(config, duration, depth)
        final = min(_FINAL_GEN_TOKENS, self._workload.ctx // 8)
        wanted = self._workload.requests[-1].length
        while (missing := self._workload.ctx - depth() - final - 4) > 0:
            step = self._read(config, missing, depth(), min(_FILL_STEP_SECONDS, time_left() / 2))
            if 1.25 * step.expected_seconds + 2 * duration.gen_seconds > time_left():
                break
            yield step
            # Short of the depth of the user's request, generation's slope is all there is to go by, so follow it.
            if depth() < min(wanted, self._workload.ctx - 4 * final):
                yield self._generate(config, final, depth(), duration.gen_seconds)
        if self._room(depth()) > 0:
            # At the end of the context every token counts towards the depth; short of it, only the timing matters.
            tokens, seconds = (4 * final, 2 * duration.gen_seconds) if missing > 0 else (final, _FINAL_GEN_SECONDS)
            yield self._generate(config, tokens, depth(), seconds)

    def fixed_probe(self, config: Config, duration: ProbeDuration, cold: bool = True) -> list[Step]:
        """A probe that is planned beforehand, so that each of its repetitions does the same work."""
        steps: list[Step] = []

        def depth() -> int:
            return sum(step.tokens for step in steps if not step.warm_up)

        for step in self.probe(config, duration, depth, cold):
            steps.append(step)
        return steps

    def probe_seconds(self, config: Config, duration: ProbeDuration) -> float:
        return sum(step.expected_seconds for step in self.fixed_probe(config, duration, cold=False))

    def fill_seconds(self, config: Config) -> float:
        ctx = self._workload.ctx
        return self._model.seconds(config, "pp", ctx, 0) + self._model.seconds(config, "tg", _FINAL_GEN_TOKENS, ctx)

    def _requests(self, config: Config, duration: ProbeDuration, depth: Callable[[], int]) -> Iterator[Step]:
        requests = self._workload.requests
        if requests[0].cached:
            yield self._read(config, requests[0].cached, depth(), duration.prompt_seconds)
        for index, request in enumerate(requests):
            tokens = max(1, min(request.prompt, self._room(depth()) - 4))
            yield self._read(config, tokens, depth(), duration.prompt_seconds, index)
        tokens = max(16, *(request.gen for request in requests))
        yield self._generate(config, tokens, depth(), duration.gen_seconds, len(requests) - 1)

    def _generate(self, config: Config, most: int, depth: int, seconds: float, request: int | None = None) -> Step:
        tokens, each = max(1, min(most, self._room(depth))), self._model.seconds(config, "tg", 1, depth)
        return Step("tg", tokens, min(tokens * each, max(seconds, LEAST_GENERATED * each)), seconds, request)

    def _room(self, depth: int) -> int:
        return self._workload.ctx - depth - 3

    def _read(self, config: Config, most: int, depth: int, seconds: float, request: int | None = None) -> Step:
        expected = self._model.seconds(config, "pp", most, depth)
        whole_pass = max(1, (config.ubatch or DEFAULT_UBATCH) // self._workload.users)
        if expected > 1.5 * seconds and most > whole_pass:
            passes = int(seconds / self._model.seconds(config, "pp", whole_pass, depth))
            most = min(most, max(1, passes) * whole_pass)
            expected = self._model.seconds(config, "pp", most, depth)
        return Step("pp", most, expected, request=request)

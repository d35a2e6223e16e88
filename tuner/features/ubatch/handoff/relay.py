"""The stages of a handoff: read, save, restart, restore, generate."""

import time
from collections.abc import Callable, Generator
from dataclasses import replace
from typing import TypeVar

from tuner.core.control import Control
from tuner.core.errors import InputError
from tuner.core.knobs import Config
from tuner.core.text import tidy
from tuner.core.units import MIB
from tuner.engines.completion import Completion
from tuner.engines.prompts import PromptSource
from tuner.engines.protocol import EngineFailure, Job
from tuner.events import Notice
from tuner.features.ubatch.handoff.checks import LEAST_ROOM, too_long
from tuner.features.ubatch.handoff.choosing import Candidates
from tuner.features.ubatch.handoff.records import Command, Handoff, HandoffOptions, Reply, Round
from tuner.features.ubatch.handoff.slots import Refusal, SlotEngine, slot_argv
from tuner.llamacpp.gpu_matching import match_gpus
from tuner.measure.clock import Clock
from tuner.measure.watcher import Watcher
from tuner.records.setup import Setup
from tuner.records.trials import OUTCOME_TEXT, Phase

T = TypeVar("T")
Told = Generator[Notice | Reply | Handoff, None, T]
_PATIENCE_SECONDS = 180  # a slot of many GiB is written and read in silence
_SLOW_DISK_MIB_PER_SECOND = 400
_PROBE_TOKENS, _PROBE_SECONDS = 256, 2.5


class Relay:
    def __init__(
        self,
        setup: Setup,
        options: HandoffOptions,
        engine: SlotEngine,
        candidates_for: Callable[[int], Candidates],
        control: Control,
    ) -> None:
        """`candidates_for` is given the prompt's length in tokens."""
        self._setup, self._options, self._engine, self._candidates_for = setup, options, engine, candidates_for
        self._clock = Clock()
        self._watcher = Watcher(setup.machine, engine, self._clock, control)
        self._running: Config | None = None
        self._prompt: list[int] = []
        self._slot_mib, self._cache_n = 0.0, 0

    def run(self, session_id: str, expected: int) -> Told[None]:
        """`expected` is the number of random tokens, or a guess at the text's."""
        self._candidates = self._candidates_for(expected)
        yield from self._first_that_fits("pp", self._load)
        self._prompt = self._tokens(expected)
        if len(self._prompt) != expected:  # only a server can count them, and the best reader depends on it
            self._candidates = self._candidates_for(len(self._prompt))
        reader, seconds = yield from self._first_that_fits("pp", self._read)
        found = Handoff(
            session=session_id, reader=self._command(reader), writer=self._command(self._candidates.best("tg")),
            environment=self._setup.environment_for(reader),
            ctx=self._setup.workload.ctx, prompt_tokens=len(self._prompt), prompt_seconds=seconds, slot_mib=0,
            cache_n=0, verdict="not_reused", warnings=(*self._setup.warnings, *self._reserve_eaten("The reader")),
        )  # fmt: skip
        try:
            before = self._leave_reader()
            writer, first = yield from self._first_that_fits("tg", lambda config: self._switch(config, *before))
        except Refusal as refusal:
            cache_n = 0 if str(refusal) else self._cache_n
            found = replace(found, slot_mib=self._slot_mib, cache_n=cache_n, refusal=str(refusal))
            yield replace(found, replies=(yield from self._replies(reader, restores=False)))
            return
        found = replace(found, writer=self._command(writer), slot_mib=self._slot_mib, cache_n=self._cache_n)
        found, rounds = replace(found, replies=(yield from self._replies(writer, restores=True))), [first]
        yield self._candidates.judge(found, rounds)
        while len(rounds) < self._options.rounds:
            yield self._notice(f"Measuring the switch again, round {len(rounds) + 1} of {self._options.rounds}.")
            try:
                self._load(reader)
                self._do(self._engine.restore())
                rounds.append(self._switch(writer, *self._leave_reader()))
            except (EngineFailure, Refusal) as cause:
                how = OUTCOME_TEXT[cause.outcome] if isinstance(cause, EngineFailure) else "the prompt was not reused"
                warning = f"Round {len(rounds) + 1} did not finish: {how}."
                yield self._candidates.judge(replace(found, warnings=(*found.warnings, warning)), rounds)
                return
            yield self._candidates.judge(found, rounds)

    def _first_that_fits(self, phase: Phase, stage: Callable[[Config], T]) -> Told[tuple[Config, T]]:
        """The commands are only predicted to fit, so each may have to give way to a roomier one."""
        while True:
            config = self._candidates.best(phase)
            if phase == "tg" or config != self._running:
                yield self._notice(f"{'Reading under' if phase == 'pp' else 'Restarting with'} {config.describe()}")
            try:
                return config, stage(config)
            except EngineFailure as failure:
                if failure.outcome not in ("out_of_memory", "tight") or not self._candidates.rule_out(config):
                    raise
                yield self._notice(f"That does not fit: {OUTCOME_TEXT[failure.outcome]}. Stepping back.")

    def _read(self, config: Config) -> float:
        """All but the last token. The writer then only adds to the cache, and a recurrent state cannot go back."""
        if config != self._running:
            self._load(config)
        expected = self._candidates.seconds(config, "pp", len(self._prompt))
        read = self._do(self._engine.complete(self._prompt[:-1], 1), expected).prompt
        if not read or read.seconds <= 0:
            raise EngineFailure("crash", "gave no timings for the prompt")
        return read.seconds

    def _tokens(self, random_count: int) -> list[int]:
        setup, text = self._setup, self._options.prompt
        if text is None:
            return PromptSource(setup.options.seed).tokens(setup.model.vocabulary, random_count)
        try:
            tokens = self._do(self._engine.tokenise(tidy(text), as_chat=not self._options.raw))
        except Refusal:  # its reason may quote the prompt
            raise InputError("The server cannot put the prompt into this model's chat template. Try --raw.") from None
        if len(tokens) > setup.workload.ctx - LEAST_ROOM:
            raise too_long(setup, f"{len(tokens):,} tokens")
        if len(tokens) < 2:
            raise InputError("The prompt is a single token, so there is nothing to hand over. Give a longer one.")
        return tokens

    def _leave_reader(self) -> tuple[float, Completion]:
        """Saves the slot, and then times the generation that staying would give."""
        began = time.monotonic()
        self._slot_mib = self._do(self._engine.save()) / MIB
        return time.monotonic() - began, self._probe()

    def _switch(self, writer: Config, save_seconds: float, stayed: Completion) -> Round:
        began = time.monotonic()
        self._load(writer)
        loaded = time.monotonic()
        self._do(self._engine.restore())
        restored, switched = time.monotonic(), self._probe()
        if eaten := self._reserve_eaten("It"):
            raise EngineFailure("tight", eaten[0])
        (first_a, tg_a), (first_b, tg_b) = map(_first_token_and_speed, (stayed, switched))
        return Round(tg_a, save_seconds, loaded - began, restored - loaded, max(0.0, first_b - first_a), tg_b)

    def _probe(self) -> Completion:
        def reads_again(completion: Completion) -> bool:
            return completion.reused is not None and completion.reused < len(self._prompt) // 2

        job = self._engine.complete(self._prompt, min(_PROBE_TOKENS, self._room()), _PROBE_SECONDS, give_up=reads_again)
        done = self._do(job, self._reading_seconds())
        self._cache_n = done.reused or 0
        if reads_again(done):
            self._engine.close()
            self._running = None
            raise Refusal
        return done

    def _replies(self, config: Config, restores: bool) -> Told[tuple[Reply, ...]]:
        options, replies = self._options, []
        most = min(self._room(), options.gen_tokens or self._room())
        for number in range(1, options.replies + 1) if options.prompt is not None else ():
            yield self._notice(f"Generating reply {number} of {options.replies}.")
            if self._running != config:
                self._load(config)
            if restores:
                self._do(self._engine.restore())
            done = self._do(self._engine.complete(self._prompt, most, may_end=True), self._reading_seconds())
            replies.append(Reply(number, done.text, done.generated, done.generated >= most))
            yield replies[-1]
        return tuple(replies)

    def _load(self, config: Config) -> None:
        self._engine.close()
        self._running = None
        self._watcher.forget_peaks()
        self._do(self._engine.load(config), self._setup.model.file_bytes / MIB / _SLOW_DISK_MIB_PER_SECOND)
        self._running = config

    def _reserve_eaten(self, who: str) -> list[str]:
        setup, least = self._setup, self._watcher.least_free_mib
        gpus = match_gpus(setup.engine.devices, setup.machine.gpus)
        return [
            f"{who} left {least[gpu.index]:,.0f} MiB free on {device.name}; the reserve is {reserve:,}."
            for device, reserve in zip(setup.engine.devices, setup.reserve_mib, strict=True)
            if (gpu := gpus.get(device.name)) and least.get(gpu.index, reserve) < reserve
        ]

    def _do(self, job: Job[T], expected_seconds: float = 0.0) -> T:
        watched = self._watcher.watch(job, expected_seconds, _PATIENCE_SECONDS)
        while True:
            try:
                next(watched)
            except StopIteration as done:
                return done.value  # type: ignore[no-any-return]

    def _room(self) -> int:
        return self._setup.workload.ctx - len(self._prompt) - 2

    def _reading_seconds(self) -> float:
        return self._candidates.seconds(self._running, "pp", len(self._prompt)) if self._running else 0.0

    def _command(self, config: Config) -> Command:
        return Command(config, tuple(slot_argv(self._setup, config)))

    def _notice(self, text: str) -> Notice:
        return Notice(self._clock.now(), "info", text)


def _first_token_and_speed(done: Completion) -> tuple[float, float]:
    if not (done.prompt and done.generation and done.generation.seconds > 0):
        raise EngineFailure("crash", "generated nothing")
    return done.prompt.seconds, done.generation.tokens / done.generation.seconds

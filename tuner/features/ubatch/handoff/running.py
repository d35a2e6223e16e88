"""Running a handoff: read the prompt, save the slot, restart under the writer, restore the slot, generate."""

import contextlib
import time
from collections.abc import Callable, Generator
from dataclasses import dataclass, replace
from typing import TypeVar

from tuner.core.control import Control
from tuner.core.errors import InputError, JobError, require_within
from tuner.core.generators import finish
from tuner.core.knobs import Config
from tuner.core.text import tidy
from tuner.core.units import MIB
from tuner.engines.completion import Completion
from tuner.engines.loopback import Refusal
from tuner.engines.prompts import PromptSource
from tuner.engines.protocol import EngineFailure, Job
from tuner.engines.remote import addresses_for
from tuner.engines.surveying import survey
from tuner.events import Notice
from tuner.features.ubatch.analysis import replay_for_prompt
from tuner.features.ubatch.handoff.choosing import Candidates
from tuner.features.ubatch.handoff.records import Command, Handoff, HandoffOptions, Reply, Round
from tuner.features.ubatch.handoff.slots import SlotEngine, slot_argv
from tuner.llamacpp.gpu_matching import match_gpus
from tuner.llamacpp.variables import harmless_variables
from tuner.measure.clock import Clock
from tuner.measure.watcher import Watcher
from tuner.records.engine_info import Ability, EngineInfo
from tuner.records.setup import Setup
from tuner.records.trials import OUTCOME_TEXT, Phase
from tuner.sessions.acceptance import require_acceptance
from tuner.sessions.compatibility import changes_since, model_change, named_server
from tuner.sessions.lock import private_folder, sole_run
from tuner.sessions.session import Session

T = TypeVar("T")
# A stage yields progress and results to the caller of hand_off(), and returns a T to the stage that called it.
Stage = Generator[Notice | Reply | Handoff, None, T]

_MOST_REPLIES = 1000
_MOST_ROUNDS = 20
# The last token of a prompt is held back, so there must be another to hand over.
_SHORTEST_PROMPT_TOKENS = 2
# This many tokens of the context must be left after the prompt, to time generation in.
_LEAST_ROOM_TOKENS = 16
# A reply stops this many tokens short of the end of the context.
_SPARE_TOKENS = 2
# These two judge a text's length before there is a server to count its tokens.
_MOST_CHARACTERS_PER_TOKEN = 64
_USUAL_BYTES_PER_TOKEN = 3.5
# A server is silent while it writes or reads a slot of many GiB.
_SILENCE_ALLOWED_SECONDS = 180
_SLOW_DISK_MIB_PER_SECOND = 400
# Each timing of generation ends at the first of these limits.
_TIMED_TOKENS = 256
_TIMED_SECONDS = 2.5


def hand_off(session: Session, options: HandoffOptions | None = None, control: Control | None = None) -> Stage[None]:
    """Read a prompt under the command that is best at prompts, generate under another, and measure whether it pays.

    Args:
        session: The session whose trials choose the two commands.
        options: The prompt and the replies. By default, random tokens are measured and no reply is made.
        control: Stops the handoff from another thread.

    Yields:
        A Notice for each stage, each Reply as it ends, and a Handoff after each round. The last item is the result.

    Raises:
        InputError: The options are wrong, or the model or the hardware is not the session's.
        JobError: A server failed, the handoff was stopped, or another job holds this machine.
    """
    options = options or HandoffOptions()
    control = control or Control()
    _check_options(session, options)
    with sole_run(), private_folder() as slot_folder:
        session = replace(session, setup=_current_setup(session, options.server, control))
        with contextlib.closing(SlotEngine(session.setup, slot_folder)) as engine:
            try:
                yield from _HandoffRun(session, options, engine, control).run()
            except Refusal as refusal:
                raise JobError(f"The server would not restore the prompt again: {refusal}. Try once more.") from None
            except EngineFailure as failure:
                if failure.outcome == "stopped":
                    raise JobError(f"The handoff was stopped ({failure.detail}).") from None
                cause = f"{OUTCOME_TEXT[failure.outcome]} ({failure.detail})"
                raise JobError(f"The server failed: {cause}. Close other programs, or tune afresh.") from None


def _check_options(session: Session, options: HandoffOptions) -> None:
    """Refuse bad input before any server starts."""
    longest = _longest_prompt(session.setup)
    require_within("The prompt's length", options.prompt_tokens, _SHORTEST_PROMPT_TOKENS, longest)
    require_within("A reply's length", options.gen_tokens, 1, session.setup.workload.ctx)
    require_within("The number of replies", options.replies, 1, _MOST_REPLIES)
    require_within("The number of rounds", options.rounds, 1, _MOST_ROUNDS)
    if options.prompt is not None:
        if options.prompt_tokens is not None:
            raise InputError("A prompt has its own length. Give either a prompt or a number of random tokens.")
        if not options.prompt.strip():
            raise InputError("The prompt is empty. Give some text, or no prompt to measure with random tokens.")
        if len(options.prompt) > _MOST_CHARACTERS_PER_TOKEN * longest:
            raise _too_long(session.setup, f"{len(options.prompt):,} characters")
    require_acceptance(session, options.accept)


def _longest_prompt(setup: Setup) -> int:
    return setup.workload.ctx - _LEAST_ROOM_TOKENS


def _too_long(setup: Setup, length: str) -> InputError:
    return InputError(
        f"A prompt of {length} leaves no room for a reply in this session's context of {setup.workload.ctx:,} tokens. "
        "Shorten it, or tune with a larger --ctx."
    )


def _expected_prompt_tokens(setup: Setup, options: HandoffOptions) -> int:
    """Return the number of random tokens, or a guess at the number in the user's text."""
    if options.prompt is not None:
        tokens = round(len(options.prompt.encode(errors="replace")) / _USUAL_BYTES_PER_TOKEN)
    else:
        tokens = options.prompt_tokens or max(request.prompt for request in setup.workload.requests)
    return max(_SHORTEST_PROMPT_TOKENS, min(tokens, _longest_prompt(setup)))


def _current_setup(session: Session, server: str | None, control: Control) -> Setup:
    """Return the session's setup with today's machine and server. Another build will do, as all is measured afresh."""
    tuned = session.setup
    if change := model_change(tuned.model):
        raise InputError(f"The model file of session {session.id} {change}. Put it back, or tune afresh.")
    environment = harmless_variables(tuned.fixed.environment)
    found = survey(
        "server", server or named_server(tuned), control, addresses_for(tuned.options), environment=environment
    )
    program = found.engine.dialect.program
    if _device_names(tuned.engine) != _device_names(found.engine) or tuned.machine.cpu != found.machine.cpu:
        raise InputError(f"Session {session.id} was tuned on other hardware than {program} finds here. Tune afresh.")
    if not found.engine.dialect.can(Ability.SAVED_SLOTS):
        raise InputError(f"{program} cannot save a slot. Choose a newer llama-server with --server.")
    return replace(tuned, machine=found.machine, engine=found.engine, warnings=tuple(changes_since(session, found)))


def _device_names(engine: EngineInfo) -> list[tuple[str, str]]:
    return [(device.name, device.description) for device in engine.devices]


class _PromptNotReused(Exception):
    """The server began to read the prompt again, though its slot should have held it."""


@dataclass(frozen=True)
class _GenerationTiming:
    first_token_seconds: float
    tg: float


class _HandoffRun:
    def __init__(self, session: Session, options: HandoffOptions, engine: SlotEngine, control: Control) -> None:
        self._session = session
        self._setup = session.setup
        self._options = options
        self._engine = engine
        self._clock = Clock()
        self._watcher = Watcher(self._setup.machine, engine, self._clock, control)
        self._expected_tokens = _expected_prompt_tokens(self._setup, options)
        self._candidates = self._candidates_for(self._expected_tokens)
        self._running: Config | None = None
        self._prompt: list[int] = []
        self._slot_mib = 0.0
        self._reused_tokens = 0

    def run(self) -> Stage[None]:
        handoff = yield from self._read_prompt()
        reader = handoff.reader.config
        try:
            save_seconds = self._save_slot()
            under_reader = self._time_generation()
            writer, first_round = yield from self._with_best_that_fits(
                "tg", lambda config: self._switch(config, save_seconds, under_reader)
            )
        except (Refusal, _PromptNotReused) as cause:
            if isinstance(cause, Refusal):
                handoff = replace(handoff, refusal=str(cause))
            else:
                handoff = replace(handoff, cache_n=self._reused_tokens)
            # The user still gets the replies, from the reader.
            replies = yield from self._generate_replies(reader, restore_slot=False)
            yield replace(handoff, slot_mib=self._slot_mib, replies=replies)
            return

        handoff = replace(handoff, writer=self._command(writer), slot_mib=self._slot_mib, cache_n=self._reused_tokens)
        replies = yield from self._generate_replies(writer, restore_slot=True)
        yield from self._measure_rounds(replace(handoff, replies=replies), first_round)

    def _read_prompt(self) -> Stage[Handoff]:
        """Read the prompt under the best reader, and return what is known by then."""
        # Only a server can count the prompt's tokens, and the best reader depends on the count.
        yield from self._with_best_that_fits("pp", self._load)
        self._prompt = self._prompt_tokens()
        if len(self._prompt) != self._expected_tokens:
            self._candidates = self._candidates_for(len(self._prompt))
        reader, prompt_seconds = yield from self._with_best_that_fits("pp", self._time_reading)
        return Handoff(
            session=self._session.id,
            reader=self._command(reader),
            writer=self._command(self._candidates.best("tg")),
            environment=self._setup.environment_for(reader),
            ctx=self._setup.workload.ctx,
            prompt_tokens=len(self._prompt),
            prompt_seconds=prompt_seconds,
            slot_mib=0,
            cache_n=0,
            verdict="not_reused",
            warnings=(*self._setup.warnings, *self._reserve_warnings("The reader")),
        )

    def _measure_rounds(self, handoff: Handoff, first_round: Round) -> Stage[None]:
        """Yield the verdict after the first round, and again after each further one."""
        rounds = [first_round]
        yield self._candidates.judge(handoff, rounds)
        for number in range(2, self._options.rounds + 1):
            yield self._notice(f"Measuring the switch again, round {number} of {self._options.rounds}.")
            try:
                self._load(handoff.reader.config)
                self._wait_for(self._engine.restore())
                save_seconds = self._save_slot()
                under_reader = self._time_generation()
                rounds.append(self._switch(handoff.writer.config, save_seconds, under_reader))
            except (EngineFailure, Refusal, _PromptNotReused) as cause:
                why = OUTCOME_TEXT[cause.outcome] if isinstance(cause, EngineFailure) else "the prompt was not reused"
                warnings = (*handoff.warnings, f"Round {number} did not finish: {why}.")
                yield self._candidates.judge(replace(handoff, warnings=warnings), rounds)
                return
            yield self._candidates.judge(handoff, rounds)

    def _generate_replies(self, config: Config, restore_slot: bool) -> Stage[tuple[Reply, ...]]:
        options = self._options
        if options.prompt is None:
            return ()
        limit = min(self._room_for_reply(), options.gen_tokens or self._room_for_reply())
        replies = []
        for number in range(1, options.replies + 1):
            yield self._notice(f"Generating reply {number} of {options.replies}.")
            if self._running != config:
                self._load(config)
            if restore_slot:
                self._wait_for(self._engine.restore())
            job = self._engine.complete(self._prompt, limit, may_end=True)
            completion = self._wait_for(job, self._expected_reading_seconds())
            reply = Reply(number, completion.text, completion.generated, is_cut=completion.generated >= limit)
            replies.append(reply)
            yield reply
        return tuple(replies)

    def _with_best_that_fits(self, phase: Phase, work: Callable[[Config], T]) -> Stage[tuple[Config, T]]:
        """Do the work under the best command for the phase, and return that command and the work's result.

        The commands are only predicted to fit, so each may have to give way to a roomier one.
        """
        while True:
            config = self._candidates.best(phase)
            if phase == "tg":
                yield self._notice(f"Restarting with {config.describe()}")
            elif config != self._running:
                yield self._notice(f"Reading under {config.describe()}")
            try:
                return config, work(config)
            except EngineFailure as failure:
                if failure.outcome not in ("out_of_memory", "tight") or not self._candidates.rule_out(config):
                    raise
                yield self._notice(f"That does not fit: {OUTCOME_TEXT[failure.outcome]}. Stepping back.")

    def _candidates_for(self, prompt_tokens: int) -> Candidates:
        state, tuned = replay_for_prompt(self._session, prompt_tokens)
        state.memory.learn_room({device.name: device.free_mib for device in self._setup.engine.devices})
        return Candidates(state, tuned)

    def _prompt_tokens(self) -> list[int]:
        """Return the tokens of the user's text, or random ones if there is none."""
        text = self._options.prompt
        if text is None:
            return PromptSource(self._setup.options.seed).tokens(self._setup.model.vocabulary, self._expected_tokens)
        try:
            tokens = self._wait_for(self._engine.tokenise(tidy(text), as_chat=not self._options.raw))
        except Refusal:  # Its reason is left out, as it may quote the prompt.
            raise InputError("The server cannot put the prompt into this model's chat template. Try --raw.") from None
        if len(tokens) > _longest_prompt(self._setup):
            raise _too_long(self._setup, f"{len(tokens):,} tokens")
        if len(tokens) < _SHORTEST_PROMPT_TOKENS:
            raise InputError("The prompt is a single token, so there is nothing to hand over. Give a longer one.")
        return tokens

    def _load(self, config: Config) -> None:
        self._stop_server()
        self._watcher.forget_peaks()
        expected_seconds = self._setup.model.file_bytes / MIB / _SLOW_DISK_MIB_PER_SECOND
        self._wait_for(self._engine.load(config), expected_seconds)
        self._running = config

    def _stop_server(self) -> None:
        self._engine.close()
        self._running = None

    def _time_reading(self, config: Config) -> float:
        """Read the prompt under this command, and return the seconds that it took."""
        if config != self._running:
            self._load(config)
        # The last token is held back. The writer then only adds to the cache, as a recurrent state cannot go back.
        job = self._engine.complete(self._prompt[:-1], 1)
        reading = self._wait_for(job, self._expected_reading_seconds()).prompt
        if not reading or reading.seconds <= 0:
            raise EngineFailure("crash", "gave no timings for the prompt")
        return reading.seconds

    def _save_slot(self) -> float:
        """Save the slot, and return the seconds that it took."""
        began = time.monotonic()
        self._slot_mib = self._wait_for(self._engine.save()) / MIB
        return time.monotonic() - began

    def _switch(self, writer: Config, save_seconds: float, under_reader: _GenerationTiming) -> Round:
        """Restart under the writer, restore the slot, time its generation, and return the whole round."""
        began = time.monotonic()
        self._load(writer)
        loaded = time.monotonic()
        self._wait_for(self._engine.restore())
        restored = time.monotonic()
        under_writer = self._time_generation()
        if warnings := self._reserve_warnings("It"):
            raise EngineFailure("tight", warnings[0])
        return Round(
            reader_tg=under_reader.tg,
            save_seconds=save_seconds,
            restart_seconds=loaded - began,
            restore_seconds=restored - loaded,
            reread_seconds=max(0.0, under_writer.first_token_seconds - under_reader.first_token_seconds),
            writer_tg=under_writer.tg,
        )

    def _time_generation(self) -> _GenerationTiming:
        """Generate a little after the prompt, which the running server should have in its slot."""

        def reads_prompt_again(completion: Completion) -> bool:
            return completion.reused is not None and completion.reused < len(self._prompt) // 2

        tokens = min(_TIMED_TOKENS, self._room_for_reply())
        job = self._engine.complete(self._prompt, tokens, _TIMED_SECONDS, give_up=reads_prompt_again)
        completion = self._wait_for(job, self._expected_reading_seconds())
        self._reused_tokens = completion.reused or 0
        if reads_prompt_again(completion):
            self._stop_server()
            raise _PromptNotReused
        generation = completion.generation
        if not (completion.prompt and generation and generation.seconds > 0):
            raise EngineFailure("crash", "generated nothing")
        return _GenerationTiming(completion.prompt.seconds, generation.tokens / generation.seconds)

    def _reserve_warnings(self, subject: str) -> list[str]:
        """Return a sentence, beginning with `subject`, for each GPU on which less than the reserve was left free."""
        devices = self._setup.engine.devices
        gpus = match_gpus(devices, self._setup.machine.gpus)
        warnings = []
        for device, reserve_mib in zip(devices, self._setup.reserve_mib, strict=True):
            gpu = gpus.get(device.name)
            free_mib = self._watcher.least_free_mib.get(gpu.index) if gpu else None
            if free_mib is not None and free_mib < reserve_mib:
                warnings.append(
                    f"{subject} left {free_mib:,.0f} MiB free on {device.name}; the reserve is {reserve_mib:,}."
                )
        return warnings

    def _wait_for(self, job: Job[T], expected_seconds: float = 0.0) -> T:
        """Run the job to its end under the watcher, and return its result. Its telemetry is not needed here."""
        return finish(self._watcher.watch(job, expected_seconds, _SILENCE_ALLOWED_SECONDS))

    def _room_for_reply(self) -> int:
        return self._setup.workload.ctx - len(self._prompt) - _SPARE_TOKENS

    def _expected_reading_seconds(self) -> float:
        assert self._running
        return self._candidates.reading_seconds(self._running, len(self._prompt))

    def _command(self, config: Config) -> Command:
        return Command(config, tuple(slot_argv(self._setup, config)))

    def _notice(self, text: str) -> Notice:
        return Notice(self._clock.now(), "info", text)

"""The trials of a sweep over thread counts, and what they add up to."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tuner.core.knobs import DEFAULT_UBATCH, Config
from tuner.features.threads.records import ThreadScaling
from tuner.features.threads.scaling import judge
from tuner.llamacpp.placement import place, streaming_device
from tuner.measure.probes import Step
from tuner.measure.watcher import Watched
from tuner.predict.speed_model import PHASES
from tuner.records.trials import HOST, Phase, Trial
from tuner.search.tuning_run import TuningRun

_PROMPT_SECONDS, _GEN_SECONDS = 1.2, 1.2
_LEAST_PROMPT = 32  # from here on, llama.cpp sends a prompt to the GPU
_WARM_UP_TOKENS, _GEN_TOKENS = 8, 128
_DEEP_STEPS = 4


class Sweep:
    def __init__(self, tuning: TuningRun, config: Config, counts: Sequence[int]) -> None:
        self._tuning, self._config, self._counts = tuning, config, counts
        self._state = tuning.state
        self._speeds: dict[Phase, dict[int, list[float]]] = {phase: {} for phase in PHASES}
        self._probe_tokens = 0

    def measure(self, threads: int) -> Watched[Trial]:
        """With one user, -t moves only generation and -tb only the prompt, so one trial times both."""
        config = self._with(threads)
        trial = yield from self._tuning.run("search", config, "", lambda: self._probe(config))
        if trial.outcome == "ok" and trial.pp and trial.tg:
            self._speeds["pp"].setdefault(threads, []).append(trial.pp)
            self._speeds["tg"].setdefault(threads, []).append(trial.tg)
        return trial

    def seconds_for(self, threads: int) -> float:
        """As long as it took before, or else a guess."""
        config, state = self._with(threads), self._state
        if earlier := [trial for trial in state.trials if trial.config == config]:
            return earlier[-1].ended - earlier[-1].started
        reading = state.model.seconds(config, "pp", _WARM_UP_TOKENS + self._probe_tokens, 0)
        return state.load_seconds(config) + reading + _GEN_SECONDS

    def go_deep(self, config: Config, ends_at: float) -> Watched[Trial]:
        """As much of the user's request as the time allows, since both speeds fall as the context fills."""
        return (yield from self._tuning.run("search", config, "", lambda: self._deep(config, ends_at)))

    def so_far(self) -> ThreadScaling | None:
        if not self._speeds["pp"]:
            return None
        setup, ram_bytes = self._state.setup, self._ram_bytes()
        reads_on_gpu = streaming_device(setup.engine.devices, self._config) and self._probe_tokens >= _LEAST_PROMPT
        pp = judge("pp", self._speeds["pp"], setup.machine.cpu, bool(reads_on_gpu) or not ram_bytes, ram_bytes)
        tg = judge("tg", self._speeds["tg"], setup.machine.cpu, not ram_bytes, ram_bytes)
        return ThreadScaling(
            model=setup.model.name,
            engine=setup.engine.describe(),
            cpu=setup.machine.cpu,
            config=replace(self._config, threads=tg.best_threads, batch_threads=pp.best_threads),
            probe_tokens=self._probe_tokens,
            pp=pp,
            tg=tg,
            unmeasured=tuple(sorted(set(self._counts) - self._speeds["pp"].keys())),
            elapsed_s=self._tuning.clock.now(),
        )

    def _with(self, threads: int) -> Config:
        return replace(self._config, threads=threads, batch_threads=threads)

    def _step(self, config: Config, phase: Phase, tokens: int, warm_up: bool = False) -> Step:
        expected = self._state.model.seconds(config, phase, tokens, self._tuning.depth())
        return Step(phase, tokens, expected, _GEN_SECONDS, 0, warm_up)

    def _probe(self, config: Config) -> Iterator[Step]:
        workload = self._state.setup.workload
        yield self._step(config, "pp", _WARM_UP_TOKENS, warm_up=True)
        if not self._probe_tokens:  # the first read may come from disk, so a second one sizes every probe
            most = min(workload.requests[0].prompt, workload.ctx // 2, config.ubatch or DEFAULT_UBATCH)
            tokens = min(most, _LEAST_PROMPT)
            yield self._step(config, "pp", tokens, warm_up=True)
            allowed = max(_PROMPT_SECONDS, 1.5 * self._state.model.seconds(config, "pp", tokens, 0))
            while 2 * tokens <= most and self._state.model.seconds(config, "pp", 2 * tokens, 0) <= allowed:
                tokens *= 2
            self._probe_tokens = tokens
        yield self._step(config, "pp", self._probe_tokens)
        yield self._step(config, "tg", min(_GEN_TOKENS, workload.ctx // 4))

    def _deep(self, config: Config, ends_at: float) -> Iterator[Step]:
        tuning, workload = self._tuning, self._state.setup.workload
        request, gen = workload.requests[0], min(_GEN_TOKENS, workload.ctx // 16)
        wanted = min(request.cached + request.prompt, workload.ctx - 2 * gen - 4)
        yield self._step(config, "pp", _WARM_UP_TOKENS, warm_up=True)
        for steps_left in range(_DEEP_STEPS, 0, -1):
            seconds = (ends_at - tuning.clock.now()) / steps_left - _GEN_SECONDS
            tokens = wanted - tuning.depth()
            while tokens > self._probe_tokens and self._step(config, "pp", tokens).expected_seconds > seconds:
                tokens = tokens * 7 // 8
            if tokens > 1 and seconds > 0:
                yield self._step(config, "pp", tokens)
                yield self._step(config, "tg", gen)

    def _ram_bytes(self) -> float:
        setup = self._state.setup
        model = setup.model
        layers, output = place(model, setup.engine.devices, self._config, setup.fixed.overrides)
        used = model.experts_used / model.expert_count if model.expert_count else 1.0
        return (output == HOST) * model.output.bytes + sum(
            (placed.device == HOST) * placed.layer.rest.bytes
            + (placed.ffn_device == HOST) * placed.layer.ffn.bytes
            + (placed.experts_device == HOST) * placed.layer.experts.bytes * used
            for placed in layers
        )

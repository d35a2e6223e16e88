"""The trials of a sweep over thread counts, and what they add up to."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from tuner.core.knobs import DEFAULT_UBATCH, Config
from tuner.features.threads.records import ThreadScaling
from tuner.features.threads.scaling import judge
from tuner.llamacpp.placement import place, streaming_device
from tuner.measure.probes import Step
from tuner.measure.watcher import Watched
from tuner.records.trials import HOST, Phase, Trial
from tuner.search.tuning_run import TuningRun

_PROMPT_SECONDS = 1.2
_GEN_SECONDS = 1.2
_LEAST_PROMPT = 32  # from this many tokens on, llama.cpp sends a prompt to the GPU
_WARM_UP_TOKENS = 8
_GEN_TOKENS = 128
_REQUEST_STEPS = 4  # in which the user's own request is read


class Sweep:
    """Runs one placement of the model at several thread counts, and keeps the speeds."""

    def __init__(self, tuning: TuningRun, config: Config, counts: Sequence[int]) -> None:
        self._tuning = tuning
        self._state = tuning.state
        self._config = config
        self._counts = counts
        self._speeds: dict[Phase, dict[int, list[float]]] = {"pp": {}, "tg": {}}
        self._prompt_tokens = 0  # of every probe; the first trial settles it

    def measure(self, threads: int) -> Watched[Trial]:
        """Time both phases in one trial. With one user, -t moves only generation and -tb only the prompt."""
        config = self._with_threads(threads)
        trial = yield from self._tuning.run("search", config, "", lambda: self._probe_steps(config))
        if trial.outcome == "ok" and trial.pp and trial.tg:
            self._speeds["pp"].setdefault(threads, []).append(trial.pp)
            self._speeds["tg"].setdefault(threads, []).append(trial.tg)
        return trial

    def seconds_for(self, threads: int) -> float:
        """Return how long a trial with that count took before, or else a prediction."""
        config = self._with_threads(threads)
        earlier = [trial for trial in self._state.trials if trial.config == config]
        if earlier:
            return earlier[-1].ended - earlier[-1].started
        reading = self._prompt_seconds(config, _WARM_UP_TOKENS + self._prompt_tokens)
        return self._state.durations.load_seconds(config) + reading + _GEN_SECONDS

    def measure_request(self, config: Config, ends_at: float) -> Watched[Trial]:
        """Run as much of the user's request as the time allows, since both speeds fall as the context fills."""
        return (yield from self._tuning.run("search", config, "", lambda: self._request_steps(config, ends_at)))

    def findings(self) -> ThreadScaling | None:
        """Return what the trials so far show, or None if none has run well."""
        if not self._speeds["pp"]:
            return None
        setup = self._state.setup
        cpu = setup.machine.cpu
        ram_bytes = self._ram_bytes_per_token()
        is_all_on_gpu = not ram_bytes
        can_stream = streaming_device(setup.engine.devices, self._config) is not None
        reads_on_gpu = is_all_on_gpu or (can_stream and self._prompt_tokens >= _LEAST_PROMPT)
        pp = judge("pp", self._speeds["pp"], cpu, reads_on_gpu, ram_bytes)
        tg = judge("tg", self._speeds["tg"], cpu, is_all_on_gpu, ram_bytes)
        return ThreadScaling(
            model=setup.model.name,
            engine=setup.engine.describe(),
            cpu=cpu,
            config=replace(self._config, threads=tg.best_threads, batch_threads=pp.best_threads),
            probe_tokens=self._prompt_tokens,
            pp=pp,
            tg=tg,
            unmeasured=tuple(sorted(set(self._counts) - self._speeds["pp"].keys())),
            elapsed_s=self._tuning.clock.now(),
        )

    def _with_threads(self, threads: int) -> Config:
        return replace(self._config, threads=threads, batch_threads=threads)

    def _prompt_seconds(self, config: Config, tokens: int) -> float:
        return self._state.model.seconds(config, "pp", tokens, 0)

    def _step(self, config: Config, phase: Phase, tokens: int, warm_up: bool = False) -> Step:
        expected = self._state.model.seconds(config, phase, tokens, self._tuning.depth())
        return Step(phase, tokens, expected, seconds=_GEN_SECONDS, request=0, warm_up=warm_up)

    def _probe_steps(self, config: Config) -> Iterator[Step]:
        workload = self._state.setup.workload
        yield self._step(config, "pp", _WARM_UP_TOKENS, warm_up=True)
        if not self._prompt_tokens:
            # The first read may wait for the disk, so a second one gives the speed by which the probes are sized.
            most = min(workload.requests[0].prompt, workload.ctx // 2, config.ubatch or DEFAULT_UBATCH)
            tokens = min(most, _LEAST_PROMPT)
            yield self._step(config, "pp", tokens, warm_up=True)
            allowed = max(_PROMPT_SECONDS, 1.5 * self._prompt_seconds(config, tokens))
            while 2 * tokens <= most and self._prompt_seconds(config, 2 * tokens) <= allowed:
                tokens *= 2
            self._prompt_tokens = tokens
        yield self._step(config, "pp", self._prompt_tokens)
        yield self._step(config, "tg", min(_GEN_TOKENS, workload.ctx // 4))

    def _request_steps(self, config: Config, ends_at: float) -> Iterator[Step]:
        workload = self._state.setup.workload
        request = workload.requests[0]
        gen_tokens = min(_GEN_TOKENS, workload.ctx // 16)
        wanted_depth = min(request.cached + request.prompt, workload.ctx - 2 * gen_tokens - 4)
        yield self._step(config, "pp", _WARM_UP_TOKENS, warm_up=True)
        for steps_left in range(_REQUEST_STEPS, 0, -1):
            seconds = (ends_at - self._tuning.clock.now()) / steps_left - _GEN_SECONDS
            tokens = wanted_depth - self._tuning.depth()
            while tokens > self._prompt_tokens and self._step(config, "pp", tokens).expected_seconds > seconds:
                tokens = tokens * 7 // 8
            if tokens > 1 and seconds > 0:
                yield self._step(config, "pp", tokens)
                yield self._step(config, "tg", gen_tokens)

    def _ram_bytes_per_token(self) -> float:
        """Return the size of the weights in RAM that generating one token reads."""
        setup = self._state.setup
        model = setup.model
        layers, output_device = place(model, setup.engine.devices, self._config, setup.fixed.overrides)
        experts_share = model.experts_used / model.expert_count if model.expert_count else 1.0
        total = model.output.bytes if output_device == HOST else 0.0
        for placed in layers:
            if placed.device == HOST:
                total += placed.layer.rest.bytes
            if placed.ffn_device == HOST:
                total += placed.layer.ffn.bytes
            if placed.experts_device == HOST:
                total += placed.layer.experts.bytes * experts_share
        return total

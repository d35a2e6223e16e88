"""Where a segment of prompt or generation spends its time, as terms that add up to seconds.

The terms are priced at the round figures in `rates`. Those only start the search: each term has a wide prior, and is
refitted after every trial. What makes a term faster or slower is in `factors`, and a drafter's own work in `drafting`.
"""

import functools
import math
import zlib
from collections.abc import Sequence
from typing import NamedTuple

from tuner.core.knobs import (
    DEFAULT_OFFLOAD_FROM,
    DEFAULT_UBATCH,
    KNOBS,
    LARGEST_NUMBER,
    SPECULATION_KNOBS,
    Config,
    Knob,
    Value,
)
from tuner.core.units import MIB
from tuner.hardware.cpu import Cpu
from tuner.llamacpp.flags import parse
from tuner.llamacpp.placement import place, streaming_device
from tuner.llamacpp.speculation import DRAFT_MODEL, held_types, speculation_of
from tuner.llamacpp.split_modes import usable_devices
from tuner.llamacpp.tries import knob_tried_by
from tuner.models.model import Model
from tuner.predict import rates
from tuner.predict.drafting import Drafters, Rounds
from tuner.predict.factors import FACTORS, Execution, Threads
from tuner.predict.holdings import AttentionCost, Holdings, device_classes
from tuner.predict.memory.formula import bytes_per_token
from tuner.records.engine_info import Device
from tuner.records.setup import Setup
from tuner.records.trials import HOST, Phase

# Each term, with the standard deviation of the log of its coefficient.
TERMS = {
    "gpu_weights": 0.6,  # reading the weights from VRAM
    "gpu_arithmetic": 0.7,
    "gpu_attention": 0.7,
    "gpu_masked": 1.0,  # attention scores that are computed and then masked
    "transfer": 0.8,  # sending weights from RAM to the GPU, for each micro-batch
    "cpu_weights": 0.6,  # reading the weights at the RAM's full bandwidth
    "cpu_per_core": 0.9,  # the further time that it takes with too few cores to saturate the RAM
    "cpu_arithmetic": 0.7,
    "cpu_attention": 0.7,
    "cpu_masked": 1.0,
    "cpu_cache": 0.7,  # reading the KV cache from RAM
    "barriers": 1.3,  # threads waiting for each other
    "handovers": 1.0,  # passing activations between the CPU and a GPU within a layer
    "overhead": 1.0,
    "other_reading": 0.7,
    "other_arithmetic": 0.9,
    "remote_reading": 1.3,
    "remote_arithmetic": 1.8,
    "hops": 1.5,  # passing activations over the network
    "gpu_drafting": 0.6,  # running an MTP head or a draft model
    "cpu_drafting": 0.8,
    "cache_upkeep": 1.0,  # sorting a layer's experts into the cache's hits and misses
    "rebuilding": 0.8,  # making the graph again, when a p-min changes the width of a pass
    "checkpoints": 1.2,  # copying a recurrent model's state to RAM, which costs the same for a prompt of any length
}

_HOP_BYTES_PER_VALUE = 8  # a 4-byte activation goes there and back
_SATURATION_EXPONENT = 1.5  # how quickly more cores approach the RAM's full bandwidth
_WIDE_PASS = 32  # tokens
_MOST_CACHED_TOKENS = 32  # a wider pass does not use the expert cache
_MOST_CACHED_SHARE = 0.95
_CHECKPOINTS_PER_PROMPT = 2
_REPLAYED = 1.7  # a recurrent model checks again when a draft of n-grams or of a draft model is only partly accepted


class Segment(NamedTuple):
    """Some tokens of prompt or generation, under one configuration."""

    config: Config
    phase: Phase
    tokens: int  # per user
    depth: int  # tokens in the cache before the first
    rounds: tuple[Rounds, ...] = ()  # of generation with speculation; otherwise each token takes one pass

    @property
    def middle_depth(self) -> float:
        return self.depth + self.tokens / 2


_KNOBS_IN_TERMS = (
    *("ngl", "ncmoe", "ncffn", "devices", "split"),
    *("ubatch", "batch", "threads", "batch_threads", "cache_type_k", "cache_type_v"),
    *("offload_min_batch", "cache_in_ram", *SPECULATION_KNOBS),
)
_KNOBS_WITH_PHYSICS = {*_KNOBS_IN_TERMS, *(factor.knob for factor in FACTORS.values())}
KNOBS_WITHOUT_PHYSICS = tuple(name for name in KNOBS if name not in _KNOBS_WITH_PHYSICS)
# The values of such a knob have unrelated effects once they are about this far apart.
_UNRELATED_DOUBLINGS = 1.5
_UNRELATED_SHARE_OF_RANGE = 0.3


def _position(knob: Knob, value: Value | None) -> float:
    """Place a value on an axis along which those 1 apart have much the same effect. A knob that is unset is NaN."""
    if value is None:
        return math.nan
    if isinstance(value, str):
        return zlib.crc32(value.encode())  # choices have no order, so each lies far from all the others
    if knob.most < LARGEST_NUMBER:
        return (value - knob.least) / (knob.most - knob.least) / _UNRELATED_SHARE_OF_RANGE
    return math.log2(1 + value - knob.least) / _UNRELATED_DOUBLINGS


class Description(NamedTuple):
    """A segment as the speed model sees it."""

    terms: tuple[float, ...]  # seconds, in the order of TERMS
    factors: tuple[float, ...]  # degrees, in the order of FACTORS
    offloaded: float  # the share of the weights that are in RAM
    pass_tokens: float
    threads: int
    other_knobs: tuple[float, ...]  # the position of each knob that moves this phase and has no physics
    identity: int  # equal for two segments if no knob that can move their speed differs


class _Work(NamedTuple):
    """What one class of device does in a whole segment."""

    weight_bytes: float
    flops: float
    cache_bytes: float
    attention_flops: float
    masked_flops: float

    def plus(self, other: "_Work") -> "_Work":
        return _Work(*(own + added for own, added in zip(self, other, strict=True)))


class Physics:
    """Describes segments for one model, machine and number of users. `overrides` are the user's -ot rules.

    `draft` is the session's draft file, and `held_speculation` the --spec-type that every trial has.
    `tried_names` are the flags and variables that the knob `tried` may hold.
    """

    def __init__(
        self,
        model: Model,
        devices: Sequence[Device],
        cpu: Cpu,
        users: int,
        overrides: tuple[str, ...] = (),
        draft: Model | None = None,
        held_speculation: str = "",
        tried_names: Sequence[str] = (),
    ) -> None:
        self._model = model
        self._drafters = Drafters(model, draft, devices, cpu, users, held_speculation)
        self._held_speculation = held_speculation
        self._tried_names = tried_names
        self._state_bytes = sum(layer.attention.state_bytes for layer in model.layers)  # only if it is recurrent
        self._devices = devices
        self._cpu = cpu
        self._users = users
        self._overrides = overrides
        self._share_of_experts_used = model.experts_used / model.expert_count if model.expert_count else 1.0
        self._class_of = device_classes(devices)
        # A search asks about the same segments after every trial, and many of them share a placement.
        self._cached_holdings = functools.cache(self._holdings)
        self._cached_description = functools.lru_cache(1 << 16)(self._description)

    @classmethod
    def of(cls, setup: Setup) -> "Physics":
        return cls(
            setup.model,
            usable_devices(setup),
            setup.machine.cpu,
            setup.workload.users,
            setup.fixed.overrides,
            setup.draft,
            held_types(setup),
            [name for name in setup.options.tries if not knob_tried_by(name)],
        )

    def describe(self, segment: Segment) -> Description:
        return self._cached_description(segment)

    def _description(self, segment: Segment) -> Description:
        config = segment.config
        holdings = self._cached_holdings(
            config.placement(), config.cache_type_k, config.cache_type_v, bool(config.cache_in_ram)
        )
        runs = self._executions(segment, holdings)
        if segment.phase == "pp":
            terms = self._drafters.prompt_terms(config, segment.tokens, segment.middle_depth)
            terms["checkpoints"] = self._users * _CHECKPOINTS_PER_PROMPT * self._state_bytes / rates.BUS_BANDWIDTH
        else:
            terms = self._drafters.reply_terms(config, segment.tokens, segment.middle_depth, segment.rounds)
            rebuilds = segment.tokens * sum(each.per_token * each.new_widths for each in segment.rounds)
            terms["rebuilding"] = rebuilds * len(self._model.layers) * rates.REBUILD_SECONDS
        for each in runs:
            for name, seconds in self._terms(segment, each, holdings).items():
                terms[name] = terms.get(name, 0.0) + seconds
        run = max(runs, key=lambda each: each.passes)
        pass_tokens = run.tokens / run.passes
        all_weights = sum(held.weight_bytes for held in holdings.values())
        # These four act only through the tokens in a pass and the threads that are used.
        rest = config.with_settings({"ubatch": None, "batch": None, "threads": None, "batch_threads": None})
        return Description(
            terms=tuple(terms.get(name, 0.0) for name in TERMS),
            factors=tuple(float(factor.degree(run)) for factor in FACTORS.values()),
            offloaded=holdings["cpu"].weight_bytes / max(1, all_weights),
            pass_tokens=pass_tokens,
            threads=run.threads.number,
            other_knobs=self._other_knobs(config, segment.phase),
            identity=hash((rest, 0 if segment.rounds else pass_tokens, run.threads.number)),
        )

    def _other_knobs(self, config: Config, phase: Phase) -> tuple[float, ...]:
        """Each name that the user wants tried is a knob of its own here, so that their effects add up."""
        names = [name for name in KNOBS_WITHOUT_PHYSICS if phase in KNOBS[name].moves and name != "tried"]
        # How often a cache of each size is hit is only roughly known, and a cache also changes how prompts are read.
        names.append("moe_cache_mib")
        positions = [_position(KNOBS[name], getattr(config, name)) for name in names]
        tried = config.environment() | {flag: " ".join(values) for flag, *values in parse(config.added_flags())}
        return *positions, *(_position(KNOBS["tried"], tried.get(name)) for name in self._tried_names)

    def _holdings(
        self, placement: Config, key_type: str | None, value_type: str | None, is_cache_in_ram: bool
    ) -> dict[str, Holdings]:
        """Return what each class of device holds, with a KV cache of those types."""
        holdings: dict[str, Holdings] = {name: Holdings() for name in ("gpu", *self._class_of.values())}
        on = {device: holdings[name] for device, name in self._class_of.items()}
        cache_types = Config(cache_type_k=key_type, cache_type_v=value_type)
        layers, output_device = place(self._model, self._devices, placement, self._overrides)
        for layer, device, experts_device, ffn_device in layers:
            for weights, home in ((layer.rest, device), (layer.ffn, ffn_device)):
                on[home].dense_bytes += weights.bytes
                on[home].flops += 2 * weights.parameters  # a multiplication and an addition
            on[experts_device].expert_bytes += layer.experts.bytes
            if experts_device == HOST != device:
                on[HOST].cacheable_bytes += layer.experts.bytes
            on[experts_device].flops += 2 * layer.experts.parameters * self._share_of_experts_used

            cache_device = HOST if is_cache_in_ram else device
            attention = on[cache_device].attention_by_window.setdefault(layer.attention.window, AttentionCost())
            attention.cache_bytes += bytes_per_token(layer.attention, cache_types)
            attention.flops += layer.attention.flops

            on[device].devices.add(device)
            if device != HOST:
                on[device].layers += 1
            if HOST in (cache_device, experts_device, ffn_device):
                on[HOST].layers += 1
        on[output_device].dense_bytes += self._model.output.bytes
        return holdings

    def _executions(self, segment: Segment, holdings: dict[str, Holdings]) -> list[Execution]:
        """Return each kind of pass that the segment has."""
        tokens = segment.tokens * self._users
        if segment.phase == "pp":
            passes = math.ceil(tokens / (segment.config.ubatch or DEFAULT_UBATCH))
            return [self._execution(segment, tokens, passes, holdings)]
        if not segment.rounds:
            return [self._execution(segment, tokens, segment.tokens, holdings)]
        drafter = speculation_of(segment.config, self._held_speculation).drafter
        is_replayed = self._state_bytes > 0 and drafter in ("", DRAFT_MODEL)
        runs = []
        for rounds in segment.rounds:
            checks = segment.tokens * rounds.per_token * (_REPLAYED if is_replayed and rounds.drafted else 1)
            runs.append(self._execution(segment, checks * self._users * (1 + rounds.drafted), checks, holdings))
        return runs

    def _execution(self, segment: Segment, tokens: float, passes: float, holdings: dict[str, Holdings]) -> Execution:
        config = segment.config
        # llama.cpp uses -t for a pass of one token, and -tb for any wider pass.
        threads = config.threads or self._cpu.fast_cores
        if tokens > passes and config.batch_threads:
            threads = config.batch_threads

        streamed_to = None
        gpu = streaming_device(self._devices, config)
        if gpu and tokens / passes >= (config.offload_min_batch or DEFAULT_OFFLOAD_FROM):
            streamed_to = self._class_of[gpu.name]

        cached_share = 0.0
        cacheable_bytes = holdings["cpu"].cacheable_bytes
        if config.moe_cache_mib and cacheable_bytes and not streamed_to and tokens / passes <= _MOST_CACHED_TOKENS:
            cached_share = min(_MOST_CACHED_SHARE, config.moe_cache_mib * MIB / cacheable_bytes)

        # llama.cpp overlaps the passes of a prompt only if every weight is on a GPU.
        device_count = sum(len(held.devices) for held in holdings.values())
        is_pipelined = holdings["cpu"].layers == 0 and device_count > 1
        return Execution(
            config,
            segment.phase,
            tokens,
            passes,
            Threads.on(self._cpu, threads),
            streamed_to,
            is_pipelined,
            cached_share,
            drafted=tokens / passes / self._users - 1 if segment.rounds else 0.0,
            is_on_metal=gpu is not None and gpu.description.startswith("Apple"),
        )

    def _share_of_experts_read(self, run: Execution) -> float:
        """A pass reads each expert that any of its tokens is routed to."""
        return 1 - math.pow(1 - self._share_of_experts_used, run.tokens / run.passes)

    def _work(self, segment: Segment, run: Execution, held: Holdings) -> _Work:
        pass_tokens = run.tokens / run.passes
        # Users who generate each read a cache of their own. The tokens of a prompt's pass share one reading.
        cache_readings = run.passes * self._users if run.phase == "tg" else run.passes
        attention = held.attention(segment.middle_depth)
        # Within a pass, tokens are also compared with those that follow them, and the result is masked.
        masked = held.attention(min(pass_tokens, segment.tokens) / 2)
        return _Work(
            weight_bytes=run.passes * (held.dense_bytes + held.expert_bytes * self._share_of_experts_read(run)),
            flops=run.tokens * held.flops,
            cache_bytes=cache_readings * attention.cache_bytes,
            attention_flops=run.tokens * attention.flops,
            masked_flops=run.tokens * masked.flops,
        )

    def _terms(self, segment: Segment, run: Execution, holdings: dict[str, Holdings]) -> dict[str, float]:
        """Return the seconds of each term that applies."""
        work = {name: self._work(segment, run, held) for name, held in holdings.items()}
        in_ram = work["cpu"]
        if run.streamed_to:
            terms = {"transfer": (in_ram.weight_bytes + in_ram.cache_bytes) / rates.BUS_BANDWIDTH}
            work[run.streamed_to] = work[run.streamed_to].plus(in_ram)
        elif run.cached_share:
            cacheable = run.passes * holdings["cpu"].cacheable_bytes * self._share_of_experts_read(run)
            missed = cacheable * (1 - run.cached_share)
            computed = missed * (run.config.moe_cache_cpu_share or 0)
            kept = 1 - (cacheable - computed) / in_ram.weight_bytes
            terms = _cpu_terms(in_ram._replace(weight_bytes=kept * in_ram.weight_bytes, flops=kept * in_ram.flops), run)
            terms["transfer"] = (missed - computed) / rates.BUS_BANDWIDTH
            terms["cache_upkeep"] = run.passes * holdings["cpu"].layers * rates.UPKEEP_SECONDS
            work["gpu"] = work["gpu"].plus(_Work(cacheable - computed, (1 - kept) * in_ram.flops, 0, 0, 0))
        else:
            terms = _cpu_terms(in_ram, run)
        has_local_gpu = streaming_device(self._devices, run.config) is not None
        terms |= _gpu_terms(work["gpu"], run, is_wide_pass=has_local_gpu and run.tokens / run.passes >= _WIDE_PASS)
        for name in ("other", "remote"):
            if name in work:
                terms |= _further_device_terms(name, work[name])
        return terms | self._overhead_terms(run, holdings)

    def _overhead_terms(self, run: Execution, holdings: dict[str, Holdings]) -> dict[str, float]:
        layers = len(self._model.layers)
        cpu_stages = holdings["cpu"].layers + 1  # the CPU always looks up the tokens' embeddings
        shared_layers = max(0, sum(held.layers for held in holdings.values()) - layers)
        if run.cached_share and not run.config.moe_cache_cpu_share:
            # Every miss is uploaded, so the CPU has no part in the layers whose experts are cached.
            cpu_stages -= shared_layers
            shared_layers = 0
        terms = {
            "barriers": run.passes * cpu_stages * run.threads.number * rates.BARRIER_SECONDS,
            "handovers": run.passes * shared_layers * rates.HANDOVER_SECONDS,
            "overhead": run.passes * layers * rates.LAYER_SECONDS + run.tokens * rates.TOKEN_SECONDS,
        }
        if "remote" in holdings:
            sent_bytes = run.tokens * _HOP_BYTES_PER_VALUE * self._model.embedding
            seconds_per_device = run.passes * rates.HOP_SECONDS + sent_bytes / rates.NETWORK_BANDWIDTH
            terms["hops"] = len(holdings["remote"].devices) * seconds_per_device
        return terms


def _cpu_terms(work: _Work, run: Execution) -> dict[str, float]:
    cores = run.threads.fast_core_equivalents
    return {
        "cpu_weights": work.weight_bytes / rates.RAM_BANDWIDTH,
        "cpu_per_core": work.weight_bytes / (rates.CORE_BANDWIDTH * cores**_SATURATION_EXPONENT),
        "cpu_arithmetic": work.flops / (cores * rates.CORE_FLOPS[run.phase]),
        "cpu_cache": work.cache_bytes / rates.RAM_BANDWIDTH,
        "cpu_attention": work.attention_flops / (cores * rates.CORE_ATTENTION_FLOPS),
        "cpu_masked": rates.MASKED_COST * work.masked_flops / (cores * rates.CORE_ATTENTION_FLOPS),
    }


def _gpu_terms(work: _Work, run: Execution, is_wide_pass: bool) -> dict[str, float]:
    terms = {
        "gpu_weights": work.weight_bytes / rates.VRAM_BANDWIDTH,
        "gpu_arithmetic": work.flops / rates.GPU_FLOPS,
        "gpu_attention": work.attention_flops / rates.GPU_FLOPS,
    }
    if is_wide_pass:
        terms["gpu_masked"] = rates.MASKED_COST * work.masked_flops / rates.GPU_FLOPS
    # In a wide pass of a prompt, reading the cache is hidden behind the arithmetic.
    if run.phase == "tg" or not is_wide_pass:
        terms["gpu_attention"] += work.cache_bytes / rates.VRAM_BANDWIDTH
    return terms


def _further_device_terms(device_class: str, work: _Work) -> dict[str, float]:
    """Little is known of other GPUs and of remote devices, so each class gets only two terms."""
    flops = work.flops + work.attention_flops + rates.MASKED_COST * work.masked_flops
    return {
        f"{device_class}_reading": (work.weight_bytes + work.cache_bytes) / rates.BANDWIDTH_OF[device_class],
        f"{device_class}_arithmetic": flops / rates.FLOPS_OF[device_class],
    }

"""Where a stretch of prompt or generation spends its time, as terms that add up to seconds.

The rates are round figures for a mid-range PC. They only start the search: each term has a wide prior and is
refitted after every trial.
"""

import functools
import math
import operator
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import NamedTuple

from tuner.core.knobs import DEFAULT_UBATCH, Config
from tuner.hardware.cpu import Cpu
from tuner.llamacpp.placement import is_remote, place, streaming_device
from tuner.models.model import Model
from tuner.predict.memory.formula import bytes_per_token
from tuner.predict.memory.splitting import kind_of
from tuner.records.engine_info import Device
from tuner.records.trials import HOST, Phase

# Term -> standard deviation of its log coefficient.
TERMS = {
    "gpu_weights": 0.6, "gpu_arithmetic": 0.7, "gpu_attention": 0.7, "gpu_masked": 1.0, "transfer": 0.8,
    "cpu_weights": 0.6, "cpu_per_core": 0.9, "cpu_arithmetic": 0.7, "cpu_attention": 0.7, "cpu_masked": 1.0,
    "cpu_cache": 0.7, "barriers": 1.3, "handovers": 1.0, "overhead": 1.0,
    "other_reading": 0.7, "other_arithmetic": 0.9, "remote_reading": 1.3, "remote_arithmetic": 1.8, "hops": 1.5,
}  # fmt: skip
CPU_TERMS = ("cpu_weights", "cpu_per_core", "cpu_arithmetic", "cpu_attention", "cpu_masked", "cpu_cache", "barriers")
_GPU_TERMS = ("gpu_weights", "gpu_arithmetic", "gpu_attention", "gpu_masked", "other_reading", "other_arithmetic")
# Bytes and operations per second, of GPUs unlike the largest and of remote devices.
_OTHER_RATES = {"other": (250e9, 20e12), "remote": (100e9, 3e12)}
_ATTENTION = ("gpu_attention", "gpu_masked", "cpu_attention", "cpu_masked", "cpu_cache")
_OFFLOAD_FROM = 32  # tokens in a pass from which llama.cpp sends RAM's weights to the GPU


@dataclass(frozen=True)
class Factor:
    """Multiplies some terms, to the degree that it holds. The means are logs."""

    terms: tuple[str, ...]
    pp_mean: float
    tg_mean: float
    sd: float


FACTORS = {
    "this_gpu": Factor(_GPU_TERMS, 0, 0, 0.7),
    "this_cpu": Factor(CPU_TERMS, 0, 0, 0.6),
    "slow_cores": Factor(CPU_TERMS, 0.05, 0.12, 0.12),
    "second_threads": Factor(CPU_TERMS, 0, 0.15, 0.15),
    "no_thread_spare": Factor(CPU_TERMS, 0.02, 0.04, 0.05),
    "no_flash_attention": Factor(_ATTENTION, 0.6, 0.2, 0.4),
    "quantised_cache": Factor(_ATTENTION, 0.1, 0.3, 0.3),
    "pinned_weights": Factor(("transfer",), -0.3, -0.3, 0.25),
    "other_bus": Factor(("transfer",), 0.4, 0.4, 0.7),
    "pipelined": Factor(_GPU_TERMS, -0.15, 0.03, 0.15),
}


@dataclass(frozen=True)
class Segment:
    config: Config
    phase: Phase
    tokens: int  # per user
    depth: int


@dataclass
class _Side:
    """What one kind of device holds."""

    dense_bytes: float = 0
    expert_bytes: float = 0
    flops: float = 0  # per token
    layers: int = 0  # with any work here
    devices: set[str] = field(default_factory=set)
    windows: dict[int, list[float]] = field(default_factory=dict)  # window -> cache bytes and flops, per token seen

    def attention(self, depth: float) -> tuple[float, float]:
        seen = [(min(depth, window or depth), sizes) for window, sizes in self.windows.items()]
        return sum(tokens * sizes[0] for tokens, sizes in seen), sum(tokens * sizes[1] for tokens, sizes in seen)


class _Work(NamedTuple):
    """Of one side in a whole stretch."""

    weights: float  # bytes read
    flops: float
    cache: float  # bytes read
    looks: float  # flops of attention
    masked: float


@dataclass(frozen=True)
class Description:
    terms: tuple[float, ...]  # in the order of TERMS
    factors: tuple[float, ...]  # in the order of FACTORS
    offloaded: float  # share of the weights in RAM
    pass_tokens: float
    threads: int
    identity: int  # equal where no knob that can move this stretch differs


class Physics:
    def __init__(
        self, model: Model, devices: Sequence[Device], cpu: Cpu, users: int, overrides: tuple[str, ...] = ()
    ) -> None:
        self._model, self._devices, self._cpu, self._users, self._overrides = model, devices, cpu, users, overrides
        self._used = model.experts_used / model.expert_count if model.expert_count else 1.0
        largest = max(devices, key=lambda device: (not is_remote(device), device.total_mib), default=None)
        self._side_of = {HOST: "cpu"} | {
            device.name: "remote"
            if is_remote(device)
            else "gpu"
            if largest and kind_of(device) == kind_of(largest)
            else "other"
            for device in devices
        }
        self._sides = functools.cache(self._split)
        self.describe = functools.cache(self._describe)

    def _split(self, placement: Config) -> dict[str, _Side]:
        sides = {name: _Side() for name in ("gpu", "cpu", *self._side_of.values())}

        def side(device: str) -> _Side:
            return sides[self._side_of[device]]

        layers, output = place(self._model, self._devices, placement, self._overrides)
        for placed in layers:
            layer = placed.layer
            for weights, device in ((layer.rest, placed.device), (layer.ffn, placed.ffn_device)):
                side(device).dense_bytes += weights.bytes
                side(device).flops += 2 * weights.parameters
            side(placed.experts_device).expert_bytes += layer.experts.bytes
            side(placed.experts_device).flops += 2 * layer.experts.parameters * self._used
            sizes = side(placed.device).windows.setdefault(layer.attention.window, [0, 0])
            sizes[0] += bytes_per_token(layer.attention, placement)
            sizes[1] += layer.attention.flops
            side(placed.device).devices.add(placed.device)
            side(placed.device).layers += placed.device != HOST
            side(HOST).layers += HOST in (placed.device, placed.experts_device, placed.ffn_device)
        side(output).dense_bytes += self._model.output.bytes
        return sides

    def _describe(self, segment: Segment) -> Description:
        config, cpu_shape = segment.config, self._cpu
        placement = replace(config, ubatch=None, batch=None, threads=None, batch_threads=None)
        sides = self._sides(placement)
        cpu, streaming = sides["cpu"], streaming_device(self._devices, config)
        tokens, generating = segment.tokens * self._users, segment.phase == "tg"
        passes = segment.tokens if generating else math.ceil(tokens / (config.ubatch or DEFAULT_UBATCH))
        width = tokens / passes
        threads = (config.threads if width == 1 else config.batch_threads) or config.threads or cpu_shape.fast_cores
        slow = min(max(0, threads - cpu_shape.fast_cores), cpu_shape.slow_cores)
        second = max(0, threads - cpu_shape.cores)
        cores = (
            min(threads, cpu_shape.fast_cores) + 0.5 * slow + 0.15 * min(second, cpu_shape.threads - cpu_shape.cores)
        )

        touched, depth = 1 - (1 - self._used) ** width, segment.depth + segment.tokens / 2
        readers = tokens if generating else passes
        work = {
            name: _Work(
                passes * (side.dense_bytes + side.expert_bytes * touched),
                tokens * side.flops,
                readers * (attention := side.attention(depth))[0],
                tokens * attention[1],
                # Within a pass, tokens are also compared with those that follow them, and the result is masked.
                tokens * side.attention(min(width, segment.tokens) / 2)[1],
            )
            for name, side in sides.items()
        }
        terms, own = dict.fromkeys(TERMS, 0.0), work.pop("cpu")
        streamed_to = self._side_of[streaming.name] if streaming and width >= _OFFLOAD_FROM else None
        if streamed_to:
            terms["transfer"] = (own.weights + own.cache) / 10e9
            work[streamed_to] = _Work(*map(operator.add, work[streamed_to], own))
        else:
            terms["cpu_weights"] = own.weights / 50e9
            terms["cpu_per_core"] = own.weights / (20e9 * cores**1.5)  # until the cores saturate the memory
            terms["cpu_arithmetic"] = own.flops / (cores * (300e9 if generating else 80e9))
            terms["cpu_cache"] = own.cache / 50e9
            terms["cpu_attention"] = own.looks / (cores * 60e9)
            terms["cpu_masked"] = own.masked / (cores * 120e9)
        gpu = work.pop("gpu")
        terms["gpu_weights"] = gpu.weights / 300e9
        terms["gpu_arithmetic"] = gpu.flops / 30e12
        terms["gpu_attention"] = gpu.looks / 30e12 + (0 if streamed_to and not generating else gpu.cache / 300e9)
        terms["gpu_masked"] = gpu.masked / 60e12 if streamed_to else 0
        for name, other in work.items():
            reading, arithmetic = _OTHER_RATES[name]
            terms[f"{name}_reading"] = (other.weights + other.cache) / reading
            terms[f"{name}_arithmetic"] = (other.flops + other.looks + other.masked / 2) / arithmetic
        if remote := sides.get("remote"):
            terms["hops"] = len(remote.devices) * (passes * 1e-3 + tokens * 8 * self._model.embedding / 100e6)
        terms["barriers"] = passes * (cpu.layers + 1) * threads * 2e-6
        layers = len(self._model.layers)
        terms["handovers"] = passes * max(0, sum(side.layers for side in sides.values()) - layers) * 50e-6
        terms["overhead"] = passes * layers * 30e-6 + tokens * 5e-6

        factors = {
            "this_gpu": 1.0,
            "this_cpu": 1.0,
            "slow_cores": float(slow > 0),
            "second_threads": second / max(1, cpu_shape.threads - cpu_shape.cores),
            "no_thread_spare": float(threads >= cpu_shape.threads > 4),
            "no_flash_attention": float(config.flash_attn == "off"),
            "quantised_cache": float((config.cache_type_k or "f16") not in ("f16", "bf16", "f32")),
            "pinned_weights": float(config.load_mode == "none"),
            "other_bus": float(streamed_to == "other"),
            # llama.cpp overlaps the passes of a prompt only if every weight is on a GPU.
            "pipelined": float(not cpu.layers and sum(len(side.devices) for side in sides.values()) > 1),
        }
        held = sum(side.dense_bytes + side.expert_bytes for side in sides.values())
        ordered = tuple(factors[name] for name in FACTORS)
        offloaded, identity = (cpu.dense_bytes + cpu.expert_bytes) / max(1, held), hash((placement, width, threads))
        return Description(tuple(terms.values()), ordered, offloaded, width, threads, identity)

"""Where a stretch of prompt or generation spends its time, as terms that add up to seconds.

The rates are round figures for a mid-range PC. They only start the search: each term has a wide prior and is
refitted after every trial.
"""

import functools
import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace

from tuner.commands.knobs import DEFAULT_UBATCH, Config
from tuner.engines.info import Device
from tuner.hardware.cpu import Cpu
from tuner.memory.formula import bytes_per_token
from tuner.memory.placement import place
from tuner.models.model import Model
from tuner.records import HOST, Phase

# Term -> standard deviation of its log coefficient.
TERMS = {
    "gpu_weights": 0.6, "gpu_arithmetic": 0.7, "gpu_attention": 0.7, "gpu_masked": 1.0, "transfer": 0.8,
    "cpu_weights": 0.6, "cpu_per_core": 0.9, "cpu_arithmetic": 0.7, "cpu_attention": 0.7, "cpu_masked": 1.0,
    "cpu_cache": 0.7, "barriers": 1.3, "handovers": 1.0, "overhead": 1.0,
}  # fmt: skip
CPU_TERMS = ("cpu_weights", "cpu_per_core", "cpu_arithmetic", "cpu_attention", "cpu_masked", "cpu_cache", "barriers")
_GPU_TERMS = ("gpu_weights", "gpu_arithmetic", "gpu_attention", "gpu_masked")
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
}


@dataclass(frozen=True)
class Stretch:
    config: Config
    phase: Phase
    tokens: int  # per user
    depth: int


@dataclass
class _Side:
    """What the GPUs, or the CPU, hold."""

    dense_bytes: float = 0
    expert_bytes: float = 0
    flops: float = 0  # per token
    layers: int = 0  # with any work here
    windows: dict[int, list[float]] = field(default_factory=dict)  # window -> cache bytes and flops, per token seen

    def attention(self, depth: float) -> tuple[float, float]:
        seen = [(min(depth, window or depth), sizes) for window, sizes in self.windows.items()]
        return sum(tokens * sizes[0] for tokens, sizes in seen), sum(tokens * sizes[1] for tokens, sizes in seen)


@dataclass(frozen=True)
class Description:
    terms: tuple[float, ...]  # in the order of TERMS
    factors: tuple[float, ...]  # in the order of FACTORS
    offloaded: float  # share of the weights in RAM
    pass_tokens: float
    threads: int
    identity: int  # equal where no knob that can move this stretch differs


class Physics:
    def __init__(self, model: Model, devices: Sequence[Device], cpu: Cpu, users: int) -> None:
        self._model, self._devices, self._cpu, self._users = model, devices, cpu, users
        self._used = model.experts_used / model.expert_count if model.expert_count else 1.0
        self._sides = functools.cache(self._split)
        self.describe = functools.cache(self._describe)

    def _split(self, placement: Config) -> tuple[_Side, _Side]:
        gpu, cpu = _Side(), _Side()

        def side(device: str) -> _Side:
            return cpu if device == HOST else gpu

        layers, output = place(self._model, self._devices, placement)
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
            gpu.layers += placed.device != HOST
            cpu.layers += HOST in (placed.device, placed.experts_device, placed.ffn_device)
        side(output).dense_bytes += self._model.output.bytes
        return gpu, cpu

    def _describe(self, stretch: Stretch) -> Description:
        config, cpu_shape = stretch.config, self._cpu
        placement = replace(config, ubatch=None, batch=None, threads=None, batch_threads=None)
        gpu, cpu = self._sides(placement)
        tokens, generating = stretch.tokens * self._users, stretch.phase == "tg"
        passes = stretch.tokens if generating else math.ceil(tokens / (config.ubatch or DEFAULT_UBATCH))
        width = tokens / passes
        threads = (config.threads if width == 1 else config.batch_threads) or config.threads or cpu_shape.fast_cores
        slow = min(max(0, threads - cpu_shape.fast_cores), cpu_shape.slow_cores)
        second = max(0, threads - cpu_shape.cores)
        cores = (
            min(threads, cpu_shape.fast_cores) + 0.5 * slow + 0.15 * min(second, cpu_shape.threads - cpu_shape.cores)
        )

        touched = 1 - (1 - self._used) ** width
        gpu_bytes, cpu_bytes = (side.dense_bytes + side.expert_bytes * touched for side in (gpu, cpu))
        depth = stretch.depth + stretch.tokens / 2
        (gpu_cache, gpu_looks), (cpu_cache, cpu_looks) = gpu.attention(depth), cpu.attention(depth)
        # Within a pass, tokens are also compared with those that follow them, and the result is masked.
        gpu_masked, cpu_masked = (side.attention(min(width, stretch.tokens) / 2)[1] for side in (gpu, cpu))
        readers = tokens if generating else passes
        terms = dict.fromkeys(TERMS, 0.0)
        if self._devices and width >= _OFFLOAD_FROM:
            terms["transfer"] = (passes * cpu_bytes + readers * cpu_cache) / 10e9
            terms["gpu_weights"] = passes * (gpu_bytes + cpu_bytes) / 300e9
            terms["gpu_arithmetic"] = tokens * (gpu.flops + cpu.flops) / 30e12
            terms["gpu_attention"] = tokens * (gpu_looks + cpu_looks) / 30e12
            terms["gpu_masked"] = tokens * (gpu_masked + cpu_masked) / 60e12
        else:
            terms["gpu_weights"] = passes * gpu_bytes / 300e9
            terms["gpu_arithmetic"] = tokens * gpu.flops / 30e12
            terms["gpu_attention"] = readers * gpu_cache / 300e9 + tokens * gpu_looks / 30e12
            terms["cpu_weights"] = passes * cpu_bytes / 50e9
            terms["cpu_per_core"] = passes * cpu_bytes / (20e9 * cores**1.5)  # until the cores saturate the memory
            terms["cpu_arithmetic"] = tokens * cpu.flops / (cores * (300e9 if generating else 80e9))
            terms["cpu_cache"] = readers * cpu_cache / 50e9
            terms["cpu_attention"] = tokens * cpu_looks / (cores * 60e9)
            terms["cpu_masked"] = tokens * cpu_masked / (cores * 120e9)
        terms["barriers"] = passes * (cpu.layers + 1) * threads * 2e-6
        layers = len(self._model.layers)
        terms["handovers"] = passes * max(0, gpu.layers + cpu.layers - layers) * 50e-6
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
        }
        in_ram, on_gpu = (side.dense_bytes + side.expert_bytes for side in (cpu, gpu))
        ordered = tuple(factors[name] for name in FACTORS)
        offloaded, identity = in_ram / max(1, in_ram + on_gpu), hash((placement, width, threads))
        return Description(tuple(terms.values()), ordered, offloaded, width, threads, identity)

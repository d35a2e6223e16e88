"""What makes some of the physics' terms faster or slower, each with the prior of its effect.

A knob that has such an effect needs one entry in FACTORS. A knob with no entry is still searched: the speed model then
learns its effect from the trials alone.
"""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from tuner.core.knobs import (
    Config,
)
from tuner.hardware.cpu import Cpu
from tuner.predict.holdings import DeviceClass
from tuner.predict.memory.formula import is_quantised
from tuner.records.trials import Phase

CPU_TERMS = ("cpu_weights", "cpu_per_core", "cpu_arithmetic", "cpu_attention", "cpu_masked", "cpu_cache", "barriers")
_GPU_TERMS = (
    "gpu_weights",
    "gpu_arithmetic",
    "gpu_attention",
    "gpu_masked",
    "other_reading",
    "other_arithmetic",
    "gpu_drafting",
)
_GPU_ARITHMETIC = ("gpu_arithmetic", "other_arithmetic")
_MISSED_EXPERTS = ("cpu_weights", "cpu_per_core", "cpu_arithmetic", "transfer")
_ATTENTION_TERMS = ("gpu_attention", "gpu_masked", "cpu_attention", "cpu_masked", "cpu_cache")

_SLOW_CORE_WORTH = 0.5  # in fast cores
_SECOND_THREAD_WORTH = 0.15
_MOST_CROWDING = 8  # the cost of surplus threads grows as a power of their share, which must not run away
_FEW_THREADS = 4  # on a CPU this small, sparing a thread for the system costs more than it gains
_FEW_TOKENS = 8
_SHARE_OF_FAVOURITES = 0.2  # of the experts; a cache of this size misses half as often as by chance


class Threads(NamedTuple):
    """How a number of threads falls on the CPU's cores."""

    number: int
    fast_core_equivalents: float
    uses_slow_cores: bool
    share_of_second_threads: float  # of those that hyper-threading offers
    leaves_none_spare: bool

    @classmethod
    def on(cls, cpu: Cpu, count: int) -> "Threads":
        on_fast_cores = min(count, cpu.fast_cores)
        on_slow_cores = min(count - on_fast_cores, cpu.slow_cores)
        beyond_cores = max(0, count - cpu.cores)
        second_threads = cpu.threads - cpu.cores
        worth = on_fast_cores + _SLOW_CORE_WORTH * on_slow_cores
        worth += _SECOND_THREAD_WORTH * min(beyond_cores, second_threads)
        return cls(
            count,
            fast_core_equivalents=worth,
            uses_slow_cores=on_slow_cores > 0,
            share_of_second_threads=min(beyond_cores / max(1, second_threads), _MOST_CROWDING),
            leaves_none_spare=count >= cpu.threads > _FEW_THREADS,
        )


class Execution(NamedTuple):
    """How llama.cpp runs a segment."""

    config: Config
    phase: Phase
    tokens: float  # of all users
    passes: float  # through the model
    threads: Threads
    streamed_to: DeviceClass | None  # the GPU that does the work on the weights in RAM, unless the CPU does
    is_pipelined: bool  # several GPUs overlap the passes of a prompt
    cached_share: float  # of the experts in RAM, the share that the expert cache holds for these passes
    drafted: float  # the drafted tokens that each pass checks, for one user
    is_on_metal: bool


@dataclass(frozen=True)
class Factor:
    """Multiplies some terms by exp(degree * coefficient). The coefficient has a normal prior, and is fitted."""

    terms: tuple[str, ...]
    degree: Callable[[Execution], float]  # usually 1 where the factor applies, and 0 elsewhere
    sd: float
    pp_mean: float = 0.0
    tg_mean: float = 0.0
    knob: str = ""  # the knob whose effect this is, if any


def _use_of_narrow_kernels(run: Execution) -> float:
    """Past a few tokens the GPU changes to its kernels for prompts, on which a further token costs little."""
    return min(1, run.drafted) * min(1, _FEW_TOKENS * run.passes / run.tokens)


FACTORS = {
    "this_gpu": Factor(_GPU_TERMS, lambda run: 1, sd=0.7),
    "this_cpu": Factor(CPU_TERMS, lambda run: 1, sd=0.6),
    "slow_cores": Factor(CPU_TERMS, lambda run: run.threads.uses_slow_cores, sd=0.12, pp_mean=0.05, tg_mean=0.12),
    "second_threads": Factor(CPU_TERMS, lambda run: run.threads.share_of_second_threads, sd=0.15, tg_mean=0.15),
    "no_thread_spare": Factor(
        CPU_TERMS, lambda run: run.threads.leaves_none_spare, sd=0.05, pp_mean=0.02, tg_mean=0.04
    ),
    "no_flash_attention": Factor(
        _ATTENTION_TERMS,
        lambda run: run.config.flash_attn == "off",
        sd=0.4,
        pp_mean=0.6,
        tg_mean=0.2,
        knob="flash_attn",
    ),
    "quantised_cache": Factor(
        _ATTENTION_TERMS,
        lambda run: is_quantised(run.config.cache_type_k),
        sd=0.3,
        pp_mean=0.1,
        tg_mean=0.3,
        knob="cache_type_k",
    ),
    "pinned_weights": Factor(
        ("transfer",), lambda run: run.config.load_mode == "none", sd=0.25, pp_mean=-0.3, tg_mean=-0.3, knob="load_mode"
    ),
    "pinned_threads": Factor(
        CPU_TERMS, lambda run: run.config.numa is not None, sd=0.3, pp_mean=-0.05, tg_mean=-0.15, knob="numa"
    ),
    "other_bus": Factor(("transfer",), lambda run: run.streamed_to == "other", sd=0.7, pp_mean=0.4, tg_mean=0.4),
    "pipelined": Factor(_GPU_TERMS, lambda run: run.is_pipelined, sd=0.15, pp_mean=-0.15, tg_mean=0.03),
    "tensor_split": Factor(
        _GPU_TERMS, lambda run: bool(run.config.split_mode), sd=0.35, pp_mean=0.1, tg_mean=-0.3, knob="split_mode"
    ),
    # Each GPU gets a graph of its own, cut at every exchange between them.
    "rebuilding_for_each_gpu": Factor(("rebuilding",), lambda run: bool(run.config.split_mode), sd=0.6, tg_mean=1.2),
    # GPUs have special kernels for a few tokens, and these slow down with each further one.
    "checking_drafts": Factor(_GPU_ARITHMETIC, _use_of_narrow_kernels, sd=0.6, tg_mean=0.7),
    "checking_on_metal": Factor(
        _GPU_ARITHMETIC, lambda run: run.is_on_metal * _use_of_narrow_kernels(run), sd=0.6, tg_mean=2.2
    ),
    # A text keeps returning to the same experts, so the cache misses less often than its size alone would have it.
    # The first GiB hold those favourites, and each further one gains less.
    "favourite_experts": Factor(
        _MISSED_EXPERTS,
        lambda run: -math.log1p(run.cached_share / _SHARE_OF_FAVOURITES),
        sd=0.5,
        pp_mean=1.0,
        tg_mean=1.0,
        knob="moe_cache_mib",
    ),
    # The tokens of a draft follow one another, so they may want the same experts, and then miss far fewer together.
    "drafts_beside_a_cache": Factor(_MISSED_EXPERTS, lambda run: bool(run.cached_share and run.drafted), sd=1.0),
    # Experts that are cached need no upload for a prompt, but they break the rest into many small copies.
    "uploads_beside_a_cache": Factor(
        ("transfer",), lambda run: bool(run.config.moe_cache_mib and run.streamed_to), sd=0.25
    ),
    # A miss that the CPU computes is not uploaded, so the cache follows the text more slowly.
    "stale_cache": Factor(
        _MISSED_EXPERTS,
        lambda run: run.cached_share * (run.config.moe_cache_cpu_share or 0),
        sd=0.5,
        pp_mean=0.9,
        tg_mean=0.9,
    ),
}

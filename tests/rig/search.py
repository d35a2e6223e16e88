"""The reference optimum that a tuner's answer is compared with."""

import math
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.rig.machines import Machine
from tests.rig.scoring import Score, score

UBATCH_SIZES = (128, 256, 512, 1024, 2048, 4096, 8192)
SERVERS_AT_ONCE = 2


def best(machine: Machine, model: str | Path, layers: int, moe: bool, ctx: int, prompt: int, gen: int) -> Score:
    """The best of ngl or ncmoe × ubatch × threads × batch threads, for one GPU or none."""
    cores = machine["cpu_fast_cores"]
    nearly_full_context = ctx - 16

    def attempt(cpu_layers: int, ubatch: int, threads: int = cores, batch_threads: int = cores, fill: int = 0) -> Score:
        placement = f"-ngl {layers + 1} -ncmoe {cpu_layers}" if moe else f"-ngl {layers + 1 - cpu_layers}"
        batching = f"-ub {ubatch} -b {max(2048, ubatch)}"
        flags = f"-c {ctx} -np 1 --fit off {placement} {batching} -t {threads} -tb {batch_threads}"
        result = score(machine, ["-m", model, *flags.split()], prompt, gen, fill)
        result["flags"] = flags
        return result

    def tightest_fit(ubatch: int) -> tuple[float, int, int]:
        """On the rig more weights on the GPU are never slower, so the best placement lies on the edge of fitting."""
        low, high = 0, layers if machine["gpus"] else 0
        while low < high:
            middle = (low + high) // 2
            low, high = (low, middle) if attempt(middle, ubatch)["fits"] else (middle + 1, high)
        # Filling the context is slow, so only the edge is tested that way.
        for cpu_layers in range(low, layers + 1):
            result = attempt(cpu_layers, ubatch, fill=nearly_full_context)
            if result["fits"]:
                return result["seconds"], cpu_layers, ubatch
        return math.inf, layers, ubatch

    step = 2 if machine["cpu_threads"] <= 32 else 4
    counts = sorted({*range(2, machine["cpu_threads"] + 1, step), cores})
    with ThreadPoolExecutor(SERVERS_AT_ONCE) as pool:
        _, cpu_layers, ubatch = min(pool.map(tightest_fit, UBATCH_SIZES))
        results = pool.map(lambda count: attempt(cpu_layers, ubatch, count, count), counts)
        result_by_count = dict(zip(counts, results, strict=True))
    threads = max(counts, key=lambda count: result_by_count[count].get("tg", 0))
    batch_threads = max(counts, key=lambda count: result_by_count[count].get("pp", 0))
    return attempt(cpu_layers, ubatch, threads, batch_threads, fill=nearly_full_context)

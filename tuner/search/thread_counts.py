"""The numbers of threads worth trying."""

import math

from tuner.hardware.cpu import Cpu


def thread_counts(cpu: Cpu) -> list[int]:
    """The points where the kind of core changes, a few below, and one that leaves the system a core."""
    fast = cpu.fast_cores
    counts = {fast // 4, fast // 2, fast * 3 // 4, fast - 1 if fast <= 8 else fast, fast}
    counts |= {fast + cpu.slow_cores // 2, cpu.cores, (cpu.cores + cpu.threads) // 2, cpu.threads}
    if cpu.threads >= 8:
        counts.add(cpu.threads - 2)
    most = math.ceil(cpu.quota or cpu.threads)
    return sorted({min(most, max(1, count)) for count in counts})

"""The numbers of threads worth trying."""

import math

from tuner.hardware.cpu import Cpu

_OF_THE_QUOTA = 0.8


def thread_counts(cpu: Cpu) -> list[int]:
    """The points where the kind of core changes, a few below, and one that leaves the system a core."""
    fast = cpu.fast_cores
    counts = {fast // 4, fast // 2, fast * 3 // 4, fast - 1 if fast <= 8 else fast, fast}
    counts |= {fast + cpu.slow_cores // 2, cpu.cores, (cpu.cores + cpu.threads) // 2, cpu.threads}
    if cpu.threads >= 8:
        counts.add(cpu.threads - 2)
    if cpu.numa_nodes > 1:  # another node's memory is slow, so one node's cores, or half of them, may beat all
        counts |= {fast // cpu.numa_nodes // 2, fast // cpu.numa_nodes}
    if cpu.quota and cpu.quota < cpu.threads:  # threads spin as they wait, and all stop once the quota is spent
        counts.add(round(cpu.quota * _OF_THE_QUOTA))
    most = math.ceil(cpu.quota or cpu.threads)
    return sorted({min(most, max(1, count)) for count in counts})

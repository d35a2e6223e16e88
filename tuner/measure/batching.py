"""Whether a server works on several requests at once, judged by what its total throughput gains."""

import math
from typing import Literal

Verdict = Literal["serial", "partly batched", "batched"]

# A queue alone gains a little, because one request's transfer and tokenising overlap the work on another.
_SERIAL_BELOW = 1.2
# Batching shares the reading of the weights but not the arithmetic, so no server gains its whole concurrency.
_BATCHED_AT_LEAST = 1.5


def verdict(concurrency: int, gain: float) -> Verdict:
    """Judge a server by `gain`: its total throughput with that many requests at once, over that with one."""
    if concurrency < 2 or gain < _SERIAL_BELOW:
        return "serial"
    return "batched" if gain >= batched_gain(concurrency) else "partly batched"


def batched_gain(concurrency: int) -> float:
    """Return the least gain that counts as batched: 1.5 times at 2 requests, 2 at 4, 2.8 at 8, 5.7 at 32."""
    return max(_BATCHED_AT_LEAST, math.sqrt(concurrency))

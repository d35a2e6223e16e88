"""A session's telemetry as the points of curves, extended as it grows."""

import math
from dataclasses import dataclass, field

from tuner.events import SpeedSeen
from tuner.sessions.session import Session

_MIB_PER_GIB = 1024
_JOINED_SECONDS = 0.02  # levels closer than this are one stretch of work


@dataclass
class Trace:
    """A value of NaN breaks the curve: what is unknown is never drawn as zero."""

    times: list[float] = field(default_factory=list)
    values: list[float] = field(default_factory=list)
    peak: float | None = None
    latest: float | None = None

    def add(self, at: float, value: float | None) -> None:
        self.times.append(at)
        self.values.append(math.nan if value is None else value)
        self.latest = value
        if value is not None:
            self.peak = max(self.peak or 0, value)

    def add_level(self, seen: SpeedSeen) -> None:
        if self.times and seen.since - self.times[-1] > _JOINED_SECONDS:
            self.add(seen.since, None)
        self.add(seen.since, seen.tokens_per_second)
        self.add(seen.at, seen.tokens_per_second)


class Traces:
    """Memory in GiB, speeds in tokens per second."""

    def __init__(self, session: Session) -> None:
        self.session = session
        self.vram = [Trace() for _ in session.setup.machine.gpus]
        self.ram, self.engine_ram, self.pp, self.tg = Trace(), Trace(), Trace(), Trace()
        self._speeds_taken = 0

    def catch_up(self) -> None:
        for sample in self.session.samples[len(self.ram.times) :]:
            usage = sample.usage
            self.ram.add(sample.at, gib(usage.ram_mib))
            self.engine_ram.add(sample.at, gib(usage.engine_ram_mib))
            for trace, mib in zip(self.vram, usage.vram_mib, strict=False):
                trace.add(sample.at, gib(mib))
        for seen in self.session.speeds[self._speeds_taken :]:
            (self.pp if seen.phase == "pp" else self.tg).add_level(seen)
        self._speeds_taken = len(self.session.speeds)


def gib(mib: float | None) -> float | None:
    return None if mib is None else mib / _MIB_PER_GIB

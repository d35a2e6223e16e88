"""A GPU as a session stores it, and the live gauge behind it."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    index: int  # its place in Machine.gpus
    name: str
    pci: str | None
    total_mib: float | None
    shared: bool  # drives a display or has other users, so its free memory can shrink at any time
    unified: bool = False  # an APU or integrated GPU, whose memory is RAM
    set_aside_mib: float = 0.0  # of unified memory: what the firmware keeps for the GPU, outside the system's RAM
    tells_free: bool = True  # its total less its reading is what is free; otherwise the reading is only for graphs


@dataclass(frozen=True)
class Gauge:
    """What cannot be read is None, never zero."""

    gpu: Gpu
    used_mib: Callable[[int | None], float | None]  # by anyone; is given the engine's process id
    users: Callable[[], dict[int, float | None]]  # MiB by process id

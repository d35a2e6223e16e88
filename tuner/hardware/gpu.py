"""A GPU as a session stores it, and the live gauge behind it."""

from collections.abc import Callable
from dataclasses import dataclass


@dataclass(frozen=True)
class Gpu:
    index: int  # its place in Machine.gpus
    name: str
    pci: str | None
    total_mib: float | None
    shared: bool  # It drives a display or has other users, so its free memory can shrink at any time.
    unified: bool = False  # It is an APU or an integrated GPU, whose memory is RAM.
    set_aside_mib: float = 0.0  # the part of unified memory that the firmware keeps for the GPU, outside the RAM
    tells_free: bool = True  # Its total less its gauge's reading is what is free. If not, that is only for graphs.


@dataclass(frozen=True)
class Gauge:
    """The way to read one GPU's memory use. What cannot be read is None, and never zero."""

    gpu: Gpu
    used_mib: Callable[[int | None], float | None]  # Given the engine's process id, it returns what all programs use.
    users: Callable[[], dict[int, float | None]]  # It returns MiB by process id.

"""Who holds how much VRAM: the Python side of ledger.h."""

import os
import struct
from pathlib import Path

from tests.rig.machines import Machine

MAX_GPUS = 4
ACCOUNT = struct.Struct(f"{4 * MAX_GPUS}q")  # `struct account`: VRAM bytes, spilled bytes and two clocks, per GPU


def hold_vram(state_dir: Path, mib: int) -> None:
    """Takes VRAM on the first GPU for as long as this process lives."""
    (state_dir / str(os.getpid())).write_bytes(struct.pack("q", mib << 20).ljust(ACCOUNT.size, b"\0"))


def free_vram_mib(machine: Machine, state_dir: Path, pid: int) -> list[int]:
    """What the desktop and one process leave free on each GPU; negative by what has spilled."""
    account = ACCOUNT.unpack((state_dir / str(pid)).read_bytes())
    vram_bytes, spilled_bytes = account[:MAX_GPUS], account[MAX_GPUS : 2 * MAX_GPUS]

    def setting(key: str, gpu: int) -> int:
        mib: int = machine[key][gpu] if isinstance(machine[key], list) else machine[key]
        return mib

    return [
        setting("vram_mib", gpu) - setting("desktop_mib", gpu) - ((vram_bytes[gpu] + spilled_bytes[gpu]) >> 20)
        for gpu in range(machine["gpus"])
    ]

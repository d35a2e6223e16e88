"""Noticing that another program took VRAM in mid-run, so that no command is blamed for it."""

from dataclasses import dataclass

from tuner.core.knobs import Config
from tuner.core.units import size_text

NOTABLE_MIB = 256  # a desktop's use moves by less than this, and the reserve is there for that


@dataclass(frozen=True)
class VramLoss:
    """A loss of VRAM that changed the course of a run."""

    cause: str  # a sentence without its full stop
    displaced: Config | None  # the best command until then, which no longer fits
    ends_the_run: bool


def vram_taken(before: dict[str, float], now: dict[str, float]) -> str:
    """Compare the room on each device, and describe a notable loss, as in "3.0 GiB of the VRAM on CUDA0".

    The text is empty if little or nothing has gone.
    """
    taken = {name: before[name] - mib for name, mib in now.items() if name in before}
    notable = [f"{size_text(mib)} of the VRAM on {name}" for name, mib in taken.items() if mib > NOTABLE_MIB]
    return " and ".join(notable)

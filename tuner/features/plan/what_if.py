"""A machine not yet bought: this one, with some parts exchanged."""

import numbers
import re
from dataclasses import dataclass, replace

from tuner.core.conversion import convert_fields
from tuner.core.errors import InputError
from tuner.hardware.cpu import Cpu
from tuner.records.engine_info import Device
from tuner.records.setup import Survey

_SYSTEM_MIB = 2048  # of imagined RAM, left to the system and other programs
_CONTEXT_MIB = 300  # what a GPU back end takes before it loads anything
_MOST_CARDS = 16
_SIZE = re.compile(r"(?:([0-9]{1,2}) *[x×*] *)?([0-9]{1,9}(?:\.[0-9]{1,6})?) *(?:GiB|GB|G)?", re.IGNORECASE)


@dataclass(frozen=True, kw_only=True)
class WhatIf:
    """None keeps what this machine has. Bandwidths are in GB/s, as a data sheet gives them."""

    ram_gib: float | None = None
    vram_gib: tuple[float, ...] | None = None  # one for each card; none at all for a machine without
    ram_bandwidth: float | None = None
    vram_bandwidth: float | None = None
    cores: int | None = None

    def __post_init__(self) -> None:
        cards: object = self.vram_gib
        if isinstance(cards, str):
            object.__setattr__(self, "vram_gib", read_cards(cards))
        elif isinstance(cards, numbers.Real):  # one card, or none
            object.__setattr__(self, "vram_gib", (cards,) if cards else ())
        convert_fields(self)
        for what, value, least, most, unit in (
            ("The RAM", self.ram_gib, 1, 8000, " GiB"),
            *(("A card's VRAM", gib, 1, 1000, " GiB") for gib in self.vram_gib or ()),
            ("The number of cards", len(self.vram_gib or ()), 0, _MOST_CARDS, ""),
            ("The RAM's bandwidth", self.ram_bandwidth, 1, 2000, " GB/s"),
            ("The VRAM's bandwidth", self.vram_bandwidth, 10, 20000, " GB/s"),
            ("The number of cores", self.cores, 1, 512, ""),
        ):
            if value is not None and not least <= value <= most:
                raise InputError(f"{what} cannot be {value:g}{unit}. Give a number from {least} to {most:,}{unit}.")

    def applied_to(self, found: Survey) -> Survey:
        machine, engine = found.machine, found.engine
        if self.ram_gib:
            mib = self.ram_gib * 1024
            machine = replace(machine, ram_mib=mib, ram_available_mib=max(mib / 2, mib - _SYSTEM_MIB))
        if self.cores:
            machine = replace(machine, cpu=Cpu("imagined CPU", self.cores, 0, 2 * self.cores))
        if self.vram_gib is not None:
            cards = (
                Device(f"CUDA{index}", "an imagined GPU", gib * 1024, gib * 1024 - _CONTEXT_MIB)
                for index, gib in enumerate(self.vram_gib)
            )
            machine, engine = replace(machine, gpus=()), replace(engine, devices=tuple(cards))
        return replace(found, machine=machine, engine=engine)


def read_gib(text: str) -> float:
    size = _SIZE.fullmatch(text.strip())
    if not size:
        raise InputError(f"{text[:40]!r} is no size. Give GiB, as in 64 or 7.5.")
    return int(size[1] or 1) * float(size[2])


def read_cards(text: str) -> tuple[float, ...]:
    """As in "24", "24+12" or "2x24". "0" and "none" are a machine without a card."""
    if text.strip().lower() in ("0", "none"):
        return ()
    sizes = [_SIZE.fullmatch(part.strip()) for part in re.split("[+,]", text)]
    if not all(sizes):
        raise InputError(f"The VRAM cannot be {text[:40]!r}. Give each card's GiB, as in 24, 24+12 or 2x24, or 0.")
    return tuple(float(size[2]) for size in filter(None, sizes) for _ in range(int(size[1] or 1)))

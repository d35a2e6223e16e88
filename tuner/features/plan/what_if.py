"""Describes a machine not yet bought, as this one with some parts exchanged."""

import numbers
import re
from dataclasses import dataclass, replace

from tuner.core.conversion import convert_fields
from tuner.core.errors import InputError
from tuner.hardware.cpu import Cpu
from tuner.records.engine_info import Device
from tuner.records.setup import Survey

MOST_CARD_GIB = 1000
_MOST_CARDS = 16
_SYSTEM_RAM_MIB = 2048  # so much of the imagined RAM is left to the system and other programs
_BACK_END_MIB = 300  # what a GPU back end takes before it loads anything
_SIZE = re.compile(
    r"(?:(?P<count>[0-9]{1,2}) *[x×*] *)?(?P<gib>[0-9]{1,9}(?:\.[0-9]{1,6})?) *(?:GiB|GB|G)?", re.IGNORECASE
)


@dataclass(frozen=True, kw_only=True)
class WhatIf:
    """The parts of this machine to exchange in a plan. None keeps what the machine has.

    Args:
        ram_gib: The size of the RAM.
        vram_gib: The VRAM of each card, or () for a machine without one. A number or a text such as "2x24" will do.
        ram_bandwidth: The RAM's GB/s, as a data sheet gives them.
        vram_bandwidth: The VRAM's GB/s, as a data sheet gives them.
        cores: The number of physical CPU cores.

    Raises:
        InputError: A value is out of range.
    """

    ram_gib: float | None = None
    vram_gib: tuple[float, ...] | None = None
    ram_bandwidth: float | None = None
    vram_bandwidth: float | None = None
    cores: int | None = None

    def __post_init__(self) -> None:
        cards: object = self.vram_gib
        if isinstance(cards, str):
            object.__setattr__(self, "vram_gib", read_cards(cards))
        elif isinstance(cards, numbers.Real):  # one card, or with 0 none
            object.__setattr__(self, "vram_gib", (cards,) if cards else ())
        convert_fields(self)
        _check_range("The RAM", self.ram_gib, 1, 8000, " GiB")
        for gib in self.vram_gib or ():
            _check_range("A card's VRAM", gib, 1, MOST_CARD_GIB, " GiB")
        _check_range("The number of cards", len(self.vram_gib or ()), 0, _MOST_CARDS)
        _check_range("The RAM's bandwidth", self.ram_bandwidth, 1, 2000, " GB/s")
        _check_range("The VRAM's bandwidth", self.vram_bandwidth, 10, 20000, " GB/s")
        _check_range("The number of cores", self.cores, 1, 512)

    def applied_to(self, found: Survey) -> Survey:
        """Returns the survey `found` of the real machine, with these parts exchanged."""
        machine, engine = found.machine, found.engine
        if self.ram_gib:
            ram_mib = self.ram_gib * 1024
            machine = replace(machine, ram_mib=ram_mib, ram_available_mib=max(ram_mib / 2, ram_mib - _SYSTEM_RAM_MIB))
        if self.cores:
            machine = replace(machine, cpu=Cpu("imagined CPU", self.cores, 0, 2 * self.cores))
        if self.vram_gib is not None:
            cards = (
                Device(f"CUDA{index}", "an imagined GPU", gib * 1024, gib * 1024 - _BACK_END_MIB)
                for index, gib in enumerate(self.vram_gib)
            )
            machine = replace(machine, gpus=())
            engine = replace(engine, devices=tuple(cards))
        return replace(found, machine=machine, engine=engine)


def _check_range(what: str, value: float | None, least: int, most: int, unit: str = "") -> None:
    if value is not None and not least <= value <= most:
        raise InputError(f"{what} cannot be {value:g}{unit}. Give a number from {least} to {most:,}{unit}.")


def read_gib(text: str) -> float:
    """Reads a size such as "64", "7.5 GiB" or "2x32"."""
    size = _SIZE.fullmatch(text.strip())
    if not size:
        raise InputError(f"{text[:40]!r} is no size. Give GiB, as in 64 or 7.5.")
    return int(size["count"] or 1) * float(size["gib"])


def read_cards(text: str) -> tuple[float, ...]:
    """Reads each card's GiB from "24", "24+12" or "2x24". "0" and "none" mean a machine without a card."""
    if text.strip().lower() in ("0", "none"):
        return ()
    cards = []
    for part in re.split("[+,]", text):
        size = _SIZE.fullmatch(part.strip())
        if not size:
            raise InputError(f"The VRAM cannot be {text[:40]!r}. Give each card's GiB, as in 24, 24+12 or 2x24, or 0.")
        cards += [float(size["gib"])] * int(size["count"] or 1)
    return tuple(cards)

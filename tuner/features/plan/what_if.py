"""Describes a machine not yet bought, as this one with some parts exchanged."""

import math
import numbers
import re
from dataclasses import dataclass, replace

from tuner.core.conversion import convert_fields
from tuner.core.errors import InputError
from tuner.core.typed import read_gib
from tuner.hardware.cpu import Cpu
from tuner.hardware.machine import Machine
from tuner.records.engine_info import Device
from tuner.records.setup import Survey

MOST_CARD_GIB = 1000
_MOST_CARDS = 16
_SYSTEM_RAM_MIB = 2048  # so much of the imagined RAM is left to the system and other programs
# An idle card has less free than its size, by a fixed part and a share. They are fitted to published logs.
_UNUSABLE_ON_WINDOWS = (880, 0.025)
_UNUSABLE_ON_LINUX = (260, 0.019)
_MOST_IN_ONE_PC = 8  # cards or modules; a larger number beside an x is the size
_TIMES = re.compile("[x×*]", re.IGNORECASE)
_DECIMAL_COMMA = re.compile(r"([0-9]{1,3}),([0-9]|25|75) ?(?:G|GB|GiB)?", re.IGNORECASE)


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
                Device(f"CUDA{index}", "an imagined GPU", gib * 1024, _idle_free_mib(gib * 1024, machine))
                for index, gib in enumerate(self.vram_gib)
            )
            machine = replace(machine, gpus=())
            engine = replace(engine, devices=tuple(cards))
        return replace(found, machine=machine, engine=engine)


def card_mib_for(free_mib: float, machine: Machine) -> float:
    """Returns the size of a card that has this much free in that machine."""
    fixed_mib, share = _unusable_vram(machine)
    return (free_mib + fixed_mib) / (1 - share)


def _idle_free_mib(card_mib: float, machine: Machine) -> float:
    fixed_mib, share = _unusable_vram(machine)
    return max(0.0, card_mib * (1 - share) - fixed_mib)


def _unusable_vram(machine: Machine) -> tuple[float, float]:
    return _UNUSABLE_ON_WINDOWS if machine.has_windows_drivers else _UNUSABLE_ON_LINUX


def _check_range(what: str, value: float | None, least: int, most: int, unit: str = "") -> None:
    if value is not None and not least <= value <= most:
        raise InputError(f"{what} cannot be {value:g}{unit}. Give a number from {least} to {most:,}{unit}.")


def read_ram(text: str) -> float:
    """Reads the GiB of RAM from "64", "7.5 GiB" or "2x32"."""
    return math.prod(read_gib(factor, "The RAM") for factor in _TIMES.split(text, maxsplit=1))


def read_cards(text: str) -> tuple[float, ...]:
    """Reads each card's GiB from "24", "24+12" or "2x24". "0" and "none" mean a machine without a card."""
    if text.strip().lower() in ("0", "none"):
        return ()
    if unclear := _DECIMAL_COMMA.fullmatch(text.strip()):
        whole, rest = unclear.groups()
        raise InputError(
            f"The VRAM {unclear[0]!r} can be read in two ways. Write {whole}.{rest} for one card, or {whole}+{rest} "
            "for two."
        )
    # Where plus signs part the cards, a comma is a decimal one. Nor does the comma of 12,288 MiB part any.
    parts = text.split("+") if "+" in text else re.split(",(?![0-9]{3} ?[Mm])", text)
    return tuple(gib for part in parts for gib in _equal_cards(part.strip()))


def _equal_cards(text: str) -> list[float]:
    """Reads "24", "2x24" or "24x2"."""
    *counts, size = (factor.strip() for factor in _TIMES.split(text, maxsplit=1))
    count = counts[0] if counts else "1"
    if counts and _is_count(size):
        if not _is_count(count) or int(count) > max(int(size), _MOST_IN_ONE_PC):
            count, size = size, count
        elif int(count) > int(size):
            raise InputError(
                f"The VRAM {text!r} can be read in two ways. Write {size}x{count}G or {count}x{size}G, with the G "
                "after each card's size."
            )
    if not _is_count(count):
        raise InputError(f"The VRAM cannot be {text[:40]!r}. Give each card's GiB, as in 24, 24+12 or 2x24, or 0.")
    return [read_gib(size, "A card's VRAM")] * int(count)


def _is_count(word: str) -> bool:
    return bool(re.fullmatch("[1-9][0-9]?", word))

"""What an engine is and which devices it can use."""

from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Device:
    name: str  # llama.cpp's, such as CUDA0
    description: str
    total_mib: float
    free_mib: float  # with the back end's own context already taken off


@dataclass(frozen=True)
class Dialect:
    """The llama-server that commands are written for."""

    program: str
    flags: dict[str, bool]  # each flag that it accepts, and whether a value follows
    subcommand: tuple[str, ...] = ()  # as in `llama serve`

    @property
    def start(self) -> tuple[str, ...]:
        """The words before the first flag."""
        return self.program, *self.subcommand

    @property
    def is_at_hand(self) -> bool:
        """Whether the flags come from a program's own --help. If not, there is no llama-server to ask."""
        return "--help" in self.flags


@dataclass(frozen=True)
class EngineInfo:
    kind: Literal["server", "embedded"]
    version: str
    devices: tuple[Device, ...]
    dialect: Dialect

    @property
    def fits_itself(self) -> bool:
        """Whether the engine can place the model by llama-server's own --fit."""
        return self.kind == "server" and "--fit" in self.dialect.flags

    def describe(self) -> str:
        name = " ".join(self.dialect.start) if self.kind == "server" else "Embedded llama.cpp"
        return f"{name} ({self.version})"

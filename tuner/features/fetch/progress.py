"""What fetch() yields."""

from dataclasses import dataclass

from tuner.core.units import MIB, size_text
from tuner.records.engine_info import EngineInfo


@dataclass(frozen=True)
class Fetching:
    """A step of fetch() that is under way."""

    text: str
    done_bytes: int = 0
    total_bytes: int = 0  # 0 for a step of unknown length

    @property
    def amount(self) -> str:
        """How far the download is, as in "20 MiB of 150 MiB". It is empty for any other step."""
        if not self.total_bytes:
            return ""
        return f"{size_text(self.done_bytes / MIB)} of {size_text(self.total_bytes / MIB)}"


@dataclass(frozen=True)
class Fetched:
    """The build that fetch() installed, which is the last thing that it yields."""

    engine: EngineInfo
    tag: str
    backend: str
    title: str  # such as CUDA 12.8
    passed_over: tuple[str, ...]  # why each better build was not taken

    def describe(self) -> str:
        """Return a sentence that names the build and its devices."""
        devices = " and ".join(device.description for device in self.engine.devices) or "the CPU"
        return f"The {self.title} build of llama.cpp {self.tag} is ready, and runs on {devices}."

"""What fetching llama-server tells as it goes."""

from dataclasses import dataclass

from tuner.core.units import MIB, size_text
from tuner.records.engine_info import EngineInfo


@dataclass(frozen=True)
class Fetching:
    text: str
    done_bytes: int = 0
    total_bytes: int = 0  # 0 for a step of unknown length

    @property
    def amount(self) -> str:
        done, total = size_text(self.done_bytes / MIB), size_text(self.total_bytes / MIB)
        return f"{done} of {total}" if self.total_bytes else ""


@dataclass(frozen=True)
class Fetched:
    """Comes last."""

    engine: EngineInfo
    tag: str
    backend: str
    title: str  # such as CUDA 12.8
    passed_over: tuple[str, ...]  # why each better build was not taken

    def describe(self) -> str:
        devices = " and ".join(device.description for device in self.engine.devices) or "the CPU"
        return f"The {self.title} build of llama.cpp {self.tag} is ready, and runs on {devices}."

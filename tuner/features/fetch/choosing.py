"""Which official builds suit this PC, the best first."""

import platform
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from tuner.core.errors import JobError
from tuner.features.fetch.github import Asset, Release
from tuner.hardware import nvml
from tuner.hardware.machine import find_machine

Version = tuple[int, int]
BACKENDS = {"cuda": "CUDA", "vulkan": "Vulkan", "rocm": "ROCm", "cpu": "CPU"}
_SYSTEMS = {"Windows": "win", "Linux": "ubuntu"}
_PROCESSORS = {"x86_64": "x64", "amd64": "x64", "aarch64": "arm64", "arm64": "arm64"}
_ASSET = re.compile(
    r"llama-(?P<tag>\w[\w.]*)-bin-(?P<system>win|ubuntu)-"
    r"(?:(?P<backend>cpu|vulkan|cuda|rocm)-(?:(?P<major>\d{1,3})\.(?P<minor>\d{1,3})-)?)?"
    r"(?P<processor>x64|arm64)\.(?:zip|tar\.gz)",
    re.ASCII,
)
# From llama.cpp's ggml-cuda/CMakeLists.txt: the compute capabilities that get machine code, and from which CUDA on.
# The others get PTX, which only a driver as new as the build can compile.
_MACHINE_CODE = {(8, 6): (11, 1), (8, 9): (11, 8), (12, 0): (12, 8), (10, 3): (12, 9), (12, 1): (12, 9)}
_OLDEST_CARD, _OLDEST_CARD_OF_CUDA_13, _BLACKWELL = (5, 0), (7, 5), (10, 0)


@dataclass(frozen=True)
class Target:
    system: str  # these two as the assets name them
    processor: str
    has_gpu: bool
    driver_cuda: Version | None = None
    capabilities: tuple[Version | None, ...] = ()  # of each NVIDIA GPU


@dataclass(frozen=True)
class Build:
    tag: str
    backend: str
    version: Version  # of CUDA or ROCm
    assets: tuple[Asset, ...]

    @property
    def title(self) -> str:
        return BACKENDS[self.backend] + (" {}.{}".format(*self.version) if any(self.version) else "")

    @property
    def folder_name(self) -> str:
        return f"{self.tag}-{self.title.lower().replace(' ', '-')}"


def this_pc() -> Target:
    system, processor = _SYSTEMS.get(platform.system()), _PROCESSORS.get(platform.machine().lower())
    if not system or not processor:
        raise JobError(
            f"llama-server is fetched only for Windows and Linux on x64 or ARM64, and this is {platform.system()} "
            f"on {platform.machine()}. Install it with your package manager."
        )
    return Target(system, processor, bool(find_machine().gpus), nvml.cuda_version(), nvml.compute_capabilities())


def suitable_builds(releases: Sequence[Release], target: Target, only: str | None = None) -> list[Build]:
    """At most one for each major CUDA version and each other back end. Earlier releases win ties."""
    offered = [build for release in releases for build in _whole_builds(release, target)]
    chosen: dict[tuple[str, int], Build] = {}
    for backend in [only] if only else ["cuda", "vulkan", "cpu"] if target.has_gpu else ["cpu"]:
        builds = [build for build in offered if build.backend == backend]
        if backend == "cuda":
            builds = [build for build in builds if _runs(build.version, target)]
            builds.sort(key=lambda build: _merit(build.version, target), reverse=True)
        for build in builds:
            chosen.setdefault((backend, build.version[0] if backend == "cuda" else 0), build)
    return list(chosen.values())


def why_not_cuda(target: Target) -> str:
    driver = "is for CUDA {}.{}".format(*target.driver_cuda) if target.driver_cuda else "names no CUDA version"
    cards = ", ".join("{}.{}".format(*each) if each else "unknown" for each in target.capabilities)
    return f"No CUDA build suits: the NVIDIA driver {driver}, and the compute capability is {cards or 'unknown'}."


def _whole_builds(release: Release, target: Target) -> Iterator[Build]:
    """A release that is still being uploaded lacks some, or has only a part of them."""
    ready = {asset.name: asset for asset in release.assets if asset.sha256}
    for name, asset in ready.items():
        match = _ASSET.fullmatch(name)
        if not match or (match["system"], match["processor"]) != (target.system, target.processor):
            continue
        backend, version = match["backend"] or "cpu", (int(match["major"] or 0), int(match["minor"] or 0))
        runtime_names = f"cudart-{name}", f"cudart-{name.replace('-' + match['tag'], '', 1)}"  # Linux's, Windows's
        runtime = [ready[each] for each in runtime_names if each in ready][:1]
        if runtime or backend != "cuda":
            yield Build(match["tag"], backend, version, (asset, *runtime))


def _runs(cuda: Version, target: Target) -> bool:
    driver, cards = target.driver_cuda, [each or _OLDEST_CARD for each in target.capabilities]
    if not driver or not cards or min(cards) < (_OLDEST_CARD_OF_CUDA_13 if cuda >= (13, 0) else _OLDEST_CARD):
        return False
    has_machine_code = all(card in _MACHINE_CODE and cuda >= _MACHINE_CODE[card] for card in cards)
    can_unpack_it = cuda < (12, 8) or driver >= (12, 4)  # from 12.8 on, the code is compressed in a newer way
    return driver >= cuda or (driver[0] == cuda[0] and has_machine_code and can_unpack_it)


def _merit(cuda: Version, target: Target) -> tuple[bool, bool, int]:
    knows_the_cards = cuda >= (12, 8) or all(not card or card < _BLACKWELL for card in target.capabilities)
    return knows_the_cards, (target.driver_cuda or (0, 0)) >= cuda, cuda[0]

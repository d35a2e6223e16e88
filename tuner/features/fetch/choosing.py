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
_OLDEST_CARD = (5, 0)
_OLDEST_CARD_OF_CUDA_13 = (7, 5)
_BLACKWELL = (10, 0)
# The oldest glibc that runs what llama.cpp's release workflow builds on each of its two systems.
_GLIBC_OF_UBUNTU_22_04 = (2, 34)
_GLIBC_OF_UBUNTU_24_04 = (2, 38)


@dataclass(frozen=True)
class Target:
    """The PC that a build has to suit."""

    system: str  # "win" or "ubuntu", as the assets name it
    processor: str  # "x64" or "arm64"
    has_gpu: bool
    driver_cuda: Version | None = None
    capabilities: tuple[Version | None, ...] = ()  # the compute capability of each NVIDIA GPU
    glibc: Version | None = None  # on Linux, if it tells


@dataclass(frozen=True)
class Build:
    """One build of a release, with the archives that make it up."""

    tag: str
    backend: str
    version: Version  # of CUDA or ROCm, and otherwise (0, 0)
    assets: tuple[Asset, ...]

    @property
    def title(self) -> str:
        if self.version == (0, 0):
            return BACKENDS[self.backend]
        return f"{BACKENDS[self.backend]} {dotted(self.version)}"

    @property
    def folder_name(self) -> str:
        return f"{self.tag}-{self.title.lower().replace(' ', '-')}"


def dotted(version: Version) -> str:
    major, minor = version
    return f"{major}.{minor}"


def this_pc() -> Target:
    system = _SYSTEMS.get(platform.system())
    processor = _PROCESSORS.get(platform.machine().lower())
    if not system or not processor:
        raise JobError(
            f"llama-server is fetched only for Windows and Linux on x64 or ARM64, and this is {platform.system()} "
            f"on {platform.machine()}. Install it with your package manager."
        )
    library, version = platform.libc_ver()
    numbers = re.match(r"(\d+)\.(\d+)", version) if library == "glibc" else None
    glibc = (int(numbers[1]), int(numbers[2])) if numbers else None
    return Target(system, processor, bool(find_machine().gpus), nvml.cuda_version(), nvml.compute_capabilities(), glibc)


def suitable_builds(releases: Sequence[Release], target: Target, only: str | None = None) -> list[Build]:
    """List the builds to try, in order: at most one for each major CUDA version and for each other back end.

    Releases that come earlier in the list win ties.
    """
    backends = [backend for backend in _wanted_backends(target, only) if not _lacks_glibc(backend, target)]
    offered = [build for release in releases for build in _complete_builds(release, target)]
    chosen = []
    for backend in backends:
        builds = [build for build in offered if build.backend == backend]
        chosen += _best_cuda_builds(builds, target) if backend == "cuda" else builds[:1]
    return chosen


def why_not_tried(builds: Sequence[Build], target: Target, only: str | None = None) -> list[str]:
    """Return a sentence for each back end that this PC would want, but that its system or its driver rules out."""
    causes = []
    for backend in _wanted_backends(target, only):
        if backend == "cuda" and not (only or target.capabilities):
            continue
        if target.glibc and _lacks_glibc(backend, target):
            causes.append(
                f"The {BACKENDS[backend]} build needs glibc {dotted(_glibc_for(backend, target))}, "
                f"and this system has {dotted(target.glibc)}."
            )
        elif backend == "cuda" and not any(build.backend == "cuda" for build in builds):
            causes.append(_why_not_cuda(target))
    return causes


def _wanted_backends(target: Target, only: str | None) -> list[str]:
    if only:
        return [only]
    return ["cuda", "vulkan", "cpu"] if target.has_gpu else ["cpu"]


def _glibc_for(backend: str, target: Target) -> Version:
    is_made_on_22_04 = backend in ("cpu", "vulkan") and target.processor == "x64"
    return _GLIBC_OF_UBUNTU_22_04 if is_made_on_22_04 else _GLIBC_OF_UBUNTU_24_04


def _lacks_glibc(backend: str, target: Target) -> bool:
    return target.glibc is not None and target.glibc < _glibc_for(backend, target)


def _why_not_cuda(target: Target) -> str:
    driver = f"is for CUDA {dotted(target.driver_cuda)}" if target.driver_cuda else "names no CUDA version"
    cards = ", ".join(dotted(each) if each else "unknown" for each in target.capabilities)
    return f"No CUDA build suits: the NVIDIA driver {driver}, and the compute capability is {cards or 'unknown'}."


def _complete_builds(release: Release, target: Target) -> Iterator[Build]:
    """Yield the builds for this system of which all archives are there. A release may still be being uploaded."""
    uploaded = {asset.name: asset for asset in release.assets if asset.sha256}
    for name, asset in uploaded.items():
        match = _ASSET.fullmatch(name)
        if not match or match["system"] != target.system or match["processor"] != target.processor:
            continue
        tag = match["tag"]
        backend = match["backend"] or "cpu"
        version = (int(match["major"] or 0), int(match["minor"] or 0))
        # CUDA's runtime comes in an archive of its own, whose name has the tag on Linux but not on Windows.
        untagged_name = name.replace(f"-{tag}", "", 1)
        runtime = uploaded.get(f"cudart-{name}") or uploaded.get(f"cudart-{untagged_name}")
        if runtime:
            yield Build(tag, backend, version, (asset, runtime))
        elif backend != "cuda":
            yield Build(tag, backend, version, (asset,))


def _best_cuda_builds(builds: Sequence[Build], target: Target) -> list[Build]:
    usable = [build for build in builds if _can_run(build.version, target)]
    usable.sort(key=lambda build: _preference(build.version, target), reverse=True)
    best_by_major: dict[int, Build] = {}
    for build in usable:
        best_by_major.setdefault(build.version[0], build)
    return list(best_by_major.values())


def _can_run(cuda: Version, target: Target) -> bool:
    """Whether this PC's driver and cards can run a build for this version of CUDA."""
    driver = target.driver_cuda
    cards = [capability or _OLDEST_CARD for capability in target.capabilities]
    oldest_supported = _OLDEST_CARD_OF_CUDA_13 if cuda >= (13, 0) else _OLDEST_CARD
    if not driver or not cards or min(cards) < oldest_supported:
        return False
    if driver >= cuda:
        return True
    # An older driver of the same major version can run machine code, but cannot compile the build's PTX.
    has_machine_code = all(card in _MACHINE_CODE and cuda >= _MACHINE_CODE[card] for card in cards)
    can_unpack_it = cuda < (12, 8) or driver >= (12, 4)  # From 12.8 on, the code is compressed in a newer way.
    return driver[0] == cuda[0] and has_machine_code and can_unpack_it


def _preference(cuda: Version, target: Target) -> tuple[bool, bool, int]:
    """Return a key by which a better version of CUDA for this PC sorts higher."""
    has_blackwell = any(card and card >= _BLACKWELL for card in target.capabilities)
    knows_the_cards = cuda >= (12, 8) or not has_blackwell
    driver_supports_it = (target.driver_cuda or (0, 0)) >= cuda
    return knows_the_cards, driver_supports_it, cuda[0]

"""Getting the official llama-server that suits this PC."""

import contextlib
import logging
import shutil
import time
from collections.abc import Generator, Iterator
from pathlib import Path

from filelock import FileLock, Timeout

from tuner.core.control import Control
from tuner.core.errors import InputError, JobError
from tuner.core.paths import make_data_dir
from tuner.core.units import MIB, size_text
from tuner.engines.binary import UnusableServer
from tuner.engines.first_launch import FIRST_LAUNCH, Stopped
from tuner.engines.places import CHECKED, builds_dir
from tuner.features.fetch.checking import check
from tuner.features.fetch.choosing import BACKENDS, Build, Target, suitable_builds, this_pc, why_not_tried
from tuner.features.fetch.downloading import bytes_held, download, file_of
from tuner.features.fetch.github import GitHub
from tuner.features.fetch.progress import Fetched, Fetching
from tuner.features.fetch.unpacking import unpack
from tuner.hardware.awake import staying_awake
from tuner.records.engine_info import EngineInfo
from tuner.sessions.lock import is_occupied, occupation

_LOG = logging.getLogger(__name__)
_UNPACKED_RATIO = 3  # about how much larger a build is than its archives
_REPORT_SECONDS = 0.1
_NO_SPACE_REMEDY = "Free some space, or set GGUF_TUNER_HOME to another folder."


def fetch(backend: str | None = None, control: Control | None = None) -> Generator[Fetching | Fetched, None, None]:
    """Download and check the official llama-server that suits this PC. Later calls find it by themselves.

    Args:
        backend: The only kind to try: "cuda", "vulkan", "rocm" or "cpu". By default, CUDA, Vulkan and CPU in turn.
        control: Stops the fetch. Fetching again goes on from there.

    Yields:
        A Fetching for each step and as the download grows, and at last one Fetched.
    """
    if backend and backend not in BACKENDS:
        raise InputError(f"There is no back end {backend!r}. Choose from {', '.join(BACKENDS)}.")
    if is_occupied():
        raise JobError(f"{occupation()}, and this would spoil its measurements. Wait for it, or stop it.")
    try:
        with contextlib.closing(GitHub()) as github, _sole_fetch(), staying_awake():
            yield from _first_that_works(github, this_pc(), backend, control or Control())
    except Stopped:
        raise Stopped("Stopped. Fetching again goes on from here.") from None
    except OSError as error:
        cause = f"llama-server cannot be written to {builds_dir()}: {error.strerror}."
        raise JobError(f"{cause} {_NO_SPACE_REMEDY}") from None


def _downloads_dir() -> Path:
    return builds_dir() / "downloads"


@contextlib.contextmanager
def _sole_fetch() -> Iterator[None]:
    make_data_dir()
    _downloads_dir().mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(builds_dir() / "fetching.lock", timeout=0, thread_local=False):
            yield
    except Timeout:
        raise JobError("Another GGUF Tuner is fetching llama-server. Wait for it, or stop it.") from None


def _first_that_works(
    github: GitHub, target: Target, backend: str | None, control: Control
) -> Generator[Fetching | Fetched, None, None]:
    yield Fetching("Looking up llama.cpp's releases…")
    builds = suitable_builds(github.releases(), target, backend)
    passed_over = why_not_tried(builds, target, backend)
    for build in builds:
        _LOG.info("Fetching the %s build of %s.", build.title, build.tag)
        try:
            engine = yield from _install(github, build, control)
        except UnusableServer as error:
            passed_over.append(f"The {build.title} build does not work here: {error.cause}.")
            continue
        shutil.rmtree(_downloads_dir(), ignore_errors=True)
        yield Fetched(engine, build.tag, build.backend, build.title, tuple(passed_over))
        return
    causes = " ".join(passed_over) or "The recent releases hold no whole build for this PC."
    raise JobError(f"{causes} Try again later, or choose a llama-server of your own.")


def _install(github: GitHub, build: Build, control: Control) -> Generator[Fetching, None, EngineInfo]:
    """Download, unpack and check a build, or raise UnusableServer.

    A build that once worked is never deleted, since exported commands name it. If it fails now, it is unpacked again.
    """
    folder = builds_dir() / build.folder_name
    downloads = _downloads_dir()
    checking = Fetching(f"Checking the {build.title} build. {FIRST_LAUNCH}")

    def check_and_mark() -> EngineInfo:
        engine = check(folder, build.backend != "cpu", control)
        (folder / CHECKED).write_text("".join(f"{asset.sha256}  {asset.name}\n" for asset in build.assets))
        return engine

    if (folder / CHECKED).exists():
        yield checking
        with contextlib.suppress(UnusableServer):
            return check_and_mark()
    try:
        yield from _download_all(github, build, control)
        yield Fetching(f"Unpacking the {build.title} build…")
        for asset in build.assets:
            unpack(file_of(asset, downloads), asset.name, folder, downloads, control)
        yield checking
        return check_and_mark()
    finally:
        if not (folder / CHECKED).exists():
            shutil.rmtree(folder, ignore_errors=True)


def _download_all(github: GitHub, build: Build, control: Control) -> Iterator[Fetching]:
    downloads = _downloads_dir()
    total = sum(asset.size for asset in build.assets)
    already_held = sum(bytes_held(file_of(asset, downloads)) for asset in build.assets)
    needed = total - already_held + total * _UNPACKED_RATIO
    free = shutil.disk_usage(downloads).free
    if needed > free:
        raise JobError(
            f"The {build.title} build needs about {size_text(needed / MIB)} in {builds_dir()}, "
            f"and {size_text(free / MIB)} is free. {_NO_SPACE_REMEDY}"
        )
    text = f"Downloading the {build.title} build of llama.cpp {build.tag}…"
    finished_bytes = 0
    next_report = time.monotonic()
    for asset in build.assets:
        for held in download(github, asset, downloads, control):
            if held == asset.size or time.monotonic() >= next_report:
                next_report = time.monotonic() + _REPORT_SECONDS
                yield Fetching(text, finished_bytes + held, total)
        finished_bytes += asset.size

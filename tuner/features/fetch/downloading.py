"""Downloading one asset: it goes on from where it broke off, and is kept only if its digest is right."""

import hashlib
import time
from collections.abc import Iterator
from pathlib import Path

from tuner.core.control import Control
from tuner.core.errors import JobError
from tuner.engines.first_launch import stop_if_asked
from tuner.features.fetch.github import Asset, GitHub, Unreachable

# These are the seconds to wait before each retry. They start afresh whenever the file has grown.
PAUSES = 0.2, 1.0, 3.0


def file_of(asset: Asset, folder: Path) -> Path:
    """Name a download by its digest, so that a part of one upload is never continued with another."""
    return folder / f"{asset.sha256}.download"


def bytes_held(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def download(github: GitHub, asset: Asset, folder: Path, control: Control) -> Iterator[int]:
    """Download an asset to file_of(asset, folder), and yield the number of bytes held so far."""
    path = file_of(asset, folder)
    # What an earlier run left may be damaged, in which case a download from the start is worth trying.
    attempts = 2 if bytes_held(path) else 1
    for _ in range(attempts):
        yield from _download_with_retries(github, asset, path, control)
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == asset.sha256:
                return
        path.unlink()
    raise JobError(f"{asset.name} does not match the digest that its release gives, so it was deleted. Try again.")


def _download_with_retries(github: GitHub, asset: Asset, path: Path, control: Control) -> Iterator[int]:
    path.touch()
    pauses = list(PAUSES)
    furthest = bytes_held(path)
    while bytes_held(path) < asset.size:
        stop_if_asked(control)
        try:
            yield from _download_rest(github, asset, path, control)
        except Unreachable:
            if bytes_held(path) > furthest:
                furthest = bytes_held(path)
                pauses = list(PAUSES)
            if not pauses:
                raise
            time.sleep(pauses.pop(0))


def _download_rest(github: GitHub, asset: Asset, path: Path, control: Control) -> Iterator[int]:
    held = bytes_held(path)
    url = asset.browser_download_url
    yield held
    headers = {"Accept-Encoding": "identity"}
    if held:
        headers["Range"] = f"bytes={held}-"
    with github.stream(url, headers) as response:
        if not response.headers.get("content-range", "").startswith(f"bytes {held}-"):
            held = 0  # A proxy may ignore the range and send the whole file.
        with path.open("ab" if held else "wb") as file:
            for chunk in response.iter_raw():
                held += file.write(chunk)
                if held > asset.size:  # The check of the digest will refuse it.
                    return
                yield held
                stop_if_asked(control)
    if held < asset.size:
        raise Unreachable(url, "the download broke off")

"""Downloading one asset: it goes on from where it broke off, and is kept only if its digest is right."""

import hashlib
import time
from collections.abc import Iterator
from pathlib import Path

from tuner.core.control import Control
from tuner.core.errors import JobError
from tuner.engines.first_launch import stop_if_asked
from tuner.features.fetch.github import Asset, GitHub, Unreachable

PAUSES = 0.2, 1.0, 3.0  # seconds before each further try, counted afresh whenever the file has grown


def file_of(asset: Asset, folder: Path) -> Path:
    """Named by its content, so that a part of one upload is never continued with another."""
    return folder / f"{asset.sha256}.download"


def bytes_held(path: Path) -> int:
    return path.stat().st_size if path.exists() else 0


def download(github: GitHub, asset: Asset, folder: Path, control: Control) -> Iterator[int]:
    """Yields the bytes held so far."""
    path = file_of(asset, folder)
    for is_last_try in (not bytes_held(path), True):  # what an earlier run left may be damaged
        yield from _complete(github, asset, path, control)
        with path.open("rb") as file:
            if hashlib.file_digest(file, "sha256").hexdigest() == asset.sha256:
                return
        path.unlink()
        if is_last_try:
            break
    raise JobError(f"{asset.name} does not match the digest that its release gives, so it was deleted. Try again.")


def _complete(github: GitHub, asset: Asset, path: Path, control: Control) -> Iterator[int]:
    path.touch()
    pauses, most = list(PAUSES), bytes_held(path)
    while bytes_held(path) < asset.size:
        stop_if_asked(control)
        try:
            yield from _append(github, asset, path, control)
        except Unreachable:
            if bytes_held(path) > most:
                pauses, most = list(PAUSES), bytes_held(path)
            if not pauses:
                raise
            time.sleep(pauses.pop(0))


def _append(github: GitHub, asset: Asset, path: Path, control: Control) -> Iterator[int]:
    held, url = bytes_held(path), asset.browser_download_url
    yield held
    headers = {"Accept-Encoding": "identity"} | ({"Range": f"bytes={held}-"} if held else {})
    with github.stream(url, headers) as response:
        if not response.headers.get("content-range", "").startswith(f"bytes {held}-"):
            held = 0  # a proxy may send the whole file regardless
        with path.open("ab" if held else "wb") as file:
            for chunk in response.iter_raw():
                held += file.write(chunk)
                if held > asset.size:  # the digest will refuse it
                    return
                yield held
                stop_if_asked(control)
    if held < asset.size:
        raise Unreachable(url, "the download broke off")

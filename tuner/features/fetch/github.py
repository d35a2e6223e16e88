"""llama.cpp's releases, by GitHub's REST API. No token is sent, and nothing about this PC."""

import contextlib
import math
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

import httpx
import msgspec

from tuner.core.errors import InputError, JobError
from tuner.features.fetch.proxies import Transport

OFFICIAL = "https://api.github.com/repos/ggml-org/llama.cpp"
ADDRESS_VARIABLE = "GGUF_TUNER_RELEASES"
_BY_HAND = "or download a build from https://github.com/ggml-org/llama.cpp/releases and choose it."
_LOOPBACK = "127.0.0.1", "localhost", "::1"
# A stable release holds only this file, which gives the tag of the release that has its builds.
_POINTER_FILE = "nightly-tag.txt"
_RECENT_RELEASES = 8
_MAX_ANSWER_BYTES = 20 << 20
_TIMEOUT_SECONDS = 10
T = TypeVar("T")


@dataclass(frozen=True)
class Asset:
    name: str
    size: int
    state: str
    browser_download_url: str
    digest: str | None = None

    @property
    def sha256(self) -> str | None:
        """Its digest, or None until it is wholly uploaded."""
        match = re.fullmatch(r"sha256:([0-9a-f]{64})", self.digest or "")
        return match[1] if match and self.state == "uploaded" else None


@dataclass(frozen=True)
class Release:
    tag_name: str
    assets: tuple[Asset, ...]
    draft: bool = False


class Unreachable(JobError):
    """A failure of the network or the server, which may pass, so that another try is worthwhile."""

    def __init__(self, url: str, cause: object) -> None:
        super().__init__(
            f"{httpx.URL(url).host} cannot be reached ({cause}). Check the connection and try again, {_BY_HAND}"
        )


class NotFound(JobError):
    """The server answered HTTP 404."""


class GitHub:
    """A client that follows only https addresses, or only loopback ones if the mirror is on this machine."""

    def __init__(self) -> None:
        self._address = (os.environ.get(ADDRESS_VARIABLE) or OFFICIAL).strip().rstrip("/")
        try:
            url = httpx.URL(self._address)
        except (httpx.InvalidURL, ValueError):  # Its text may quote a password.
            url = httpx.URL()
        self._is_local = url.host in _LOOPBACK
        if not self._is_safe(url):
            raise InputError(f"{ADDRESS_VARIABLE} is no https address. Correct it, or unset it.")
        self._client = httpx.Client(
            # No version of the API is asked for, since GitHub retires each one, and then answers 410 to its name.
            headers={"User-Agent": "gguf-tuner"},
            follow_redirects=True,
            timeout=_TIMEOUT_SECONDS,
            transport=Transport(may_use_proxy=not self._is_local),
            event_hooks={"request": [self._refuse_unsafe]},
        )

    def close(self) -> None:
        self._client.close()

    def releases(self) -> list[Release]:
        """List the latest stable release, the one that holds its builds, and then the newest ones."""
        found = []
        with contextlib.suppress(NotFound):
            stable = self._get_json("releases/latest", Release)
            found.append(stable)
            if tag := self._tag_of_builds(stable):
                found.append(self._get_json(f"releases/tags/{tag}", Release))
        found += self._get_json(f"releases?per_page={_RECENT_RELEASES}", list[Release])
        return [release for release in found if not release.draft]

    @contextlib.contextmanager
    def stream(self, url: str, headers: dict[str, str]) -> Iterator[httpx.Response]:
        try:
            with self._client.stream("GET", url, headers=headers) as response:
                _require_success(url, response)
                yield response
        except httpx.InvalidURL:
            raise JobError(f"The release names an address that is none. Try again later, {_BY_HAND}") from None
        except httpx.HTTPError as error:
            raise Unreachable(url, str(error) or type(error).__name__) from None

    def _tag_of_builds(self, stable: Release) -> str | None:
        for asset in stable.assets:
            if asset.name == _POINTER_FILE and asset.state == "uploaded":
                tag = self._read(asset.browser_download_url).decode(errors="replace").strip()
                if re.fullmatch(r"\w[\w.-]{0,60}", tag, re.ASCII):
                    return tag
        return None

    def _get_json(self, path: str, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self._read(f"{self._address}/{path}"), type=kind)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise _strange_answer() from None

    def _read(self, url: str) -> bytes:
        body = bytearray()
        with self.stream(url, {"Accept": "application/vnd.github+json, */*"}) as response:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > _MAX_ANSWER_BYTES:
                    raise _strange_answer()
        return bytes(body)

    def _is_safe(self, url: httpx.URL) -> bool:
        if self._is_local:
            return url.host in _LOOPBACK and url.scheme in ("http", "https")
        return url.scheme == "https"

    def _refuse_unsafe(self, request: httpx.Request) -> None:
        if not self._is_safe(request.url):
            where = f"{request.url.scheme}://{request.url.host}"
            raise JobError(f"The download leads to {where}, which is not followed. Try another network, {_BY_HAND}")


def _strange_answer() -> JobError:
    return JobError(f"The answer is no list of releases. If this network has a login page, log in, {_BY_HAND}")


def _require_success(url: str, response: httpx.Response) -> None:
    if response.is_success:
        return
    status = response.status_code
    wait_seconds = _rate_limit_wait(response)
    if wait_seconds is not None:
        minutes = max(1, math.ceil(wait_seconds / 60))
        raise JobError(f"GitHub allows no more requests from this network now. Try again in {minutes} min, {_BY_HAND}")
    if response.is_server_error:
        raise Unreachable(url, f"HTTP {status}")
    message = f"{httpx.URL(url).host} answered HTTP {status}. Try again later, {_BY_HAND}"
    if status == httpx.codes.NOT_FOUND:
        raise NotFound(message)
    raise JobError(message)


def _rate_limit_wait(response: httpx.Response) -> float | None:
    """Return the seconds until GitHub takes requests again, or None if it did not refuse for its rate limit."""
    headers = response.headers
    quota_is_spent = headers.get("x-ratelimit-remaining") == "0"
    is_limited = response.status_code == httpx.codes.TOO_MANY_REQUESTS
    if response.status_code == httpx.codes.FORBIDDEN:
        is_limited = quota_is_spent or "retry-after" in headers
    if not is_limited:
        return None
    if headers.get("retry-after", "").isdecimal():
        return int(headers["retry-after"])
    if quota_is_spent and headers.get("x-ratelimit-reset", "").isdecimal():
        return int(headers["x-ratelimit-reset"]) - time.time()
    return 0

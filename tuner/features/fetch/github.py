"""llama.cpp's releases, by GitHub's REST API. No token is sent, and nothing about this PC."""

import contextlib
import os
import re
import time
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TypeVar

import httpx
import msgspec

from tuner.core.errors import InputError, JobError

OFFICIAL = "https://api.github.com/repos/ggml-org/llama.cpp"
ADDRESS_VARIABLE = "GGUF_TUNER_RELEASES"
_BY_HAND = "or download a build from https://github.com/ggml-org/llama.cpp/releases and choose it."
_LOOPBACK = "127.0.0.1", "localhost", "::1"
_POINTER = "nightly-tag.txt"  # all that a stable release holds: the tag of the release that has its builds
_RECENT = 8
_LONGEST_ANSWER = 20 << 20
_SILENT_SECONDS = 10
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
        """None until it is wholly uploaded and can be checked."""
        match = re.fullmatch(r"sha256:([0-9a-f]{64})", self.digest or "")
        return match[1] if match and self.state == "uploaded" else None


@dataclass(frozen=True)
class Release:
    tag_name: str
    assets: tuple[Asset, ...]
    draft: bool = False


class Unreachable(JobError):
    """May pass, so it is worth another try."""

    def __init__(self, url: str, cause: object) -> None:
        super().__init__(
            f"{httpx.URL(url).host} cannot be reached ({cause}). Check the connection and try again, {_BY_HAND}"
        )


class NotFound(JobError):
    pass


class GitHub:
    def __init__(self) -> None:
        self._address = (os.environ.get(ADDRESS_VARIABLE) or OFFICIAL).strip().rstrip("/")
        try:
            url = httpx.URL(self._address)
            self._is_local = url.host in _LOOPBACK
            if not self._is_safe(url):
                raise InputError(f"{ADDRESS_VARIABLE} is no https address. Correct it, or unset it.")
            certificates = httpx.create_ssl_context()
            certificates.load_default_certs()  # a company's own are only in the system's store
            self._client = httpx.Client(
                headers={"User-Agent": "gguf-tuner", "X-GitHub-Api-Version": "2022-11-28"},
                follow_redirects=True,
                timeout=_SILENT_SECONDS,
                verify=certificates,
                trust_env=not self._is_local,
                event_hooks={"request": [self._refuse_unsafe]},
            )
        except (httpx.InvalidURL, ValueError, ImportError, OSError) as error:  # its text may quote a password
            raise InputError(
                f"{ADDRESS_VARIABLE}, or a proxy or certificate variable, cannot be used ({type(error).__name__}). "
                "Correct it, or unset it."
            ) from None

    def close(self) -> None:
        self._client.close()

    def releases(self) -> list[Release]:
        """The one that the latest stable release names, and then the newest ones."""
        found = []
        with contextlib.suppress(NotFound):
            found.append(self._ask("releases/latest", Release))
            for asset in found[0].assets:
                if asset.name == _POINTER and asset.state == "uploaded":
                    tag = self._read(asset.browser_download_url).decode(errors="replace").strip()
                    if re.fullmatch(r"\w[\w.-]{0,60}", tag, re.ASCII):
                        found.append(self._ask(f"releases/tags/{tag}", Release))
        found += self._ask(f"releases?per_page={_RECENT}", list[Release])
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

    def _ask(self, path: str, kind: type[T]) -> T:
        try:
            return msgspec.json.decode(self._read(f"{self._address}/{path}"), type=kind)
        except (msgspec.DecodeError, UnicodeError, RecursionError):
            raise _strange_answer() from None

    def _read(self, url: str) -> bytes:
        body = bytearray()
        with self.stream(url, {"Accept": "application/vnd.github+json, */*"}) as response:
            for chunk in response.iter_bytes():
                body += chunk
                if len(body) > _LONGEST_ANSWER:
                    raise _strange_answer()
        return bytes(body)

    def _is_safe(self, url: httpx.URL) -> bool:
        return url.host in _LOOPBACK and url.scheme in ("http", "https") if self._is_local else url.scheme == "https"

    def _refuse_unsafe(self, request: httpx.Request) -> None:
        if not self._is_safe(request.url):
            where = f"{request.url.scheme}://{request.url.host}"
            raise JobError(f"The download leads to {where}, which is not followed. Try another network, {_BY_HAND}")


def _strange_answer() -> JobError:
    return JobError(f"The answer is no list of releases. If this network has a login page, log in, {_BY_HAND}")


def _require_success(url: str, response: httpx.Response) -> None:
    status, headers = response.status_code, response.headers
    if response.is_success:
        return
    is_spent = headers.get("x-ratelimit-remaining") == "0"
    if status == 429 or (status == 403 and (is_spent or "retry-after" in headers)):
        after, reset = headers.get("retry-after", ""), headers.get("x-ratelimit-reset", "")
        seconds = int(after) if after.isdecimal() else int(reset) - time.time() if reset.isdecimal() and is_spent else 0
        minutes = max(1, -int(-seconds // 60))
        raise JobError(f"GitHub allows no more requests from this network now. Try again in {minutes} min, {_BY_HAND}")
    if response.is_server_error:
        raise Unreachable(url, f"HTTP {status}")
    kind = NotFound if status == 404 else JobError
    raise kind(f"{httpx.URL(url).host} answered HTTP {status}. Try again later, {_BY_HAND}")

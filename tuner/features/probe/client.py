"""The probe's only way to the network. It counts every request against the cap."""

import asyncio
import contextlib
import email.utils
import json
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

import httpx

from tuner.core.control import Control
from tuner.core.errors import InputError
from tuner.features.probe.address import CHAT, Address
from tuner.features.probe.replies import Reply, ReplyReader, error_text

T = TypeVar("T")
_MOST_BYTES = 8 << 20
_CONNECT_SECONDS = 10.0
_GLANCE_SECONDS = 0.05
_OVERRUN = 4  # times the tokens asked for, after which we hang up on a server that ignores the limit


class Ended(Exception):
    """The probe can send no more. The message says why."""


class Client:
    def __init__(self, address: Address, cap: int, timeout: float, control: Control) -> None:
        self.address, self.cap, self.sent = address, cap, 0
        self._timeout, self._control, self._is_abandoned = timeout, control, False
        try:
            self._tls = httpx.create_ssl_context() if address.url.scheme == "https" else False  # slow to make
        except OSError:
            raise InputError("The certificates that SSL_CERT_FILE names cannot be read. Mend or unset it.") from None
        # Settled by the opening requests.
        self.base, self.endpoint, self.model = address.bases[0], address.endpoints[0], ""
        self.limit_field, self.refused_fields = "max_tokens", set[str]()
        self.names_finish = False  # whether this server's whole replies say why they ended

    def optional_fields(self, tokens: int) -> dict[str, object]:
        fields = {
            "stream": True,
            "stream_options": {"include_usage": True},
            "cache_prompt": False,
            "ignore_eos": True,
            "min_tokens": tokens,
        }
        return {name: value for name, value in fields.items() if name not in self.refused_fields}

    def run(self, work: Callable[[], Coroutine[Any, Any, T]], requests: int) -> T:
        """Does work that sends that many requests. The loop has its own thread, as the caller's may run one."""
        if self.sent + requests > self.cap:
            raise Ended(f"The cap of {self.cap} requests was reached.")
        with ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(lambda: asyncio.run(self._watching(work))).result()
            except KeyboardInterrupt:
                self._is_abandoned = True
                raise

    async def _watching(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        task = None
        while not (self._control.stopped or self._is_abandoned):
            task = task or asyncio.create_task(work())
            if (await asyncio.wait([task], timeout=_GLANCE_SECONDS))[0]:
                return task.result()
        raise Ended("The probe was stopped.")  # asyncio.run cancels the task, which hangs up

    async def list_models(self) -> tuple[Reply, bytes]:
        reply, body = Reply(time.perf_counter(), 0), b""
        async with self._exchange(reply, "/models", None) as (pieces, _):
            body = b"".join([piece async for piece in pieces])
        return reply, body

    async def ask(self, prompt: str, tokens: int, on_text: Callable[[int], None] | None = None) -> Reply:
        """`on_text` hears how many pieces have come."""
        content = {"messages": [{"role": "user", "content": prompt}]} if self.endpoint == CHAT else {"prompt": prompt}
        body = {"model": self.model, **content, self.limit_field: tokens, **self.optional_fields(tokens)}
        reply = Reply(time.perf_counter(), tokens)
        reader = ReplyReader(reply)
        async with self._exchange(reply, self.endpoint, body) as (pieces, patience):
            async for piece in pieces:
                before = len(reply.arrivals)
                reader.feed(piece, time.perf_counter())
                if len(reply.arrivals) > before:  # pings do not count as life
                    patience.reschedule(asyncio.get_running_loop().time() + self._timeout)
                    if on_text:
                        on_text(len(reply.arrivals))
                if len(reply.arrivals) > _OVERRUN * tokens:
                    reply.finish_reason = "length"
                    break
                if reader.is_done:
                    break
            reader.finish(time.perf_counter())
        is_short = not reply.finish_reason and reply.tokens < tokens
        if reply.outcome == "dropped" and not is_short:
            reply.outcome = "ok"  # only the stream's farewell was lost
        elif reply.outcome == "ok" and is_short and self.names_finish:
            reply.outcome = "cut off"
        return reply

    @contextlib.asynccontextmanager
    async def _exchange(
        self, reply: Reply, path: str, body: dict[str, object] | None
    ) -> AsyncIterator[tuple[AsyncIterator[bytes], asyncio.Timeout]]:
        """Gives a good answer's bytes. Any failure becomes the reply's outcome."""
        self.sent += 1
        # A bare transport follows no redirect, uses no proxy and logs no URL. Each request makes its own
        # connection, so that one alone is timed like several together.
        transport, patience = httpx.AsyncHTTPTransport(verify=self._tls), asyncio.timeout(self._timeout)
        try:
            async with transport, patience:
                pieces = self._pieces(transport, reply, self._request(path, body))
                async with contextlib.aclosing(pieces):
                    yield pieces, patience
                    reply.ended = time.perf_counter()
        except TimeoutError:
            reply.outcome, reply.detail = "timed out", f"no token for {self._timeout:g} s"
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            reply.outcome, reply.detail = "unreachable", str(error)
        except (httpx.HTTPError, OSError):
            reply.outcome = "dropped"
        reply.ended = reply.ended or time.perf_counter()

    def _request(self, path: str, body: dict[str, object] | None) -> httpx.Request:
        url = self.address.url
        headers = {"User-Agent": "gguf-tuner", "Accept-Encoding": "identity", "Content-Type": "application/json"}
        if self.address.authorisation:
            headers["Authorization"] = self.address.authorisation
        return httpx.Request(
            "POST" if body else "GET",
            url.copy_with(raw_path=(self.base + path).encode() + (b"?" + url.query if url.query else b"")),
            headers=headers,
            content=json.dumps(body).encode() if body else None,
            extensions={"timeout": {"connect": _CONNECT_SECONDS}},
        )

    async def _pieces(
        self, transport: httpx.AsyncHTTPTransport, reply: Reply, request: httpx.Request
    ) -> AsyncGenerator[bytes, None]:
        response, size, complaint = await transport.handle_async_request(request), 0, b""
        reply.status = response.status_code
        async with contextlib.aclosing(response):
            async for piece in response.aiter_raw():
                if (size := size + len(piece)) > _MOST_BYTES:
                    reply.outcome = "garbled"
                    return
                if response.is_success:
                    yield piece
                else:
                    complaint += piece
        if not response.is_success:
            reply.outcome = "rate limited" if reply.status in (429, 503) else "refused"
            reply.detail, reply.retry_after = error_text(complaint), _seconds(response.headers.get("retry-after", ""))


def _seconds(retry_after: str) -> float | None:
    with contextlib.suppress(ValueError):
        return max(0.0, seconds) if math.isfinite(seconds := float(retry_after)) else None
    with contextlib.suppress(ValueError, OverflowError):
        return max(0.0, email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time())
    return None

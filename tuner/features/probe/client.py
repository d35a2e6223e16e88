"""The probe's only way to the network. It counts every request against the cap."""

import asyncio
import contextlib
import email.utils
import json
import math
import time
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Coroutine, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import Any, TypeVar

import httpx

from tuner.core.certificates import tls_context
from tuner.core.control import Control
from tuner.features.probe.address import CHAT_ENDPOINT, Address
from tuner.features.probe.replies import Reply, ReplyReader, error_text, parse_json

T = TypeVar("T")
_LARGEST_ANSWER_BYTES = 8 << 20
_CONNECT_SECONDS = 10.0
_POLL_SECONDS = 0.05
# A request waits this long for the others of its round to connect. Some servers take one connection at a time.
_START_LINE_SECONDS = 2.0
# We hang up on a server that ignores the limit once it has sent this many times the tokens asked for.
_OVERRUN_FACTOR = 4
_RATE_LIMIT_STATUSES = (httpx.codes.TOO_MANY_REQUESTS, httpx.codes.SERVICE_UNAVAILABLE)


class ProbeEnded(Exception):
    """The probe can send no more. The message says why."""


@dataclass(frozen=True)
class Body:
    """What a POST carries, with the headers that describe it."""

    content: bytes
    headers: Mapping[str, str]


def json_body(value: object) -> Body:
    return Body(json.dumps(value).encode(), {"Content-Type": "application/json"})


class StartLine:
    """Holds the requests of a round until all are connected, and then lets them go, `gap_seconds` apart."""

    def __init__(self, requests: int, gap_seconds: float = 0.0) -> None:
        self._barrier = asyncio.Barrier(requests)
        self._gap_seconds = gap_seconds
        self._turn = asyncio.Lock()
        self._is_first = True

    async def wait(self) -> None:
        try:
            await asyncio.wait_for(self._barrier.wait(), _START_LINE_SECONDS)
        except (TimeoutError, asyncio.BrokenBarrierError):
            await self._barrier.abort()  # Whoever comes later need not wait.
        async with self._turn:
            if self._gap_seconds and not self._is_first:
                await asyncio.sleep(self._gap_seconds)
            self._is_first = False


class Client:
    """Sends at most `cap` requests to one server, and gives up on each after `timeout` seconds without a token."""

    def __init__(self, address: Address, cap: int, timeout: float, control: Control) -> None:
        self.address = address
        self.cap = cap
        self.sent = 0
        self._timeout = timeout
        self._control = control
        self._is_interrupted = False
        # Loading the certificates is slow, so it is done only where they are needed.
        self._tls = tls_context() if address.url.scheme == "https" else False
        # The first answer settles which of the host's addresses is used. Otherwise each request for localhost might
        # try ::1 first, which costs 250 ms on Windows, and the requests of one round might reach different machines.
        self._ip_address: str | None = None

        self.quickest_answer_seconds = math.inf  # among the requests that run no model

        # The warm-up finds out which of these the server wants.
        self.base = address.bases[0]
        self.endpoint = address.endpoints[0]
        self.model = ""
        self.limit_field = "max_tokens"
        self.refused_fields: set[str] = set()
        self.gives_finish_reason = False
        self.key_headers: set[str] = set()  # where it wants the key, besides Authorization

    @property
    def is_at_cap(self) -> bool:
        return self.sent >= self.cap

    def optional_fields(self, tokens: int) -> dict[str, object]:
        """Return the fields that make a request easier to time, but for those that this server has refused."""
        fields = {
            "stream": True,
            "stream_options": {"include_usage": True},
            "cache_prompt": False,
            "ignore_eos": True,
            "min_tokens": tokens,
        }
        return {name: value for name, value in fields.items() if name not in self.refused_fields}

    def run(self, work: Callable[[], Coroutine[Any, Any, T]], requests: int) -> T:
        """Run a coroutine that sends that many requests, and return its result."""
        if self.sent + requests > self.cap:
            raise ProbeEnded(f"The cap of {self.cap} requests was reached.")
        # The event loop gets a thread of its own, as the caller's thread may already run one.
        with ThreadPoolExecutor(1) as thread:
            try:
                return thread.submit(lambda: asyncio.run(self._until_stopped(work))).result()
            except KeyboardInterrupt:
                self._is_interrupted = True
                raise

    def read_json(self, path: str, body: Body | None = None) -> tuple[Reply, object]:
        """Return what became of one request, and the JSON of its answer, which is None if it failed."""
        return self.run(lambda: self._read_json(path, body), requests=1)

    async def post(self, path: str, body: Body, start_line: StartLine) -> Reply:
        """Time a request whose answer is not kept, and so may be of any size."""
        reply = Reply(time.perf_counter(), asked_tokens=0)
        async with self._exchange(reply, path, body, start_line, largest_answer=math.inf) as (pieces, _):
            async for _piece in pieces:
                pass
        return reply

    async def ask(
        self,
        prompt: str,
        tokens: int,
        on_text: Callable[[int], None] | None = None,
        start_line: StartLine | None = None,
    ) -> Reply:
        """Ask for a reply of that many tokens. `on_text` is told how many pieces of text have come so far."""
        body = json_body(self._completion_body(prompt, tokens))
        reply = Reply(time.perf_counter(), tokens)
        reader = ReplyReader(reply)
        async with self._exchange(reply, self.endpoint, body, start_line) as (pieces, timeout):
            async for piece in pieces:
                arrivals_before = len(reply.arrivals)
                reader.feed(piece, time.perf_counter())
                if len(reply.arrivals) > arrivals_before:  # Only text puts the time-out off, and pings do not.
                    timeout.reschedule(asyncio.get_running_loop().time() + self._timeout)
                    if on_text:
                        on_text(len(reply.arrivals))
                if len(reply.arrivals) > _OVERRUN_FACTOR * tokens:
                    reply.finish_reason = "length"
                    break
                if reader.is_done:
                    break
            reader.finish(time.perf_counter())

        is_incomplete = not reply.finish_reason and reply.tokens < tokens
        if reply.outcome == "dropped" and not is_incomplete:
            reply.outcome = "ok"  # Only the stream's closing lines were lost.
        elif reply.outcome == "ok" and is_incomplete and self.gives_finish_reason:
            reply.outcome = "cut off"
        return reply

    async def _read_json(self, path: str, body: Body | None) -> tuple[Reply, object]:
        reply = Reply(time.perf_counter(), asked_tokens=0)
        answer = b""
        async with self._exchange(reply, path, body) as (pieces, _):
            answer = b"".join([piece async for piece in pieces])
        self.quickest_answer_seconds = min(self.quickest_answer_seconds, reply.seconds)
        return reply, parse_json(answer)

    async def _until_stopped(self, work: Callable[[], Coroutine[Any, Any, T]]) -> T:
        task = None
        while not (self._control.stopped or self._is_interrupted):
            task = task or asyncio.create_task(work())
            await asyncio.wait([task], timeout=_POLL_SECONDS)
            if task.done():
                return task.result()
        # asyncio.run() now cancels the task, which closes its connections.
        raise ProbeEnded("The probe was stopped.")

    def _completion_body(self, prompt: str, tokens: int) -> dict[str, object]:
        body: dict[str, object] = {"model": self.model}
        if self.endpoint == CHAT_ENDPOINT:
            body["messages"] = [{"role": "user", "content": prompt}]
        else:
            body["prompt"] = prompt
        body[self.limit_field] = tokens
        return body | self.optional_fields(tokens)

    @contextlib.asynccontextmanager
    async def _exchange(
        self,
        reply: Reply,
        path: str,
        body: Body | None,
        start_line: StartLine | None = None,
        largest_answer: float = _LARGEST_ANSWER_BYTES,
    ) -> AsyncIterator[tuple[AsyncIterator[bytes], asyncio.Timeout]]:
        """Send a request, and give the pieces of a good answer and its time-out. A failure becomes the outcome."""
        self.sent += 1

        async def trace(event: str, _details: object) -> None:
            # Connecting is left out of the timing. With TLS it takes longer than many a model, and most of that is
            # spent on this machine, where the connections of a round take turns.
            if event == "http11.send_request_headers.started":
                if start_line:
                    await start_line.wait()
                reply.sent = time.perf_counter()
            elif event == "http11.send_request_body.complete":
                reply.delivered = time.perf_counter()

        request = self._request(path, body)
        request.extensions["trace"] = trace
        # A bare transport follows no redirect, uses no proxy and logs no URL. Each request makes its own
        # connection, so that one alone is timed like several together.
        transport = httpx.AsyncHTTPTransport(verify=self._tls)
        try:
            async with transport, asyncio.timeout(self._timeout) as timeout:
                pieces = self._answer_pieces(transport, request, reply, largest_answer)
                async with contextlib.aclosing(pieces):
                    yield pieces, timeout
                    reply.ended = time.perf_counter()
        except TimeoutError:
            reply.outcome = "timed out"
            reply.detail = f"no {'token' if reply.asked_tokens else 'answer'} for {self._timeout:g} s"
        except (httpx.ConnectError, httpx.ConnectTimeout) as error:
            reply.outcome = "unreachable"
            reply.detail = str(error)
        except (httpx.HTTPError, OSError):
            reply.outcome = "dropped"
        reply.ended = reply.ended or time.perf_counter()

    def _request(self, path: str, body: Body | None) -> httpx.Request:
        url = self.address.url
        raw_path = (self.base + path).encode()
        if url.query:
            raw_path += b"?" + url.query
        headers = {"Host": url.netloc.decode(), "User-Agent": "gguf-tuner", "Accept-Encoding": "identity"}
        if body:
            headers |= body.headers
        if self.address.authorisation:
            headers["Authorization"] = self.address.authorisation
        headers |= dict.fromkeys(self.key_headers, self.address.key)
        return httpx.Request(
            "POST" if body else "GET",
            url.copy_with(host=self._ip_address or url.host, raw_path=raw_path),
            headers=headers,
            content=body.content if body else None,
            # The certificate is checked against the name that the user gave, whichever address is used.
            extensions={"timeout": {"connect": _CONNECT_SECONDS}, "sni_hostname": url.raw_host.decode()},
        )

    async def _answer_pieces(
        self, transport: httpx.AsyncHTTPTransport, request: httpx.Request, reply: Reply, largest_answer: float
    ) -> AsyncGenerator[bytes, None]:
        """Yield the body of a successful answer as it arrives. Any other answer is recorded in `reply` instead."""
        response = await transport.handle_async_request(request)
        reply.status = response.status_code
        if not response.is_success:
            largest_answer = _LARGEST_ANSWER_BYTES
        size = 0
        error_body = b""
        async with contextlib.aclosing(response):
            if not self._ip_address and (peer := response.extensions["network_stream"].get_extra_info("server_addr")):
                self._ip_address = peer[0]
            async for piece in response.aiter_raw():
                size += len(piece)
                if size > largest_answer:
                    reply.outcome = "garbled"
                    return
                if response.is_success:
                    yield piece
                else:
                    error_body += piece
        if not response.is_success:
            reply.outcome = "rate limited" if reply.status in _RATE_LIMIT_STATUSES else "refused"
            reply.detail = error_text(error_body)
            reply.retry_after = _seconds_to_wait(response.headers.get("retry-after", ""))


def _seconds_to_wait(retry_after: str) -> float | None:
    """Read a Retry-After header, which holds either seconds or a date. Return None if it holds neither."""
    with contextlib.suppress(ValueError):
        seconds = float(retry_after)
        return max(0.0, seconds) if math.isfinite(seconds) else None
    with contextlib.suppress(ValueError, OverflowError):
        return max(0.0, email.utils.parsedate_to_datetime(retry_after).timestamp() - time.time())
    return None

"""A llama-server that only this process can use: on loopback, with a free port and a random API key."""

import contextlib
import secrets
import socket
import threading
import time
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeVar

import httpx
import msgspec

from tuner.core.text import tidy
from tuner.engines.binary import start_server
from tuner.engines.loading import with_signs_of_life
from tuner.engines.process import Child, Environment
from tuner.engines.protocol import POLL_SECONDS, EngineFailure, Job, failure_of

T = TypeVar("T")
_LOOPBACK = "127.0.0.1"
_PORT_TRIES = 3
_HEALTH_CHECK_SECONDS = 0.4
_LONGEST_REASON = 200


class Refusal(Exception):
    """The server is running, but refused a request. The message is the server's own."""


# These classes mirror the JSON of llama-server's refusals.
@dataclass(frozen=True)
class _Error:
    message: str


@dataclass(frozen=True)
class _Refused:
    error: _Error


def free_port() -> int:
    """Return a port that is free on loopback now. Another program may take it at any moment."""
    with socket.create_server((_LOOPBACK, 0)) as listener:
        return int(listener.getsockname()[1])


class LoopbackServer:
    """Runs one command at a time, and has an HTTP client for it. Starting another command ends the last."""

    def __init__(self) -> None:
        self.child: Child | None = None
        self.client: httpx.Client | None = None

    def start(self, argv: Sequence[str], environment: Environment | None = None) -> Job[Child]:
        """Start the command, and return its process once the model is loaded. Raises EngineFailure if it never is."""
        for _ in range(_PORT_TRIES):
            child = self.spawn(argv, environment)
            is_ready = yield from with_signs_of_life(child, self._wait_until_ready(child))
            if is_ready:
                return child
            failure = failure_of(child)
            port_was_taken = "couldn't bind" in child.log
            if not port_was_taken:
                break
        raise failure

    def spawn(
        self, argv: Sequence[str], environment: Environment | None = None, on_line: Callable[[str], None] | None = None
    ) -> Child:
        """Start the command, and return its process without waiting for the model to load."""
        self.close()
        port = free_port()
        key = secrets.token_hex(16)
        self.client = httpx.Client(
            base_url=f"http://{_LOOPBACK}:{port}",
            headers={"Authorization": f"Bearer {key}"},
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
            trust_env=False,  # No proxy may be used.
            verify=False,  # This is plain HTTP, so loading certificates would only cost time.
        )
        argv = [*argv, "--host", _LOOPBACK, "--port", str(port)]
        # The key goes in a variable, since other users can list a process's arguments.
        environment = {**(environment or {}), "LLAMA_API_KEY": key}
        try:
            self.child = start_server(argv, environment, on_line)
        except OSError as error:
            raise EngineFailure("crash", f"cannot be started: {error.strerror}") from None
        return self.child

    def post(self, path: str, body: dict[str, Any], answer_type: type[T]) -> Job[T]:
        """Send a request from another thread, so that this job can yield meanwhile, and return its answer."""
        client = self.client
        child = self.child
        assert client and child
        answers: list[httpx.Response] = []

        def send() -> None:
            with contextlib.suppress(httpx.HTTPError, RuntimeError, OSError):
                answers.append(client.post(path, json=body, timeout=None))

        sender = threading.Thread(target=send, daemon=True)
        sender.start()
        while sender.is_alive():
            sender.join(POLL_SECONDS)
            yield None
        if not answers:
            raise failure_of(child, "dropped the connection")
        return _decode(answers[0], answer_type)

    def close(self) -> None:
        """End the server, if one runs."""
        if self.child:
            self.child.kill()
        if self.client:
            self.client.close()
        self.child = None
        self.client = None

    def _wait_until_ready(self, child: Child) -> Job[bool]:
        """Return True once the server answers, or False if it exits first."""
        last_log = ""
        checked_at = time.monotonic()
        while child.wait(0) is None:
            time.sleep(POLL_SECONDS)
            # A check takes CPU time from the load. A server logs a line as it gets ready, so that prompts one.
            log = child.log
            if log != last_log or time.monotonic() - checked_at > _HEALTH_CHECK_SECONDS:
                last_log = log
                checked_at = time.monotonic()
                if self._is_ready(child):
                    return True
            yield None
        return False

    def _is_ready(self, child: Child) -> bool:
        if self._status("/health") != httpx.codes.OK:
            return False
        # Another program may have taken the port first. Ours says that it listens, or shows that it knows the key.
        if "listening" in child.log:
            return True
        return (
            self._status("/props") == httpx.codes.OK
            and self._status("/props", Authorization="Bearer none") == httpx.codes.UNAUTHORIZED
        )

    def _status(self, path: str, **headers: str) -> int | None:
        """Return the HTTP status of a GET, or None if there is no answer."""
        assert self.client
        try:
            with self.client.stream("GET", path, headers=headers, timeout=2 * POLL_SECONDS) as response:
                return response.status_code
        except httpx.HTTPError:
            return None


def _decode(response: httpx.Response, answer_type: type[T]) -> T:
    """Return a successful answer, or raise Refusal with the server's reason on one line."""
    try:
        if response.is_success:
            return msgspec.json.decode(response.content, type=answer_type)
        reason = msgspec.json.decode(response.content, type=_Refused).error.message
    except (msgspec.DecodeError, UnicodeDecodeError):
        reason = f"it answered {response.status_code} with something that cannot be read"
    raise Refusal(" ".join(tidy(reason[:_LONGEST_REASON]).split()).rstrip("."))

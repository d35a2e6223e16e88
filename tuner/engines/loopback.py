"""A llama-server that only this process can use: on loopback, with a free port and a random API key."""

import secrets
import socket
import time
from collections.abc import Callable, Sequence

import httpx

from tuner.engines.binary import start_server
from tuner.engines.process import Child, Environment
from tuner.engines.protocol import POLL_SECONDS, EngineFailure, Job, Progress, failure_of

_LOOPBACK = "127.0.0.1"
_PORT_TRIES = 3
_ASKING_SECONDS = 0.4
_BUSY_LOAD_SECONDS = 120  # for this long, a load that is short of CPU or disk is slow, not hung


def free_port() -> int:
    with socket.create_server((_LOOPBACK, 0)) as finder:
        return int(finder.getsockname()[1])


class LoopbackServer:
    """Runs one command at a time. Starting another ends the last."""

    def __init__(self) -> None:
        self.child: Child | None = None
        self.client: httpx.Client | None = None

    def start(self, argv: Sequence[str], environment: Environment | None = None) -> Job[Child]:
        """Done once the model is loaded."""
        began = time.monotonic()
        for _ in range(_PORT_TRIES):
            child = self.spawn(argv, environment)
            heard, asked_at = "", began
            while child.wait(0) is None:
                time.sleep(POLL_SECONDS)
                # Asking is dear, and a server logs a line as it gets ready.
                if (log := child.log) != heard or time.monotonic() - asked_at > _ASKING_SECONDS:
                    heard, asked_at = log, time.monotonic()
                    if self._is_ready():
                        return child
                waited = time.monotonic() - began
                yield Progress(waited, waited) if waited < _BUSY_LOAD_SECONDS and child.is_busy() else None
            failure = failure_of(child)
            if "couldn't bind" not in child.log:
                break
        raise failure

    def spawn(
        self, argv: Sequence[str], environment: Environment | None = None, on_line: Callable[[str], None] | None = None
    ) -> Child:
        """Does not wait for the model to load."""
        self.close()
        port = free_port()
        key = secrets.token_hex(16)  # in the environment, where other users cannot list it
        self.client = httpx.Client(
            base_url=f"http://{_LOOPBACK}:{port}",
            headers={"Authorization": f"Bearer {key}"},
            limits=httpx.Limits(max_connections=None, max_keepalive_connections=0),
            trust_env=False,  # no proxy
            verify=False,  # plain HTTP; loading certificates would only cost time
        )
        address = "--host", _LOOPBACK, "--port", str(port)
        try:
            self.child = start_server([*argv, *address], {**(environment or {}), "LLAMA_API_KEY": key}, on_line)
        except OSError as error:
            raise EngineFailure("crash", f"cannot be started: {error.strerror}") from None
        return self.child

    def close(self) -> None:
        if self.child:
            self.child.kill()
        if self.client:
            self.client.close()
        self.child = self.client = None

    def _is_ready(self) -> bool:
        assert self.child
        if self._status("/health") != httpx.codes.OK:
            return False
        # Another program may have taken the port first. Ours says that it listens, or shows that it knows the key.
        return "listening" in self.child.log or (
            self._status("/props") == httpx.codes.OK
            and self._status("/props", Authorization="Bearer none") == httpx.codes.UNAUTHORIZED
        )

    def _status(self, path: str, **headers: str) -> int | None:
        assert self.client
        try:
            with self.client.stream("GET", path, headers=headers, timeout=2 * POLL_SECONDS) as response:
                return response.status_code
        except httpx.HTTPError:
            return None

"""Servers on loopback to probe: real ones, and a small one with faults."""

import contextlib
import json
import threading
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import httpx

from tests.support import wait_for
from tuner.engines.loopback import free_port
from tuner.engines.process import Child

TOKEN_SECONDS = 0.005


@contextlib.contextmanager
def serving(*argv, env=None):
    port = free_port()
    child = Child([*map(str, argv), "--host", "127.0.0.1", "--port", str(port)], env)

    def is_ready():
        assert child.wait(0) is None, child.log
        with contextlib.suppress(httpx.HTTPError), httpx.Client(trust_env=False, verify=False) as client:
            return client.get(f"http://127.0.0.1:{port}/v1/models").status_code != 503
        time.sleep(0.1)
        return False

    try:
        wait_for(is_ready, 180)
        yield f"127.0.0.1:{port}"
    finally:
        child.kill()


class Faulty(ThreadingHTTPServer):
    """Streams a word for each token. `fault(handler)` may answer a request itself, and then returns True."""

    request_queue_size = 64
    daemon_threads = False  # so that closing waits for them

    def __init__(self, fault=None, slots=8, models=("only",), usage=True, field="content", handler=None):
        super().__init__(("127.0.0.1", 0), handler or Handler)
        self.fault, self.models, self.usage, self.field = fault or (lambda _: False), models, usage, field
        self.slots, self.compute, self.seen = threading.Semaphore(slots), threading.Lock(), []
        self.url = f"127.0.0.1:{self.server_port}"
        self._thread = threading.Thread(target=self.serve_forever, args=(0.01,))
        self._thread.start()

    def __exit__(self, *_):
        self.shutdown()
        self.server_close()
        self._thread.join()

    @property
    def bodies(self):
        return [handler.body for handler in self.seen if handler.body]


class Handler(BaseHTTPRequestHandler):
    def log_message(self, *_):
        pass

    def do_GET(self):
        self.body = json.loads(self.rfile.read(int(self.headers.get("Content-Length", 0))) or "{}")
        self.server.seen.append(self)
        self.number = self.server.seen.index(self)
        with contextlib.suppress(ConnectionError):
            if self.server.fault(self):
                return
            if self.path.partition("?")[0].endswith("/v1/models"):
                self.answer(200, {"data": [{"id": name} for name in self.server.models]})
            elif self.body:
                self.stream()
            else:
                self.answer(404, b"<html>Not found</html>")

    do_POST = do_GET

    @property
    def prompt(self):
        return self.body["messages"][0]["content"] if "messages" in self.body else self.body.get("prompt", "")

    @property
    def tokens(self):
        return self.body.get("max_tokens") or self.body.get("max_completion_tokens")

    def answer(self, status, content=b"", **headers):
        self.send_response(status)
        for name, value in headers.items():
            self.send_header(name.replace("_", "-"), value)
        self.end_headers()
        self.wfile.write(content if isinstance(content, bytes) else json.dumps(content).encode())
        return True

    def stream(self, tokens=None, finish="length", reading_seconds=0):
        """Without `finish`, the connection just closes. Reading a prompt holds up every other stream."""
        server, tokens = self.server, tokens or self.tokens
        self.answer(200, b": ping\n\n")
        self._event({"choices": [{"delta": {"role": "assistant", "content": ""}}], "usage": None})
        with server.slots:
            with server.compute:
                time.sleep(reading_seconds)
            for _ in range(tokens):
                with server.compute:
                    pass
                time.sleep(TOKEN_SECONDS)
                piece = {"delta": {server.field: " word"}} if "messages" in self.body else {"text": " word"}
                self._event({"choices": [piece]})
        if finish:
            self._event({"choices": [{"delta": {}, "finish_reason": finish}]})
            if server.usage and "stream_options" in self.body:
                usage = {"completion_tokens": tokens, "prompt_tokens": 2 * len(self.prompt.split()) + 10}
                self._event({"choices": [], "usage": usage})
            self.wfile.write(b"data: [DONE]\n\n")
        return True

    def _event(self, chunk):
        self.wfile.write(f"data: {json.dumps(chunk)}\r\n\r\n".encode())

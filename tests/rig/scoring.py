"""The noise-free simulated time that a llama-server command takes for one request."""

import contextlib
import json
import random
import socket
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import IO, NotRequired, TypedDict

from tests.rig.ledger import free_vram_mib
from tests.rig.machines import Machine, powered_on
from tests.rig.paths import TOOLS_DIR

UNSCORABLE_PREFIXES = ("--spec-", "--draft", "-md", "--model-draft", "--override-kv", "--api-key")
RESERVE_MIB = 256  # a command that leaves less VRAM free than this does not count as fitting
START_TIMEOUT_SECONDS = 120
REQUEST_TIMEOUT_SECONDS = 600
TIMED_TOKENS = 17
LOG_LINES_KEPT = 6
LOOPBACK = "127.0.0.1"

_without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))


class Score(TypedDict):
    fits: bool
    # From a server that answered:
    seconds: NotRequired[float]
    pp: NotRequired[float]  # prompt tokens per second
    tg: NotRequired[float]  # generated tokens per second
    free_vram_mib: NotRequired[list[int]]
    # From one that did not:
    why: NotRequired[str]
    log: NotRequired[list[str]]
    # From `best`:
    flags: NotRequired[str]


def score(machine: Machine, arguments: Sequence[str | int | Path], prompt: int, gen: int, fill: int = 0) -> Score:
    """Times `llama-server ARGUMENTS` on `prompt` tokens in and `gen` out; then a prompt of `fill` tokens must fit."""
    words = [str(argument) for argument in arguments]
    if refused := [word for word in words if word.startswith(UNSCORABLE_PREFIXES)]:
        raise ValueError(f"a command with {refused[0]} cannot be scored")
    tokens = random.choices(range(2000, 30000), k=max(fill, prompt + gen))
    with (
        powered_on(machine | {"skip_clock": 1}) as env,
        tempfile.TemporaryFile("w+", errors="replace") as log,
        _serving(words, env, log) as (server, url),
    ):
        if not _becomes_healthy(server, url):
            return _failure("did not start", log)
        try:
            pp = _timings(url, tokens[:prompt], 1)["prompt_per_second"]
            # Generation slows with depth, so it is timed halfway through the reply.
            tg = _timings(url, tokens[: prompt + gen // 2], TIMED_TOKENS)["predicted_per_second"]
            if fill:
                _timings(url, tokens[::-1][:fill], 1)  # reversed, so that none of it is cached
            free = free_vram_mib(machine, Path(env["VPC_STATE"]), server.pid)
        except OSError as error:
            return _failure(f"failed under load: {error}", log)
    return {
        "fits": all(mib >= RESERVE_MIB for mib in free),
        "seconds": round(prompt / pp + gen / tg, 3),
        "pp": round(pp, 1),
        "tg": round(tg, 2),
        "free_vram_mib": free,
    }


@contextlib.contextmanager
def _serving(words: list[str], env: dict[str, str], log: IO[str]) -> Iterator[tuple[subprocess.Popen[bytes], str]]:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        port = probe.getsockname()[1]
    command = [str(TOOLS_DIR / "llama-server"), *words, "--cache-ram", "0", "--host", LOOPBACK, "--port", str(port)]
    # LLAMA_ARG_* variables would add flags of their own.
    env = {key: value for key, value in env.items() if not key.startswith("LLAMA_")}
    with subprocess.Popen(command, env=env, stdout=log, stderr=log) as server:
        try:
            yield server, f"http://{LOOPBACK}:{port}"
        finally:
            server.kill()


def _becomes_healthy(server: subprocess.Popen[bytes], url: str) -> bool:
    deadline = time.monotonic() + START_TIMEOUT_SECONDS
    while server.poll() is None and time.monotonic() < deadline:
        with contextlib.suppress(OSError), _without_proxy.open(f"{url}/health", timeout=5):
            return True
        time.sleep(0.05)
    return False


def _timings(url: str, tokens: list[int], gen: int) -> dict[str, float]:
    body = json.dumps({"prompt": tokens, "n_predict": gen, "ignore_eos": True}).encode()
    with _without_proxy.open(f"{url}/completion", body, timeout=REQUEST_TIMEOUT_SECONDS) as response:
        timings: dict[str, float] = json.load(response)["timings"]
    return timings


def _failure(why: str, log: IO[str]) -> Score:
    log.seek(0)
    return {"fits": False, "why": why, "log": log.read().splitlines()[-LOG_LINES_KEPT:]}

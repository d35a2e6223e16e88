"""The noise-free simulated time that a llama-server command takes for one request."""

import contextlib
import json
import random
import socket
import statistics
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import IO, NotRequired, TypedDict

from tests.rig.ledger import free_vram_mib
from tests.rig.machines import Machine, powered_on
from tests.rig.paths import TOOLS_DIR

UNSCORABLE_PREFIXES = ("--spec-synth", "--override-kv", "--api-key")
# Under these flags the speed depends on the text, so many tokens are generated to score them.
UNEVEN_PREFIXES = ("--spec-", "--draft", "-md", "--model-draft", "--moe-cache")
UNEVEN_TOKENS = 3000
WARM_UP_TOKENS = 256
RESERVE_MIB = 256  # a command that leaves less VRAM free than this does not count as fitting
START_TIMEOUT_SECONDS = 120
REQUEST_TIMEOUT_SECONDS = 600
TIMED_TOKENS = 17
TURNS_OF_USERS = 3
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


def score(
    machine: Machine, arguments: Sequence[str | int | Path], prompt: int, gen: int, fill: int = 0, cached: int = 0
) -> Score:
    """Times `llama-server ARGUMENTS` on `prompt` tokens in and `gen` out, on top of `cached` tokens.

    Then a prompt of `fill` tokens must fit. A word such as GGML_OP_OFFLOAD_MIN_BATCH=256 is given as a variable.
    """
    words = [str(argument) for argument in arguments]
    variables = dict(word.split("=", 1) for word in words if word.startswith("GGML_"))
    words = [word for word in words if not word.startswith("GGML_")]
    if refused := [word for word in words if word.startswith(UNSCORABLE_PREFIXES)]:
        raise ValueError(f"a command with {refused[0]} cannot be scored")
    is_uneven = any(word.startswith(UNEVEN_PREFIXES) for word in words)
    speeds = _uneven_speeds if is_uneven else _even_speeds
    with (
        powered_on(machine | {"skip_clock": 1}) as env,
        tempfile.TemporaryFile("w+", errors="replace") as log,
        _serving(words, env | variables, log) as (server, url),
    ):
        if not _becomes_healthy(server, url):
            return _failure("did not start", log)
        try:
            pp, tg = speeds(url, cached, prompt, gen)
            if fill:
                _timings(url, _prose(fill, "fill"), 1)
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


def seconds_for_users(machine: Machine, arguments: Sequence[str], users: int, prompt: int, gen: int) -> float:
    """Returns the median time until that many users, who all ask at once, have their replies.

    Requests that wait for each other can be timed only by the real clock, so this needs a quiet host.
    """
    with (
        powered_on(machine | {"noise": 0, "throttle": 0}) as env,
        tempfile.TemporaryFile("w+", errors="replace") as log,
        _serving(list(arguments), env, log) as (server, url),
        ThreadPoolExecutor(users) as pool,
    ):
        if not _becomes_healthy(server, url):
            raise RuntimeError(_failure("did not start", log))
        seconds = []
        for turn in range(TURNS_OF_USERS):
            prompts = [_prose(prompt, f"{turn} {user}") for user in range(users)]
            began = time.monotonic()
            list(pool.map(lambda tokens: _timings(url, tokens, gen), prompts))
            seconds.append(time.monotonic() - began)
    return statistics.median(seconds)


def _prose(length: int, seed: int | str) -> list[int]:
    """Token ids that repeat as a text's words do."""
    return random.Random(seed).choices(range(2000, 6000), [1 / rank for rank in range(1, 4001)], k=length)


def _ask(url: str, seed: int, cached: int, prompt: int, gen: int) -> dict[str, float]:
    tokens = _prose(cached + prompt, seed)
    if cached:
        _timings(url, tokens[:cached], 1)
    return _timings(url, tokens, gen)


def _even_speeds(url: str, cached: int, prompt: int, gen: int) -> tuple[float, float]:
    pp = _ask(url, 0, cached, prompt, 1)["prompt_per_second"]
    # Generation slows with depth, so it is timed halfway through the reply. The same seed extends the prompt.
    halfway = _prose(cached + prompt + gen // 2, 0)
    return pp, _timings(url, halfway, TIMED_TOKENS)["predicted_per_second"]


def _uneven_speeds(url: str, cached: int, prompt: int, gen: int) -> tuple[float, float]:
    _ask(url, 0, cached, prompt, min(gen, WARM_UP_TOKENS))
    replies = [_ask(url, seed, cached, prompt, gen) for seed in range(1, 2 + UNEVEN_TOKENS // gen)]
    pp = statistics.harmonic_mean(reply["prompt_per_second"] for reply in replies)
    return pp, statistics.harmonic_mean(reply["predicted_per_second"] for reply in replies)


@contextlib.contextmanager
def _serving(words: list[str], env: dict[str, str], log: IO[str]) -> Iterator[tuple[subprocess.Popen[bytes], str]]:
    with socket.socket() as probe:
        probe.bind((LOOPBACK, 0))
        port = probe.getsockname()[1]
    command = [str(TOOLS_DIR / "llama-server"), *words, "--host", LOOPBACK, "--port", str(port)]
    # Saving old prompts only takes time here. But automatic slots share one KV cache, and without the prompt cache the
    # server leaves every idle slot's tokens in it. That would slow the command as it is not slowed in use.
    if "-np" in words or "--parallel" in words:
        command += ["--cache-ram", "0"]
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

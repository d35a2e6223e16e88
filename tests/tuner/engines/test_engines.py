"""Both engines against real llama.cpp."""

import contextlib
import json
import subprocess
import sys

import httpx
import psutil
import pytest

from tuner import Config, Options
from tuner.core.generators import finish
from tuner.engines.embedded import EmbeddedEngine
from tuner.engines.protocol import EngineFailure
from tuner.engines.server import ServerEngine
from tuner.search.preparation import prepare

CONFIG = Config(ubatch=64, batch=128, threads=1, batch_threads=1)


@pytest.fixture(params=[pytest.param("server", marks=pytest.mark.slow), "embedded"])
def engine_for(request, sample):
    engines = []

    def make(users=1):
        server = str(request.getfixturevalue("real_server")) if request.param == "server" else None
        setup = prepare(Options(model=str(sample), ctx=512, users=users, engine=request.param, server=server))
        engines.append((ServerEngine if server else EmbeddedEngine)(setup))
        return engines[-1]

    yield make
    for engine in engines:
        engine.close()


@pytest.mark.slow
@pytest.mark.parametrize("users", [1, 3])
def test_a_conversation_grows_without_being_read_again(engine_for, users):
    engine = engine_for(users)
    report = finish(engine.load(CONFIG))
    assert report.buffers["Host"].cache_mib == 2 * users
    first, reply, second = finish(engine.read(200)), finish(engine.generate(10, 60)), finish(engine.read(50))
    assert [(timing.phase, timing.tokens) for timing in (first, reply, second)] == [("pp", 200), ("tg", 10), ("pp", 50)]
    assert 210 <= second.depth <= 212
    assert finish(engine.warm_up(20)).tokens == 20
    again = finish(engine.read(200))
    assert (again.tokens, again.depth) == (200, 0)


@pytest.mark.slow
def test_generation_stops_at_its_time_limit(engine_for):
    engine = engine_for()
    finish(engine.load(CONFIG))
    finish(engine.read(8))
    assert 4 <= finish(engine.generate(400, 0)).tokens < 400


@pytest.mark.slow
def test_a_child_that_dies_is_a_crash_and_the_engine_recovers(engine_for):
    engine = engine_for()
    finish(engine.load(CONFIG))
    psutil.Process(engine.child.pid).kill()
    with pytest.raises(EngineFailure) as raised:
        finish(engine.read(8))
    assert raised.value.outcome == "crash"
    engine.close()
    finish(engine.load(CONFIG))
    assert finish(engine.read(8)).tokens == 8


@pytest.mark.slow
def test_the_embedded_engine_attaches_its_thread_pools(sample):
    script = """
import sys
from tuner import Config
from tuner.engines import libllama
libllama.start()
libllama._LOG_LEVEL_DEBUG = None  # llama.cpp logs the call at that level
weights = libllama.Weights(sys.argv[1], Config())
for batch_threads in (1, 2):
    context = libllama.Context(weights, Config(threads=1, batch_threads=batch_threads), 64, 1)
    for positions in ((0, 1), (2,), (3, 4)):
        context.process([libllama.BatchEntry(0, 500, position, False) for position in positions])
    context.free()
"""
    done = subprocess.run([sys.executable, "-c", script, sample], capture_output=True, text=True)
    assert (done.returncode, done.stderr.count("attach_threadpool: call")) == (0, 2)


REFUSALS = {
    "500": lambda: httpx.Response(500, json={"error": {"code": 500, "message": "Failed to parse input at pos 0: x"}}),
    "in the stream": lambda: httpx.Response(
        200,
        content=b'data: {"error":{"code":500,"message":"The model produced output that does not match the expected '
        b'Content-only format","type":"server_error"}}\n\n',
    ),
}


@pytest.mark.parametrize("refusal", REFUSALS)
def test_a_request_that_fails_on_broken_text_is_sent_again_with_other_tokens(sample, real_server, monkeypatch, refusal):
    send, prompts, failing = httpx.HTTPTransport.handle_request, [], {1, 3, *range(5, 99)}

    def handle(transport, request):
        if request.url.path == "/completion":
            prompts.append(json.loads(request.content)["prompt"])
            if len(prompts) in failing:
                return REFUSALS[refusal]()
        return send(transport, request)

    monkeypatch.setattr(httpx.HTTPTransport, "handle_request", handle)
    setup = prepare(Options(model=str(sample), ctx=512, server=str(real_server)))
    with contextlib.closing(ServerEngine(setup)) as engine:
        finish(engine.load(CONFIG))
        assert (finish(engine.read(40)).tokens, finish(engine.generate(6, 60)).tokens) == (40, 6)
        assert [len(prompt) for prompt in prompts] == [40, 40, 41, 41]
        assert prompts[0] != prompts[1] and prompts[2] != prompts[3]
        with pytest.raises(EngineFailure, match="500"):  # a server that never answers is not asked for ever
            finish(engine.read(8))

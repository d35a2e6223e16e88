"""Both engines against real llama.cpp."""

import psutil
import pytest

from benchmarks.harness import finish
from tuner import Config, Options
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


@pytest.mark.parametrize("users", [1, 3])
def test_a_conversation_grows_without_being_read_again(engine_for, users):
    engine = engine_for(users)
    report = finish(engine.load(CONFIG))
    assert report.buffers["Host"].cache_mib == 2 * users
    first, reply, second = finish(engine.read(200)), finish(engine.generate(10, 60)), finish(engine.read(50))
    assert [(timing.phase, timing.tokens) for timing in (first, reply, second)] == [("pp", 200), ("tg", 10), ("pp", 50)]
    assert 210 <= second.depth <= 212
    engine.clear()
    assert finish(engine.read(200)).depth == 0


def test_generation_stops_at_its_time_limit(engine_for):
    engine = engine_for()
    finish(engine.load(CONFIG))
    finish(engine.read(8))
    assert 4 <= finish(engine.generate(400, 0)).tokens < 400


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

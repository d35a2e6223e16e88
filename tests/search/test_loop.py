"""The order of a run's stages, on an imagined machine that another program disturbs at a set moment."""

import random
from types import SimpleNamespace

import pytest

from tests.support import setup_for
from tuner import Control, Trial
from tuner.engines.llama_log import LoadReport
from tuner.records import Timing
from tuner.search import bench, loop
from tuner.search.clock import Clock
from tuner.search.knowledge import Knowledge


class DisturbedRunner:
    """Speeds are steady and the same for every setting until the proof begins, and erratic from then on."""

    was_interrupted = False
    watcher = SimpleNamespace(disturbances=SimpleNamespace(new_warnings=list))

    def __init__(self, setup, engine, clock, control):
        self._engine, self._clock, self._random, self._spread = engine, clock, random.Random(setup.options.seed), 0.0

    def run(self, order):
        yield from ()
        engine, clock = self._engine, self._clock
        self._spread = 0.5 if order.role == "proof" else self._spread
        effective, started, timings, engine.depth = order.loaded(LoadReport()), clock.now(), [], 0
        for step in (step for step in order.steps if not step.warm_up):
            seconds = step.tokens / {"pp": 400, "tg": 30}[step.phase] * self._random.lognormvariate(0, self._spread)
            clock.give_back(-seconds)
            timings.append(Timing(step.phase, step.tokens, engine.depth, seconds, clock.now(), step.request))
            engine.depth += step.tokens
        return Trial(
            number=order.number, role=order.role, config=order.config, effective=effective, why=order.why, outcome="ok",
            started=started, ended=clock.now(), load_seconds=0.1, timings=tuple(timings), depth=engine.depth,
        )  # fmt: skip


@pytest.fixture
def run_within(sample, monkeypatch):
    monkeypatch.setattr(bench, "Runner", DisturbedRunner)
    monkeypatch.setattr("tuner.search.clock.time", SimpleNamespace(monotonic=float))  # only the trials take time
    monkeypatch.setattr(bench, "ServerEngine", lambda setup: SimpleNamespace(depth=0, close=lambda: None))

    def run(budget, seed):
        setup = setup_for(sample, devices=(), ctx=512, prompt_tokens=300, gen_tokens=40, budget=budget, seed=seed)
        knowledge = Knowledge(setup)
        *_, finished = loop.run(bench.Bench(knowledge, Clock(), Control()))
        return [trial.role for trial in knowledge.trials], finished.result

    return run


def test_doubt_that_comes_late_is_searched_while_there_is_time(run_within):
    runs = [run_within(300, seed) for seed in (0, 4)]
    assert all("search" in roles[roles.index("confirm") :] for roles, _ in runs)
    assert all(result.complete and not result.warnings and result.gain.low <= 1 for _, result in runs)


def test_without_time_the_doubt_is_told_and_the_proof_kept(run_within):
    roles, result = run_within(28, 0)
    assert roles[-1] == "confirm" and result.full_depth and result.elapsed_s <= 28
    assert not result.complete and "The time ran out" in result.warnings[0]

"""A GPU that slows itself down for heat. The rig's never cools, so this one is imagined."""

import time
from dataclasses import replace
from types import SimpleNamespace

import pytest

from tests.support import setup_for
from tests.support.replay import TG, Conditions, ReplayedRun, ReplayedRunner, imagined_setup
from tuner import Control
from tuner.hardware import nvml
from tuner.hardware.gpu import Gpu
from tuner.measure.clock import Clock
from tuner.measure.runner import Runner
from tuner.search import loop

HOT_AFTER_SECONDS = 25
SLOWDOWN = 1.3


class Laptop(ReplayedRunner):
    """It throttles after 25 seconds of work, and cools `cooling_rate` times as fast as it heats."""

    heat = 0.0
    cooling_rate = 5

    def run(self, request):
        if request.role == "proof":
            self.heat += HOT_AFTER_SECONDS
        self.is_hot = self.heat > HOT_AFTER_SECONDS
        trial = yield from super().run(request)
        self.heat = min(self.heat + trial.ended - trial.started, 1.2 * HOT_AFTER_SECONDS)
        return replace(trial, throttled=self.is_hot)

    def cool_down(self, longest):
        yield from ()
        self._clock.seconds += longest
        self.heat = max(0, self.heat - self.cooling_rate * longest)

    def _slowdown(self):
        return super()._slowdown() * (SLOWDOWN if self.is_hot else 1)


def tuned_on_a_laptop(sample, cooling_rate, **choices):
    tuning = ReplayedRun(imagined_setup(sample, 1, **choices), Conditions(noise=0.005))
    tuning._runner = Laptop(tuning.state.setup, tuning._engine, tuning.clock, tuning.runner.conditions)
    tuning._runner.cooling_rate = cooling_rate
    return list(loop.run(tuning))[-1].result, tuning.state


@pytest.mark.slow
@pytest.mark.parametrize("budget", [None, 300])
def test_compared_runs_are_cool_and_the_result_gives_the_speed_when_hot(sample, budget):
    result, state = tuned_on_a_laptop(sample, cooling_rate=5, budget=budget)
    compared = [trial for trial in state.trials if trial.role == "confirm"]
    assert compared and not any(trial.throttled for trial in compared)
    assert result.best.tg == pytest.approx(TG, rel=0.03)
    (note,) = [note for note in result.notes if "hot" in note]
    hot_tg = float(note.split("generates ")[1].split(". ")[0].lstrip("≈"))
    assert hot_tg == pytest.approx(TG / SLOWDOWN, rel=0.03)
    assert budget is None or result.elapsed_s <= budget


@pytest.mark.slow
def test_a_gpu_that_does_not_cool_is_said_to_have_been_hot(sample):
    result, _ = tuned_on_a_laptop(sample, cooling_rate=0)
    assert result.best.tg == pytest.approx(TG / SLOWDOWN, rel=0.03)
    assert any("these are the speeds when hot" in note for note in result.notes)


@pytest.mark.slow
@pytest.mark.parametrize(("falls_for", "longest", "waits"), [(0.5, 20, 0.8), (60, 1, 1)])
def test_the_wait_ends_when_the_temperature_stops_falling(sample, monkeypatch, falls_for, longest, waits):
    setup = setup_for(sample, devices=())
    gpu = Gpu(index=0, name="GPU", pci=None, total_mib=None, shared=False)
    setup = replace(setup, machine=replace(setup.machine, gpus=(gpu,)))
    runner = Runner(setup, SimpleNamespace(child=None, close=lambda: None), Clock(), Control())
    began = time.monotonic()
    monkeypatch.setattr(nvml, "celsius", lambda index: 90 - 10 * min(time.monotonic() - began, falls_for))
    monkeypatch.setattr("tuner.measure.runner._STEADY_SECONDS", 0.3)
    list(runner.cool_down(longest))
    assert waits <= time.monotonic() - began < 15

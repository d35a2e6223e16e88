from dataclasses import replace

import numpy as np
import pytest

from tests.support.simulation import Simulation, small_gpu_setup
from tuner.core.workload import Request
from tuner.predict.request_times import PredictedTimes
from tuner.tuning.replaying import replay

REQUESTS = [Request("first", 0, 1500, 40, share=0.2), Request("follow-up", 1540, 100, 40, share=0.8)]


@pytest.fixture
def times(sample):
    simulation = Simulation(small_gpu_setup(sample))
    configs = [simulation.fullest(ubatch=size) for size in (128, 512, 2048)]
    configs.append(replace(configs[1], threads=2))
    for config in configs[1:3]:
        simulation.run(config)
    return PredictedTimes(replay(simulation.session, ()).model, configs, REQUESTS)


def test_variances_against_the_last_agree_with_the_whole_covariance(times):
    forecast = times.forecast("pp")
    parts = forecast.seconds.reshape(4, 2) * [0.2, 0.8]
    weights = np.kron(np.eye(4), [1, 1]) * (parts / parts.sum(axis=1, keepdims=True)).ravel()
    differences = weights - weights[-1]
    expected = np.diag(differences @ forecast.covariance() @ differences.T)
    assert times.variances_against_last({"pp": 1.0}) == pytest.approx(expected, abs=1e-12)
    assert expected[0] > 1e-4


def test_a_ratio_is_surer_than_its_two_figures(times):
    def width(estimate):
        return estimate.high / estimate.low

    figures, ratios = times.estimates(), times.ratios_to_last()
    assert ratios[1]["tg"].value == pytest.approx(figures[1]["tg"].value / figures[3]["tg"].value)
    assert width(ratios[1]["pp"]) == pytest.approx(1)  # -t does not move a prompt
    assert width(figures[1]["pp"]) > 1.02

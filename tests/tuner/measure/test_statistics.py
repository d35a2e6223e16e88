"""The interval of a gain, against noise whose truth is known."""

import math
import random
import statistics

import pytest

from tuner.measure.statistics import interval, repeated_interval

NOISE = 0.08  # far above the allowance for systematic error, which would hide a rule that is too bold


def ever_misses(make_interval, seed):
    source = random.Random(seed)
    rounds = [source.gauss(0, NOISE) for _ in range(40)]
    expected = NOISE * source.lognormvariate(0, 0.35)  # the search knows the noise only roughly
    looks = (make_interval(statistics.fmean(rounds[:n]), rounds[:n], expected) for n in range(2, len(rounds) + 1))
    return any(not gain.low <= 1 <= gain.high for gain in looks)


@pytest.mark.slow
def test_the_interval_holds_when_it_is_looked_at_after_every_round():
    assert statistics.fmean(ever_misses(repeated_interval, seed) for seed in range(1500)) <= 0.05


def test_an_interval_for_a_fixed_number_of_rounds_would_not():
    assert statistics.fmean(ever_misses(interval, seed) for seed in range(200)) > 0.15


def test_a_later_challenger_must_clear_a_higher_bar():
    rounds = [0.03, 0.05, 0.04, 0.06]
    first, second = (repeated_interval(0.045, rounds, 0.02, attempt=attempt) for attempt in (1, 2))
    assert second.low < first.low < math.exp(0.045)

import pytest

from tuner.measure.batching import verdict


@pytest.mark.parametrize(
    ("concurrency", "gain", "expected"),
    [
        (1, 1.0, "serial"),
        (32, 1.0, "serial"),
        (4, 1.1, "serial"),
        (32, 1.9, "partly batched"),
        (4, 1.5, "partly batched"),
        (2, 1.8, "batched"),
        (4, 2.6, "batched"),
        (32, 12.0, "batched"),
    ],
)
def test_the_verdict_weighs_the_gain_against_the_concurrency(concurrency, gain, expected):
    assert verdict(concurrency, gain) == expected

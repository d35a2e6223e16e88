from dataclasses import replace

import pytest

from tests.support.simulation import Simulation, small_gpu_setup
from tuner.core.knobs import Config
from tuner.tuning.attribution import attribute
from tuner.tuning.attribution_records import figures_of


@pytest.fixture
def simulation(sample):
    return Simulation(small_gpu_setup(sample))


def test_the_effects_multiply_to_the_true_gain_and_a_price_shows_as_one(simulation):
    tuned = simulation.fullest(ubatch=256)  # its smaller buffer makes room for the last layer
    for config in (replace(simulation.defaults, ubatch=256), simulation.fullest(ubatch=1024)):
        simulation.run(config)
    attribution = attribute(simulation.confirm(tuned))
    assert [effect.knobs for effect in attribution.effects] == [("ncmoe",), ("ubatch",)]
    placement, ubatch = (effect.ratios for effect in attribution.effects)
    total = placement["seconds"].value * ubatch["seconds"].value
    assert total == pytest.approx(simulation.seconds(tuned) / simulation.seconds(simulation.defaults), rel=0.02)
    assert placement["tg"].low > 1
    assert ubatch["pp"].high < 1
    assert ubatch["tg"].value == pytest.approx(1)
    assert attribution.defaults == simulation.defaults


def test_a_flag_that_does_nothing_is_not_credited(simulation):
    attribution = attribute(simulation.confirm(simulation.fullest(ubatch=256, batch_threads=7)))
    (idle,) = (effect for effect in attribution.effects if effect.knobs == ("batch_threads",))
    assert not any(ratio.is_a_change for ratio in idle.ratios.values())


def test_intervals_surround_the_reported_figures_and_widen_with_noise(sample):
    widths = []
    for noise in (0.005, 0.05):
        simulation = Simulation(small_gpu_setup(sample), noise)
        session = simulation.confirm(simulation.fullest(ubatch=2048, load_mode="none"))
        attribution, result = attribute(session), session.result
        for spans, speeds in ((attribution.before, result.baseline), (attribution.after, result.best)):
            assert [span.value for span in spans] == pytest.approx(figures_of(speeds))
            assert all(span.low < span.value < span.high for span in spans)
        widths.append(attribution.after[0].high / attribution.after[0].low - 1)
    assert widths[1] > 2 * widths[0]


def test_a_gain_within_the_noise_has_intervals_but_no_effects(simulation):
    attribution = attribute(simulation.confirm(replace(simulation.defaults, batch_threads=7)))
    assert (attribution.effects, attribution.rounds) == ((), 3)


def test_there_is_nothing_to_attribute_when_the_defaults_won(simulation):
    assert attribute(simulation.confirm(Config())) is None


def test_there_is_nothing_to_attribute_before_confirmation(simulation):
    assert attribute(simulation.session) is None
    assert attribute(simulation.confirm(simulation.fullest(ubatch=2048), rounds=0)) is None

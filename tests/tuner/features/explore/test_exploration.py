import itertools
import subprocess
import sys
from dataclasses import replace

import pytest

from tests.support.simulation import Simulation, cpu_setup, small_gpu_setup
from tuner import Store, attribute, events
from tuner.core.knobs import Config
from tuner.features.explore.exploration import explore
from tuner.records.setup import FixedFlags


@pytest.fixture
def simulation(sample):
    return Simulation(small_gpu_setup(sample))


def test_the_front_trades_one_speed_for_the_other_among_settings_that_fit(simulation):
    front = explore(simulation.confirm(simulation.fullest(ubatch=1024, load_mode="none"))).front
    assert len(front) >= 3
    assert [point.is_proved and point.measured is not None for point in front if point.is_result] == [True]
    # The result stays on the front even where another setting beats it at both.
    for slower, faster in itertools.pairwise(point for point in front if not point.is_result):
        assert slower.predicted["pp"].value < faster.predicted["pp"].value
        assert slower.predicted["tg"].value > faster.predicted["tg"].value
    for point in front:
        assert simulation.truth.space.allows(simulation.truth.explicit(point.config))
        assert point.predicted["seconds"].low < simulation.seconds(point.config) < point.predicted["seconds"].high
        assert point.is_result or max(point.against_result[phase].low for phase in ("pp", "tg")) > 1


@pytest.mark.slow
def test_what_failed_leaves_the_front_and_is_marked_on_the_map(simulation):
    tuned = simulation.fullest(ubatch=1024, load_mode="none")
    crashing = explore(simulation.confirm(tuned)).front[0].config
    simulation.run(crashing, outcome="crash")
    exploration = explore(simulation.finish(tuned))
    assert crashing not in [point.config for point in exploration.front]
    marked = [tried for row in exploration.fit_map.rows for cell in row for tried in cell.tried]
    assert [(tried.config, tried.speeds) for tried in marked if tried.outcome == "crash"] == [(crashing, None)]


@pytest.mark.slow
def test_an_earlier_result_can_be_chosen_again(simulation):
    first = replace(simulation.defaults, batch_threads=7)
    simulation.confirm(first)
    front = explore(simulation.confirm(simulation.fullest(ubatch=1024, load_mode="none", threads=2))).front
    assert [point.is_result for point in front if point.config == first] == [False]


def test_curves_pass_through_the_result_and_are_surest_there(simulation):
    tuned = simulation.fullest(ubatch=1024, load_mode="none")
    curves = {curve.knob: curve for curve in explore(simulation.confirm(tuned)).curves}
    assert list(curves) == ["ubatch", "ncmoe", "threads", "batch_threads", "load_mode", "flash_attn"]
    for curve in curves.values():
        assert curve.points[curve.chosen].config == tuned
        assert [index for index, tried in curve.tried_on if tried.is_result] == [curve.chosen]
    ubatch, ncmoe = curves["ubatch"], curves["ncmoe"]
    assert [point.config for point in ubatch.points] == [
        simulation.fullest(ubatch=point.value, load_mode="none") for point in ubatch.points
    ]
    widths = [point.predicted["seconds"].high / point.predicted["seconds"].low for point in ubatch.points]
    assert widths[ubatch.chosen] == min(widths)
    assert [point.fits for point in ncmoe.points] == [(point.value or 0) >= tuned.ncmoe for point in ncmoe.points]


def test_the_map_shows_the_edge_of_fitting(simulation):
    fit_map = explore(simulation.confirm(simulation.fullest(ubatch=1024))).fit_map
    edges = [next(cell.config for cell in row if cell.seconds) for row in fit_map.rows]
    assert edges == [simulation.fullest(ubatch=size) for size in fit_map.ubatches]
    assert (fit_map.knob, fit_map.placements[:2], fit_map.placements[9]) == ("ncmoe", ("0", "1"), "8+1")


def test_a_model_placed_by_whole_layers_is_mapped_by_them(sample):
    setup = small_gpu_setup(sample)
    simulation = Simulation(replace(setup, model=replace(setup.model, expert_count=0)))
    exploration = explore(simulation.confirm(replace(simulation.defaults, ubatch=1024, ngl=6)))
    assert (exploration.fit_map.knob, exploration.fit_map.placements[:2]) == ("ngl", ("9", "8"))
    assert exploration.curves[1].knob == "ngl"


def test_fixed_knobs_are_not_turned(sample):
    pinned = Config(ngl=9, ncmoe=6, threads=4)
    simulation = Simulation(small_gpu_setup(sample, fixed=FixedFlags(pinned)))
    exploration = explore(simulation.confirm(simulation.fullest(ubatch=1024)))
    assert exploration.fit_map is None
    assert not {curve.knob for curve in exploration.curves} & pinned.settings().keys()
    points = [*exploration.front, *(point for curve in exploration.curves for point in curve.points)]
    assert all(pinned.settings().items() <= point.config.settings().items() for point in points)


def test_one_trial_without_a_gpu_is_enough(sample):
    simulation = Simulation(cpu_setup(sample))
    simulation.run(Config(), "baseline")
    exploration = explore(simulation.finish(Config()))
    assert (exploration.fit_map, exploration.has_gpu) == (None, False)
    assert [curve.knob for curve in exploration.curves] == ["ubatch", "threads", "batch_threads"]
    assert [point.config for point in exploration.front if point.is_result] == [Config()]


def test_failures_alone_give_nothing_to_explore(simulation):
    simulation.run(Config(), "baseline", "out_of_memory")
    assert explore(simulation.session) is None


@pytest.mark.slow
def test_the_pages_load_without_scipy():
    script = "import sys, widgets.pages.explore, widgets.pages.result; sys.exit('scipy' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", script], check=False).returncode == 0


@pytest.mark.slow
def test_the_earlier_sessions_that_a_run_starts_from_count_by_default(simulation):
    earlier = simulation.confirm(simulation.fullest(ubatch=256))  # a gain, so that there are effects
    stored = [events.TrialEnded(trial.ended, trial) for trial in earlier.trials]
    list(Store().record(event for event in [events.Started(0, "earlier", earlier.setup), *stored]))
    second = replace(earlier, id="second")
    for analyse in (explore, attribute):
        assert analyse(second) == analyse(second, [earlier.trials]) != analyse(second, ())

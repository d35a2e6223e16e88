"""Whole runs and their verdicts, on an imagined machine whose true speeds are known."""

import contextlib
from dataclasses import replace

import pytest

from tests.support.replay import CHALLENGER, PP, TG, Conditions, ReplayedRun, forced_comparison, imagined_setup
from tests.support.simulation import Simulation, small_gpu_setup
from tuner import Config, Control, events
from tuner.measure.clock import Clock
from tuner.records.setup import UserBaseline
from tuner.search import loop
from tuner.search.confirming import _Confirmation
from tuner.search.state import SearchState
from tuner.search.tuning_run import TuningRun

DEFAULTS = Config()


def run(tuning, when=lambda event: None):
    for event in loop.run(tuning):
        when(event)
    return event.result


def roles(tuning):
    return [trial.role for trial in tuning.state.trials]


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_with_nothing_to_gain_the_defaults_are_exported(sample, seed):
    result = run(ReplayedRun(imagined_setup(sample, seed, budget=300), Conditions()))
    assert (result.verdict, result.config, result.complete) == ("none", DEFAULTS, True)
    assert result.headline.startswith("Nothing worth changing") and result.full_depth
    assert result.gain is None or result.gain.low < 1 < result.gain.high


@pytest.mark.slow
@pytest.mark.parametrize("seed", range(3))
def test_a_busy_program_brings_no_gain_and_does_not_lower_the_speeds(sample, seed):
    tuning = ReplayedRun(imagined_setup(sample, seed, budget=300), Conditions(busy=0.3))
    result = run(tuning)
    assert result.verdict != "gain" and tuning.state.disturbed
    assert (result.best.pp, result.best.tg) == (pytest.approx(PP, rel=0.06), pytest.approx(TG, rel=0.06))


def test_a_true_gain_is_claimed_and_exported(sample):
    result = forced_comparison(imagined_setup(sample, 0, budget=300), Conditions(noise=0.03, gain=1.08))
    assert (result.verdict, result.config) == ("gain", CHALLENGER)
    assert 1 < result.gain.low < 1.08 < result.gain.high and "times as fast as the defaults" in result.headline


@pytest.mark.parametrize(("gain", "is_large"), [(2.0, True), (1.2, False)])
def test_only_a_large_gain_is_settled_in_two_rounds(sample, gain, is_large):
    result = forced_comparison(imagined_setup(sample, 0, budget=300), Conditions(noise=0.005, gain=gain))
    assert result.verdict == "gain" and result.gain.low < gain < result.gain.high
    rounds = (result.trials - 3) / 2  # after the defaults, the challenger and its proof
    assert (rounds == 2) == is_large


def test_the_ratio_of_a_command_that_lost_is_reported_as_measured(sample):
    result = forced_comparison(imagined_setup(sample, 0, budget=300), Conditions(gain=0.9))
    assert (result.verdict, result.config, result.best) == ("none", DEFAULTS, result.baseline)
    assert result.gain.ratio == pytest.approx(0.9, abs=0.03)


@pytest.mark.slow
def test_rounds_go_on_while_the_answer_is_open_and_time_is_left(sample):
    result = forced_comparison(imagined_setup(sample, 1, budget=200), Conditions(noise=0.06, gain=1.04))
    assert (result.verdict, result.complete) == ("inconclusive", False)
    assert 170 < result.elapsed_s <= 200
    assert result.headline.startswith("Inconclusive.") and "95% interval" in result.headline
    assert "session to measure on" in result.headline and "Nothing worth changing" not in result.headline


@pytest.mark.slow
@pytest.mark.parametrize("budget", [25, 35, 45, 60])
@pytest.mark.parametrize("gain", [0.85, 1.2])
def test_a_run_that_is_cut_short_never_exports_what_measured_slower(sample, budget, gain):
    result = forced_comparison(imagined_setup(sample, budget, budget=budget), Conditions(gain=gain))
    assert result.config == (CHALLENGER if gain > 1 else DEFAULTS)
    assert result.best.seconds <= result.baseline.seconds


@pytest.mark.slow
def test_measuring_on_settles_an_inconclusive_result(sample):
    first = ReplayedRun(imagined_setup(sample, 0, budget=35), Conditions())
    assert run(first).verdict == "inconclusive"
    second = ReplayedRun(imagined_setup(sample, 1, budget=300), Conditions(), first.state.trials)
    result = run(second)
    assert (result.verdict, result.complete) == ("none", True)


@pytest.mark.slow
def test_doubt_that_comes_late_is_never_called_nothing_worth_changing(sample):
    tuning = ReplayedRun(imagined_setup(sample, 0, budget=300), Conditions(noise=0))

    def turn_erratic(event):
        if isinstance(event, events.TrialStarted) and event.role == "proof":
            tuning.runner.conditions = Conditions(noise=0.5)

    result = run(tuning, turn_erratic)
    assert result.verdict == "inconclusive" and 250 < result.elapsed_s <= 300


@pytest.mark.slow
def test_rounds_end_when_other_programs_keep_the_cores_busy(sample):
    tuning = ReplayedRun(imagined_setup(sample, 0, budget=600), Conditions(gain=2.2))
    quiet_run = tuning.runner.run

    def crowded_run(order):
        return replace((yield from quiet_run(order)), crowded=True)

    tuning.runner.run = crowded_run
    result = run(tuning)
    assert (result.verdict, result.gain) == ("inconclusive", None)
    assert "Other programs competed for the cores" in result.headline and roles(tuning).count("confirm") < 12


def test_the_users_command_stays_unless_something_beats_it(sample):
    yours = Config(ubatch=256)
    setup = replace(imagined_setup(sample, 0, budget=400), yours=UserBaseline(yours, ("-ub", "256")))
    result = forced_comparison(setup, Conditions())
    assert (result.config, result.verdict_over_yours) == (yours, "none")
    assert result.headline == "Keep your command: nothing was measurably faster."


@pytest.mark.slow
def test_without_a_budget_a_long_proof_is_finished(sample):
    setup = imagined_setup(sample, 0)
    setup = replace(setup, workload=replace(setup.workload, ctx=400_000))  # 500 s to fill
    notices = []
    result = run(ReplayedRun(setup, Conditions()), lambda event: notices.append(getattr(event, "text", "")))
    assert result.full_depth and result.elapsed_s > 500
    assert any("Filling the whole context takes about" in text for text in notices)


def test_a_choice_that_cannot_be_proved_in_time_leaves_the_result(sample):
    first = ReplayedRun(imagined_setup(sample, 0, budget=300), Conditions())
    before = run(first)
    second = ReplayedRun(imagined_setup(sample, 0, budget=5), Conditions(), first.state.trials)
    *_, notice, finished = loop.run_chosen(second, Config(ubatch=64, batch=2048, threads=3), before)
    assert finished.result == before and "so the result stays" in notice.text


def test_the_runner_up_is_not_called_the_best_command(sample):
    simulation = Simulation(small_gpu_setup(sample))
    other = simulation.fullest(ubatch=1024)
    simulation.run(DEFAULTS, "baseline")
    simulation.run(other)
    state = SearchState(simulation.session.setup)
    state.tell(*simulation.session.trials)
    with contextlib.closing(TuningRun(state, Clock(), Control())) as tuning:
        assert _Confirmation(tuning, DEFAULTS, chosen=False)._reason(other).endswith("the runner-up.")
        assert _Confirmation(tuning, other, chosen=False)._reason(other).endswith("the best command.")


def test_rounds_that_never_count_leave_time_to_prove_the_defaults_if_those_lead(sample):
    setup = small_gpu_setup(sample)
    simulation = Simulation(replace(setup, options=replace(setup.options, budget=3000)))
    slower = simulation.fullest(ubatch=64)
    simulation.run(DEFAULTS, "baseline")
    simulation.run(slower, "proof")
    simulation.run(slower, "confirm")
    *before, crowded = simulation.session.trials
    state = SearchState(simulation.session.setup)
    state.tell(*before, replace(crowded, crowded=True))
    with contextlib.closing(TuningRun(state, Clock(), Control())) as tuning:
        confirmation = _Confirmation(tuning, slower, chosen=False)
        assert confirmation.contest.winner == DEFAULTS and not confirmation.contest.is_paired
        for_rounds = confirmation._seconds_for_rounds()
        kept = tuning.schedule.left() - for_rounds
        assert kept == pytest.approx(tuning.schedule.full_proof_seconds(DEFAULTS), abs=0.5) and kept > 1

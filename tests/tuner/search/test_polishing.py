"""A change that is within the noise is not exported."""

from dataclasses import replace

from tests.support.simulation import Simulation, large_model_setup
from tuner import Config, Options, Trial
from tuner.records.trials import Timing
from tuner.search.polishing import polished
from tuner.search.preparation import prepare
from tuner.search.state import SearchState


def test_only_the_change_that_pays_is_kept(rig):
    simulation = Simulation(large_model_setup(rig))
    plain = simulation.fullest(ubatch=2048)
    assert simulation.seconds(simulation.defaults) > 1.1 * simulation.seconds(plain)
    # The GPU reads the prompt, and one user generates on -t, so -tb does next to nothing here.
    pick = replace(plain, batch_threads=simulation.truth.space.values["batch_threads"][-1])
    simulation.run(Config(), "baseline")
    simulation.run(pick)
    state = SearchState(simulation.session.setup)
    state.tell(*simulation.session.trials)
    result = polished(state, pick)
    assert result.ubatch == 2048
    assert pick.batch_threads != result.batch_threads == state.space.start().batch_threads


def test_a_likely_gain_is_kept_although_it_is_not_yet_sure(rig, power_on):
    """These trials leave open whether the threads or the micro-batch bought the 6%. In truth it was the threads."""
    power_on("cloud-64vcpu")
    model = str(rig.MODELS_DIR / "mistral-7b.gguf")
    state = SearchState(prepare(Options(model=model, ctx=32768, prompt_tokens=18814, gen_tokens=331)))
    runs = [
        (512, 32, 93.9, 17.3),
        (512, 62, 96.7, 16.5),
        (2048, 62, 92.6, 15.4),
        (256, 48, 99.7, 16.5),
        (256, 64, 100, 16.6),
    ]
    for number, (ubatch, batch_threads, pp, tg) in enumerate(runs, 1):
        config = replace(state.space.start(), ubatch=ubatch, batch_threads=batch_threads)
        at = 17 * number
        timings = Timing("pp", ubatch, 0, ubatch / pp, at, 0), Timing("tg", 30, ubatch, 30 / tg, at, 0)
        state.tell(
            Trial(
                number=number, role="search", config=config, effective=config, why="", outcome="ok", started=0, ended=1,
                timings=timings,
            )
        )  # fmt: skip
    assert polished(state, config).batch_threads == 64


def test_a_pick_with_no_change_left_becomes_the_defaults_themselves(rig, power_on):
    power_on("tower-24g")
    state = SearchState(prepare(Options(model=str(rig.MODELS_DIR / "llama-3.1-8b.gguf"), ctx=16384)))
    spelt_out = state.space.like_defaults()
    pick = replace(spelt_out, threads=4)
    timings = Timing("pp", 1000, 0, 0.18, 0, 0), Timing("tg", 400, 1000, 2.9, 0, 0)
    for number, (role, config, effective) in enumerate([("baseline", Config(), spelt_out), ("search", pick, pick)], 1):
        state.tell(
            Trial(
                number=number, role=role, config=config, effective=effective, why="", outcome="ok", started=0, ended=1,
                timings=timings,
            )
        )  # fmt: skip
    assert polished(state, pick) == Config()

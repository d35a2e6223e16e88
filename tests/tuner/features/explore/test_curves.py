from dataclasses import replace

from tests.support import CARD, setup_for
from tests.support.simulation import Simulation
from tuner import explore


def test_a_result_whose_split_the_search_would_not_choose_is_on_every_curve(rig):
    cards = CARD, replace(CARD, name="CUDA1", description="Other GPU", total_mib=8192, free_mib=7900)
    simulation = Simulation(setup_for(rig.MODELS_DIR / "qwen3-30b-a3b.gguf", cards, ctx=8192, prompt_tokens=200))
    by_hand = replace(simulation.defaults, ncmoe=40, devices=None, split="3,1")
    simulation.run(by_hand)
    curves = explore(simulation.finish(by_hand)).curves
    assert "ncmoe" in [curve.knob for curve in curves]
    assert {curve.points[curve.chosen].config for curve in curves} == {by_hand}

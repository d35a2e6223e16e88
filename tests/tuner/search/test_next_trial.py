from dataclasses import replace

import pytest

from tests.support import setup_for
from tests.support.simulation import small_gpu_setup
from tuner import Config, Trial
from tuner.core.knobs import CACHE_TYPES
from tuner.measure.probes import ProbeDuration
from tuner.predict import physics
from tuner.records.setup import FixedFlags
from tuner.records.trials import Timing
from tuner.search import next_trial
from tuner.search.candidates import GROUPS, KnobGroup
from tuner.search.next_trial import MOST_CANDIDATES, choose_next
from tuner.search.searching import WORTH_A_TRIAL
from tuner.search.state import SearchState

DURATION = ProbeDuration(2, 2)
EVERY_CACHE_TYPE = KnobGroup(lambda setup: [None, *CACHE_TYPES])


def run(state, config, slowdown=30):
    """Tells the state of a trial that took that many times as long as the priors say."""
    truth = SearchState(state.setup).model
    number = len(state.trials) + 1
    timings = tuple(
        Timing(phase, tokens, depth, slowdown * truth.seconds(config, phase, tokens, depth), 10 * number, 0)
        for phase, tokens, depth in (("pp", 1900, 0), ("tg", 20, 1900))
    )
    fields = {"number": number, "role": "search", "why": "", "outcome": "ok", "started": 0, "ended": 0}
    state.tell(Trial(config=config, effective=config, timings=timings, **fields))


def test_the_candidates_do_not_grow_as_the_product_of_the_values(sample, monkeypatch):
    ubatches = KnobGroup(lambda setup: range(512, 2048, 16), is_always_set=True)
    groups = GROUPS | {"ubatch": ubatches, "cache_type_k": EVERY_CACHE_TYPE, "cache_type_v": EVERY_CACHE_TYPE}
    state = SearchState(small_gpu_setup(sample), groups=groups)  # over 30,000 families
    run(state, state.space.like_defaults())
    compared, rank = [], next_trial.rank

    def counting_rank(objective, candidates, *rest):
        compared.append(candidates)
        return rank(objective, candidates, *rest)

    monkeypatch.setattr(next_trial, "rank", counting_rank)
    choose_next(state, DURATION)
    assert len(compared[0]) == MOST_CANDIDATES
    assert sum(map(len, compared)) < 2 * MOST_CANDIDATES
    assert {config.cache_type_v for config in compared[0]} == {None, *CACHE_TYPES}  # the many ubatches leave it a turn


def test_one_trial_can_change_several_knobs(rig):
    state = SearchState(setup_for(rig.MODELS_DIR / "qwen3-30b-a3b.gguf", ctx=16384, prompt_tokens=4000, gen_tokens=20))
    run(state, state.space.like_defaults())
    config = choose_next(state, DURATION).config
    assert (config.ubatch > 512, config.load_mode) == (True, "none")


def test_something_is_found_where_only_several_changes_together_work(sample, monkeypatch):
    state = SearchState(small_gpu_setup(sample))
    monkeypatch.setattr(state.memory, "spare_ram_mib", lambda c: 1 if c.ubatch == 64 and c.flash_attn else -1)
    state.space.require_room()
    config = choose_next(state, DURATION).config
    assert (config.ubatch, config.flash_attn) == (64, "off")


def test_a_quantised_cache_is_never_tried_without_flash_attention(sample):
    setup = small_gpu_setup(sample)
    allowed = replace(setup, options=replace(setup.options, allow_cache_quantisation=True))
    held = replace(setup, fixed=FixedFlags(Config(cache_type_v="q8_0")))
    for space in (SearchState(allowed).space, SearchState(held).space):
        quantised = [config for config in space.edges() if config.cache_type_v]
        assert quantised and not any(config.flash_attn for config in quantised)
        assert not list(space.vary(quantised[0], "flash_attn", ["off"]))


@pytest.fixture
def batch_without_physics(monkeypatch):
    """No term depends on -b, so it can play a new knob that has a declaration and candidates, and nothing else."""
    monkeypatch.setattr(physics, "KNOBS_WITHOUT_PHYSICS", ("batch",))
    return GROUPS | {
        "ubatch": replace(GROUPS["ubatch"], followers={}),
        "batch": KnobGroup(lambda setup: [None, 2048, 4096, 8192, 16384, 32768]),
    }


@pytest.mark.slow
@pytest.mark.parametrize(("gain", "expected"), [(1.15, {16384, 32768}), (1.0, {None})])
def test_a_knob_without_physics_is_tried_and_kept_only_if_it_helps(sample, batch_without_physics, gain, expected):
    state = SearchState(small_gpu_setup(sample), groups=batch_without_physics)
    run(state, state.space.start())
    while (choice := choose_next(state, DURATION)).best_expected_gain > WORTH_A_TRIAL:
        run(state, choice.config, 30 / gain if (choice.config.batch or 0) >= 16384 else 30)
    assert any(trial.config.batch for trial in state.trials)
    assert state.best().batch in expected
    assert len(state.trials) < 20


def test_a_new_knob_changes_no_prediction_while_it_is_unset(sample, request):
    def predicted():
        state = SearchState(small_gpu_setup(sample))
        config = replace(state.space.start(), batch=None)
        run(state, config)
        return state.objective.predict([replace(config, ubatch=128)]).estimates()

    before = predicted()
    request.getfixturevalue("batch_without_physics")
    assert predicted() == before

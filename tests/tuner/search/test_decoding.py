"""Which ways of decoding a session searches, and their memory, against the rig's llama.cpp."""

import contextlib
from dataclasses import replace

import pytest

from tests.support import CARD, setup_for
from tests.support.simulation import Simulation
from tuner import Config, InputError, Options, open_model
from tuner.core.generators import finish
from tuner.engines.binary import inspect_server
from tuner.engines.server import ServerEngine
from tuner.llamacpp.argv import server_argv
from tuner.llamacpp.pasted import read_command
from tuner.measure.probes import ProbeDuration
from tuner.predict.memory.predictor import MemoryPredictor
from tuner.records.setup import Survey
from tuner.records.trials import Timing, Trial
from tuner.search.drafters import offers, with_found_draft
from tuner.search.next_trial import owed_trial
from tuner.search.preparation import assemble, prepare
from tuner.search.searching import WORTH_A_TRIAL, least_worthwhile_gain
from tuner.search.state import SearchState
from tuner.tuning.preview import preview


@pytest.fixture(scope="module")
def server(real_server):
    return replace(inspect_server(str(real_server)), devices=(CARD,))


@pytest.fixture
def set_up(rig, sample, server):
    def of(name, pasted=None, engine=server, **choices):
        path = rig.MODELS_DIR / f"{name}.gguf"
        command = read_command(f"llama-server -m {path} -np 1 {pasted}").for_tuning() if pasted else None
        options = Options(model=str(path), command=command, **{"ctx": 8192, **choices})
        return with_found_draft(assemble(options, open_model(path), Survey(setup_for(sample).machine, engine)))

    return of


def values(setup, knob):
    return SearchState(setup).space.values[knob]


def test_each_model_gets_the_drafters_that_it_has(set_up):
    with_head, with_draft, alone = map(set_up, ("qwen3.6-27b-mtp", "qwen3-32b", "llama-3.1-8b"))
    assert "draft-mtp" in values(with_head, "spec_type")
    assert "draft-simple" in values(with_draft, "spec_type")
    assert values(alone, "spec_type") == [None, "ngram-simple"]
    assert "MTP head" in offers(with_head.model, with_head.engine)[0]
    assert "qwen3-0.6b.gguf fits" in offers(with_draft.model, with_draft.engine)[0]
    assert values(set_up("qwen3.6-27b-mtp", draft="none"), "spec_type") == [None]


def test_a_build_without_the_flags_is_not_given_them(set_up, server):
    old = {flag: takes for flag, takes in server.dialect.flags.items() if "spec" not in flag and "moe-c" not in flag}
    engine = replace(server, dialect=replace(server.dialect, flags=old))
    setup = set_up("qwen3.6-35b-a3b-mtp", engine=engine)
    assert values(setup, "spec_type") == values(setup, "moe_cache_mib") == [None]
    with pytest.raises(InputError, match="cannot tune a draft model"):
        set_up("qwen3-32b", engine=engine, draft="any.gguf")


def test_pasted_flags_are_tuned_and_those_after_the_dashes_are_held(set_up):
    rule = ".ffn_.*_exps.=CPU"
    flags = ["-ot", rule, "-nkvo", "--spec-type", "draft-mtp", "--spec-draft-n-max", "12"]
    pasted = set_up("qwen3.6-35b-a3b-mtp", " ".join(f"'{word}'" for word in flags))
    plain = set_up("qwen3.6-35b-a3b-mtp")
    assert SearchState(pasted).space.values == SearchState(plain).space.values
    start = SearchState(pasted).space.start()
    assert not {rule, "-nkvo", "--spec-type"} & set(server_argv(pasted, start))
    assert set(flags) <= set(server_argv(pasted, pasted.yours.config))

    held = set_up("qwen3.6-35b-a3b-mtp", fixed_flags=flags)
    assert set(flags) <= set(server_argv(held, SearchState(held).space.start()))


def test_the_tensor_split_needs_several_gpus_and_a_model_that_fits_them(set_up, server):
    two = replace(server, devices=(CARD, replace(CARD, name="CUDA1")))

    def candidates(setup):
        space = SearchState(setup).space
        return list(space.vary(space.start(), "split_mode", space.other_values(space.start(), "split_mode")))

    assert {(each.split, each.ngl) for each in candidates(set_up("llama-3.1-8b", engine=two))} == {("1,1", 33)}
    assert not candidates(set_up("llama-3.1-8b"))
    assert not candidates(set_up("gpt-oss-120b", engine=two))
    assert not candidates(set_up("llama-3.1-8b", engine=two, fixed_flags=["-sm", "layer"]))


def test_the_kv_cache_goes_to_ram_only_where_it_displaces_weights(set_up):
    assert values(set_up("qwen3-32b", ctx=32768), "cache_in_ram") == [None, "-nkvo"]
    assert values(set_up("llama-3.1-8b"), "cache_in_ram") == [None]


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("qwen3.6-27b-mtp", Config(ngl=66, spec_type="draft-mtp", draft_max=6)),
        ("qwen3-32b", Config(ngl=65, spec_type="draft-simple", draft_max=3)),
        ("qwen3-30b-a3b", Config(ngl=49, ncmoe=48, moe_cache_mib=4096)),
        ("llama-3.1-8b", Config(ngl=33, cache_in_ram="-nkvo")),
    ],
)
def test_the_formula_agrees_with_the_dry_run(rig, power_on, name, config):
    power_on("tower-24g")
    setup = prepare(Options(model=str(rig.MODELS_DIR / f"{name}.gguf"), ctx=8192))
    with contextlib.closing(ServerEngine(setup)) as engine:
        reported = finish(engine.dry_run(config))["CUDA0"]
    calculated = MemoryPredictor(setup).buffers(config)["CUDA0"]
    assert calculated.weights_mib == pytest.approx(reported.weights_mib, abs=8)
    assert calculated.cache_mib == pytest.approx(reported.cache_mib, abs=16)


def test_an_expert_cache_gets_one_look_whatever_is_predicted(set_up):
    simulation = Simulation(set_up("qwen3-30b-a3b", draft="none"))
    simulation.run(simulation.defaults)
    state = SearchState(simulation.session.setup)
    state.tell(*simulation.session.trials)
    cached = owed_trial(state, simulation.defaults).config
    assert cached.moe_cache_mib and cached.ngl == 49
    simulation.run(cached)
    state.tell(simulation.session.trials[-1])
    assert owed_trial(state, simulation.defaults) is None


def test_a_large_expert_cache_does_not_stand_in_for_a_modest_one(set_up):
    simulation = Simulation(set_up("qwen3-30b-a3b", draft="none"))
    simulation.run(simulation.defaults)
    state = SearchState(simulation.session.setup)
    _, modest, *_, largest = state.space.values["moe_cache_mib"]
    simulation.run(next(iter(state.space.vary(simulation.defaults, "moe_cache_mib", [largest]))))
    state.tell(*simulation.session.trials)
    assert state.values_tried("moe_cache_mib") == [largest]
    assert owed_trial(state, simulation.defaults).config.moe_cache_mib == modest < largest / 2


def test_a_cache_that_wins_is_tried_with_a_drafter_that_lost_alone_and_with_uploads(set_up):
    simulation = Simulation(set_up("qwen3-30b-a3b"))
    simulation.run(simulation.defaults)
    space = simulation.truth.space
    drafting = next(iter(space.vary(simulation.defaults, "spec_type", ["draft-simple"])))
    cached = next(iter(space.vary(simulation.defaults, "moe_cache_mib", [space.values["moe_cache_mib"][1]])))
    simulation.run(drafting)
    simulation.run(cached)
    state = SearchState(simulation.session.setup)
    state.tell(*simulation.session.trials)
    assert owed_trial(state, simulation.defaults) is None
    both = owed_trial(state, cached).config
    assert (both.spec_type, both.moe_cache_mib) == ("draft-simple", cached.moe_cache_mib)
    simulation.run(both)
    state.tell(simulation.session.trials[-1])
    uploading = owed_trial(state, both).config
    assert (uploading.spec_type, both.moe_cache_cpu_share, uploading.moe_cache_cpu_share) == ("draft-simple", 0.9, 0)
    simulation.run(uploading)
    state.tell(simulation.session.trials[-1])
    assert owed_trial(state, both) is None


def test_a_drafter_that_wins_late_gets_a_few_trials_before_the_search_grows_choosy(set_up):
    simulation = Simulation(set_up("qwen3-32b"))
    space = simulation.truth.space
    for threads in space.values["threads"]:
        simulation.run(replace(simulation.defaults, threads=threads))
    drafting = next(iter(space.vary(simulation.defaults, "spec_type", ["draft-simple"])))
    thresholds = []
    for length in (2, 3, 4, 5):
        simulation.run(replace(drafting, draft_max=length))
        state = SearchState(simulation.session.setup)
        state.tell(*simulation.session.trials)
        thresholds.append(least_worthwhile_gain(state, drafting, drafting, ProbeDuration(2, 2)))
    assert thresholds[:3] == [WORTH_A_TRIAL] * 3 and thresholds[3] > 2 * WORTH_A_TRIAL


def test_users_whose_replies_differ_in_length_can_all_fill_their_context(rig, power_on):
    power_on("tower-24g,load_gbs=50")
    setup = prepare(Options(model=str(rig.MODELS_DIR / "qwen3-32b.gguf"), ctx=256, users=4))
    with contextlib.closing(ServerEngine(setup)) as engine:
        finish(engine.load(Config(ngl=65, spec_type="draft-simple", draft_max=6)))
        finish(engine.read(50))
        finish(engine.generate(150, seconds=0.7))  # each has its own luck with drafts
        rest = finish(engine.read(256 - 8 - engine.depth))
        assert rest.depth + rest.tokens == engine.depth - 1 == 256 - 9
        assert finish(engine.generate(4, seconds=60)).tokens == 4


def test_a_recurrent_models_fixed_cost_per_prompt_is_not_scaled_up_with_a_short_probe(set_up, server):
    """Eight users' checkpoints take a second, and then 250 tokens of each are read in a second."""
    engine = replace(server, devices=(replace(CARD, free_mib=24000, total_mib=24000),))
    state = SearchState(set_up("qwen3.6-27b-mtp", engine=engine, users=8, ctx=2048, prompt_tokens=1000))
    wide, narrow = Config(ngl=66, ubatch=8192, batch=8192), Config(ngl=66, ubatch=512)
    for number, (config, tokens) in enumerate([(wide, 1000), (narrow, 256)], 1):
        timings = Timing("pp", tokens, 0, 1 + tokens / 250, number, 0), Timing("tg", 50, tokens, 2, number, 0)
        state.tell(
            Trial(
                number=number, role="search", config=config, effective=config, why="", outcome="ok", started=0, ended=1,
                timings=timings,
            )
        )  # fmt: skip
    assert state.speeds(narrow).pp == pytest.approx(200, rel=0.15)  # where the probe itself had 126 tokens/s
    probe = next(step for step in state.probes.fixed_probe(narrow, ProbeDuration(2, 2)) if not step.warm_up)
    assert probe.tokens >= 256


def test_a_drafters_own_scratch_is_not_charged_to_other_settings(set_up):
    """On an H100 with CUDA, a draft model's context took 110 MiB beyond its buffers."""
    memory = MemoryPredictor(set_up("qwen3-32b"))
    plain = Config(ngl=20)
    drafting = replace(plain, spec_type="draft-simple")

    def learn(config, scratch_mib):
        buffers = memory.buffers(config)
        least_free = {"CUDA0": CARD.free_mib - buffers["CUDA0"].total_mib - scratch_mib}
        memory.learn_trial(
            Trial(
                number=1, role="proof", config=config, effective=config, why="", outcome="ok", started=0, ended=0,
                timings=(Timing("pp", 512, 0, 1.0),), buffers=buffers, least_free_mib=least_free,
            )
        )  # fmt: skip
        return least_free

    plain_free, drafting_free = learn(plain, 100), learn(drafting, 210)
    assert memory.free_mib(plain) == pytest.approx(plain_free)
    assert memory.free_mib(drafting) == pytest.approx(drafting_free)


def test_the_preview_counts_a_draft_that_was_named_or_pasted(set_up, rig):
    def needed_mib(setup):
        return sum(use.needed_mib for use in preview(setup).devices)

    draft = rig.MODELS_DIR / "qwen3-0.6b.gguf"
    plain = needed_mib(set_up("qwen3-32b", draft="none"))
    for setup in (set_up("qwen3-32b", draft=draft), set_up("qwen3-32b", f"-np 1 -md {draft} --spec-type draft-simple")):
        assert needed_mib(setup) - plain > draft.stat().st_size / 2**20


def test_a_timing_that_runs_out_of_time_ends_with_a_whole_round(rig, power_on):
    power_on("tower-24g,load_gbs=50,draft_hits=0.9")
    setup = prepare(Options(model=str(rig.MODELS_DIR / "qwen3.6-27b-mtp.gguf"), ctx=1024))
    with contextlib.closing(ServerEngine(setup)) as engine:
        finish(engine.load(Config(ngl=66, spec_type="draft-mtp", draft_max=6)))
        for _ in range(4):
            finish(engine.read(64))
            timing = finish(engine.generate(150, 0.2))
            rounds = timing.drafting.drafted / 6
            assert timing.tokens == timing.drafting.accepted + rounds < 150

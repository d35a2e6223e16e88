"""The speed model on drafts and on the expert cache. The figures are single ones from published sweeps."""

from dataclasses import replace

import pytest

from benchmarks.sweeps_sketches import sketch_model
from tuner import Config, open_model
from tuner.hardware.cpu import Cpu
from tuner.predict.physics import TERMS, Physics, Segment
from tuner.predict.speed_model import Observation, SpeedModel
from tuner.records.engine_info import Device
from tuner.records.trials import Drafting, Timing

TOKENS = 2000
EXPERTS_MIB = 15066


def physics_of(name="Qwen3.8-27B Q4_K_M", gpu="NVIDIA RTX 5090", **fixed):
    model = sketch_model({"model": name, "model_size_gib": None, "n_layer": None, "moe": bool(fixed), "fixed": fixed})
    model = replace(model, mtp_layers=model.layers[-1:])
    return Physics(model, [Device("GPU0", gpu, 32000, 32000)], Cpu("Some CPU", 8, 0, 16), users=1)


def mtp(length, p_min=None):
    return Config(spec_type="draft-mtp", draft_max=length, draft_p_min=p_min)


def speed(model, config):
    return TOKENS / model.seconds(config, "tg", TOKENS, 0)


def fitted(physics, speeds):
    model = SpeedModel(physics)
    timings = {config: Timing("tg", TOKENS, 0, TOKENS / rate) for config, rate in speeds.items()}
    model.fit([Observation(config, timing, run) for run, (config, timing) in enumerate(timings.items())])
    return model


def term(physics, config, name):
    rounds = SpeedModel(physics).acceptance.expected(config)
    return physics.describe(Segment(config, "tg", TOKENS, 0, rounds)).terms[list(TERMS).index(name)]


def test_timings_without_counts_show_whether_longer_drafts_pay():
    def gain_from_two_to_five(at_two):
        return speed(fitted(physics_of(), {Config(): 74.8, mtp(2): at_two}), mtp(5)) / at_two

    assert gain_from_two_to_five(163.9) == pytest.approx(203.0 / 163.9, rel=0.05)  # on code
    assert gain_from_two_to_five(123.1) < 1.05  # on prose


def test_a_timing_without_counts_removes_the_doubt_about_its_own_setting():
    model = fitted(physics_of(), {Config(): 74.8, mtp(2): 163.9})
    assert model.forecast([Segment(mtp(2), "tg", TOKENS, 0)]).covariance()[0, 0] < 0.03**2


def test_metal_starts_from_shorter_drafts():
    def best_length(gpu):
        model = SpeedModel(physics_of(gpu=gpu))
        return max(range(1, 9), key=lambda length: speed(model, mtp(length)))

    assert best_length("Apple M3 Ultra") <= 2
    assert best_length("NVIDIA RTX 5090") in (3, 4)


def test_a_p_min_costs_as_often_as_it_changes_the_width():
    physics = physics_of()
    costs = [term(physics, mtp(4, p_min), "rebuilding") for p_min in (None, 0.1, 0.7)]
    assert costs[0] == 0 < costs[1] < costs[2] / 4


def test_a_p_min_raises_the_share_accepted_as_much_as_on_a_real_head():
    acceptance = SpeedModel(physics_of()).acceptance
    acceptance.learn(mtp(4), [Timing("tg", 3400, 0, 26.0, drafting=Drafting(4000, 2400))])
    for p_min, share in {0.3: 0.62, 0.5: 0.69, 0.7: 0.80, 0.85: 0.89}.items():
        (rounds,) = acceptance.expected(mtp(4, p_min))
        assert (1 / rounds.per_token - 1) / rounds.drafted == pytest.approx(share, abs=0.04)


def test_a_block_drafter_takes_one_pass_and_needs_no_second_check():
    physics = physics_of()
    block, stepwise = (Config(spec_type=name, draft_max=8) for name in ("draft-dflash", "draft-simple"))
    for name, least_ratio in (("gpu_drafting", 4), ("gpu_weights", 1.5)):
        assert term(physics, stepwise, name) > least_ratio * term(physics, block, name)


def test_two_sizes_of_the_expert_cache_foretell_the_others():
    speeds = {1472: 8.04, 2816: 10.74, 4096: 13.21, 5632: 16.71, 7296: 20.13}
    caches = {mib: Config(ncmoe=40, moe_cache_mib=mib) for mib in speeds}
    model = fitted(physics_of("", experts_mib=EXPERTS_MIB), {caches[mib]: speeds[mib] for mib in (1472, 7296)})
    assert {mib: speed(model, config) for mib, config in caches.items()} == pytest.approx(speeds, rel=0.05)


def test_a_middle_cache_beside_whole_layers_is_expected_to_beat_the_largest():
    model = SpeedModel(physics_of("", experts_mib=EXPERTS_MIB))

    def with_whole_layers(count):
        mib = round((20 - count) * EXPERTS_MIB / 40)
        return Config(ncmoe=40 - count, moe_cache_mib=mib or None, moe_cache_cpu_share=0.9 if mib else None)

    assert 2 < max(range(21), key=lambda count: speed(model, with_whole_layers(count))) < 18


def test_what_a_cache_adds_to_uploads_does_not_distort_the_cost_of_depth(rig):
    model = open_model(rig.MODELS_DIR / "qwen3-30b-a3b.gguf")
    physics = Physics(model, [Device("GPU0", "Some GPU", 12000, 12000)], Cpu("Some CPU", 8, 0, 16), users=1)
    truth, learner = SpeedModel(physics), SpeedModel(physics)
    plain = Config(ngl=49, ncmoe=46, ubatch=1024)
    cached = replace(plain, moe_cache_mib=2816)
    extra = 0.4 * truth.seconds(plain, "pp", 1024, 0)
    runs = [(plain, 0, 0), *((cached, depth, extra) for depth in range(0, 64000, 8000))]
    timings = [
        (config, Timing("pp", 1024, depth, truth.seconds(plain, "pp", 1024, depth) + added))
        for config, depth, added in runs
    ]
    learner.fit([Observation(config, timing, run) for run, (config, timing) in enumerate(timings)])
    deep = plain, "pp", 1024, 130000
    assert learner.seconds(*deep) == pytest.approx(truth.seconds(*deep), rel=0.05)


def test_drafts_that_all_hit_the_cache_do_not_spoil_what_is_known_of_other_commands():
    physics = physics_of("", experts_mib=EXPERTS_MIB)
    truth = SpeedModel(physics)
    alone = [Config(ncmoe=40, moe_cache_mib=mib) for mib in (2816, 5632)]
    drafting = [replace(config, spec_type="draft-mtp", draft_max=length) for config in alone for length in (2, 3)]
    speeds = {config: speed(truth, config) for config in [Config(ncmoe=20), Config(ncmoe=30), *alone]}
    speeds |= {config: speed(truth, replace(config, ncmoe=0, moe_cache_mib=None)) / 1.2 for config in drafting}
    learner = fitted(physics, speeds)
    untried = Config(ncmoe=40, moe_cache_mib=4096)
    assert speed(learner, untried) == pytest.approx(speed(truth, untried), rel=0.05)
    assert learner.noise("tg") <= 0.015


def test_a_cache_that_uploads_every_miss_hands_nothing_over_to_the_cpu():
    physics = physics_of("", experts_mib=EXPERTS_MIB)
    uploading = Config(ncmoe=40, moe_cache_mib=4096, moe_cache_cpu_share=0.0)
    assert term(physics, uploading, "handovers") == 0
    assert term(physics, replace(uploading, moe_cache_cpu_share=0.9), "handovers") > 0

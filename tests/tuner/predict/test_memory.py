import subprocess
from dataclasses import replace

import pytest

from tests.support import CARD, setup_for
from tuner import Config, Control, Options, Trial, open_model
from tuner.measure.clock import Clock
from tuner.predict.memory import corrections
from tuner.predict.memory.formula import Formula, Slots
from tuner.predict.memory.host_caches import cache_limits
from tuner.predict.memory.predictor import MemoryPredictor
from tuner.records.trials import Buffers, Timing
from tuner.search.preparation import assemble, survey
from tuner.search.state import SearchState
from tuner.search.tuning_run import TuningRun

CONFIG = Config(ngl=49, ncmoe=30, ubatch=2048)


@pytest.mark.parametrize(
    ("name", "config"),
    [
        ("gemma-3-27b", Config(ngl=30, ubatch=1024)),
        ("gemma-3-27b", Config(ngl=0)),
        ("glm-4.7-flash", Config(ngl=48, ncmoe=20)),
        ("gpt-oss-20b", Config(ngl=20, ncmoe=10, cache_type_k="q8_0", cache_type_v="q8_0")),
        ("qwen3.5-35b-a3b", Config(ngl=41, ncmoe=33)),
        ("qwen3-32b", Config(ngl=65, ncffn=40)),
    ],
)
def test_weights_and_cache_agree_with_llama_cpp(rig, name, config):
    path = rig.MODELS_DIR / f"{name}.gguf"
    command = [rig.TOOLS_DIR / "llama-fit-params", "-m", path, "-c", "32768", "-np", "2", "--fit-print", "on"]
    with rig.powered_on(rig.machine_named("desktop-12g")) as env:
        table = subprocess.run([*command, *config.describe().split()], env=env, capture_output=True, text=True).stdout
    theirs = {
        device: pytest.approx([int(weights), int(cache)], rel=0.01, abs=1)
        for device, weights, cache, _ in map(str.split, table.splitlines())
    }
    ours = Formula(open_model(path), [CARD], Slots(16384, 2)).buffers(config)
    assert {device: [sizes.weights_mib, sizes.cache_mib] for device, sizes in ours.items()} == theirs


@pytest.fixture
def predictor(rig):
    return MemoryPredictor(setup_for(rig.MODELS_DIR / "qwen3-30b-a3b.gguf", ctx=16384))


def trial(outcome, **fields):
    return Trial(
        number=1, role="search", config=CONFIG, effective=CONFIG, why="", outcome=outcome, started=0, ended=1, **fields
    )


def test_a_dry_run_corrects_its_neighbours_too(predictor):
    neighbour = replace(CONFIG, ncmoe=31)
    before = predictor.buffers(neighbour)["CUDA0"]
    predictor.learn_buffers(CONFIG, {"CUDA0": Buffers(cache_mib=2 * before.cache_mib, compute_mib=1234)})
    after = predictor.buffers(neighbour)["CUDA0"]
    assert (after.weights_mib, after.cache_mib, after.compute_mib) == pytest.approx(
        (before.weights_mib, 2 * before.cache_mib, 1234)
    )


def test_a_measured_peak_and_other_programs_move_the_prediction(predictor):
    predictor.learn_trial(trial("ok", timings=(Timing("pp", 2048, 0, 1),), least_free_mib={"CUDA0": 700}))
    assert predictor.free_mib(CONFIG) == {"CUDA0": pytest.approx(700)}
    predictor.learn_room({"CUDA0": CARD.free_mib - 600})
    assert not predictor.fits_gpus(CONFIG)


def test_out_of_memory_rules_out_all_that_is_as_full(predictor):
    assert predictor.fits_gpus(CONFIG)
    predictor.learn_trial(trial("out_of_memory"))
    assert [predictor.fits_gpus(replace(CONFIG, ncmoe=n)) for n in (29, 30, 33)] == [False, False, True]


def test_host_caches_are_limited_only_where_ram_is_short(rig):
    setup = setup_for(rig.MODELS_DIR / "gemma-3-27b.gguf", ctx=8192)
    assert cache_limits(setup, Config(), 60000) == ([], None)
    # A checkpoint holds 52 layers' windows of 1,024 tokens at 8 KiB each: 416 MiB.
    flags, note = cache_limits(setup, Config(), 6000)
    assert flags == ["--ctx-checkpoints", "5", "--cache-ram", "2304"]
    assert "calculated" in note


def test_an_unknown_architecture_falls_back_on_the_dry_run_and_says_so(rig, monkeypatch):
    known = open_model(rig.MODELS_DIR / "gpt-oss-20b.gguf")
    layers = tuple(replace(layer, attention=replace(layer.attention, window=0)) for layer in known.layers)
    model, config = replace(known, architecture="brand-new", layers=layers), Config(ngl=25, ncmoe=10, ubatch=512)
    with rig.powered_on(rig.machine_named("desktop-12g")) as env:
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        setup = assemble(Options(model=model.path, ctx=32768), model, survey("server"))
        tuning = TuningRun(SearchState(setup), Clock(), Control())
        assert tuning.state.memory.buffers(config)["CUDA0"].cache_mib == 1536
        list(tuning.check_memory(config))
    assert tuning.state.memory.buffers(config)["CUDA0"].cache_mib == pytest.approx(786, abs=1)
    assert any("does not know brand-new" in warning for warning in setup.warnings)


def test_a_knob_that_the_formula_lacks_is_sized_by_the_dry_runs_with_the_same_value(rig, monkeypatch):
    monkeypatch.setattr(corrections, "memory_key", lambda config: config)
    monkeypatch.setattr(corrections, "KNOBS_WITHOUT_FORMULA", ("batch",))
    predictor = MemoryPredictor(setup_for(rig.MODELS_DIR / "qwen3-30b-a3b.gguf", ctx=16384))
    predictor.learn_buffers(replace(CONFIG, ncmoe=31), {"CUDA0": Buffers(compute_mib=1000)})
    predictor.learn_buffers(replace(CONFIG, batch=4096), {"CUDA0": Buffers(compute_mib=3000)})
    predicted = [predictor.buffers(replace(CONFIG, ncmoe=31, batch=batch))["CUDA0"] for batch in (None, 4096)]
    assert [sizes.compute_mib for sizes in predicted] == pytest.approx([1000, 3000])

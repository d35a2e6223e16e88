"""Memory that only some models and flags have, against llama.cpp's own dry runs and loads."""

import contextlib
from dataclasses import replace

import pytest

from tests.rig import models
from tests.support import CARD
from tests.tuner.features.fetch.fixtures import install
from tests.tuner.features.plan.asking import ask, pc, total_gib
from tuner import Config, InputError, Options, open_model
from tuner.core.generators import finish
from tuner.engines.server import ServerEngine
from tuner.features.plan.planning import plan
from tuner.measure.probes import ProbeDuration
from tuner.predict.memory.predictor import MemoryPredictor
from tuner.records.engine_info import Dialect, EngineInfo
from tuner.search.preparation import assemble, prepare
from tuner.search.state import SearchState

Quant = models.Quant
TOKENS = ["<unk>", "<s>", "</s>", *(f"<0x{byte:02X}>" for byte in range(256))]


def written(folder, model):
    """With a small vocabulary, which is quick to write and to load."""
    model.vocab = 512
    for name in ("token_embd", "output"):
        model.add(name, Quant.Q6_K, model.embd, model.vocab)
    models.write(folder / "m.gguf", "m", model, TOKENS, [0.0] * len(TOKENS), [2, 3, 3] + [6] * 256)
    return folder / "m.gguf"


def with_mtp_layer(model):
    """Adds a copy of the last layer, as the head for multi-token prediction."""
    last, head = f"blk.{model.layers - 1}.", f"blk.{model.layers}."
    model.tensors |= {name.replace(last, head): each for name, each in model.tensors.items() if name.startswith(last)}
    model.add(f"{head}nextn.eh_proj", Quant.Q8_0, 2 * model.embd, model.embd)
    model.norms(model.layers, "nextn.enorm", "nextn.hnorm")
    model.keys |= {"block_count": model.layers + 1, "nextn_predict_layers": 1}
    return model


def with_indexers(model, keys):
    model.arch = "glm-dsa"
    model.keys |= {
        f"attention.indexer.{key}": n for key, n in (("head_count", 32), ("key_length", 128), ("top_k", 2048))
    }
    model.keys |= keys
    for layer in range(model.layers):
        model.norms(layer, "indexer.k_norm", "indexer.k_norm.bias", size=128)
        model.add(f"blk.{layer}.indexer.proj", Quant.Q8_0, 2048, 32)
        model.add(f"blk.{layer}.indexer.attn_k", Quant.Q8_0, 2048, 128)
        model.add(f"blk.{layer}.indexer.attn_q_b", Quant.Q8_0, 768, 32 * 128)
    return model


def set_up(path, flags="", ctx=8192):
    return prepare(Options(model=str(path), ctx=ctx, engine="server", fixed_flags=flags.split()))


def three_sizes(setup, config, load=True):
    """The buffers on the GPUs by the formula, by a dry run and by a load."""
    with contextlib.closing(ServerEngine(setup)) as engine:
        found = [MemoryPredictor(setup).buffers(config), finish(engine.dry_run(config))]
        if load:
            found.append(finish(engine.load(config)).buffers)
    return [{name: sizes for name, sizes in each.items() if name != "Host"} for each in found]


def close_to(sizes, *parts):
    return pytest.approx([getattr(sizes, part) for part in parts], rel=0.005, abs=2)


@pytest.mark.parametrize(
    "keys",
    [{}, {"context_length": 1 << 20}, {"attention.indexer.types": [1, 0] * 23 + [1]}],
    ids=["in every layer", "implied by the context", "listed"],
)
def test_sparse_attention_caches_its_indexers_keys(power_on, tmp_path, keys):
    power_on("tower-24g")
    setup = set_up(written(tmp_path, with_indexers(models.glm_flash(), keys)), ctx=65536)
    formula, dry_run = three_sizes(setup, Config(ngl=48, cache_type_k="q8_0", cache_type_v="q8_0"), load=False)
    assert [formula["CUDA0"].cache_mib] == close_to(dry_run["CUDA0"], "cache_mib")


@pytest.mark.parametrize(
    ("flags", "config"),
    [
        ("--spec-type draft-mtp", Config(ngl=42, ncmoe=30, cache_type_k="q8_0", cache_type_v="q8_0")),
        ("--moe-cache-mib 1500", Config(ngl=42, ncmoe=41)),
    ],
)
def test_a_second_context_and_the_expert_cache_count_once_everywhere(power_on, tmp_path, flags, config):
    power_on("desktop-12g,load_gbs=100")
    setup = set_up(written(tmp_path, with_mtp_layer(models.qwen35_moe())), flags)
    formula, dry_run, loaded = (sizes["CUDA0"] for sizes in three_sizes(setup, config))
    assert [formula.weights_mib, formula.cache_mib] == close_to(loaded, "weights_mib", "cache_mib")
    assert [dry_run.cache_mib, dry_run.compute_mib] == close_to(loaded, "cache_mib", "compute_mib")


def test_without_splitting_all_goes_to_the_main_gpu(rig, power_on):
    power_on("two-cards")
    setup = set_up(rig.MODELS_DIR / "mistral-7b.gguf", "-sm none -mg 1")
    state = SearchState(setup)
    assert {(config.devices, config.split) for config in state.space.edges()} == {(None, None)}
    config = state.space.start()
    formula, dry_run = three_sizes(setup, config, load=False)
    assert list(formula) == list(dry_run) == list(state.reserve_for(config)) == ["CUDA1"]
    assert [formula["CUDA1"].weights_mib] == close_to(dry_run["CUDA1"], "weights_mib")


def test_other_split_modes_and_main_gpus_are_explained(sample):
    assert "no dry run" in ask(sample, "-sm tensor").notes[0]
    with pytest.raises(InputError, match="from 0 to 0"):
        ask(sample, "-sm none -mg 1")


def test_a_forks_cache_type_is_sized_by_its_dry_run(rig, power_on, tmp_path):
    power_on("desktop-12g")
    renamed = 'for word; do shift; [ "$word" = turbo4 ] && word=q4_0; set -- "$@" "$word"; done'
    fork = install(tmp_path / "llama-server", renamed, f'exec "{rig.TOOLS_DIR}/llama-server" "$@"')
    options = Options(model=str(rig.MODELS_DIR / "mistral-7b.gguf"), ctx=32768, server=fork)
    turbo = replace(options, fixed_flags=("-ctk", "turbo4", "-ctv", "turbo4"), allow_cache_quantisation=True)
    planned = plan(turbo)
    assert total_gib(planned, "cache") == pytest.approx(4 * 18 / 64, rel=0.005)
    assert "does not know the cache type turbo4" in planned.notes[0]
    assert {(each.cache_type_k, each.flash_attn) for each in SearchState(prepare(turbo)).space.edges()} == {
        (None, None)
    }
    with pytest.raises(InputError, match=r"refuses -ctk q8 .*q8_0"):
        prepare(replace(options, fixed_flags=("-ctk", "q8")))


@pytest.fixture(scope="module")
def with_table(tmp_path_factory):
    def write(architecture, rows):
        model = models.dense(architecture, layers=2, embd=256, heads=2, kv_heads=2, ff=256, vocab=512, ctx=8192)
        model.add("per_layer_token_embd", Quant.F32, 1024, rows)
        return written(tmp_path_factory.mktemp("table"), model)

    return write


@pytest.mark.slow
@pytest.mark.skipif("sys.platform == 'win32'", reason="its files would not be sparse")
@pytest.mark.parametrize(
    ("architecture", "gib", "flags", "gib_in_ram"),
    [
        ("gemma4", 20, "", 0),
        ("qwen4exp", 20, "--load-mode none", 0),
        ("gemma4", 20, "--lazy-mode off", 20),
        ("gemma4", 4, "", 4),
        ("gemma4", 4, "--lazy-mode on", 0),
        ("gemma3n", 20, "", 20),
    ],
)
def test_a_table_that_stays_on_disk_takes_no_ram(with_table, architecture, gib, flags, gib_in_ram):
    planned = ask(with_table(architecture, gib << 18), flags, found=pc(ram_gib=16))
    assert (round(total_gib(planned, "weights")), planned.fits) == (gib_in_ram, gib_in_ram < 16)


@pytest.mark.skipif("sys.platform == 'win32'", reason="its files would not be sparse")
def test_an_older_build_keeps_the_table_in_ram(with_table):
    path = with_table("gemma4", 20 << 18)
    on_disk = assemble(Options(model=str(path)), open_model(path), pc()).model
    older = replace(pc(), engine=EngineInfo("server", "1", (CARD,), Dialect("llama-server", {})))
    assert (on_disk.input_bytes >> 30, assemble(Options(model=str(path)), on_disk, older).model) == (
        0,
        open_model(path),
    )


def test_experts_in_ram_are_touched_before_anything_is_timed(rig):
    path = rig.MODELS_DIR / "qwen3-30b-a3b.gguf"
    state = SearchState(assemble(Options(model=str(path)), open_model(path), pc()))
    warm_up, timed, *_ = state.probes.probe(state.space.start(), ProbeDuration(2, 2), lambda: 0)
    assert (warm_up.warm_up, warm_up.expected_seconds > 0.5, timed.warm_up) == (True, True, False)

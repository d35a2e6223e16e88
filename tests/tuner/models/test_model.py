from dataclasses import replace

import pytest

from tests.support import write_gguf
from tuner import InputError, open_model, sample_model
from tuner.models.sample import write_sample


@pytest.fixture(scope="module")
def shards(tmp_path_factory):
    folder = tmp_path_factory.mktemp("split")
    write_sample(folder / "split.gguf", tensors_per_shard=30)
    return sorted(folder.glob("*.gguf"))


@pytest.mark.slow
def test_the_sample_is_written_once_and_labelled(home):
    path = sample_model()
    written = path.stat().st_mtime_ns
    model = open_model(sample_model())
    assert (path.parent, model.modified_ns) == (home, written)
    assert "random weights" in model.name
    assert model.facts() == {
        "Architecture": "llama",
        "Layers": "8",
        "Experts": "8, 2 per token",
        "Size": "28 MiB, mostly Q8_0",
        "Trained context": "4,096 tokens",
    }


@pytest.mark.slow
def test_any_shard_opens_the_whole_model(shards, sample):
    whole, split = open_model(sample), open_model(shards[1])
    assert (split.path, split.shards) == (str(shards[0]), 3)
    assert split.file_bytes == sum(shard.stat().st_size for shard in shards)
    assert (
        replace(split, path=whole.path, shards=1, file_bytes=whole.file_bytes, modified_ns=whole.modified_ns) == whole
    )


def test_a_missing_or_renamed_shard_is_named(shards, tmp_path):
    for shard in shards[:2]:
        (tmp_path / shard.name).hardlink_to(shard)
    with pytest.raises(InputError, match=f"Shard 3 of 3 is missing: .*{shards[2].name}"):
        open_model(tmp_path / shards[0].name)
    with pytest.raises(InputError, match="original names"):
        open_model((tmp_path / shards[0].name).rename(tmp_path / "renamed.gguf"))


def test_a_name_cannot_carry_control_characters(tmp_path):
    path = write_gguf(tmp_path / "m.gguf", "llama", {"llama.block_count": 1, "general.name": "a\x1b[2J\nb"})
    assert open_model(path).name == "a [2J b"


def test_full_size_models(rig):
    large, wordy = (open_model(rig.MODELS_DIR / f"{name}.gguf") for name in ("gpt-oss-120b", "gemma-3-27b"))
    assert (len(large.layers), large.expert_count, large.file_bytes >> 30) == (36, 128, 59)
    assert (wordy.vocabulary, wordy.is_moe, wordy.tied_bytes > 0) == (262208, False, True)

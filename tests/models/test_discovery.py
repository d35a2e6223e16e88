from pathlib import Path

import pytest

from tuner.models.discovery import find_models


@pytest.fixture
def put(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path / "llama"))

    def put_file(name, size=10):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(bytes(size))
        return path

    return put_file


def test_recent_models_come_first_and_each_file_once(put, tmp_path):
    recent = put("llama/z.gguf")
    put(".lmstudio/models/maker/b/B.GGUF")
    put("llama/a.gguf")
    found = find_models([str(tmp_path / "gone.gguf"), str(recent)])
    assert [(model.name, model.source) for model in found] == [("z", "Recent"), ("a", "llama.cpp"), ("B", "LM Studio")]


def test_shards_count_as_one_and_what_cannot_be_tuned_is_left_out(put):
    first = put("hub/m/snapshots/1/big-00001-of-00002.gguf")
    put("hub/m/snapshots/1/big-00002-of-00002.gguf", 5)
    for name in ("half-00001-of-00002.gguf", "mmproj-big.gguf", "coming.gguf.downloadInProgress"):
        put(f"llama/{name}")
    assert [(model.path, model.name, model.file_bytes) for model in find_models()] == [(str(first), "big", 15)]

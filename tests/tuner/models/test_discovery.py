import contextlib
import json
import sqlite3
from argparse import ArgumentParser
from pathlib import Path

import pytest

from app.cli import models
from tests.support import CARD, setup_for, write_gguf
from tests.support.runs import linux_only, needs_symlinks
from tuner import InputError, Options
from tuner.models import stores
from tuner.models.discovery import find_models
from tuner.records.setup import Survey
from tuner.tuning.fitting import fit_of


@pytest.fixture
def put(tmp_path, monkeypatch):
    monkeypatch.setattr(Path, "home", lambda: tmp_path)
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path / "hub"))
    monkeypatch.setenv("LLAMA_CACHE", str(tmp_path / "llama"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "share"))
    monkeypatch.delenv("OLLAMA_MODELS", raising=False)
    monkeypatch.setattr(stores, "OLLAMA_SERVICE_FOLDERS", ())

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


def test_ollama_models_are_named_by_their_manifests(put):
    def manifest(name, digest):
        layers = [("projector", "sha256:0f"), ("model", digest)]
        body = {"layers": [{"mediaType": f"application/vnd.ollama.image.{k}", "digest": d} for k, d in layers]}
        put(f".ollama/models/manifests/{name}").write_text(json.dumps(body))

    blobs = [put(f".ollama/models/blobs/sha256-{name}", size) for name, size in [("aa", 7), ("bb", 9), ("0f", 1)]]
    manifest("registry.ollama.ai/library/qwen3/8b", "sha256:aa")
    manifest("hf.co/maker/Big-GGUF/Q4_K_M", "sha256:bb")
    for index, digest in enumerate(["sha256:cc", "../blobs/sha256-0f", None]):
        manifest(f"registry.ollama.ai/library/broken/{index}", digest)
    for index, text in enumerate(["{", "[]", '{"layers": [1]}', '{"layers": null}']):
        put(f".ollama/models/manifests/host/me/damaged/{index}").write_text(text)
    found = [(model.name, model.source, model.file_bytes) for model in find_models([str(blobs[0])])]
    assert found == [("qwen3:8b", "Recent", 7), ("hf.co/maker/Big-GGUF:Q4_K_M", "Ollama", 9)]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_lm_studio_is_followed_when_it_has_moved(put, tmp_path, encoding):
    put(".lmstudio-home-pointer").write_text(f"{tmp_path / 'studio'}\r\n", encoding)
    put("studio/settings.json").write_text(json.dumps({"downloadsFolder": str(tmp_path / "модели")}), encoding)
    put("studio/models/a.gguf")
    put("модели/maker/b.gguf")
    assert [(model.name, model.source) for model in find_models()] == [("a", "LM Studio"), ("b", "LM Studio")]


@linux_only
def test_jan_s_models_are_named_by_their_folders_and_followed_when_moved(put, tmp_path):
    put("share/Jan/data/llamacpp/models/janhq/Jan-4B/model.gguf")
    put("share/Jan/data/llamacpp/models/janhq/Jan-4B/mmproj.gguf")
    put("share/Jan/settings.json").write_text(json.dumps({"data_folder": str(tmp_path / "disk")}))
    put("disk/llamacpp/models/wren/wren-Q4.gguf")
    assert [(model.name, model.source) for model in find_models()] == [("Jan-4B", "Jan"), ("wren-Q4", "Jan")]


@linux_only
def test_the_folder_chosen_in_ollama_s_app_is_searched_while_the_app_runs(put, tmp_path):
    put("мои #1/blobs/sha256-aa")
    layer = {"mediaType": "application/vnd.ollama.image.model", "digest": "sha256:aa"}
    put("мои #1/manifests/registry.ollama.ai/library/qwen3/8b").write_text(json.dumps({"layers": [layer]}))
    file = put(".ollama/db.sqlite", 4096)
    assert find_models() == []  # it is no database
    file.unlink()
    with contextlib.closing(sqlite3.connect(file, isolation_level=None)) as app:
        app.executescript("PRAGMA journal_mode=WAL; CREATE TABLE settings (models); INSERT INTO settings VALUES ('')")
        assert find_models() == []
        app.execute("UPDATE settings SET models = ?", [str(tmp_path / "мои #1")])
        assert [(model.name, model.source) for model in find_models()] == [("qwen3:8b", "Ollama")]


@pytest.mark.slow
@needs_symlinks
def test_an_added_folder_is_searched_through_links_until_it_is_forgotten(put, tmp_path, capsys):
    def run(*words):
        models.add_arguments(parser := ArgumentParser())
        assert models.run(parser.parse_args([*words, "--json"])) == 0
        return json.loads(capsys.readouterr().out)

    folder = put("mine/notes.txt").parent
    (folder / "other disk").symlink_to(put("disk/a.gguf").parent)
    (folder / "loop").symlink_to(folder)
    listed = run("--add", f"{folder}/")
    assert [(row["name"], row["source"], row["fit"]) for row in listed["models"]] == [("a", "mine", "unusable")]
    assert listed["folders"] == [str(folder)]
    with pytest.raises(InputError, match="is not a folder"):
        run("--add", str(folder / "notes.txt"))
    assert run("--forget", str(folder)) == {"models": [], "folders": []}


@pytest.mark.parametrize(
    ("name", "devices", "verdict"),
    [
        ("sample", [CARD], "gpu"),
        ("sample", [], "ram"),
        ("qwen3-30b-a3b", [CARD], "split"),
        ("gpt-oss-120b", [CARD], "too_large"),
        ("projector", [CARD], "unusable"),
    ],
)
def test_whether_a_model_fits(rig, sample, tmp_path, name, devices, verdict):
    setup = setup_for(sample, devices, ram_mib=32768)
    own = {"sample": sample, "projector": write_gguf(tmp_path / "a.gguf", "clip")}
    path = own.get(name, rig.MODELS_DIR / f"{name}.gguf")
    fit = fit_of(str(path), Survey(setup.machine, setup.engine), Options(model="", ctx=32768))
    assert fit.verdict == verdict

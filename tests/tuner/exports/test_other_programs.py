"""What llama-swap and Ollama would do with an export, by their own rules."""

from dataclasses import replace

import pytest
import yaml

import tuner
from tests.support import CARD, setup_for
from tests.support.exported_sessions import SMALL, comments_of, session_of
from tuner.llamacpp.flags import last_values
from tuner.models.sample import write_sample


@pytest.fixture
def engine(sample):
    return setup_for(sample, devices=(CARD,)).engine


@pytest.mark.parametrize(("users", "limit"), [(1, 10), (16, 32)])
def test_llama_swap_admits_every_user(sample, engine, users, limit):
    config = yaml.safe_load(tuner.export_text(session_of(sample, engine, users=users), "llama-swap"))
    (entry,) = config["models"].values()
    assert entry["concurrencyLimit"] == limit


@pytest.mark.parametrize(("seconds", "gigabytes", "timeout"), [(None, 0, 120), (150, 0, 300), (5, 60, 610)])
def test_llama_swap_waits_for_a_slow_load_and_a_cold_disk(sample, engine, seconds, gigabytes, timeout):
    session = session_of(sample, engine)
    session.trials = [replace(session.trials[0], load_seconds=seconds)]
    session.setup = replace(session.setup, model=replace(session.setup.model, file_bytes=gigabytes * 10**9))
    assert yaml.safe_load(tuner.export_text(session, "llama-swap"))["healthCheckTimeout"] == timeout


@pytest.mark.parametrize(
    ("flags", "main_gpu"), [("-mg 1", None), ("-sm row -mg 1", None), ("-sm none -mg 1", "1"), ("-sm none", "0")]
)
def test_ollama_is_held_to_one_gpu_only_if_the_result_is(sample, engine, flags, main_gpu):
    session = session_of(sample, engine)
    session.result = replace(session.result, argv=(*session.argv, *flags.split()))
    read = last_values(tuner.read_command(tuner.export_text(session, "ollama")).options)
    assert (read.get("--main-gpu"), read.get("--split-mode")) == (main_gpu, main_gpu and "none")
    assert ("-mg" in comments_of(session, "ollama")) == (main_gpu is None)


def test_ollama_is_told_how_to_keep_experts_in_ram(sample, engine):
    session = session_of(sample, engine, config=replace(SMALL, ngl=3, ncmoe=2))
    assert "LLAMA_ARG_N_GPU_LAYERS=3 LLAMA_ARG_N_CPU_MOE=2" in comments_of(session, "ollama")
    assert "num_gpu 3" not in tuner.export_text(session, "ollama")


@pytest.mark.slow
def test_ollama_is_given_every_file_of_a_split_model(engine, tmp_path):
    write_sample(tmp_path / "big.gguf", tensors_per_shard=20)
    files = sorted(str(file) for file in tmp_path.glob("big-*.gguf"))
    text = tuner.export_text(session_of(files[0], engine), "ollama")
    assert len(files) > 1
    assert [line.removeprefix("FROM ") for line in text.splitlines() if line.startswith("FROM ")] == files
    assert tuner.read_command(text).settings["model"] == files[0]

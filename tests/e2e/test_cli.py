"""The command line, run as users run it, on real llama.cpp."""

import contextlib
import json
import os
import signal
import subprocess
import sys

import httpx
import psutil
import pytest

from app.main import main
from tests.support import COMMAND, SMALL, cli, cli_json, faulty_server, is_alive, wait_for, write_gguf
from tuner import Store
from tuner.engines.loopback import free_port

posix_only = pytest.mark.skipif(sys.platform == "win32", reason="needs signals or a shell script")
AMPLE = ["--budget", 200]  # a run on the sample ends by itself long before, even on a busy machine


def test_tune_export_and_serve(sample, real_server, tmp_path):
    model = tmp_path / "módel 'of' $mine.gguf"
    model.hardlink_to(sample)
    hidden = os.environ | {"LLAMA_ARG_N_PREDICT": "1", "http_proxy": "http://127.0.0.1:1"}
    report = cli_json("tune", model, *SMALL, *AMPLE, "--server", real_server, "--", "--top-k", "20", env=hidden)
    assert report["argv"][:3] == [str(real_server), "-m", str(model)]
    assert report["verified"] and report["proved_tokens"] >= 496
    assert report["best"]["seconds"] == pytest.approx(128 / report["best"]["pp"] + 32 / report["best"]["tg"])
    gain = report["gain"]
    assert (gain["verdict"] == "gain") == (gain["low"] is not None and gain["low"] > 1)
    assert gain["verdict"] != "none" or report["settings"] == {}

    trials = cli_json("sessions", "show", report["session"])["trial_list"]
    proved = [trial["argv"] for trial in trials if trial["role"] == "proof"]
    assert report["argv"] in [[*argv, "--cors-origins", "localhost"] for argv in proved]
    assert all(trial["argv"][-2:] == ["--top-k", "20"] for trial in trials)
    assert [entry["id"] for entry in cli_json("sessions", "list")["sessions"]] == [report["session"]]
    assert cli("export", report["session"]).stdout == report["command"] + "\n"
    assert json.loads(cli("export", report["session"], "--format", "json").stdout) == report

    assert cli("export", report["session"], "-o", tmp_path / "start.sh").returncode == 0
    port = free_port()

    def answer():
        with contextlib.suppress(httpx.HTTPError):
            body = {"prompt": "hello", "n_predict": 5, "ignore_eos": True}
            return (
                httpx.post(f"http://127.0.0.1:{port}/completion", json=body, trust_env=False)
                .json()
                .get("tokens_predicted")
            )
        return None

    server = subprocess.Popen([tmp_path / "start.sh", "--port", str(port)], stderr=subprocess.DEVNULL)
    try:
        assert wait_for(answer) == 5
    finally:
        server.kill()
        server.wait()
    assert cli_json("sessions", "delete", report["session"]) == {"deleted": report["session"]}
    assert cli_json("sessions", "list") == {"sessions": []}


def test_the_sample_tunes_on_the_embedded_engine_without_loading_qt():
    listing_imports = os.environ | {"PYTHONPROFILEIMPORTTIME": "1"}
    done = cli("tune", "--sample", *SMALL, *AMPLE, "--engine", "embedded", env=listing_imports)
    assert done.returncode == 0
    assert "not checked on a llama-server" in done.stdout
    assert "baseline" in done.stderr and "tuner.search.loop" in done.stderr
    assert "PySide6" not in done.stderr and "llama_cpp" not in done.stderr


@posix_only
@pytest.mark.parametrize("engine", ["server", "embedded"])
def test_after_sigkill_no_child_is_left_and_the_run_resumes(sample, real_server, engine):
    words = ["tune", sample, *SMALL, "--budget", "60", "--engine", engine, "--server", real_server]
    app = psutil.Popen([*COMMAND, *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        wait_for(lambda: any(entry.trials >= 2 for entry in Store().entries()))
        children = wait_for(lambda: app.children(recursive=True))
    finally:
        app.kill()
        app.wait()
    wait_for(lambda: not any(map(is_alive, children)), seconds=5)

    before = Store().load(Store().entries()[0].id)
    assert f"{real_server} -m {sample} " in cli("export", before.id).stdout
    assert cli_json("sessions", "resume", before.id, *AMPLE)["proved_tokens"] >= 496
    trials = Store().load(before.id).trials
    assert trials[: len(before.trials)] == before.trials
    searched = [trial.config for trial in trials if trial.role in ("baseline", "search")]
    assert len(searched) == len(set(searched))


@posix_only
def test_ctrl_c_keeps_the_best(sample):
    app = subprocess.Popen(
        [*COMMAND, "tune", sample, *SMALL, "--json"], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL
    )
    wait_for(lambda: any(entry.trials for entry in Store().entries()))
    app.send_signal(signal.SIGINT)
    report = json.loads(app.communicate(timeout=30)[0])
    assert (app.returncode, report["status"], report["gain"]["ratio"]) == (0, "stopped", None)
    assert report["best"]["tg"] > 0


@posix_only
def test_crashes_hangs_and_out_of_memory_are_recorded_and_the_search_goes_on(sample, real_server, tmp_path):
    faults = 'case $n in 2) kill -SEGV $$;; 3) exec sleep 600;; 4) echo "std::bad_alloc"; kill -ABRT $$;; esac'
    report = cli_json("tune", sample, *SMALL, *AMPLE, "--server", faulty_server(tmp_path, real_server, faults))
    trials = Store().load(report["session"]).trials
    assert [trial.outcome for trial in trials[:5]] == ["ok", "crash", "timeout", "out_of_memory", "ok"]
    assert "SIGSEGV" in trials[1].detail
    assert report["verified"]


@posix_only
def test_a_server_that_never_works_is_a_failed_job(sample, real_server, tmp_path):
    server = faulty_server(tmp_path, real_server, "echo 'error: unknown model architecture'; exit 1")
    done = cli("tune", sample, *SMALL, "--server", server, "--json")
    assert (done.returncode, done.stdout) == (1, "")
    assert "unknown model architecture" in done.stderr.splitlines()[-1]
    assert [entry.status for entry in Store().entries()] == ["failed"]


@pytest.fixture
def bad_files(tmp_path, sample, monkeypatch):
    monkeypatch.chdir(tmp_path)
    content = sample.read_bytes()
    for name, part in {
        "empty": b"",
        "text": b"<html>",
        "head": content[:900],
        "tail": content[:-1],
        "good": content,
    }.items():
        (tmp_path / name).write_bytes(part)
    write_gguf(tmp_path / "mmproj", "clip", tensors=["v.blk.0.attn_q.weight"])
    write_gguf(tmp_path / "lora", "llama", {"general.type": "adapter"}, ["blk.0.attn_q.weight.lora_a"])
    write_gguf(tmp_path / "m-00001-of-00002.gguf", "llama", {"split.count": 2})


@pytest.mark.parametrize(
    ("words", "cause"),
    [
        ("tune absent", "does not exist"),
        ("tune .", "is a folder"),
        ("tune empty", "is empty"),
        ("tune text", "not a GGUF file"),
        ("tune head", "cut short"),
        ("tune tail", "cut short"),
        ("tune m-00001-of-00002.gguf", "Shard 2 of 2 is missing"),
        ("tune mmproj", "projector"),
        ("tune lora", "LoRA adapter"),
        ("tune good --ctx 0", "context cannot be 0"),
        ("tune good --ctx -5", "context cannot be -5"),
        ("tune good --ctx 8192", "trained for"),
        ("tune good --ctx many", "--ctx: The value cannot be 'many'"),
        ("tune good --ctx 512 --prompt-tokens 600", "does not fit a context"),
        ("tune good --users 0", "users cannot be 0"),
        ("tune good --budget nan", "--budget: The time cannot be 'nan'"),
        ("tune good --range colour=1", "no range for"),
        ("tune good --server absent", "not a program"),
        ("tune", "Give a MODEL"),
        ("sessions show nothing", "no session 'nothing'"),
        ("export nothing", "no session 'nothing'"),
    ],
)
def test_bad_input_gets_one_line_and_stores_nothing(bad_files, capsys, words, cause):
    assert main(words.split()) == 2
    printed = capsys.readouterr()
    assert (printed.out, len(printed.err.splitlines())) == ("", 1)
    assert cause in printed.err
    assert Store().entries() == []

"""`explain` from the command line."""

import json
import subprocess
from pathlib import Path

import pytest

from app.main import main
from tests.support import COMMAND
from tests.tuner.features.explain.texts import EVERY_KIND, SLOW_CPU


@pytest.mark.slow
def test_powershells_output_through_a_pipe():
    words = [*COMMAND, "explain", "-", "--target-seconds", "120", "--json"]
    report = json.loads(subprocess.check_output(words, input=SLOW_CPU.replace("\n", "\r\n").encode("utf-16")))
    assert (report["settings"], report["kept"]) == ({"ctx": 20480, "flash_attn": "off"}, [])
    target = next(finding for finding in report["findings"] if finding["id"] == "target-time")
    assert round(target["figures"]["needed_prompt_tokens_per_s"]) == 349
    assert (target["basis"]["needed_prompt_tokens_per_s"], target["basis"]["request_seconds"]) == (
        "calculated",
        "measured",
    )


def test_plain_output_marks_each_figure(tmp_path, capsys):
    (tmp_path / "log").write_text(EVERY_KIND["vllm"])
    assert main(["explain", str(tmp_path / "log"), "--request-seconds", "6"]) == 0
    out = capsys.readouterr().out
    assert out.startswith("Generation dominates\n") and "Measured: request 6.00 s" in out and "Predicted: " in out


def test_a_missing_file_is_bad_input(tmp_path, capsys):
    assert main(["explain", str(tmp_path / "none"), "--json"]) == 2
    assert capsys.readouterr().out == ""


def test_a_command_of_too_many_words_is_refused_with_the_limit(tmp_path, capsys):
    (tmp_path / "command").write_text("llama-server -m a.gguf" + " --top-k 1" * 1000)
    assert main(["explain", str(tmp_path / "command")]) == 2
    assert "more than 2,000 words" in capsys.readouterr().err


@pytest.mark.slow
@pytest.mark.skipif(not Path("/dev/full").exists(), reason="only Linux has a disk that is always full")
def test_output_to_a_full_disk_gets_one_line():
    with Path("/dev/full").open("w") as full:
        done = subprocess.run(
            [*COMMAND, "explain", "-"], input=SLOW_CPU, stdout=full, stderr=subprocess.PIPE, text=True
        )
    assert done.returncode == 1 and done.stderr.count("\n") == 1 and "the disk is full" in done.stderr

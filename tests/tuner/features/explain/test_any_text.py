"""What holds for every kind of text."""

import json
import math
import re
import time

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.tuner.features.explain.texts import EVERY_KIND, SLOW_CPU, found
from tuner.core.errors import InputError
from tuner.features.explain import LIMIT_BYTES, explain

CHANGES = {
    "windows": lambda text: text.replace("\n", "\r\n"),
    "colours": lambda text: re.sub(r"(\d+\.\d+)", "\x1b[1;32m\\1\x1b[0m", text),
    "title": lambda text: f"My results, from Tuesday\n\n{text}",
    "fence": lambda text: f"```\n{text}```\n",
    "no-break spaces": lambda text: text.replace(" ", "\xa0"),
    "decimal commas": lambda text: re.sub(r"(?<=\d)\.(?=\d)", ",", re.sub(r",(?=\S)", ";", text)),
}


@pytest.mark.parametrize("kind", EVERY_KIND)
def test_the_form_of_a_text_changes_nothing(kind):
    def without_quotes(text):
        report = explain(text).as_json()
        return report | {"findings": [finding | {"quote": ""} for finding in report["findings"]]}

    expected = without_quotes(EVERY_KIND[kind])
    assert expected["findings"][0]["id"] != "not-understood"
    for name, change in CHANGES.items():
        assert without_quotes(change(EVERY_KIND[kind])) == expected, name


@pytest.mark.parametrize(
    "wrap",
    [
        lambda line: json.dumps({"log": f"{line}\n", "stream": "stderr"}),
        lambda line: f"Mar 14 09:00:00 box llama-server[12]: {line}",
        lambda line: line.replace(" ms / ", " ms\n/ "),
    ],
    ids=["docker", "journal", "powershell"],
)
def test_what_carries_a_log_changes_nothing(wrap):
    assert explain("\n".join(map(wrap, SLOW_CPU.splitlines()))).as_json() == explain(SLOW_CPU).as_json()


def test_a_command_and_its_log_are_both_read_and_its_secret_is_not_shown():
    command = "llama-server -m a.gguf \\\n  -c 20480 -np 2 --api-key hunter2hunter2 --jinja\n"
    log = "warning: no usable GPU found, --gpu-layers option will be ignored\nload: it's loading\n" + SLOW_CPU
    for text in (command + log, log + command):
        explanation = explain(text)
        assert {"model": "a.gguf", "parallel": 2, "flash_attn": "off"}.items() <= explanation.settings.items()
        assert "--jinja" in explanation.kept and "hunter2" not in repr(explanation)
        assert {"context-divided", "gpu-unused", "prompt-dominates"} <= {each.id for each in explanation.findings}
    assert explain(log).kept == () and "command" not in found(log)


@pytest.mark.parametrize("text", ["Dear all,\nmy batch of bread took some time, 2 hours.", "a,b\n1,2\n", '{"x": 1}'])
def test_other_text_gets_advice_on_what_to_paste(text):
    (finding,) = explain(text).findings
    assert finding.id == "not-understood" and "Paste one of these" in finding.text


def test_a_time_that_has_no_use_is_said_to_have_none():
    assert "time-unused" in found(EVERY_KIND["batches"], request_seconds=3)
    assert "time-unused" in found(EVERY_KIND["vllm"], target_seconds=3)
    assert "time-unused" not in found(SLOW_CPU, request_seconds=500, target_seconds=3)


@pytest.mark.parametrize("seconds", [0, -1, math.nan, math.inf])
def test_a_time_must_be_one(seconds):
    with pytest.raises(InputError, match="target time cannot be"):
        explain(SLOW_CPU, target_seconds=seconds)


def test_empty_and_oversized_texts_are_refused():
    for text, message in (
        (" \n", "no text"),
        ("x" * (LIMIT_BYTES + 1), "larger than 8 MiB"),
        ("x\n" * 300_000, "lines"),
    ):
        with pytest.raises(InputError, match=message):
            explain(text)


@pytest.mark.slow
@pytest.mark.parametrize("unit", ["1", " ", "{", "- a : (", "buffer size =", "\n"])
def test_a_long_run_of_anything_takes_no_quadratic_time(unit):
    began = time.process_time()
    explain(SLOW_CPU + EVERY_KIND["triton"] + "avg_ts " + unit * (200_000 // len(unit)))
    assert time.process_time() - began < 10


@pytest.mark.slow
@settings(max_examples=60)
@given(st.sampled_from(list(EVERY_KIND.values())), st.randoms(use_true_random=False))
def test_damaged_text_gives_finite_figures_or_a_clear_refusal(text, random):
    def damaged(number):
        return random.choice(["0", "0.00", "1", "9" * 12, "", "1e99"]) if random.random() < 0.2 else number[0]

    lines = [line for line in re.sub(r"\d[\d.]*", damaged, text).splitlines() if random.random() < 0.9]
    try:
        explanation = explain("\n".join(lines), 6, 2)
    except InputError:
        return
    json.dumps(explanation.as_json(), allow_nan=False)
    assert all(
        finding.text and finding.figures.keys() == finding.as_json()["basis"].keys() for finding in explanation.findings
    )

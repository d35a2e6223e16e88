"""The table of known failures."""

import json
import random
import re

import pytest

from tests.tuner.features.explain.failure_examples import EXAMPLES, HEALTHY, LOADED, buffers, gpu, ollama
from tests.tuner.features.explain.texts import BENCH, found, timings
from tuner.features.explain import explain
from tuner.features.explain.known_failures import CHECKS, failures, programs

CARRIERS = {
    "journal": lambda line: f"Feb 03 10:00:00 box server[12]: {line}",
    "compose": lambda line: f"server-1  | 2026-02-03T10:00:00.123456789Z {line}",
    "docker's file": lambda line: json.dumps({"log": f"{line}\n", "stream": "stderr"}),
    "router": lambda line: f"[41233] {line}",
}
LLAMA_FLAG = re.compile(r"(?<![\w-])(-c|-ub|-b|-np|-ngl|-fa|-ct[kv]|-ts|-ot|--cache-ram|--device)(?![\w-])")


def problems(text):
    return [finding for finding in explain(text).findings if finding.level == "problem"]


def carried(text, carry):
    return "\n".join(map(carry, text.splitlines()))


@pytest.mark.slow
@pytest.mark.parametrize("example", EXAMPLES, ids=lambda example: f"{example.id}: {example.quoted}")
def test_the_cause_comes_first_and_alone_with_its_line_and_remedy(example):
    (finding,) = problems(example.log)
    assert finding == explain(example.log).findings[0]
    assert finding.id == example.id and example.quoted in finding.quote
    assert [words for words in example.says if words not in finding.text] == []


@pytest.mark.slow
@pytest.mark.parametrize("carrier", CARRIERS)
def test_what_carries_a_failure_changes_nothing(carrier):
    for example in EXAMPLES:
        if not example.log.startswith("llama-server "):  # the command is the user's, and has no prefix
            assert problems(carried(example.log, CARRIERS[carrier])) == problems(example.log)


@pytest.mark.parametrize("name", HEALTHY)
def test_a_healthy_log_has_no_problem(name):
    assert problems(HEALTHY[name]) == [] and "not-understood" not in found(HEALTHY[name])


def test_every_row_has_an_example_and_every_check_a_row():
    logs = [example.log for example in EXAMPLES] + list(HEALTHY.values())
    seen = {(finding.id, finding.title) for log in logs for finding in explain(log).findings}
    assert {(failure.id, failure.title) for failure in failures()} - seen == set()
    assert {failure.check for failure in failures()} - {""} == CHECKS.keys()


def test_each_program_gets_a_remedy_in_its_own_words():
    for failure in failures():
        assert failure.remedy_for.keys() <= set(failure.programs) <= programs().keys()
        for name in set(failure.programs) - {"llama.cpp"}:
            sentences = failure.remedy_for.get(name, failure.remedy)
            texts = [each if isinstance(each, str) else each["say"] for each in sentences if not is_for_llama(each)]
            assert texts and not LLAMA_FLAG.search(" ".join(texts)), (failure.title, name)


def is_for_llama(sentence):
    return isinstance(sentence, dict) and sentence.get("if") == "llama.cpp"


def test_general_advice_is_left_out_once_a_cause_is_known():
    def log(free_mib):
        start = "llama-server -m a.gguf -ngl 99\n" + gpu("CUDA0", "RTX 4060", free_mib) + buffers("CUDA0", 9000)
        return start + "llama_context: flash_attn = 0\n" + LOADED + timings(100, 1000, 300, 60000)

    assert list(found(log(7000))) == ["vram-spill", "generation-dominates", "memory"]
    assert "What helps" not in found(log(7000))["generation-dominates"].text
    assert "target-time" in found(log(7000), target_seconds=10)
    assert {"target-time", "memory-bandwidth", "flash-attention-off", "fit-gives-up"} <= found(log(16000)).keys()


def test_a_full_caches_retries_are_not_the_batch_size():
    log = "srv update_slots: failed to find free space in the KV cache, retrying, i = 0, n_batch = 16, ret = 1"
    assert "batch" not in explain("llama_context: n_ctx = 512\n" + log).settings


def test_a_quote_hides_a_key_and_is_cut_round_what_matters():
    (finding,) = problems("error: invalid argument: --api-key=hunter2hunter2")
    assert "hunter2" not in repr(finding)
    (finding,) = problems(ollama(f'x detail="{"word " * 120}" error="unknown model architecture: \'wren4\'"'))
    assert "wren4" in finding.quote and len(finding.quote) < 300


@pytest.mark.parametrize(
    "text",
    [
        "total duration: 1m10s\nload duration: 20ms\nprompt eval count: 3000 token(s)\nprompt eval duration: 1m0.0s\n"
        "prompt eval rate: 50.00 tokens/s\neval count: 40 token(s)\neval duration: 8s\neval rate: 5.00 tokens/s",
        json.dumps(
            {"context": list(range(900)), "total_duration": 70 * 10**9, "prompt_eval_count": 3000}
            | {"prompt_eval_duration": 60 * 10**9, "eval_count": 40, "eval_duration": 8 * 10**9}
        ),
    ],
    ids=["verbose", "api"],
)
def test_ollamas_timings(text):
    finding = found(text)["prompt-dominates"]
    assert (finding.figures["prompt_seconds"], finding.figures["generation_speed_tokens_per_s"]) == (60, 5)
    assert finding.figures["total_seconds"] == 70 and "ollama ps" in finding.text and "-ub" not in finding.text
    assert found(f"{text}\n{text}")["prompt-dominates"].figures["prompt_tokens"] == 6000


def test_the_build_that_lost_speed_is_named():
    def build(number, speed):
        return BENCH.replace("50.00", speed).replace("abc1234 (7000)", f"abc{number} ({number})")

    text = build(7200, "41.00") + build(7000, "50.00") + build(7100, "50.10")
    for form in (text, carried(text, CARRIERS["compose"])):
        (finding,) = problems(form)
        assert "from 50.1 tokens/s in build 7100 (abc7100) to 41.0 in build 7200" in finding.text
        assert "(pp2048) is unchanged" in finding.text
    faster = build(7000, "41.00") + build(7100, "50.00")
    assert problems(faster) == [] and "build 7100" in explain(faster).findings[1].text


@pytest.mark.slow
def test_damaged_examples_give_finite_figures():
    chance = random.Random(0)

    def damaged(number):
        return chance.choice(["0", "0.00", "1", "9" * 12, "", "1.2.3"]) if chance.random() < 0.3 else number[0]

    for example in EXAMPLES * 3:
        json.dumps(explain(re.sub(r"\d[\d.]*", damaged, example.log)).as_json(), allow_nan=False)

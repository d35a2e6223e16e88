"""vLLM, MAX Serve and Triton."""

import json

import pytest

from tests.tuner.features.explain.texts import TRITON, found, max_log, vllm_line
from tuner.features.explain import explain

TWO_PROMPTS = vllm_line(10, 1114.5, 16.1) + vllm_line(130, 109.3, 18.3, running=1)


def counts(text):
    return [finding.figures for finding in explain(text).findings if finding.id == "window-tokens"]


def test_vllm_averages_become_counts_and_no_more():
    long, short = counts(TWO_PROMPTS)
    assert (long["prompt_tokens"], long["generated_tokens"]) == (11145, 161)
    assert (short["prompt_tokens"], short["least_generated_tokens"]) == (1093, 183)
    assert "dominates" not in json.dumps(explain(TWO_PROMPTS).as_json())


def test_equal_times_for_unequal_prompts_point_to_generation():
    finding = found(TWO_PROMPTS, request_seconds=6)["generation-dominates"]
    assert finding.calculated["short_prompt_at_most_seconds"] == pytest.approx(6 * 1093 / 11145)
    per_prompt_token = finding.predicted["long_prompt_seconds"] / 11145
    for prompt, generated in ((11145, 161), (1093, 183)):
        assert prompt * per_prompt_token + generated / finding.predicted["generation_tokens_per_s"] == pytest.approx(6)


@pytest.mark.parametrize(
    ("text", "conclusion"),
    [
        (vllm_line(10, 900, 40) + vllm_line(90, 90, 5), "overhead-dominates"),
        (vllm_line(10, 900, 20) + vllm_line(90, 800, 21), "split-unknown"),
        (vllm_line(10, 900, 20), "split-unknown"),
        (vllm_line(10, 900, 20, running=5) + vllm_line(90, 90, 20, running=4), "split-unknown"),
    ],
    ids=["little of either", "like prompts", "one request", "many users"],
)
def test_a_request_time_alone_does_not_blame_generation(text, conclusion):
    assert explain(text, request_seconds=6).findings[0].id == conclusion


@pytest.mark.parametrize("window", [10, 2, 30])
def test_windows_join_into_one_request_whatever_their_length(window):
    rates = [(200, 10, 1), (0, 40, 1), (0, 40, 1), (0, 10, 0), (0, 0, 0)]
    text = "".join(vllm_line(index * window, *each) for index, each in enumerate(rates))
    (request,) = counts(text)
    assert (request["prompt_tokens"], request["generated_tokens"]) == (200 * window, 100 * window)
    split = found(text, request_seconds=3 * window)["generation-dominates"]
    assert split.figures["generation_seconds"] == 2.5 * window
    assert "split-unknown" in found(text, request_seconds=window)


def test_the_old_engine_has_a_shorter_window_and_a_queue_is_named():
    line = "Avg prompt throughput: 100.0 tokens/s, Avg generation throughput: 4.0 tokens/s, Running: 0 reqs, "
    line += "Swapped: 0 reqs, Pending: 3 reqs"
    assert counts(line)[0]["prompt_tokens"] == 500
    assert found(line)["queue"].figures == {"most_waiting": 3}


@pytest.mark.parametrize(
    ("log", "tokens", "missing_gib"),
    [
        (max_log(131072, 1024, "32.00 GiB", 280, "8.75 GiB"), 35840, 23.25),
        (max_log(1000, 4, "1.00 GiB", 3, "768.00 MiB"), 768, 0.25),
    ],
    ids=["whole pages", "rounded up"],
)
def test_max_serves_cache_and_what_it_lacks(log, tokens, missing_gib):
    findings = found(log)
    figures = findings["cache-too-small"].figures
    assert (figures["cache_tokens"], figures["missing_gib"]) == (tokens, missing_gib)
    assert findings["batch-limit"].level == "problem"


def test_a_max_serve_log_without_a_warning_has_no_shortage():
    findings = found(max_log(1, 1, "1 GiB", 1, "8.75 GiB").partition("\n")[2])
    assert "cache-too-small" not in findings and findings["memory"].figures["cache_gib"] == 8.75


def test_the_start_of_max_26():
    clamp = "10:00:01.000 WARNING: Clamping max_length from 131072 to 42496 due to capacity of KV Cache\n"
    sizes = "10:00:01.100 INFO: cache_memory: 5.20 GiB\n10:00:40.000 INFO: max_batch_size: 32\n"
    findings = found(clamp + sizes)
    figures = findings["cache-too-small"].figures
    assert (figures["cache_tokens"], figures["cache_gib"], figures["full_length_tokens"]) == (42496, 5.2, 131072)
    assert findings["cache-too-small"].quote.startswith("Clamping")
    assert findings["batch-limit"].figures == {"max_batch_size": 32}
    assert [(each.id, each.level) for each in explain(sizes).findings] == [("memory", "note"), ("batch-limit", "note")]


def test_max_26_tells_how_many_tokens_its_cache_holds():
    start = (
        "INFO: cache_memory: 365.62 MiB\n"
        "INFO: Jenga KV manager: 65 huge pages x 5.62 MiB = 365.62 MiB (per device), page_size 128 tokens\n"
        "INFO: \tfull_group: 65 pages of 5.62 MiB  (1 per huge page)\n"
    )
    assert found(start)["memory"].figures["cache_tokens"] == 65 * 128
    at_work = "INFO: Executed TG batch with 1 reqs | KVCache usage: 1.6% of 64 blocks\n"
    assert found(start + at_work)["memory"].figures["cache_tokens"] == 64 * 128


AS_JSON = {"name": "e", "max_batch_size": 8, "input": [{"name": "x", "dims": [3, 9, 9]}], "dynamic_batching": {}}


@pytest.mark.parametrize(
    "config",
    [TRITON, f"Here is mine:\n```\n{TRITON}```", TRITON.replace("[ 128 ]", "[ -1 ]"), json.dumps(AS_JSON)],
    ids=["plain", "quoted", "any length", "json"],
)
def test_a_sound_triton_config_points_to_the_batch_axis(config):
    findings = explain(config).findings
    assert findings[0].id == "triton-batch-axis" and {finding.level for finding in findings} == {"note"}
    assert ("allow_ragged_batch" in findings[-1].text) == ("-1" in config)


@pytest.mark.parametrize(
    ("old", "new", "fault"),
    [
        ("max_batch_size: 32", "max_batch_size: 0", "triton-max-batch-size"),
        ("max_batch_size: 32", "max_batch_size: 1", "triton-max-batch-size"),
        ("dynamic_batching", "# dynamic_batching", "triton-dynamic-batching"),
        ("[ 8, 16 ]", "[ 8, 64 ]", "triton-dynamic-batching"),
        ("[ 128 ]", "[ 1, 128 ]", "triton-dims"),
        ("[ 128 ]", "[ -1, -1 ]", "triton-dims"),
    ],
)
def test_a_faulty_triton_config_is_blamed_instead(old, new, fault):
    findings = explain(TRITON.replace("onnxruntime_onnx", "pytorch_libtorch").replace(old, new)).findings
    assert (findings[0].id, findings[0].level) == (fault, "problem")
    assert "triton-batch-axis" not in [finding.id for finding in findings]


@pytest.mark.parametrize("change", [("max_batch_size: 32", "max_batch_size: 0"), ("dynamic_batching", "# ")])
def test_what_onnx_runtime_fills_in_is_no_problem(change):
    findings = explain(TRITON.replace(*change)).findings
    assert {finding.level for finding in findings} == {"note"}
    assert sum("--disable-auto-complete-config" in finding.text for finding in findings) == 1


def test_tritons_vllm_back_end_needs_no_batcher():
    assert list(found('backend: "vllm"\ninstance_group [{ count: 1 kind: KIND_MODEL }]')) == ["triton-own-batching"]

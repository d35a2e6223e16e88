"""The wording of builds and back ends that the rig does not have."""

import pytest

from tests.tuner.features.explain.texts import SLOW_CPU, found, timings
from tuner.features.explain import explain


def test_a_slow_prompt_on_the_cpu():
    findings = found(SLOW_CPU, target_seconds=120)
    assert findings["prompt-dominates"].figures["prompt_share_percent"] == pytest.approx(84.5, abs=0.05)
    assert "quantising is no cure" in findings["prompt-dominates"].text
    assert round(findings["memory-bandwidth"].figures["streamed_gib_per_s"]) == 68
    assert "flash-attention-off" in findings
    needs = findings["target-time"].figures
    assert (round(needs["needed_prompt_tokens_per_s"]), round(needs["needed_prompt_gain_times"], 1)) == (349, 6.7)
    assert "needed_generation_tokens_per_s" not in needs


def test_targets_out_of_one_speeds_reach_or_already_met():
    needs = found(SLOW_CPU, target_seconds=60)["target-time"].calculated
    assert needs == {"target_seconds": 60, "needed_gain_in_both_times": pytest.approx(429.565 / 60, 1e-4)}
    assert "target-met" in found(SLOW_CPU, target_seconds=500)


def test_the_largest_part_of_the_time_is_named():
    text = timings(100, 200, 400, 9800)
    assert found(text)["generation-dominates"].figures["generation_share_percent"] == 98
    assert found(text, request_seconds=40)["overhead-dominates"].figures["overhead_share_percent"] == 75


def test_a_mixture_of_experts_has_no_simple_bandwidth():
    assert "memory-bandwidth" not in found("llm_load_print_meta: n_expert = 8\n" + SLOW_CPU)


@pytest.mark.parametrize(
    ("log", "words", "mib"),
    [
        (
            "ggml_vulkan: Device memory allocation of size 1073741824 failed.\n"
            "ggml_gallocr_reserve_n: failed to allocate Vulkan1 buffer of size 1073741824\n"
            "graph_reserve: failed to allocate compute buffers",
            "Vulkan1 ran out of memory while making room for the compute buffer",
            1024,
        ),
        ("ggml_vulkan: Device memory allocation of size 2097152 failed.", "The GPU ran out of memory", 2),
        (
            "ggml_aligned_malloc: insufficient memory (attempted to allocate 40960.00 MB)\n"
            "alloc_tensor_range: failed to allocate CPU buffer of size 42949672960\n"
            "llama_init_from_model: failed to initialize the context: failed to allocate buffer for kv cache",
            "ran out of RAM while making room for the cache",
            40960,
        ),
        ("main: model loaded\nCUDA error: out of memory\n  current device: 1, in function", "during a request", None),
    ],
    ids=["vulkan", "one line", "ram", "later"],
)
def test_out_of_memory_in_other_words(log, words, mib):
    finding = found(log)["out-of-memory"]
    assert words in finding.text and finding.figures.get("refused_mib") == mib


@pytest.mark.parametrize(
    "log",
    [
        "ggml_cuda_host_malloc: failed to allocate 9000.00 MiB of pinned memory: out of memory",
        'srv  log_server_r: request: {"messages":[{"content":"Why do I get cudaMalloc failed: out of memory?"}]}',
        "RuntimeError: CUDA error: out of memory",
    ],
    ids=["pinned", "a prompt", "pytorch"],
)
def test_what_only_sounds_like_llama_cpp_out_of_memory(log):
    assert "out-of-memory" not in found(log)


ON_CPU = "load_tensors:   CPU_Mapped model buffer size =  4000.00 MiB\nllama_context: n_ctx = 4096\n"
NO_CUDA = "ggml_cuda_init: failed to initialize CUDA: CUDA driver version is insufficient\n"


@pytest.mark.parametrize(
    ("log", "words"),
    [
        (NO_CUDA + ON_CPU, "(CUDA driver version is insufficient)"),
        ("load_backend: loaded Vulkan backend from libggml-vulkan.so\n" + ON_CPU, "built for Vulkan"),
        ("ggml_cuda_init: found 1 CUDA devices:\nllm_load_tensors: offloaded 0/33 layers to GPU\n", "put no layer"),
        ("llama-server -m a.gguf -ngl 99\nload_tensors: offloaded 33/33 layers to GPU\n" + ON_CPU, "no GPU back end"),
        ("common_param:   - CUDA0   : Some GPU (12288 MiB, 11500 MiB free)\n" + ON_CPU, "put no layer"),
        ("warning: no usable GPU found, --gpu-layers option will be ignored", "no GPU back end"),
        (ON_CPU, None),
        (NO_CUDA + ON_CPU + "load_tensors: Vulkan0 model buffer size = 3000.00 MiB", None),
    ],
)
def test_a_gpu_that_goes_unused(log, words):
    findings = found(log)
    assert words in findings["gpu-unused"].text if words else "gpu-unused" not in findings


@pytest.mark.parametrize(
    "log",
    [
        "llama_context: n_seq_max = 4\nllama_context: n_ctx = 8192\nllama_context: n_ctx_per_seq = 2048",
        'llama_new_context_with_model: n_ctx = 8192\n{"msg":"new slot","id_slot":0,"n_ctx_slot":2048}',
        "srv load_model: initializing slots, n_slots = 4\nslot load_model: id 0 | task -1 | new slot, n_ctx = 2048",
    ],
)
def test_a_divided_context_in_older_words(log):
    assert found(log)["context-divided"].figures == {"slots": 4, "tokens_per_slot": 2048, "context_tokens": 8192}


def conversation(*turns):
    """As servers of 2024 log it. Each turn is the tokens cached and the tokens read."""
    return "".join(f"INFO [update_slots] kv cache rm [p0, end) | p0={p0}\n{timings(n, n, 9, 90)}" for p0, n in turns)


@pytest.mark.parametrize(
    ("turns", "tokens"),
    [
        ([(0, 1000), (5, 1195), (5, 1395)], 995 + 1195),
        ([(0, 1000), (0, 150), (0, 1200), (0, 160), (0, 1400)], 1000 + 1200),
        ([(0, 200), (200, 300), (500, 400), (900, 500)], None),
        ([(0, 900), (0, 700), (0, 1000), (0, 800), (0, 850)], None),
    ],
    ids=["changed beginning", "titles between turns", "reused", "unrelated"],
)
def test_reading_again_is_told_from_reuse(turns, tokens):
    finding = found(conversation(*turns)).get("prompt-reprocessed")
    assert (finding and finding.figures["tokens_read_again"]) == tokens


def test_the_servers_own_word_for_starting_over():
    line = "slot update_slots: id  0 | task 7 | forcing full prompt re-processing due to lack of cache data\n"
    assert "--swa-full" in found(line * 3)["prompt-reprocessed"].text


def test_an_earlier_start_keeps_its_problem_but_not_its_settings():
    start = "build: 1 (abc)\nllama_context: n_ctx = {}\n"
    failure = (
        "ggml_backend_cuda_buffer_type_alloc_buffer: cudaMalloc failed: out of memory\nmain: exiting due to error\n"
    )
    explanation = explain(start.format(99999) + failure + start.format(4096) + timings(10, 10, 10, 100))
    assert explanation.findings[0].title == "Out of memory (start 1 of 2)" and explanation.settings["ctx"] == 4096

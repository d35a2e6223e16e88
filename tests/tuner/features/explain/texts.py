"""Texts for `explain`, in the shapes that each program prints."""

from tuner.features.explain import explain


def found(text, **times):
    return {finding.id: finding for finding in explain(text, **times).findings}


def timings(read, prompt_ms, generated, generation_ms, total_ms=None, start=""):
    return (
        f"{start}prompt eval time = {prompt_ms:10.2f} ms / {read:5} tokens (  1.00 ms per token)\n"
        f"{start}       eval time = {generation_ms:10.2f} ms / {generated:5} runs   (  1.00 ms per token)\n"
        f"{start}      total time = {total_ms or prompt_ms + generation_ms:10.2f} ms / {read + generated:5} tokens\n"
    )


def vllm_line(second, prompt_rate, generation_rate, running=0, waiting=0):
    return (
        f"INFO 03-14 09:{second // 60:02}:{second % 60:02} [loggers.py:123] Engine 000: Avg prompt throughput: "
        f"{prompt_rate:.1f} tokens/s, Avg generation throughput: {generation_rate:.1f} tokens/s, Running: {running} "
        f"reqs, Waiting: {waiting} reqs, GPU KV cache usage: 1.5%, Prefix cache hit rate: 0.0%\n"
    )


def max_log(length, needed, needed_size, pages, size):
    return f"""\
10:00:01.000 WARNING: 7 MainThread: max.pipelines: Insufficient cache memory to support a batch containing one \
request at the max sequence length of {length} tokens. Need to allocate at least {needed} pages ({needed_size}), but \
only have enough memory for {pages} pages ({size}).
\tEstimated memory consumption:
\t    Weights:                4.58 GiB
\t    KVCache allocation:     {size}
\t    Total estimated:        13.33 GiB used / 15.00 GiB free
\tAuto-inferred max batch size: 1
"""


SLOW_CPU = """\
llm_load_print_meta: model size       = 13.50 GiB (16.00 BPW)
llm_load_tensors:        CPU buffer size = 13824.00 MiB
llama_new_context_with_model: n_ctx      = 20480
llama_new_context_with_model: flash_attn = 0
""" + timings(18814, 363534.49, 331, 66030.23, 430140.04, "llama_print_timings: ")

BATCHES = "Concurrency,Elapsed (s)\n1,0.5\n4,0.8\n16,1.25\n"

BENCH = """\
| model           |     size | backend | ngl | n_ubatch |   test |              t/s |
| --------------- | -------: | ------- | --: | -------: | -----: | ---------------: |
| wren 8B Q4_K    | 4.58 GiB | CUDA    |  30 |      512 | pp2048 |   1000.00 ± 5.00 |
| wren 8B Q4_K    | 4.58 GiB | CUDA    |  30 |      512 |  tg128 |     50.00 ± 0.10 |
| wren 8B Q4_K    | 4.58 GiB | CUDA    |  26 |     2048 | pp2048 |   2000.50 ± 9.00 |
| wren 8B Q4_K    | 4.58 GiB | CUDA    |  26 |     2048 |  tg128 |     40.00 ± 0.10 |

build: abc1234 (7000)
"""

TRITON = """\
name: "encoder"
platform: "onnxruntime_onnx"
max_batch_size: 32  # max_batch_size: 0
input [
  { name: "input_ids", data_type: TYPE_INT64, dims: [ 128 ] }
]
output { name: "vector" data_type: TYPE_FP32 dims: 768 }
dynamic_batching { preferred_batch_size: [ 8, 16 ] max_queue_delay_microseconds: 5000 }
"""

EVERY_KIND = {
    "llama": SLOW_CPU,
    "vllm": vllm_line(10, 800, 15) + vllm_line(200, 50, 16, running=1),
    "max": max_log(65536, 512, "8.00 GiB", 100, "1.56 GiB"),
    "batches": BATCHES,
    "bench": BENCH,
    "triton": TRITON,
}

import json

import pytest

from tests.tuner.features.explain.texts import BATCHES, BENCH, found
from tuner.core.errors import InputError
from tuner.features.explain import explain


@pytest.mark.parametrize(
    "table",
    [
        BATCHES,
        "My results, batch by batch\n\nsep=;\nBatch size;Total time (s)\n1;0,5\n4;0,8\n16;1,25\n",
        'batch_size,time\n"1","0,5"\n"4","0,8"\n"16","1,25"\n',
        "| **Users** | Time to first token | Latency (ms) |\n|--|--|--|\n| 1 | 9 | 500 |\n|4|9|800|\n|16|9|1,250|\n",
        "Batch;Time (ms)\n16;1.250\n1;500\n4;800\n",
        "Batch\tTime\n\tms\n1\t500\n16\t1 250\n",
        "Batch size   Total time\n1   500 ms\n16   1.25 s\n",
        "Batch Size Total Time (s)\n1 0.5\n16 1.25\n",
        "Batch,Time\n1,\uff10\uff0e\uff15\n4,#DIV/0!\n16,1.2\n16,1.25\n16,9\n",
    ],
)
def test_one_table_in_many_forms(table):
    figures = found(table)["batched"].figures
    assert (figures["smallest_batch_seconds"], figures["largest_batch_seconds"]) == (0.5, 1.25)
    assert figures["gain_times"] == 6.4


@pytest.mark.parametrize(
    ("table", "judgement", "gain"),
    [
        ("Batch,Total time\n1,2\n32,64", "serial", 1),
        ("Batch,Total time\n1,1.1\n32,18.4", "partly-batched", 1.913),
        ("Batch,Total time\n2,1\n8,1.25", "batched", 3.2),
        ("Concurrency,Throughput\n1,30\n8,120", "batched", 4),
        ("Users,Tokens/s per user\n1,30\n8,3.75", "serial", 1),
        ("Batch,Time per item (ms)\n1,30\n8,30", "serial", 1),
        ("Concurrency,Total time\n1,100\n8,25", "batched", 4),
        ("Concurrency,Total requests,Total time\n1,100,120\n32,100,120", "serial", 1),
        ("Concurrency,Requests,Total time\n1,10,20\n8,80,40", "batched", 4),
        ("Concurrency,Requests,Mean latency\n1,100,1\n8,100,2", "batched", 4),
        ("Batch,Total time\n1,750 ms\n136,1m42s", "serial", 1),
        ("Batch,Total time (s)\n1,0.8\n128,1:42.4", "serial", 1),
        ("Batch,Time\n1,15 s\n10,2 min 30 s", "serial", 1),
        ("Batch,Time\n1,30m\n3,1:30:00", "serial", 1),
        ("Concurrency,Inferences/Second,p50 latency\n1,50,20000\n4,50,80000", "serial", 1),
        ("Run,Batch,Time\n1,1,1\n1,8,7\n2,1,1\n2,8,9", "serial", 1),
    ],
)
def test_the_gain_follows_what_the_column_means(table, judgement, gain):
    assert found(table)[judgement].figures["gain_times"] == gain


@pytest.mark.parametrize(
    ("table", "message"),
    [
        ("Batch,Time\n1,0\n2,1", "out of range"),
        ("Batch,Time\n1,-1\n2,1", "out of range"),
        ("Batch,Time\n1,1,2\n2,2,4", "semicolons"),
        ("Batch,Time\n" + "1,1\n" * 5001, "more than 5,000 rows"),
    ],
    ids=["zero", "negative", "bare decimal commas", "long"],
)
def test_a_table_that_cannot_be_right_is_refused(table, message):
    with pytest.raises(InputError, match=message):
        explain(table)


def test_each_model_in_a_table_is_judged_apart():
    findings = explain("model,batch,total time (s)\nsmall,1,1\nsmall,8,1.25\nbig,1,10\nbig,8,80").findings
    assert [(each.title, each.figures["gain_times"]) for each in findings] == [
        ("With model big, the server is serial", 1),
        ("With model small, the server is batched", 6.4),
    ]


def test_one_row_is_not_judged():
    assert list(found("Batch,Time\n1,2\n")) == ["batching-unknown"]


def test_llama_bench_rows_are_compared_and_their_trade_off_is_priced():
    prompt, generation, trade_off, _ = explain(BENCH).findings
    assert (prompt.figures["gain_times"], generation.figures["gain_times"]) == (pytest.approx(2, 1e-3), 1.25)
    assert "fastest is ngl 26, ubatch 2048" in prompt.text and "fastest is ngl 30, ubatch 512" in generation.text
    # 10 prompt tokens save 5 ms, and one generated token loses as much.
    assert trade_off.figures["break_even_prompt_to_reply_times"] == pytest.approx(10, 1e-3)


def test_a_difference_within_the_noise_is_no_gain():
    findings = explain(BENCH.replace("40.00 ± 0.10", "48.00 ± 2.00")).findings
    assert "gain_times" not in findings[1].figures and "noise" in findings[1].text
    assert "bench-trade-off" not in [finding.id for finding in findings]


def test_llama_benchs_csv_after_a_spreadsheet():
    table = "N ubatch;N prompt;N gen;Avg ts\n512,0;2.048;0,0;1.000,5\n2.048;2.048;0,0;2.001,0\nTotal;4.096;0;3.001,5\n"
    finding, _ = explain(table).findings
    assert (finding.title, finding.chart.labels) == ("Prompt speed (pp2048)", ["ubatch 512", "ubatch 2048"])
    assert finding.figures["gain_times"] == 2


def test_depth_and_an_idle_gpu_are_seen_in_records():
    row = {"backends": "CUDA", "n_gpu_layers": 0, "n_prompt": 0, "n_gen": 32, "stddev_ts": 0.1}
    rows = [row | {"n_depth": 0, "avg_ts": 20.0}, row | {"n_depth": 4096, "avg_ts": 15.0}]
    findings = found(json.dumps(rows, indent=2)[:-2])  # as an interrupted run leaves it
    assert findings["bench-depth"].figures["speed_left_percent"] == 75 and "gpu-unused" in findings


def test_thousands_written_with_a_k():
    assert found("users,tokens/s\n1,150\n4,520\n16,1.1k\n")["batched"].figures["largest_batch_throughput"] == 1100


@pytest.mark.parametrize("cell", ["OOM (24 GB)", "error 500", "500 Internal Server Error", "60 (timeout)", ">60"])
def test_a_failed_row_is_not_a_time(cell):
    finding = found(f"batch size;time (s)\n1;1.0\n8;~1.5\n16;{cell}\n")["batched"]
    assert finding.figures["batch_size"] == 8 and "1 row" in finding.text


def test_a_clock_time_under_a_minute():
    assert found("batch size,time\n1,0:45\n4,1:00\n")["batched"].figures["smallest_batch_seconds"] == 45


def test_the_limit_on_rows_counts_only_rows():
    table = "| batch size | time |\n| --- | --- |\n" + "| 1 | 1 |\n| 2 | 2 |\n" * 2500
    assert "serial" in found(table)
    with pytest.raises(InputError, match="more than 5,000 rows"):
        found(table + "| 2 | 2 |\n")

"""What a real llama.cpp prints, on simulated GPUs."""

import contextlib
import socket
import subprocess
import sys

import httpx
import pytest

from tests.support import wait_for
from tests.tuner.features.explain.texts import found
from tuner.features.explain import explain

GROWING = [list(range(100, 100 + length)) for length in (300, 400, 500)]


@pytest.fixture
def log_of(rig, tmp_path):
    def serve(model, *flags, machine="desktop-12g", prompts=(), server="llama-server", path="/completion"):
        with socket.socket() as finder:
            finder.bind(("127.0.0.1", 0))
            port = finder.getsockname()[1]
        argv = [server, "-m", str(model), "--port", str(port), *map(str, flags)]
        with (
            rig.powered_on(rig.machine_named(machine)) as env,
            (tmp_path / "log").open("wb") as log,
            subprocess.Popen(argv, env=env, stdout=log, stderr=log) as process,
            httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=120) as client,
        ):

            def is_up():
                with contextlib.suppress(httpx.TransportError):
                    return client.get("/health").is_success

            try:
                wait_for(lambda: process.poll() is not None or is_up(), 120)
                for prompt in prompts:
                    client.post(path, json={"prompt": prompt, "content": prompt, "n_predict": 4, "ignore_eos": True})
            finally:
                process.terminate()
        return (tmp_path / "log").read_text(errors="replace")

    return serve


@pytest.mark.parametrize("verbosity", [[], ["-v", "--log-jsonl"]], ids=["usual", "verbose json"])
def test_fit_gives_up_and_the_weights_do_not_fit(rig, log_of, verbosity):
    small = "desktop-12g,vram_mib=3072"
    findings = found(log_of(rig.MODELS_DIR / "mistral-7b.gguf", "-ngl", 99, "-c", 4096, *verbosity, machine=small))
    assert "because -ngl was set" in findings["fit-gave-up"].text and "gpu-unused" not in findings
    assert "CUDA0 ran out of memory while making room for the weights" in findings["out-of-memory"].text
    figures = findings["out-of-memory"].figures
    assert 3500 < figures["refused_mib"] < 4500
    if verbosity:
        assert 2000 < figures["free_mib"] < 3072
        assert figures["short_by_at_least_mib"] == pytest.approx(figures["refused_mib"] - figures["free_mib"])


def test_a_divided_context_refuses_a_prompt_on_a_gpu_left_idle(log_of, sample):
    findings = found(log_of(sample, "-c", 1024, "-np", 4, "-ngl", 0, "-lv", 4, prompts=GROWING[:1]))
    assert findings["context-divided"].figures == {"slots": 4, "tokens_per_slot": 256, "context_tokens": 1024}
    assert findings["prompt-too-long"].figures["longest_prompt_tokens"] == 300
    assert "put no layer" in findings["gpu-unused"].text


def test_a_sound_server_has_no_problem(log_of, sample):
    explanation = explain(log_of(sample, "-c", 1024, "-ub", 256, "-lv", 4, prompts=GROWING))
    assert [finding.id for finding in explanation.findings if finding.level == "problem"] == []
    assert {"ctx": 1024, "ubatch": 256, "parallel": 4, "flash_attn": "on"}.items() <= explanation.settings.items()
    assert explanation.findings[0].figures["prompt_tokens"] == 500


def test_a_machine_without_a_gpu_has_no_problem_either(log_of, sample):
    explanation = explain(log_of(sample, "-c", 1024, "-lv", 4, machine="cloud-64vcpu"))
    assert [(finding.id, finding.level) for finding in explanation.findings] == [("no-gpu", "note"), ("memory", "note")]
    assert "ngl" not in explanation.settings


def test_a_server_on_the_real_cpu_has_no_problem(log_of, sample, real_server):
    findings = found(log_of(sample, "-c", 1024, "-t", 1, "-lv", 4, prompts=GROWING[:2], server=real_server))
    assert {finding.level for finding in findings.values()} == {"note"} and "memory" in findings


@pytest.mark.slow
def test_llama_cpp_python_has_a_problem_only_if_asked_for_a_gpu_that_it_lacks(sample):
    pytest.importorskip("llama_cpp.server", reason="the installers' llama-cpp-python runs only under our engine")
    llama_cpp = pytest.importorskip("llama_cpp")
    if llama_cpp.llama_supports_gpu_offload():
        pytest.skip("this llama-cpp-python was built for a GPU")
    code = f"import llama_cpp; llama_cpp.Llama({str(sample)!r}, n_threads=1, n_gpu_layers=-1)('a', max_tokens=4)"
    log = subprocess.run([sys.executable, "-c", code], capture_output=True, check=True).stderr.decode(errors="replace")
    assert {finding.level for finding in found(log).values()} == {"note"} and "memory" in found(log)
    assert "CMAKE_ARGS" in found(f"{code}\n{log}")["gpu-unused"].text


@pytest.mark.parametrize(
    ("flags", "cause"),
    [
        (["-fa", "-ngl", 99], "argument-refused"),
        (["-fa", "off", "-ctv", "q8_0"], "cache-needs-flash-attention"),
        (["--embeddings", "--pooling", "mean", "-ub", 64, "-b", 64], "input-too-large"),
    ],
)
def test_a_real_failure_is_the_only_problem(log_of, sample, flags, cause):
    prompts = GROWING[:1] if "--embeddings" in flags else ()
    findings = explain(log_of(sample, "-c", 1024, *flags, prompts=prompts, path="/embedding")).findings
    assert [finding.id for finding in findings if finding.level == "problem"] == [cause]


@pytest.mark.parametrize(
    ("machine", "model", "flags", "cause"),
    [
        ("laptop-8g", "llama-3.1-8b", ["-c", 32768], "vram-spill"),
        ("two-cards", "gpt-oss-120b", ["-c", 4096, "-ncmoe", 24], "gpus-uneven"),
    ],
)
def test_a_bad_placement_is_the_only_problem(rig, log_of, machine, model, flags, cause):
    findings = explain(log_of(rig.MODELS_DIR / f"{model}.gguf", "-ngl", 99, "-lv", 4, *flags, machine=machine)).findings
    assert [finding.id for finding in findings if finding.level == "problem"] == [cause]


def test_a_changed_beginning_is_read_again(log_of, sample):
    prompts = [[turn + 10, *prompt[1:]] for turn, prompt in enumerate(GROWING)]
    finding = found(log_of(sample, "-c", 1024, prompts=prompts))["prompt-reprocessed"]
    assert (finding.figures["turns_read_again"], finding.figures["tokens_read_again"]) == (2, 700)


@pytest.mark.parametrize("form", ["csv", "json", "jsonl", "sql"])
def test_each_format_of_llama_bench_agrees_with_its_markdown(rig, sample, form):
    argv = ["llama-bench", "-m", sample, "-p", "64", "-n", "4", "-ub", "16,64", "-r", "2", "-o", form, "-oe", "md"]
    with rig.powered_on(rig.machine_named("desktop-12g")) as env:
        done = subprocess.run(argv, env=env, capture_output=True, encoding="utf-8", check=True, timeout=120)
    one, other = ([f.chart for f in explain(text).findings if f.chart] for text in (done.stdout, done.stderr))
    assert [chart.title for chart in one] == ["Prompt speed (pp64)", "Generation speed (tg4)"]
    for chart, markdown in zip(one, other, strict=True):
        assert chart.labels == markdown.labels == ["ubatch 16", "ubatch 64"]
        assert chart.series[0].values == pytest.approx(markdown.series[0].values, abs=0.01)


def test_llama_batched_bench(rig, sample):
    argv = ["llama-batched-bench", "-m", sample, "-c", "1024", "-npp", "16,32", "-ntg", "8", "-npl", "1,4"]
    with rig.powered_on(rig.machine_named("desktop-12g")) as env:
        text = subprocess.check_output(argv, env=env, stderr=subprocess.STDOUT, encoding="utf-8", timeout=120)
    speeds = [float(line.split("|")[8]) for line in text.splitlines() if line.startswith("|    16")]
    (finding,) = explain(text).findings
    assert finding.calculated["gain_times"] == pytest.approx(speeds[1] / speeds[0])

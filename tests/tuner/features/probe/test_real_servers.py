import sys

import pytest

from tests.support import cli_json
from tests.tuner.features.probe.servers import serving
from tuner.features.probe.options import ProbeOptions
from tuner.features.probe.sweep import probe

SMALL = {"users": 4, "prompt_tokens": 256, "gen_tokens": 96, "max_requests": 14}


@pytest.mark.parametrize(("slots", "verdicts"), [(1, {"serial"}), (4, {"partly batched", "batched"})])
def test_llama_server_on_the_real_cpu(real_server, sample, monkeypatch, slots, verdicts):
    monkeypatch.setenv("SERVER_KEY", "not-so-secret")
    with serving(real_server, "-m", sample, "-c", 4096, "-np", slots, "-t", 1, "--api-key", "not-so-secret") as url:
        report = probe(ProbeOptions(url=url, key_env="SERVER_KEY", **SMALL))
    assert report.verdict in verdicts and report.tokens_counted_by == "server"
    assert max(level.at_once for level in report.levels) == slots
    assert not any(level.failed for level in report.levels)
    assert report.levels[-1].counted_prompt_tokens == pytest.approx(256, rel=0.3)


def test_llama_server_on_a_simulated_gpu_gains_from_four_slots(rig):
    with (
        rig.powered_on(rig.machine_named("tower-24g,noise=0,load_gbs=500,gpu_gbs=150")) as env,
        serving(
            rig.TOOLS_DIR / "llama-server", "-m", rig.MODELS_DIR / "llama-3.1-8b.gguf", "-c", 2048, "-np", 4, env=env
        ) as url,
    ):
        report = cli_json("probe", f"http://{url}/v1/chat/completions", "--gen-tokens", 16, "--max-requests", 10)
    # On a quiet machine it gains over 3 times and is batched. A busy one slows the server's own sampling.
    assert report["verdict"] in ("batched", "partly batched")
    assert report["levels"][-1]["at_once"] == 4 and report["levels"][-1]["gain"] > 1


@pytest.mark.slow
def test_llama_cpp_pythons_server_is_serial_and_cuts_replies_off(sample):
    pytest.importorskip("llama_cpp.server", reason="the installers' llama-cpp-python runs only under our engine")
    words = "--model", sample, "--n_threads", 1, "--n_threads_batch", 1
    with serving(sys.executable, "-m", "llama_cpp.server", *words) as url:
        report = probe(ProbeOptions(url=url, users=4, gen_tokens=32, max_requests=10))
    assert report.verdict == "serial" and report.tokens_counted_by == "stream"
    assert "--interrupt_requests" in report.findings[0].text

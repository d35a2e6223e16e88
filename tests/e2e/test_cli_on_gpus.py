"""Whole runs on the rig's simulated GPUs."""

import pytest

from tests.support import cli, cli_json, measured_on
from tuner import Store
from tuner.engines.binary import inspect_server
from tuner.engines.devices_in_use import with_devices_as_loaded

REQUEST = ["--ctx", 4096, "--prompt-tokens", 2000, "--gen-tokens", 50, "--vram-reserve", 256]
SMALL_CARD = "desktop-12g,vram_mib=6144,load_gbs=50"


@pytest.mark.parametrize("engine", ["server", "embedded"])
def test_a_model_that_overflows_is_sped_up_and_still_fits(rig, engine):
    model, machine = rig.MODELS_DIR / "gpt-oss-20b.gguf", rig.machine_named(SMALL_CARD)
    with rig.powered_on(machine) as env:
        report = cli_json("tune", model, *REQUEST, "--budget", 60, "--engine", engine, env=env)
        report = measured_on(report, env)
    ours = rig.score(machine, report["argv"][1:], 2000, 50, fill=4080)
    defaults = rig.score(machine, ["-m", model, "-c", 4096], 2000, 50)
    assert ours["fits"] and defaults["seconds"] > 1.3 * ours["seconds"]
    assert report["settings"]["ncmoe"] > 0 and report["gain"]["low"] > 1
    assert report["verified"] == (engine == "server")
    assert report["free_vram_mib"]["CUDA0"] == pytest.approx(ours["free_vram_mib"][0], abs=50)

    session = Store().load(report["session"])
    assert max(sample.usage.vram_mib[0] for sample in session.samples) > 5000
    assert not [trial for trial in session.trials if trial.outcome == "out_of_memory"]


def test_a_model_too_large_for_the_machine_is_refused(rig):
    with rig.powered_on(rig.machine_named("laptop-8g")) as env:
        done = cli("tune", rig.MODELS_DIR / "gpt-oss-120b.gguf", env=env)
    assert (done.returncode, len(done.stderr.splitlines())) == (2, 1)
    assert "does not fit this machine" in done.stderr


def test_a_gpu_that_the_engine_cannot_use_is_refused(rig, real_server, sample):
    with rig.powered_on(rig.machine_named("desktop-12g")) as env:
        done = cli("tune", sample, "--server", real_server, "--budget", 5, env=env)
    assert done.returncode == 2 and "cannot use your" in done.stderr and "--cpu-only" in done.stderr


def test_a_listed_gpu_that_llama_cpp_leaves_idle_is_not_planned_for(rig, tmp_path, monkeypatch):
    server = tmp_path / "llama-server"
    integrated = '[ "$1" = --list-devices ] && echo "  Vulkan9: Integrated graphics (16000 MiB, 15000 MiB free)"'
    server.write_text(f'#!/bin/sh\n{integrated}\nexec "{rig.TOOLS_DIR}/llama-server" "$@"\n')
    server.chmod(0o755)
    with rig.powered_on(rig.machine_named("two-cards")) as env:
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        listed = inspect_server(str(server))
        assert (len(listed.devices), [d.name for d in with_devices_as_loaded(listed).devices]) == (
            3,
            ["CUDA0", "CUDA1"],
        )

"""The check for real GPUs can pass, and can fail. Its longer parts run by hand, as docs/hardware.md says."""

import os
import subprocess
import sys

import pytest

from tests.tuner.features.fetch.fixtures import install

COMPARE = "from benchmarks.hardware_check import checks; print(checks.nvml_agrees_with_nvidia_smi().status)"


@pytest.mark.parametrize(("free_mib", "status"), [(11788, "passed"), (9000, "failed")])
def test_nvml_is_compared_with_nvidia_smi(rig, tmp_path, free_mib, status):
    install(tmp_path / "nvidia-smi", f"echo 'Virtual GPU 12 GB, 00000000:01:00.0, 12288, {free_mib}'")
    with rig.powered_on(rig.machine_named("desktop-12g")) as env:
        env["PATH"] = f"{tmp_path}{os.pathsep}{env['PATH']}"
        assert subprocess.check_output([sys.executable, "-c", COMPARE], env=env, text=True) == f"{status}\n"


def test_without_a_gpu_it_fails_with_a_report_and_overwrites_none(real_server, tmp_path):
    report = tmp_path / "report.json"
    command = [sys.executable, "-m", "benchmarks.hardware_check", "--server", real_server, "--output", report]
    assert subprocess.run(command, capture_output=True).returncode == 1
    assert subprocess.run(command, capture_output=True).returncode == 2
    assert "sees no GPU" in report.read_text()

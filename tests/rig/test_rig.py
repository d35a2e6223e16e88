import json
import os
import subprocess
import sys
from pathlib import Path
from types import ModuleType

import pytest

RIG_SCRIPT = Path(__file__).with_name("rig")
PROJECT_DIR = Path(__file__).parents[2]

WATCH_A_HOG = """
import json, subprocess, sys, time
import pynvml

pynvml.nvmlInit()
gpu = pynvml.nvmlDeviceGetHandleByIndex(0)
free_mib = lambda: pynvml.nvmlDeviceGetMemoryInfo(gpu).free >> 20
before = free_mib()
with subprocess.Popen([sys.executable, sys.argv[1], "hog", "3000"]) as hog:
    deadline = time.monotonic() + 30
    while free_mib() == before and time.monotonic() < deadline:
        time.sleep(0.02)
    during = free_mib()
    hog.terminate()
print(json.dumps({"name": pynvml.nvmlDeviceGetName(gpu), "free_mib": [before, during, free_mib()]}))
"""


@pytest.mark.slow
@pytest.mark.parametrize(("ci", "outcome"), [("", "1 skipped"), ("true", "1 error")], ids=["at-home", "in-ci"])
def test_a_rig_that_cannot_be_built_skips_except_in_ci(tmp_path: Path, ci: str, outcome: str) -> None:
    (tmp_path / "test_needs_rig.py").write_text("def test_models(rig):\n    assert rig.MODELS_DIR.is_dir()\n")
    no_cache_and_no_compiler = {"VPC_HOME": str(tmp_path), "PATH": str(tmp_path)}
    only_this_plugin = {"PYTHONPATH": str(PROJECT_DIR), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}

    report = subprocess.run(
        [sys.executable, "-m", "pytest", "-p", "tests.rig.fixtures", "-rs"],
        cwd=tmp_path,
        env=os.environ | no_cache_and_no_compiler | only_this_plugin | {"CI": ci},
        capture_output=True,
        text=True,
    ).stdout

    assert outcome in report
    assert "the virtual PC cannot be built: " in report


@pytest.mark.slow
def test_the_plugin_imports_without_fcntl_as_on_windows() -> None:
    program = "import sys; sys.modules['fcntl'] = None; import tests.rig.fixtures, tests.rig.command_line"

    assert subprocess.run([sys.executable, "-c", program], cwd=PROJECT_DIR).returncode == 0


def test_the_recorded_best_flags_score_the_recorded_time(rig: ModuleType) -> None:
    case = next(case for case in rig.load_cases() if case["id"] == "moe-agent")
    arguments = ["-m", rig.MODELS_DIR / f"{case['model']}.gguf", *case["best_flags"].split()]

    result = rig.score(rig.machine_named(case["machine"]), arguments, case["prompt"], case["gen"])

    assert result["fits"]
    assert result["seconds"] == pytest.approx(case["best_seconds"], rel=0.002)


def test_a_pass_of_several_tokens_misses_the_expert_cache_more_often_than_one_token(rig: ModuleType) -> None:
    command = [rig.TOOLS_DIR / "llama-batched-bench", "-m", rig.MODELS_DIR / "qwen3-30b-a3b.gguf", "-c", "1536"]
    command += ["-ngl", "99", "-cmoe", "--moe-cache-mib", "2048"]
    command += ["-npp", "64", "-ntg", "8", "-npl", "1,3", "--output-format", "jsonl"]

    with rig.powered_on(rig.machine_named("desktop-12g") | {"skip_clock": 1}) as env:
        output = subprocess.check_output(command, env=env, stderr=subprocess.DEVNULL)

    one_user, three_users = (json.loads(line)["t_tg"] for line in output.split(b"\n") if line)
    assert 2 * one_user < three_users < 3 * one_user


def test_an_over_full_gpu_refuses_the_model(rig: ModuleType) -> None:
    arguments = ["-m", rig.MODELS_DIR / "llama-3.1-8b.gguf", "-c", 512, "--fit", "off", "-ngl", 99]

    result = rig.score(rig.machine_named("desktop-12g,vram_mib=4096"), arguments, prompt=64, gen=16)

    assert (result["fits"], result["why"]) == (False, "did not start")
    assert "unable to allocate CUDA0 buffer" in "\n".join(result["log"])


def test_an_over_full_gpu_that_spills_answers_but_does_not_fit(rig: ModuleType) -> None:
    arguments = ["-m", rig.MODELS_DIR / "llama-3.1-8b.gguf", "-c", 512, "--fit", "off", "-ngl", 99]

    result = rig.score(rig.machine_named("desktop-12g,vram_mib=4096,spills=1"), arguments, prompt=64, gen=16)

    assert not result["fits"]
    assert result["free_vram_mib"][0] < 0


@pytest.mark.usefixtures("rig")
def test_pynvml_sees_the_gpu_and_a_hog_under_run(tmp_path: Path) -> None:
    watcher = [sys.executable, "-c", WATCH_A_HOG, str(RIG_SCRIPT)]

    output = subprocess.check_output([sys.executable, RIG_SCRIPT, "run", "desktop-12g", "--", *watcher], cwd=tmp_path)

    idle_mib = 12288 - 500
    assert json.loads(output) == {"name": "Virtual GPU 12 GB", "free_mib": [idle_mib, idle_mib - 3000, idle_mib]}

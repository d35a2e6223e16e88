import os

import pytest

from tests.support import cli, cli_json


def test_the_command_line_plans_for_exact_flags_and_not_fitting_is_an_answer(rig):
    with rig.powered_on(rig.machine_named("desktop-12g")) as env:
        plan = cli_json("plan", rig.MODELS_DIR / "llama-3.1-8b.gguf", "--ctx", 131072, "--", "-ngl", 99, env=env)
    card = plan["devices"]["CUDA0"]
    assert (plan["fits"], plan["dry_run"], card["cache_mib"]) == (False, True, 16384)
    assert card["weights_mib"] + plan["devices"]["Host"]["weights_mib"] == pytest.approx(4.58 * 1024, abs=6)
    assert card["compute_mib"] > 0
    assert plan["missing_mib"] == card["missing_mib"] > 9000
    assert plan["speed"]["basis"] == plan["request_time"]["basis"] == "predicted"


def test_the_command_line_needs_no_engine_and_no_gpu(rig, tmp_path):
    broken = os.environ | {"PATH": str(tmp_path), "LLAMA_CPP_LIB_PATH": str(tmp_path)}
    what_if = "--vram", "2x24", "--ram", "32GB", "--vram-bandwidth", 936
    done = cli("plan", rig.MODELS_DIR / "llama-3.1-8b.gguf", "--users", 10, *what_if, env=broken)
    assert done.returncode == 0, done.stderr
    for text in ("Fits entirely on the GPUs", "CUDA1", "4.58 GiB", "10.00 GiB", "VRAM at 936 GB/s", "overhead"):
        assert text in done.stdout

import os

import pytest

from tests.support import cli, cli_json
from tests.support.scenes import OFFSCREEN, click, visible_text
from tests.support.windows import RUN_MS, choose_file
from widgets.pages.workspace import Step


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


@OFFSCREEN
def test_the_pages_follow_the_model_and_the_form(qtbot, open_window, rig):
    window = open_window()
    window.workspace.turn_to(Step.PLAN)
    tabs = window.workspace.questions[Step.PLAN]
    page = tabs.turn_to("Memory and users")
    assert "Open a model" in visible_text(page)

    def shows(text):
        qtbot.waitUntil(lambda: text in visible_text(tabs), timeout=RUN_MS)

    for field, text in {page.users: "10", page.vram: "0", page.ram: "8"}.items():
        qtbot.keyClicks(field, text)
    click(page.open_button)
    choose_file(window, rig.MODELS_DIR / "llama-3.1-8b.gguf")
    shows("more RAM would make it fit, but not make it faster")
    assert "cache 10.0 GiB" in page.memory.bars[0].accessibleName()
    assert page.memory_plot.view.getPlotItem().items
    assert page.speed_plot.view.getPlotItem().items
    qtbot.keyClicks(page.vram, " lots")
    shows("The VRAM cannot be")
    assert "Does not fit" not in visible_text(page)

    page.vram.clear()
    page.flags.setText("--rpc 127.0.0.1:1")
    shows("plans for one machine")

    page = tabs.turn_to("Prompt length")
    qtbot.keyClicks(page.prompt_tokens, "11000")
    qtbot.keyClicks(page.gen_tokens, "5")
    shows("With 11,000 tokens in and 5 out")
    assert "the prompt: send less of it" in visible_text(page)
    assert "The areas are predicted" in visible_text(page)
    assert page.plot.view.viewRange()[0][1] > 11000

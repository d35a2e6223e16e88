"""`explain` from the command line and in the window."""

import json
import subprocess

import pytest
from PySide6.QtGui import QGuiApplication

from app.main import main
from tests.support import COMMAND
from tests.support.scenes import OFFSCREEN, click, visible_text
from tests.support.windows import RUN_MS, choose_file, drop
from tests.tuner.features.explain.texts import BATCHES, EVERY_KIND, SLOW_CPU
from widgets.pages.workspace import Step


def test_powershells_output_through_a_pipe():
    words = [*COMMAND, "explain", "-", "--target-seconds", "120", "--json"]
    report = json.loads(subprocess.check_output(words, input=SLOW_CPU.replace("\n", "\r\n").encode("utf-16")))
    assert (report["settings"], report["kept"]) == ({"ctx": 20480, "flash_attn": "off"}, [])
    target = next(finding for finding in report["findings"] if finding["id"] == "target-time")
    assert round(target["figures"]["needed_prompt_tokens_per_s"]) == 349
    assert (target["basis"]["needed_prompt_tokens_per_s"], target["basis"]["request_seconds"]) == (
        "calculated",
        "measured",
    )


def test_plain_output_marks_each_figure(tmp_path, capsys):
    (tmp_path / "log").write_text(EVERY_KIND["vllm"])
    assert main(["explain", str(tmp_path / "log"), "--request-seconds", "6"]) == 0
    out = capsys.readouterr().out
    assert out.startswith("Generation dominates\n") and "Measured: request 6.00 s" in out and "Predicted: " in out


def test_a_missing_file_is_bad_input(tmp_path, capsys):
    assert main(["explain", str(tmp_path / "none"), "--json"]) == 2
    assert capsys.readouterr().out == ""


@pytest.fixture
def page(open_window):
    window = open_window()
    window.workspace.turn_to(Step.EXPLAIN)
    return window.workspace.questions[Step.EXPLAIN].turn_to("A log or command")


@OFFSCREEN
def test_paste_open_and_drop(qtbot, page, tmp_path):
    def shows(words):
        qtbot.waitUntil(lambda: words in visible_text(page), timeout=RUN_MS)

    shows("What you can paste")
    QGuiApplication.clipboard().setText(SLOW_CPU)
    page.box.paste()
    qtbot.keyClicks(page.target_seconds, "100")
    shows("1 min 40 s would need about 554 prompt tokens/s")
    assert page.plot.isVisible() and "Prompt 364 seconds (measured)" in page.plot.accessibleDescription()
    page.charts.setCurrentIndex(1)
    assert page.plot.chart.limit == ("Target", 100)
    qtbot.keyClicks(page.target_seconds, "x")
    shows("Target time cannot be")
    click(page.clear_button)

    (tmp_path / "times.csv").write_bytes(BATCHES.encode("utf-16"))
    click(page.open_button)
    choose_file(page, tmp_path / "times.csv")
    shows("6.4 times")
    assert page.plot.chart.kind == "lines" and page.box.text() == BATCHES

    (tmp_path / "long.log").write_text("srv  update_slots: all slots are idle\n" * 9000 + SLOW_CPU)
    drop(page, str(tmp_path / "long.log"))
    qtbot.keyClicks(page.target_seconds, "9")  # while the file is being read
    shows("84.5%")
    assert "363534" not in page.box.toPlainText()
    drop(page, str(tmp_path))
    shows("cannot be read")
    assert not page.plot.isVisible()

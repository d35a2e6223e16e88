"""Starting from the running llama-server, and consent to the CPU, in the real window."""

import subprocess
from dataclasses import replace

import psutil

from tests.support import setup_for
from tests.support.scenes import OFFSCREEN, click, visible_text
from tests.support.windows import RUN_MS
from tuner import open_model
from tuner.records.setup import Survey
from widgets.pages.setup import SetupPage

pytestmark = OFFSCREEN


def test_tuning_waits_until_the_user_stops_their_server(qtbot, open_window, real_server, sample, monkeypatch):
    started = []
    monkeypatch.setattr(psutil, "process_iter", lambda *_, **__: [psutil.Process(each.pid) for each in started])
    page = open_window().workspace.setup_page
    page.tune_requested.disconnect()  # the run itself is tested elsewhere
    click(page.form.command_fold.toggle)
    click(page.form.command.running_button)
    qtbot.waitUntil(lambda: "No llama-server of yours is running" in visible_text(page), timeout=RUN_MS)

    words = [real_server, "-m", sample.name, "-c", "768", "--host", "127.0.0.1", "--port", "0"]
    started.append(theirs := subprocess.Popen(words, cwd=sample.parent, stderr=subprocess.DEVNULL))
    try:
        click(page.form.command.running_button)
        qtbot.waitUntil(lambda: page.form.server.text() != "" and page.tune_button.isEnabled(), timeout=RUN_MS)
        with qtbot.assertNotEmitted(page.tune_requested):
            click(page.tune_button)
            qtbot.waitUntil(page.stop_waiting_button.isVisible, timeout=RUN_MS)
            assert f"Waiting for you to stop llama-server {theirs.pid}" in visible_text(page)
            click(page.stop_waiting_button)
            qtbot.waitUntil(page.tune_button.isEnabled, timeout=RUN_MS)
        click(page.tune_button)
        assert theirs.poll() is None
        with qtbot.waitSignal(page.tune_requested, timeout=RUN_MS) as requested:
            theirs.kill()
    finally:
        theirs.kill()
        theirs.wait()
    options = requested.args[0]
    assert (options.model, options.command.ctx) == (str(sample), 768) and real_server.samefile(options.server)


def test_the_sample_s_consent_to_the_cpu_does_not_pass_to_a_real_model(qtbot, sample):
    page, setup = SetupPage(), setup_for(sample)
    qtbot.addWidget(page)
    page.show()
    page.show_model(open_model(sample), is_sample=True)
    page.show_survey(Survey(setup.machine, replace(setup.engine, devices=())))
    assert page.form.cpu_only.isVisible() and page.form.options("").cpu_only
    page.show_model(open_model(sample), is_sample=False)
    assert not page.form.options("").cpu_only

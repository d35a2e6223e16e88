"""Running and exporting from the Result page."""

import httpx
import pytest
from PySide6.QtGui import QImage
from PySide6.QtWidgets import QPlainTextEdit

import tuner
from tests.support.exported_sessions import session_of
from tests.support.runs import linux_only
from tests.support.scenes import OFFSCREEN, click, click_tab, visible_text
from tests.support.stored_sessions import kept_store
from tests.support.windows import RUN_MS, answer, choose_file, open_newest_session, shown_dialog
from tuner.engines.binary import inspect_server
from tuner.engines.loopback import free_port

pytestmark = OFFSCREEN


def open_result(qtbot, open_window):
    window = open_window()
    open_newest_session(qtbot, window)
    click_tab(window.workspace.steps, "Result")
    return window, window.workspace.result_page.command


def run_until_ready(qtbot, window):
    card = window.server_card
    click(window.workspace.result_page.command.run_button)
    assert not card.isVisible() and "--top-k 7" in shown_dialog(window).findChild(QPlainTextEdit).toPlainText()
    answer(window, "Accept and run")
    qtbot.waitUntil(lambda: card.state.text() == "Serving at", timeout=RUN_MS)
    return f"{card.address.text()}/health"


@linux_only
def test_run_serves_until_it_is_stopped_or_the_window_closes(qtbot, open_window, sample, real_server):
    port = free_port()
    session_of(sample, inspect_server(str(real_server)), f"--top-k 7 --port {port}")
    window, command = open_result(qtbot, open_window)
    window.workspace.session.imported = True
    card, health = window.server_card, run_until_ready(qtbot, window)
    assert health == f"http://127.0.0.1:{port}/health" and httpx.get(health, trust_env=False).is_success
    qtbot.waitUntil(lambda: f"listening on http://127.0.0.1:{port}" in card.log.toPlainText(), timeout=RUN_MS)
    assert not command.run_button.isEnabled() and "Stop the server" in visible_text(window.workspace.setup_page)

    click(card.stop_button)
    qtbot.waitUntil(command.run_button.isEnabled, timeout=RUN_MS)
    assert "Stop the server" not in visible_text(window.workspace.setup_page) and not card.error.text()
    click(card.close_button)

    assert run_until_ready(qtbot, window) == health
    assert not window.close()
    answer(window, "Stop and close")
    assert not window.isVisible()
    with pytest.raises(httpx.ConnectError):
        httpx.get(health, trust_env=False)


def test_a_config_and_the_plots_are_saved(qtbot, open_window, tmp_path):
    kept_store()
    window, command = open_result(qtbot, open_window)
    click_tab(command.formats, "Ollama")
    assert "Not all is expressed" in command.status.text()
    click(command.export_button)
    choose_file(window, tmp_path / "tuned")
    saved = (tmp_path / "tuned.Modelfile").read_text(encoding="utf-8")
    assert saved == tuner.export_text(window.workspace.session, "ollama") + "\n"

    click(command.plots_button)
    choose_file(window, tmp_path / "plots")
    qtbot.waitUntil(lambda: command.status.text().endswith("plots.png"), timeout=RUN_MS)
    assert QImage(str(tmp_path / "plots.png")).width() == 2000 and window.isVisible()

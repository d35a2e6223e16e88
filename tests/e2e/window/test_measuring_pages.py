"""The Micro-batch and CPU threads pages, in the real window."""

from dataclasses import replace

from tests.support.handoffs import saved_session
from tests.support.scenes import OFFSCREEN, click, visible_text
from tests.support.windows import RUN_MS, answer, choose_file, shown_dialog, turn_to, wait_for_text

pytestmark = OFFSCREEN


def test_a_session_shows_its_chain_and_hands_off_once_accepted(qtbot, open_window, sample, real_server, tmp_path):
    session, window = saved_session(sample, real_server), open_window()
    page = turn_to(window, "Micro-batch")
    assert "pick a session" in visible_text(page)
    window.state.sessions.show(replace(session, imported=True), "Micro-batch")
    qtbot.waitUntil(page.table.isVisible, timeout=RUN_MS)
    assert "512 (result)" in visible_text(page.table)

    card = page.handoff
    card.prompt.setPlainText("bad cat")
    qtbot.keyClicks(card.gen_tokens, "4")
    click(card.bar.start_button)
    assert "came from a file" in visible_text(shown_dialog(window)) and not card.bar.status.isVisible()
    answer(window, "Accept and run")
    qtbot.waitUntil(lambda: card.headline.isVisible() or card.bar.error.isVisible(), timeout=RUN_MS)
    assert "never pays" in card.headline.text() and "Reply 1, cut at 4 tokens" in card.text.toPlainText()
    card.bar.stop_button.click()
    qtbot.waitUntil(card.bar.start_button.isEnabled, timeout=RUN_MS)
    click(card.export_button)
    choose_file(window, tmp_path / "run.sh")
    wait_for_text(qtbot, card, "Saved to")
    assert str(real_server) in (tmp_path / "run.sh").read_text()


def test_threads_are_measured_for_the_open_model(qtbot, open_window, sample):
    window = open_window()
    page = turn_to(window, "CPU threads")
    assert page.open_button.isVisible() and not page.bar.isVisible()
    qtbot.waitUntil(lambda: window.state.machine.value.survey is not None, timeout=RUN_MS)
    click(page.open_button)
    choose_file(window, __file__)
    qtbot.waitUntil(lambda: "not a GGUF file" in visible_text(page), timeout=RUN_MS)
    click(page.open_button)
    choose_file(window, sample)
    qtbot.waitUntil(page.bar.isVisible, timeout=RUN_MS)
    assert not page.model_error.isVisible()
    page.target.setText("soon")
    click(page.bar.start_button)
    assert "The target cannot be 'soon'" in page.bar.error.text()

    for field, text in {page.target: "9999", page.prompt_tokens: "32", page.gen_tokens: "8"}.items():
        field.setText(text)
    click(page.bar.start_button)
    plot = page.panels["tg"].plot
    qtbot.waitUntil(lambda: plot.isVisible() or page.bar.error.isVisible(), timeout=RUN_MS)
    click(page.bar.stop_button)
    qtbot.waitUntil(page.bar.start_button.isEnabled, timeout=RUN_MS)
    assert "meets your target of 9999 s" in visible_text(page) and "threads:" in plot.accessibleDescription()

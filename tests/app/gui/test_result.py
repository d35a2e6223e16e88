"""The Result and Explore pages of saved sessions."""

import json
import shlex
from dataclasses import replace

import pytest
from PySide6.QtGui import QGuiApplication, QImage

import tuner
from tests.support.scenes import (
    OFFSCREEN,
    RESULT,
    TUNED,
    click,
    make_setup,
    pick,
    searching,
    trial_events,
    visible_text,
)
from tests.support.stored_sessions import kept_store
from tests.support.windows import (
    Replay,
    choose_file,
    open_newest_session,
    press,
    save,
    settle,
    turn_to,
    wait_for_page,
    wait_for_text,
)
from tuner.events import Finished, Started
from tuner.records.trials import Gain

pytestmark = [OFFSCREEN, pytest.mark.usefixtures("imagined_pc")]
INCONCLUSIVE = replace(RESULT, gain=Gain(1.04, 0.98, 1.1), verdict="inconclusive", complete=False)


def open_result(qtbot, open_window):
    window = open_window()
    open_newest_session(qtbot, window)
    page = turn_to(window, "Result")
    settle(qtbot, window)
    return window, page


@pytest.mark.slow
@pytest.mark.parametrize(
    ("result", "words", "offers_more"),
    [
        (replace(RESULT, verdict="gain"), "2.00 times as fast", False),
        (replace(RESULT, gain=Gain(1.0, 0.98, 1.02), verdict="none"), "No faster than the defaults", False),
        (INCONCLUSIVE, "Inconclusive: no gain is confirmed", True),
    ],
)
def test_each_verdict_is_shown_and_only_an_open_one_offers_to_measure_on(
    qtbot, open_window, imagined_pc, result, words, offers_more
):
    save([*searching(imagined_pc), Finished(20, result)])
    window, page = open_result(qtbot, open_window)
    assert words in visible_text(page)
    assert page.measure_on.isVisible() == window.commands.resume.isEnabled() == offers_more


@pytest.mark.slow
@pytest.mark.parametrize(("role", "title"), [("baseline", "The defaults, spelt out"), ("search", "The tuned flags")])
def test_flags_that_only_spell_out_the_defaults_are_not_called_tuned(qtbot, open_window, imagined_pc, role, title):
    result = replace(RESULT, gain=None, verdict="none")
    save([*searching(imagined_pc), *trial_events(2, imagined_pc, role=role), Finished(20, result)])
    _, page = open_result(qtbot, open_window)
    wait_for_text(qtbot, page, title)


@pytest.mark.slow
def test_measure_on_resumes_the_session_and_shows_its_new_verdict(qtbot, open_window, imagined_pc, monkeypatch):
    save([*searching(imagined_pc), Finished(20, INCONCLUSIVE)])
    more = [Started(20, "abc123", imagined_pc), *trial_events(3, imagined_pc)]
    resume = Replay(more, [Finished(40, replace(RESULT, verdict="gain"))], is_saved=True)
    monkeypatch.setattr(tuner, "resume", resume)
    window, page = open_result(qtbot, open_window)
    click(page.measure_on)
    wait_for_page(qtbot, window, "Tune")
    assert not turn_to(window, "Result").measure_on.isEnabled()
    resume.control.stop()
    wait_for_text(qtbot, page, "2.00 times as fast")
    assert not page.measure_on.isVisible() and len(window.state.sessions.value.shown.trials) == 2


@pytest.mark.slow
def test_a_session_of_another_machine_cannot_be_measured_on(qtbot, open_window, sample):
    save([*searching(make_setup(sample, gpus=(), devices=())), Finished(20, INCONCLUSIVE)])
    window, page = open_result(qtbot, open_window)
    assert "another machine" in window.pages.workspace.warning.text()
    assert not page.measure_on.isEnabled() and "another machine" in page.measure_on.toolTip()


@pytest.mark.slow
def test_an_interrupted_session_is_copied_and_exported_in_the_chosen_format(qtbot, open_window, imagined_pc, tmp_path):
    save(searching(imagined_pc))
    window, page = open_result(qtbot, open_window)
    pick(page.command.formats, "bash")
    click(page.command.copy_button)
    assert tuple(shlex.split(QGuiApplication.clipboard().text())) == RESULT.argv
    pick(page.command.formats, "JSON")
    press(window, "Ctrl+S")
    choose_file(window, tmp_path / "best.json")
    wait_for_text(qtbot, page, "Saved to")
    assert json.loads((tmp_path / "best.json").read_text())["argv"] == list(RESULT.argv)


@pytest.mark.slow
def test_what_cannot_be_exported_cannot_be_copied(qtbot, open_window, imagined_pc):
    save([*searching(imagined_pc), Finished(20, replace(RESULT, argv=("llama-server", "-m", "two\nlines.gguf")))])
    window, page = open_result(qtbot, open_window)
    pick(page.command.formats, "cmd")
    assert not page.command.copy_button.isEnabled() and not window.commands.copy_command.isEnabled()


@pytest.mark.slow
def test_a_config_and_the_plots_are_saved(qtbot, open_window, tmp_path):
    kept_store()
    window, page = open_result(qtbot, open_window)
    command = page.command
    pick(command.formats, "Ollama")
    assert "cannot hold the whole command" in command.status.text()
    click(command.export_button)
    choose_file(window, tmp_path / "tuned")
    wait_for_text(qtbot, command, "tuned.Modelfile")
    saved = (tmp_path / "tuned.Modelfile").read_text(encoding="utf-8")
    assert saved == tuner.export_text(window.state.sessions.value.shown, "ollama") + "\n"

    click(command.plots_button)
    choose_file(window, tmp_path / "plots")
    wait_for_text(qtbot, command, "plots.png")
    assert QImage(str(tmp_path / "plots.png")).width() == 2000 and window.isVisible()


@pytest.mark.slow
def test_a_point_chosen_on_the_explore_page_is_proved_in_the_same_session(qtbot, open_window, imagined_pc, monkeypatch):
    chosen = replace(TUNED, ubatch=64)

    def prove(session_id, config, control, accept):
        yield Started(20, session_id, imagined_pc)
        yield Finished(30, replace(RESULT, config=config, headline="Proved."))

    monkeypatch.setattr(tuner, "prove", prove)
    save(searching(imagined_pc))
    window = open_window()
    open_newest_session(qtbot, window)
    turn_to(window, "Explore").prove_requested.emit(chosen)
    assert wait_for_page(qtbot, window, "Result").isVisible()
    session = window.state.sessions.value.shown
    assert (session.id, len(session.trials), session.result.config) == ("abc123", 1, chosen)
    assert session.result.headline == "Proved."

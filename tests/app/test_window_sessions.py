"""The session list of the real window."""

from dataclasses import replace

from filelock import FileLock
from PySide6.QtCore import Qt
from PySide6.QtWidgets import QInputDialog, QLabel, QPlainTextEdit

import tuner
from tests.support.runs import small_options, tuned_for_a_trial
from tests.support.scenes import OFFSCREEN, RESULT, TUNED, click, make_setup, searching, visible_text
from tests.support.windows import (
    RUN_MS,
    answer,
    choose_file,
    drop,
    open_newest_session,
    press,
    press_tune,
    save,
    shown_dialog,
)
from tuner.events import Finished, Started
from tuner.sessions.archive import SUFFIX
from tuner.sessions.store import Store
from widgets.pages.workspace import Step

pytestmark = OFFSCREEN


def listed(window):
    view = window.sessions.list
    return [view.item(row).text() for row in range(view.count())]


def save_two(sample):
    setup = make_setup(sample)
    save(searching(setup))
    save([Started(0, "def456", setup), Finished(20, replace(RESULT, config=replace(TUNED, ubatch=4096)))])


def test_rename_search_delete_and_undo(qtbot, open_window, sample):
    save_two(sample)
    window, name = open_window(), "<i>Night</i> run"
    open_newest_session(qtbot, window)
    press(window, "F2")
    shown_dialog(window, QInputDialog).setTextValue(name)
    answer(window, "OK")
    assert window.workspace.title.text() == Store().entries()[0].name == name

    qtbot.keyClicks(window.sessions.search, "night")
    assert listed(window) == [name]
    window.sessions.list.setFocus()
    press(window, "Del")
    assert [entry.id for entry in Store().entries()] == ["abc123"]
    assert f"Deleted {name}" in visible_text(window.sessions)
    click(window.sessions.undo_button)
    assert listed(window) == [name]
    assert window.workspace.session.id == "def456"
    assert not window.sessions.undo_button.isVisible()


def test_a_deleted_session_is_listed_and_restored_in_a_later_window(qtbot, open_window, sample):
    save_two(sample)
    Store().delete("def456")
    window = open_window()
    view = window.sessions
    assert view.list.count() == 2 and not view.restore_button.isVisible()
    view.list.setCurrentRow(1)
    assert "Deleted" in view.list.currentItem().data(Qt.ItemDataRole.AccessibleDescriptionRole)
    assert not (window.workspace.error.text() or view.delete_action.isEnabled() or view.resume_action.isEnabled())
    click(view.restore_button)
    assert window.workspace.session.id == "def456" and len(Store().entries()) == 2
    qtbot.keyClicks(view.search, "absent")
    assert "No session matches." in visible_text(view)


def test_a_file_is_replaced_only_after_a_question_about_its_final_name(qtbot, open_window, sample, tmp_path):
    save_two(sample)
    window, mine = open_window(), tmp_path / f"mine{SUFFIX}"
    mine.write_text("My own words.")
    open_newest_session(qtbot, window)
    for button, is_kept in (("Cancel", True), ("Replace", False)):
        window.sessions.export_action.trigger()
        choose_file(window, tmp_path / "mine")
        assert str(mine) in visible_text(shown_dialog(window))
        answer(window, button)
        assert (mine.read_text() == "My own words.") == is_kept


def test_two_sessions_stand_side_by_side_with_their_differences_in_bold(qtbot, open_window, sample):
    save_two(sample)
    window = open_window()
    open_newest_session(qtbot, window)
    press(window, "Ctrl+K")
    roles = {label.text(): label.property("role") for label in shown_dialog(window).findChildren(QLabel)}
    assert (roles["4096"], roles["2048"], roles["9"]) == ("strong", "strong", "")


def test_an_imported_session_is_marked_and_runs_nothing_unless_accepted(
    qtbot, open_window, sample, tmp_path, monkeypatch
):
    accepted = []

    def resume(session_id, control, accept):
        accepted.append(accept)
        yield from ()

    monkeypatch.setattr(tuner, "resume", resume)
    setup = make_setup(sample)
    save([Started(0, "abc123", setup)])
    window = open_window()
    open_newest_session(qtbot, window)
    press(window, "Ctrl+E")
    choose_file(window, tmp_path / "mine")
    drop(window, tmp_path / f"mine{SUFFIX}")
    qtbot.waitUntil(lambda: len(listed(window)) == 2)
    assert window.workspace.session.imported
    qtbot.waitUntil(lambda: "another machine" in window.workspace.mark.text(), timeout=RUN_MS)
    assert all(words in window.sessions.list.currentItem().toolTip() for words in ("Imported.", "another machine"))

    click(window.sessions.resume_button)
    assert "llama-server -m" in shown_dialog(window).findChild(QPlainTextEdit).toPlainText()
    answer(window, "Cancel")
    assert window.sessions.resume_button.isEnabled()
    click(window.sessions.resume_button)
    answer(window, "Accept and run")
    qtbot.waitUntil(window.sessions.resume_button.isEnabled)
    assert accepted == [True]


def test_a_file_that_is_no_session_gets_one_line(qtbot, open_window, tmp_path):
    path = tmp_path / f"notes{SUFFIX}"
    path.write_text("Only words.")
    window = open_window()
    window.open_file(str(path))
    qtbot.waitUntil(lambda: "is not a session file" in window.workspace.error.text())
    assert listed(window) == []


def test_a_second_instance_browses_but_does_not_tune(qtbot, open_window, sample):
    save_two(sample)
    with FileLock(Store().path.parent / "tuning.lock"):
        window = open_window()
        page = window.workspace.setup_page
        qtbot.waitUntil(page.rival.isVisible)
        window.open_file(str(sample))
        press_tune(qtbot, window, budget="20")
        qtbot.waitUntil(lambda: "Another GGUF Tuner is tuning" in page.error.text(), timeout=RUN_MS)
        open_newest_session(qtbot, window)
        assert window.workspace.tune_page.isVisible()


def test_a_point_chosen_on_the_explore_page_is_proved_in_the_same_session(qtbot, open_window, sample, monkeypatch):
    setup, chosen = make_setup(sample), replace(TUNED, ubatch=64)

    def prove(session_id, config, control, accept):
        yield Started(20, session_id, setup)
        yield Finished(30, replace(RESULT, config=config, headline="Proved."))

    monkeypatch.setattr(tuner, "prove", prove)
    save(searching(setup))
    window = open_window()
    open_newest_session(qtbot, window)
    window.workspace.explore_page.prove_requested.emit(chosen)
    qtbot.waitUntil(window.workspace.result_page.isVisible)
    session = window.workspace.session
    assert (session.id, len(session.trials), session.result.config) == ("abc123", 1, chosen)


def test_an_inconclusive_result_offers_to_measure_on(qtbot, open_window, sample):
    session = tuned_for_a_trial(replace(small_options(sample, ""), server=None, engine="embedded"))
    window = open_window()
    open_newest_session(qtbot, window)
    window.workspace.turn_to(Step.RESULT)
    page = window.workspace.result_page
    assert "inconclusive" in page.headline.text().lower()
    click(page.measure_on)
    qtbot.waitUntil(lambda: Store().entries()[0].trials > len(session.trials), timeout=RUN_MS)
    assert not page.measure_on.isEnabled()
    click(window.workspace.tune_page.stop_button)
    qtbot.waitUntil(page.measure_on.isEnabled, timeout=RUN_MS)

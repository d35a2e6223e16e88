"""The real window, worked as a person would work it."""

import json
import shlex
from dataclasses import replace

import psutil
from PySide6.QtCore import Qt
from PySide6.QtGui import QTextDocumentFragment
from PySide6.QtWidgets import QAbstractButton, QAbstractItemView, QComboBox, QLabel, QWidget

import tuner
from app.gui.appearance import apply_theme
from tests.support.scenes import OFFSCREEN, RESULT, click, click_tab, make_setup, searching, visible_text
from tests.support.windows import RUN_MS, answer, choose_file, drop, open_newest_session, press, press_tune, save
from tuner.events import Finished, Notice
from tuner.sessions.database import transaction
from tuner.sessions.store import Store
from widgets.common.theme import DARK, LIGHT

pytestmark = OFFSCREEN


def test_open_tune_export_and_reopen(qtbot, open_window, sample, tmp_path):
    window = open_window()
    click(window.workspace.setup_page.open_button)
    choose_file(window, sample)
    press_tune(qtbot, window, budget="40")
    qtbot.waitUntil(window.workspace.tune_page.isVisible, timeout=RUN_MS)
    qtbot.waitUntil(window.workspace.result_page.isVisible, timeout=RUN_MS)
    (entry,) = Store().entries()
    session = Store().load(entry.id)
    assert window.workspace.result_page.headline.text() == session.result.headline

    click_tab(window.workspace.result_page.command.formats, "bash")
    click(window.workspace.result_page.command.export_button)
    choose_file(window, tmp_path / "serve")
    assert shlex.join(session.argv) in (tmp_path / "serve.sh").read_text()
    assert window.close()

    window = open_window()
    open_newest_session(qtbot, window)
    page = window.workspace.tune_page
    assert page.isVisible()
    assert page.table.model().rowCount() == len(session.trials)
    for strip in (page.timeline.ram, page.timeline.pp, page.timeline.tg):
        assert len(strip.plot.getPlotItem().listDataItems()[-1].getData()[0])
    click_tab(window.workspace.steps, "Result")
    assert window.workspace.result_page.headline.text() == session.result.headline
    click_tab(window.workspace.steps, "Explore")
    qtbot.waitUntil(window.workspace.explore_page.front.isVisible, timeout=RUN_MS)


def test_stop_keeps_the_best_and_a_resumed_run_pauses_and_asks_before_closing(qtbot, open_window):
    children = set(psutil.Process().children())
    window = open_window()
    click(window.workspace.setup_page.sample_button)
    press_tune(qtbot, window, budget="300")
    qtbot.waitUntil(lambda: "Defaults" in visible_text(window.workspace.tune_page), timeout=RUN_MS)
    assert not window.sessions.delete_action.isEnabled()
    click(window.workspace.tune_page.stop_button)
    qtbot.waitUntil(window.workspace.result_page.isVisible, timeout=RUN_MS)
    (entry,) = Store().entries()
    click_tab(window.workspace.result_page.command.formats, "bash")
    assert entry.status == "stopped"
    assert tuple(shlex.split(window.workspace.result_page.command.text.toPlainText())) == Store().load(entry.id).argv

    click(window.sessions.resume_button)
    qtbot.waitUntil(lambda: bool(set(psutil.Process().children()) - children), timeout=RUN_MS)
    qtbot.waitUntil(window.workspace.tune_page.stop_button.isVisible, timeout=RUN_MS)
    assert window.workspace.tune_page.table.model().rowCount() >= entry.trials
    click(window.workspace.tune_page.pause_button)
    qtbot.waitUntil(lambda: "Paused" in window.workspace.tune_page.activity.text(), timeout=RUN_MS)
    assert set(psutil.Process().children()) <= children
    click(window.workspace.tune_page.pause_button)
    qtbot.waitUntil(lambda: not window.workspace.session.paused, timeout=RUN_MS)
    window.close()
    answer(window, "Cancel")
    assert window.workspace.tune_page.stop_button.isVisible()
    window.close()
    answer(window, "Stop and close")
    assert not window.isVisible()
    assert set(psutil.Process().children()) <= children
    assert [entry.status for entry in Store().entries()] == ["stopped"]


def test_bad_input_gets_one_line_and_loses_nothing(qtbot, open_window, sample, tmp_path):
    window = open_window()
    page = window.workspace.setup_page
    window.open_file(str(sample))
    press_tune(qtbot, window, budget="20", ctx="0")
    qtbot.waitUntil(page.error.isVisible, timeout=RUN_MS)
    assert page.error.text().startswith("The context cannot be 0.")
    assert Store().entries() == []

    (tmp_path / "notes.gguf").write_text("These are not weights, only some words.")
    drop(window, tmp_path / "notes.gguf")
    qtbot.waitUntil(lambda: "notes.gguf" in page.error.text())
    assert str(sample) in visible_text(page)
    assert (page.form.ctx.text(), page.form.budget.text()) == ("0", "20")
    assert page.tune_button.isEnabled()


def test_an_interrupted_session_exports_its_best(qtbot, open_window, sample, tmp_path):
    save(searching(make_setup(sample)))
    window = open_window()
    open_newest_session(qtbot, window)
    assert window.sessions.resume_button.isEnabled()
    click_tab(window.workspace.steps, "Result")
    click_tab(window.workspace.result_page.command.formats, "JSON")
    click(window.workspace.result_page.command.export_button)
    choose_file(window, tmp_path / "best.json")
    assert json.loads((tmp_path / "best.json").read_text())["argv"] == list(RESULT.argv)


def test_a_damaged_session_says_so_and_can_be_deleted(qtbot, open_window, sample):
    save(searching(make_setup(sample)))
    with transaction(Store().path) as database:
        database.execute("UPDATE events SET body = '{'")
    window = open_window()
    open_newest_session(qtbot, window)
    assert "is damaged" in window.workspace.error.text()
    window.sessions.delete_action.trigger()
    assert Store().entries() == []


def test_a_fault_in_mid_run_is_shown_and_the_best_stays(qtbot, open_window, sample, monkeypatch, caplog):
    def faulty(options, control):
        yield from searching(make_setup(sample))
        raise ZeroDivisionError("oops")

    monkeypatch.setattr(tuner, "tune", faulty)
    window = open_window()
    window.open_file(str(sample))
    press_tune(qtbot, window, budget="20")
    qtbot.waitUntil(window.workspace.error.isVisible)
    assert "ZeroDivisionError: oops" in window.workspace.error.text()
    assert "in faulty" in caplog.text
    click_tab(window.workspace.steps, "Result")
    assert "-ub 2048" in window.workspace.result_page.command.text.toPlainText()


def test_long_markup_stays_text_and_every_page_fits_a_small_screen(qtbot, qapp, open_window, sample):
    name = "<h1>big</h1>" + "x" * 400
    setup = make_setup(sample)
    setup = replace(setup, model=replace(setup.model, name=name, path=name))
    save([*searching(setup), Notice(11, "warning", name), Finished(20, replace(RESULT, headline=name, notes=(name,)))])
    window = open_window()
    window.workspace.setup_page.show_model(setup.model, is_sample=False)
    open_newest_session(qtbot, window)
    assert not window.sessions.resume_button.isEnabled()
    for theme in (DARK, LIGHT):
        apply_theme(qapp, theme)
        for step in ("Set up", "Tune", "Result", "Explore"):
            click_tab(window.workspace.steps, step)
            assert window.grab().toImage().pixelColor(window.width() - 2, window.height() - 2).name() == theme.window
            assert window.minimumSizeHint().width() <= 960
            assert window.minimumSizeHint().height() <= 480
    assert {label.textFormat() for label in window.findChildren(QLabel)} == {Qt.TextFormat.PlainText}
    assert name in QTextDocumentFragment.fromHtml(window.sessions.list.item(0).toolTip()).toPlainText()
    tips = [widget.toolTip() for widget in window.findChildren(QWidget) if "big" in widget.toolTip()]
    assert tips
    assert all("<h1>big</h1>" in QTextDocumentFragment.fromHtml(tip).toPlainText() for tip in tips)


def test_the_verdict_follows_the_controls_and_the_model_is_remembered(qtbot, open_window, sample):
    window = open_window()
    page = window.workspace.setup_page
    drop(window, sample)
    qtbot.waitUntil(lambda: "Fits" in visible_text(page.memory), timeout=RUN_MS)
    assert "calculated, not measured" in visible_text(page.memory)
    before = page.memory.bars[0].accessibleName()
    qtbot.keyClicks(page.form.users, "8")
    qtbot.waitUntil(lambda: page.memory.bars[0].accessibleName() != before)
    qtbot.keyClicks(page.form.ctx, "3")
    qtbot.waitUntil(lambda: "The context cannot be 3." in visible_text(page.memory))
    window.resize(window.width(), 690)
    window.close()

    window = open_window()
    page = window.workspace.setup_page
    assert window.height() == 690
    qtbot.waitUntil(page.found_models.list.isVisible)
    assert page.found_models.list.itemText(0).endswith("Recent")
    qtbot.keyClick(page.found_models.list, Qt.Key.Key_Down)
    qtbot.waitUntil(lambda: str(sample) in visible_text(page))


def test_every_control_has_a_name_and_the_keyboard_reaches_every_page(qtbot, open_window, sample):
    save([*searching(make_setup(sample)), Finished(20, RESULT)])
    window = open_window()
    open_newest_session(qtbot, window)
    for key, title in zip("4312", ("Explore", "Result", "Set up", "Tune"), strict=True):
        press(window, f"Ctrl+{key}")
        assert window.workspace.step.title == title
    press(window, "Ctrl+F")
    assert window.sessions.search.hasFocus()

    def is_control(widget):
        is_popup = isinstance(widget, QAbstractItemView) and isinstance(widget.window().parent(), QComboBox)
        return widget.focusPolicy() & Qt.FocusPolicy.TabFocus and not is_popup and not widget.focusProxy()

    controls = list(filter(is_control, window.findChildren(QWidget)))
    assert len(controls) > 40
    named = [each.accessibleName() or (isinstance(each, QAbstractButton) and each.text()) for each in controls]
    assert [control for control, name in zip(controls, named, strict=True) if not name] == []

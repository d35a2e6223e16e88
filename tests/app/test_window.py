"""The real window, worked as a person would work it."""

import gc
import json
import shlex
import threading
from dataclasses import replace

import psutil
import pytest
from PySide6.QtCore import QMimeData, QPointF, Qt, QUrl
from PySide6.QtGui import QDragEnterEvent, QDropEvent, QTextDocumentFragment
from PySide6.QtWidgets import QApplication, QFileDialog, QLabel, QLineEdit, QMessageBox

import tuner
from app.appearance import apply_theme, follow_system
from app.window import Window
from tests.widgets.scenes import OFFSCREEN, RESULT, click, click_tab, make_setup, searching, visible_text
from tuner.events import Finished, Notice
from tuner.sessions.database import transaction
from tuner.sessions.store import Store
from widgets.theme import DARK, LIGHT

RUN_MS = 60_000

pytestmark = OFFSCREEN


@pytest.fixture(scope="session")
def dressed(qapp):
    follow_system(qapp)


@pytest.fixture
def open_window(qtbot, dressed):
    def open_one():
        gc.collect()  # earlier tests' widgets, which a worker thread must not be the one to free
        window = Window()
        qtbot.addWidget(window, before_close_func=Window.end_work)
        window.resize(1280, 720)
        window.show()
        return window

    threads = set(threading.enumerate())
    yield open_one
    assert set(threading.enumerate()) <= threads


def shown_dialog(window, kind):
    (dialog,) = [dialog for dialog in window.findChildren(kind) if dialog.isVisible()]
    return dialog


def choose_file(window, path):
    dialog = shown_dialog(window, QFileDialog)
    dialog.findChild(QLineEdit, "fileNameEdit").setText(str(path))
    dialog.accept()


def answer(window, text):
    click(next(button for button in shown_dialog(window, QMessageBox).buttons() if button.text() == text))


def open_newest_session(qtbot, window):
    view = window.sessions.list
    qtbot.mouseClick(view.viewport(), Qt.MouseButton.LeftButton, pos=view.visualItemRect(view.item(0)).center())


def press_tune(qtbot, window, budget, ctx="512"):
    form = window.setup_page.form
    click(form.fold)
    form.engine.setCurrentText("Embedded llama.cpp")
    for field, text in {form.ctx: ctx, form.prompt_tokens: "128", form.gen_tokens: "16", form.budget: budget}.items():
        qtbot.keyClicks(field, text)
    qtbot.waitUntil(window.setup_page.tune_button.isEnabled, timeout=RUN_MS)
    click(window.setup_page.tune_button)


def save(events):
    list(Store().record(event for event in events))


def test_open_tune_export_and_reopen(qtbot, open_window, sample, tmp_path):
    window = open_window()
    click(window.setup_page.open_button)
    choose_file(window, sample)
    press_tune(qtbot, window, budget="12")
    qtbot.waitUntil(window.tune_page.isVisible, timeout=RUN_MS)
    qtbot.waitUntil(window.result_page.isVisible, timeout=RUN_MS)
    (entry,) = Store().entries()
    session = Store().load(entry.id)
    assert window.result_page.headline.text() == session.result.headline

    click_tab(window.result_page.command.formats, "bash")
    click(window.result_page.command.export_button)
    choose_file(window, tmp_path / "serve")
    assert shlex.join(session.argv) in (tmp_path / "serve.sh").read_text()
    assert window.close()

    window = open_window()
    open_newest_session(qtbot, window)
    page = window.tune_page
    assert page.isVisible()
    assert page.table.model().rowCount() == len(session.trials)
    for strip in (page.timeline.ram, page.timeline.pp, page.timeline.tg):
        assert len(strip.plot.getPlotItem().listDataItems()[-1].getData()[0])
    click_tab(window.steps, "Result")
    assert window.result_page.headline.text() == session.result.headline


def test_stop_keeps_the_best_and_closing_a_resumed_run_asks_first(qtbot, open_window):
    children = set(psutil.Process().children())
    window = open_window()
    click(window.setup_page.sample_button)
    press_tune(qtbot, window, budget="300")
    qtbot.waitUntil(lambda: "Defaults" in visible_text(window.tune_page), timeout=RUN_MS)
    assert not window.sessions.delete_button.isEnabled()
    click(window.tune_page.stop_button)
    qtbot.waitUntil(window.result_page.isVisible, timeout=RUN_MS)
    (entry,) = Store().entries()
    click_tab(window.result_page.command.formats, "bash")
    assert entry.status == "stopped"
    assert tuple(shlex.split(window.result_page.command.text.toPlainText())) == Store().load(entry.id).argv

    click(window.sessions.resume_button)
    qtbot.waitUntil(lambda: bool(set(psutil.Process().children()) - children), timeout=RUN_MS)
    qtbot.waitUntil(window.tune_page.stop_button.isVisible, timeout=RUN_MS)
    assert window.tune_page.table.model().rowCount() >= entry.trials
    window.close()
    answer(window, "Cancel")
    assert window.tune_page.stop_button.isVisible()
    window.close()
    answer(window, "Stop and close")
    assert not window.isVisible()
    assert set(psutil.Process().children()) <= children
    assert [entry.status for entry in Store().entries()] == ["stopped"]


def test_bad_input_gets_one_line_and_loses_nothing(qtbot, open_window, sample, tmp_path):
    window = open_window()
    page = window.setup_page
    window.open_model(str(sample))
    press_tune(qtbot, window, budget="20", ctx="0")
    qtbot.waitUntil(page.error.isVisible, timeout=RUN_MS)
    assert page.error.text().startswith("The context cannot be 0.")
    assert Store().entries() == []

    (tmp_path / "notes.gguf").write_text("These are not weights, only some words.")
    dragged = QMimeData()
    dragged.setUrls([QUrl.fromLocalFile(tmp_path / "notes.gguf")])
    gesture = QPointF(400, 200), Qt.DropAction.CopyAction, dragged, Qt.MouseButton.LeftButton, Qt.KeyboardModifier(0)
    QApplication.sendEvent(window, QDragEnterEvent(*gesture))
    QApplication.sendEvent(window, QDropEvent(*gesture))
    qtbot.waitUntil(lambda: "notes.gguf" in page.error.text())
    assert str(sample) in visible_text(page)
    assert (page.form.ctx.text(), page.form.budget.text()) == ("0", "20")
    assert page.tune_button.isEnabled()


def test_an_interrupted_session_exports_its_best_and_is_deleted_only_after_asking(qtbot, open_window, sample, tmp_path):
    save(searching(make_setup(sample)))
    window = open_window()
    open_newest_session(qtbot, window)
    assert window.sessions.resume_button.isEnabled()
    click_tab(window.steps, "Result")
    click_tab(window.result_page.command.formats, "JSON")
    click(window.result_page.command.export_button)
    choose_file(window, tmp_path / "best.json")
    assert json.loads((tmp_path / "best.json").read_text())["argv"] == list(RESULT.argv)

    click(window.sessions.delete_button)
    answer(window, "Cancel")
    assert len(Store().entries()) == 1
    click(window.sessions.delete_button)
    answer(window, "Delete")
    assert Store().entries() == []
    assert window.sessions.list.count() == 0
    assert window.setup_page.isVisible()


def test_a_damaged_session_says_so_and_can_be_deleted(qtbot, open_window, sample):
    save(searching(make_setup(sample)))
    with transaction(Store().path) as database:
        database.execute("UPDATE events SET body = '{'")
    window = open_window()
    open_newest_session(qtbot, window)
    assert "is damaged" in window.error.text()
    click(window.sessions.delete_button)
    answer(window, "Delete")
    assert Store().entries() == []


def test_a_fault_in_mid_run_is_shown_and_the_best_stays(qtbot, open_window, sample, monkeypatch):
    def faulty(options, control):
        yield from searching(make_setup(sample))
        raise ZeroDivisionError("oops")

    monkeypatch.setattr(tuner, "tune", faulty)
    window = open_window()
    window.open_model(str(sample))
    press_tune(qtbot, window, budget="20")
    qtbot.waitUntil(window.error.isVisible)
    assert "ZeroDivisionError: oops" in window.error.text()
    click_tab(window.steps, "Result")
    assert "-ub 2048" in window.result_page.command.text.toPlainText()


def test_long_markup_stays_text_and_every_page_fits_a_small_screen(qtbot, qapp, open_window, sample):
    name = "<h1>big</h1>" + "x" * 400
    setup = make_setup(sample)
    setup = replace(setup, model=replace(setup.model, name=name, path=name))
    save([*searching(setup), Notice(11, "warning", name), Finished(20, replace(RESULT, headline=name, notes=(name,)))])
    window = open_window()
    window.setup_page.show_model(setup.model, is_sample=False)
    open_newest_session(qtbot, window)
    assert not window.sessions.resume_button.isEnabled()
    for theme in (DARK, LIGHT):
        apply_theme(qapp, theme)
        for step in ("Set up", "Tune", "Result"):
            click_tab(window.steps, step)
            assert window.grab().toImage().pixelColor(window.width() - 2, 2).name() == theme.window
            assert window.minimumSizeHint().width() <= 1100
            assert window.minimumSizeHint().height() <= 640
    assert {label.textFormat() for label in window.findChildren(QLabel)} == {Qt.TextFormat.PlainText}
    assert name in QTextDocumentFragment.fromHtml(window.sessions.list.item(0).toolTip()).toPlainText()

"""The window, really tuning the sample."""

import shlex

import psutil

import tuner
from tests.support import wait_for
from tests.support.scenes import OFFSCREEN, click, pick, visible_text
from tests.support.windows import (
    RUN_MS,
    answer,
    choose_file,
    open_newest_session,
    page_of,
    press_tune,
    turn_to,
    wait_for_page,
    wait_for_text,
)
from tuner import Store, events
from widgets.pages.result_summary import short_headline

pytestmark = OFFSCREEN


def test_open_tune_export_and_reopen(qtbot, open_window, sample, tmp_path):
    window = open_window()
    click(page_of(window, "Models").open_button)
    choose_file(window, sample)
    press_tune(qtbot, window, budget="40")
    wait_for_page(qtbot, window, "Tune")
    result = wait_for_page(qtbot, window, "Result")
    (entry,) = Store().entries()
    session = Store().load(entry.id)
    assert result.headline.text() == short_headline(session, session.result)

    pick(result.command.formats, "bash")
    click(result.command.export_button)
    choose_file(window, tmp_path / "serve")
    wait_for_text(qtbot, result, "Saved to")
    assert shlex.join(session.argv) in (tmp_path / "serve.sh").read_text()
    assert window.close()

    window = open_window()
    page = open_newest_session(qtbot, window)
    assert page.table.model().rowCount() == len(session.trials)
    for strip in (page.timeline.ram, page.timeline.pp, page.timeline.tg):
        assert strip.graph.picture.series[-1].trace.times
    assert turn_to(window, "Result").headline.text() == short_headline(session, session.result)
    qtbot.waitUntil(turn_to(window, "Explore").front.isVisible, timeout=RUN_MS)


def held_in_its_second_trial(job):
    """Wraps a real job so that it waits for Stop or Pause. A fast PC tunes the sample before the page is redrawn."""

    def held_job(subject, control, **keywords):
        has_ended_a_trial = False
        for event in job(subject, control, **keywords):
            yield event
            if isinstance(event, events.TrialEnded):
                has_ended_a_trial = True
            if has_ended_a_trial and isinstance(event, events.SpeedSeen):
                wait_for(lambda: control.stopped or control.paused)

    return held_job


def test_stop_keeps_the_best_and_measuring_on_pauses_and_asks_before_closing(qtbot, open_window, monkeypatch):
    monkeypatch.setattr(tuner, "tune", held_in_its_second_trial(tuner.tune))
    monkeypatch.setattr(tuner, "resume", held_in_its_second_trial(tuner.resume))
    children = set(psutil.Process().children())
    window = open_window()
    click(turn_to(window, "Set up").sample_button)
    press_tune(qtbot, window, budget="300")
    page = wait_for_page(qtbot, window, "Tune")
    wait_for_text(qtbot, page, "Defaults")
    click(page.stop_button)
    result = wait_for_page(qtbot, window, "Result")
    (entry,) = Store().entries()
    pick(result.command.formats, "bash")
    assert entry.status == "stopped" and "Inconclusive" in visible_text(result)
    assert shlex.join(Store().load(entry.id).argv) in result.command.text.toPlainText()

    click(result.measure_on)
    qtbot.waitUntil(lambda: Store().entries()[0].trials > entry.trials, timeout=RUN_MS)
    qtbot.waitUntil(page.stop_button.isVisible, timeout=RUN_MS)
    assert page.table.model().rowCount() >= entry.trials
    click(page.pause_button)
    wait_for_text(qtbot, page, "Paused")
    assert set(psutil.Process().children()) <= children
    click(page.pause_button)
    qtbot.waitUntil(lambda: not window.state.sessions.value.shown.paused, timeout=RUN_MS)
    window.close()
    answer(window, "Stop and close")
    assert not window.isVisible()
    assert set(psutil.Process().children()) <= children
    assert [entry.status for entry in Store().entries()] == ["stopped"]

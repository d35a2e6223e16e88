import threading

import pytest
from filelock import FileLock

from app.gui.state.jobs import (
    DELAY_MESSAGE,
    FETCHING,
    HANDING_OFF,
    MEASURING_THREADS,
    PROBING,
    SERVING,
    TUNING,
    JobManager,
)
from app.gui.workers import ignore
from tests.support.windows import Replay
from tuner.core.paths import make_data_dir

ACTIVITIES = [TUNING, MEASURING_THREADS, PROBING, HANDING_OFF, SERVING, FETCHING]


@pytest.fixture
def jobs(bridge):
    return JobManager(bridge)


@pytest.mark.parametrize("holder", ACTIVITIES, ids=lambda activity: activity.name)
def test_one_activity_holds_the_machine_until_it_has_ended(qtbot, jobs, holder):
    ends, refused = [], Replay()
    jobs.start(holder, Replay(), ignore, ends.append)
    jobs.stop(holder)
    others = [other for other in ACTIVITIES if (holder, other) != (SERVING, PROBING)]
    for other in others:
        jobs.start(other, refused, ignore, ends.append)
    assert ends == [holder.obstacle for _ in others]
    qtbot.waitUntil(lambda: not jobs.value.activities)
    assert ends[-1] == "" and not refused.calls and not jobs.value.obstacle_to(TUNING)


def test_our_own_server_may_be_probed(qtbot, jobs):
    for activity in (SERVING, PROBING):
        jobs.start(activity, Replay(), ignore, ignore)
    assert jobs.value.activities == (SERVING, PROBING) and jobs.value.is_measuring
    jobs.stop(PROBING)
    qtbot.waitUntil(lambda: jobs.value.activities == (SERVING,))
    assert not jobs.value.is_measuring


def test_an_activity_that_fails_frees_the_machine(qtbot, jobs):
    ends = []
    jobs.start(TUNING, lambda _: 1 / 0, ignore, ends.append)
    qtbot.waitUntil(lambda: bool(ends))
    assert "ZeroDivisionError" in ends[0] and not jobs.value.activities


def test_a_measurement_stops_the_analysis_under_way_awaits_it_and_lets_it_start_again(qtbot, jobs):
    order, news, may_end = [], [], threading.Event()

    def analyse(control):
        order.append("analysing")
        may_end.wait(10)
        order.append("stopped" if control.stopped else "analysed")
        return order[-1]

    def measure(control):
        order.append("measuring")
        yield from Replay()(control)
        order.append("measured")

    jobs.analyse("analysis", analyse, news.append, pytest.fail, news.append)
    qtbot.waitUntil(lambda: order == ["analysing"])
    jobs.start(TUNING, measure, ignore, ignore)
    qtbot.wait(50)
    may_end.set()
    qtbot.waitUntil(lambda: "measuring" in order)
    jobs.stop(TUNING)
    qtbot.waitUntil(lambda: "analysed" in news)
    assert order == ["analysing", "stopped", "measuring", "measured", "analysing", "analysed"]
    assert news == [DELAY_MESSAGE, "analysed"]


def test_only_the_latest_of_the_waiting_analyses_runs(qtbot, jobs, bridge):
    ran = []
    jobs.start(PROBING, Replay(), ignore, ignore)
    for name, label in (("kept", "superseded"), ("kept", "latest"), ("dropped", "cancelled")):
        jobs.analyse(name, lambda _, label=label: ran.append(label), ignore, pytest.fail)
    jobs.cancel("dropped")
    qtbot.wait(50)
    assert ran == []
    jobs.stop(PROBING)
    qtbot.waitUntil(lambda: not bridge.pending())
    assert ran == ["latest"]


def test_a_server_delays_no_analysis(qtbot, jobs):
    news = []
    jobs.start(SERVING, Replay(), ignore, ignore)
    jobs.analyse("analysis", lambda _: "result", news.append, news.append, news.append)
    qtbot.waitUntil(lambda: news == ["result"])


def test_an_analysis_waits_for_another_instances_run(qtbot, jobs):
    news = []
    with FileLock(make_data_dir() / "tuning.lock"):
        jobs.analyse("analysis", lambda _: "result", news.append, news.append, news.append)
        qtbot.waitUntil(lambda: news == [DELAY_MESSAGE])
    qtbot.waitUntil(lambda: news == [DELAY_MESSAGE, "result"])


def test_closing_ends_an_activity_and_drops_what_waited(jobs):
    run = Replay()
    jobs.start(TUNING, run, ignore, pytest.fail)
    jobs.analyse("analysis", pytest.fail, pytest.fail, pytest.fail)
    assert jobs.value.closing_warning()
    jobs.close()
    assert run.control.stopped and not jobs.value.closing_warning()

"""Analysis and timed work never overlap."""

import threading

import pytest
from filelock import FileLock

from app.gui.workers import Bridge
from tuner.core.paths import make_data_dir


@pytest.fixture
def bridge(qapp):
    made = Bridge()
    yield made
    made.close()


def test_a_measurement_awaits_the_analysis_under_way_and_delays_the_next(qtbot, bridge):
    order, news, may_analyse, may_measure = [], [], threading.Event(), threading.Event()

    def analyse():
        order.append("analysing")
        may_analyse.wait(10)
        order.append("analysed")

    def measure():
        order.append("measuring")
        may_measure.wait(10)
        order.append("measured")
        yield

    bridge.analyse("first", analyse, news.append, news.append)
    qtbot.waitUntil(lambda: order == ["analysing"])
    bridge.measure("run", measure, news.append, news.append)
    bridge.analyse("second", lambda: order.append("second"), news.append, news.append, lambda: news.append("delayed"))
    qtbot.wait(50)
    may_analyse.set()
    qtbot.waitUntil(lambda: "delayed" in news)
    may_measure.set()
    qtbot.waitUntil(lambda: "second" in order)
    assert order == ["analysing", "analysed", "measuring", "measured", "second"]


def test_analysis_waits_for_another_instances_run(qtbot, bridge):
    news = []
    with FileLock(make_data_dir() / "tuning.lock"):
        bridge.analyse("job", lambda: "result", news.append, news.append, lambda: news.append("delayed"))
        qtbot.waitUntil(lambda: news == ["delayed"])
    qtbot.waitUntil(lambda: news == ["delayed", "result"])

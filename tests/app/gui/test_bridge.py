import functools
import threading
import weakref

import pytest

from tests.support import wait_for
from tests.support.windows import Replay
from tuner import InputError


def test_work_runs_in_a_worker_and_its_result_arrives_in_the_windows_thread(qtbot, bridge):
    threads = []

    def take(worker):
        threads.extend([worker, threading.current_thread()])

    bridge.call("job", lambda _: threading.current_thread(), take, pytest.fail)
    qtbot.waitUntil(lambda: not bridge.pending())
    assert [thread is threading.main_thread() for thread in threads] == [False, True]


def test_items_arrive_in_order_and_the_end_comes_last(qtbot, bridge):
    news = []
    bridge.stream("job", lambda _: (number for number in range(200)), news.append, news.append)
    qtbot.waitUntil(lambda: not bridge.pending())
    assert news == [*range(200), ""]


@pytest.mark.parametrize(
    ("error", "words", "is_logged"),
    [(InputError("Give a number."), "Give a number.", False), (KeyError("oops"), "KeyError: 'oops'", True)],
)
def test_an_error_ends_the_job_and_only_an_unexpected_one_is_logged(qtbot, bridge, caplog, error, words, is_logged):
    def work(_):
        yield "item"
        raise error

    news = []
    bridge.stream("job", work, news.append, news.append)
    qtbot.waitUntil(lambda: not bridge.pending())
    item, message = news
    assert item == "item" and words in message
    assert ("Traceback" in caplog.text) == is_logged


def test_a_superseded_job_is_stopped_and_nothing_more_of_it_arrives(qtbot, bridge):
    news, old = [], Replay(first=["queued"], last=["late"])
    control = bridge.stream("job", old, news.append, news.append)
    wait_for(lambda: old.control)  # The window's thread does not take the first item meanwhile.
    bridge.call("job", lambda _: "new", news.append, news.append)
    assert control.stopped
    qtbot.waitUntil(lambda: not bridge.pending() and threading.active_count() == 1)
    qtbot.wait(10)
    assert news == ["new"]


def test_a_job_that_is_only_stopped_still_reports(qtbot, bridge):
    news = []
    bridge.stream("job", Replay(last=["best so far"]), news.append, news.append).stop()
    qtbot.waitUntil(lambda: not bridge.pending())
    assert news == ["best so far", ""]


def test_jobs_of_other_names_are_left_alone(bridge):
    first, second = (bridge.stream(name, Replay(), pytest.fail, pytest.fail) for name in ("first", "second"))
    bridge.cancel("first")
    assert (first.stopped, second.stopped, bridge.pending()) == (True, False, {"second"})


def test_debouncing_stops_the_job_and_keeps_only_the_last_request(qtbot, bridge):
    calls = []
    control = bridge.stream("job", Replay(), calls.append, calls.append)
    for number in range(3):
        bridge.debounce("job", 20, functools.partial(calls.append, number))
    assert control.stopped and calls == []
    qtbot.waitUntil(lambda: not bridge.pending())
    qtbot.wait(40)
    assert calls == [2]


def test_a_cancelled_delay_lets_go_of_its_callback_at_once(bridge):
    """Were it dropped while Qt deletes the timer, a callback that alone keeps the bridge alive would crash Qt."""

    def callback():
        pass

    watched = weakref.ref(callback)
    bridge.debounce("job", 10_000, callback)
    del callback
    assert watched() is not None
    bridge.cancel("job")
    assert watched() is None


def test_closing_stops_and_awaits_every_job_and_starts_no_more(qtbot, bridge):
    news, ended = [], []

    def work(control):
        wait_for(lambda: control.stopped)
        ended.append(True)

    bridge.call("running", work, news.append, news.append)
    bridge.debounce("delayed", 0, lambda: news.append("delayed"))
    bridge.close()
    assert ended == [True]
    bridge.call("late", ended.append, news.append, news.append)
    bridge.debounce("late too", 0, lambda: news.append("late"))
    qtbot.wait(20)
    assert (news, ended, bridge.pending()) == ([], [True], set())

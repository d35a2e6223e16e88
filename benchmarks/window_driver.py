"""The child process of benchmarks.window: it starts the real app, works it, and prints what that cost.

It imports next to nothing of its own, which would count against the app.
"""

import itertools
import json
import os
import resource
import sys
import threading
import time
from collections.abc import Callable, Generator
from typing import Any

from PySide6.QtCore import Qt, QTimer
from PySide6.QtWidgets import QApplication, QMainWindow

from app.main import main

TICK_MS = 25
Steps = Generator[None, None, dict[str, float]]  # Each yield lets the app run for a tick.


def _until(condition: Callable[[], object]) -> Generator[None, None, None]:
    while not condition():
        yield


def _start(window: Any) -> Steps:
    yield from ()
    return {"seconds": time.time() - float(os.environ["SPAWNED_AT"]), "cpu_s": time.process_time()}


def _open(window: Any) -> Steps:
    yield from _until(lambda: threading.active_count() == 1 and not window.state.machine.value.is_surveying)
    began = time.monotonic()
    own = time.process_time()
    sessions = window.session_list.list
    sessions.setCurrentIndex(sessions.model().index(0, 0))
    yield from _until(lambda: window.state.navigation.value.page == "Tune")
    yield
    window.repaint()
    return {"seconds": round(time.monotonic() - began, 2), "cpu_s": round(time.process_time() - own, 2)}


def _tune(window: Any, pins: dict[str, int] | None = None, server: str | None = None, **numbers: int) -> Steps:
    page = window.pages.controllers["Set up"].page
    form = page.form
    state = window.state
    for name, value in numbers.items():
        getattr(form, name).setText(str(value))
    for knob, value in (pins or {}).items():
        form.knobs.ends[knob][0].setText(str(value))
    if server:
        state.setup.set_option("server", server)
        state.machine.survey()
    yield from _until(page.tune_button.isEnabled)
    pressed = time.monotonic()
    page.tune_button.click()
    press_ms = round(1000 * (time.monotonic() - pressed))
    yield from _until(lambda: state.sessions.value.is_live or page.error.text())
    if not state.sessions.value.is_live:
        sys.exit(page.error.text())
    own = time.process_time()
    ticks = [time.monotonic()]
    drawing = [time.thread_time()]
    while state.sessions.value.is_live:
        yield
        ticks.append(time.monotonic())
        drawing.append(time.thread_time())
    seconds = ticks[-1] - ticks[0]
    return {
        "seconds": round(seconds),
        "cpu_percent": round(100 * (time.process_time() - own) / seconds, 1),
        "of_it_ui_thread": round(100 * (drawing[-1] - drawing[0]) / seconds, 1),
        "peak_mb": round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6),
        "press_ms": press_ms,  # Pressing Tune makes the Tune page, before the run starts.
        "longest_stall_ms": _longest_ms(ticks) - TICK_MS,
        "longest_ui_work_ms": _longest_ms(drawing),  # This is CPU time, which a busy machine hardly stretches.
    }


def _longest_ms(moments: list[float]) -> int:
    return round(1000 * max(later - earlier for earlier, later in itertools.pairwise(moments)))


def _drive(application: QApplication, job: Callable[..., Steps], asked: dict[str, Any]) -> Steps:
    def exposed() -> list[QMainWindow]:
        windows = (each for each in application.topLevelWidgets() if isinstance(each, QMainWindow))
        return [each for each in windows if each.windowHandle() and each.windowHandle().isExposed()]

    yield from _until(exposed)
    return (yield from job(exposed()[0], **asked))


def run(job: str, asked: str, *model: str) -> int:
    application = QApplication(sys.argv[:1])
    steps = _drive(application, {"start": _start, "open": _open, "tune": _tune}[job], json.loads(asked))

    def step() -> None:
        try:
            next(steps)
        except StopIteration as done:
            print(json.dumps(done.value))
            timer.stop()
            QTimer.singleShot(TICK_MS, lambda: application.exit(0))

    timer = QTimer(timerType=Qt.TimerType.PreciseTimer)
    timer.timeout.connect(step)
    timer.start(TICK_MS)
    return main(model)


if __name__ == "__main__":
    sys.exit(run(*sys.argv[1:]))

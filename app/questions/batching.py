"""Works the Batching page: says what a probe would send, and runs it."""

from PySide6.QtCore import QObject
from PySide6.QtWidgets import QWidget

from app.questions.desk import Desk
from tuner.advice.probe.plan import make_plan
from tuner.advice.probe.sweep import Progress, run_plan
from tuner.control import Control
from tuner.errors import InputError
from widgets.questions.batching import INVITATION, BatchingPage

_TUNING = "Tuning is under way, and a probe would spoil its timings. Wait for it, or stop it."


def open_page(desk: Desk) -> QWidget:
    page = BatchingPage()
    _Probing(desk, page)
    return page


class _Probing(QObject):
    def __init__(self, desk: Desk, page: BatchingPage) -> None:
        super().__init__(page)
        self._desk, self._page, self._control = desk, page, Control()
        page.changed.connect(self._announce)
        page.probe_requested.connect(self._start)
        page.stop_requested.connect(self._stop)
        desk.closing.connect(self._stop)

    def _announce(self) -> None:
        self._page.error.say("")
        try:
            self._page.plan.say(make_plan(self._page.options()).describe())
        except InputError:  # half typed, perhaps; Probe says what is wrong
            self._page.plan.say(INVITATION)

    def _start(self) -> None:
        page = self._page
        try:
            plan = make_plan(page.options())
        except InputError as error:
            page.error.say(str(error))
            return
        page.error.say(_TUNING if self._desk.running.is_busy else "")
        if not self._desk.running.is_busy:
            control = self._control = Control()
            page.show_report(None)
            page.show_status("Starting…")
            self._desk.bridge.stream("probe", lambda: run_plan(plan, control), self._show, self._end)

    def _stop(self) -> None:
        self._control.stop()

    def _show(self, progress: Progress) -> None:
        report = progress.report
        self._page.show_report(report, is_final=not progress.doing)
        if progress.doing:
            self._page.show_status(f"{progress.doing}… {report.requests_sent} of at most {report.max_requests} sent.")

    def _end(self, problem: str) -> None:
        self._page.show_status("")
        self._page.error.say(problem)

"""Works the Batching page: says what a probe would send, and runs it."""

import functools

from PySide6.QtCore import QObject
from PySide6.QtWidgets import QWidget

from app.gui.controllers.measurement import Measurement, Work
from app.gui.pages import QuestionPages
from tuner.core.errors import InputError
from tuner.features.probe.plan import make_plan
from tuner.features.probe.sweep import Progress, run_plan
from widgets.pages.batching import INVITATION, BatchingPage


def open_page(desk: QuestionPages) -> QWidget:
    page = BatchingPage()
    _Probing(desk, page)
    return page


class _Probing(QObject):
    def __init__(self, desk: QuestionPages, page: BatchingPage) -> None:
        super().__init__(page)
        self._page, self._measurement = page, Measurement(desk, page.bar, "probe")
        page.changed.connect(self._announce)
        page.bar.start_requested.connect(self._start)

    def _announce(self) -> None:
        self._page.bar.error.set_message("")
        try:
            self._page.plan.set_message(make_plan(self._page.options()).describe())
        except InputError:  # half typed, perhaps; Probe says what is wrong
            self._page.plan.set_message(INVITATION)

    def _start(self) -> None:
        if self._measurement.start(self._plan, self._show):
            self._page.show_report(None)

    def _plan(self) -> Work[Progress]:
        return functools.partial(run_plan, make_plan(self._page.options()))

    def _show(self, progress: Progress) -> None:
        report, bar = progress.report, self._page.bar
        self._page.show_report(report, is_final=not progress.doing)
        if progress.doing:
            bar.show_status(f"{progress.doing}… {report.requests_sent} of at most {report.max_requests} sent.")

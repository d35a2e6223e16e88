"""The controller of the Batching page, which says what a probe would send and then runs it."""

import functools

from app.gui.context import Context, PageController
from app.gui.starting import Measurement, MeasuringWork
from app.gui.state.jobs import PROBING
from tuner.core.errors import InputError
from tuner.features.probe.figures import Progress
from tuner.features.probe.plan import make_plan
from tuner.features.probe.sweep import run_plan
from widgets.pages.batching import INVITATION, BatchingPage


class BatchingController(PageController):
    def __init__(self, context: Context) -> None:
        self.page = BatchingPage()
        super().__init__(context, self.page)
        self._measurement = Measurement(self._state.jobs, PROBING, self.page.bar)
        self.page.edited.connect(self._describe_probe)
        self.page.bar.start_requested.connect(self._start)

    def refresh(self) -> None:
        self._measurement.refresh()

    def _describe_probe(self) -> None:
        self.page.bar.error.set_message("")
        try:
            description = make_plan(self.page.options()).describe()
        except InputError:  # It may be half typed. Pressing Probe says what is wrong.
            description = INVITATION
        self.page.plan.set_message(description)

    def _start(self) -> None:
        if self._measurement.start(self._prepare, self._show_progress):
            self.page.show_report(None)

    def _prepare(self) -> MeasuringWork[Progress]:
        return functools.partial(run_plan, make_plan(self.page.options()))

    def _show_progress(self, progress: Progress) -> None:
        report = progress.report
        self.page.show_report(report, is_final=not progress.doing)
        if progress.doing:
            sent = f"{report.requests_sent} of at most {report.max_requests} sent"
            self.page.bar.show_status(f"{progress.doing}… {sent}.")

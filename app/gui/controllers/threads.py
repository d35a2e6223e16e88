"""Works the CPU threads page, for the model and the engine of the Set up page."""

from collections.abc import Generator

from PySide6.QtCore import QObject
from PySide6.QtWidgets import QWidget

from app.gui.controllers.measurement import Measurement, Work
from app.gui.pages import QuestionPages
from tuner.core.control import Control
from tuner.core.options import Options
from tuner.events import Notice
from tuner.features.threads.records import ThreadScaling
from widgets.pages.threads import ThreadsPage


def open_page(desk: QuestionPages) -> QWidget:
    page = ThreadsPage()
    _Threads(desk, page)
    return page


class _Threads(QObject):
    def __init__(self, desk: QuestionPages, page: ThreadsPage) -> None:
        super().__init__(page)
        self._desk, self._page = desk, page
        self._measurement = Measurement(desk, page.bar, "threads")
        desk.setting_up.changed.connect(self._show_subject)
        page.open_requested.connect(lambda: desk.setting_up.browse_model_in_place(page.error.set_message))
        page.bar.start_requested.connect(self._start)
        self._show_subject()

    def _show_subject(self) -> None:
        model, found = self._desk.setting_up.model, self._desk.setting_up.found
        self._page.show_subject(model.name if model else None, found.machine.cpu if found else None)

    def _start(self) -> None:
        if self._measurement.start(self._plan, self._page.show_findings):
            self._page.show_findings(None)

    def _plan(self) -> Work[ThreadScaling]:
        page, model = self._page, self._desk.setting_up.model
        assert model  # the button is hidden without one
        engine, server = self._desk.workspace.setup_page.form.engine_choice()
        options = Options(
            model=model.path,
            prompt_tokens=page.prompt_tokens.number(),
            gen_tokens=page.gen_tokens.number(),
            budget=page.budget.decimal(),
            engine=engine,
            server=server,
        )
        target = page.target.decimal()
        return lambda control: _measure(options, target, control)


def _measure(options: Options, target: float | None, control: Control) -> Generator[Notice | ThreadScaling, None, None]:
    from tuner.features.threads.measuring import measure_threads  # in the worker, because it brings scipy

    return measure_threads(options, target, control=control)

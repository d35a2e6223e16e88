"""Behind the pages that show a plan: it is worked out anew when the form, the model or the sessions change."""

from collections.abc import Generator
from dataclasses import replace

from PySide6.QtCore import QObject, QTimer

from app.gui.pages import QuestionPages
from tuner.core.control import Control
from tuner.core.errors import InputError
from tuner.core.options import Options
from tuner.features.plan.records import Plan
from tuner.features.plan.what_if import WhatIf
from tuner.llamacpp.flags import last_values, parse
from tuner.models.model import Model
from tuner.records.setup import Survey
from widgets.pages.plan import PlanPage

_TYPING_MS = 250


class Planner(QObject):
    def __init__(self, desk: QuestionPages, page: PlanPage) -> None:
        super().__init__(page)
        self._desk, self._page, self._job, self._control = desk, page, type(page).__name__, Control()
        self._is_stale = True
        self._pause = QTimer(self, singleShot=True, interval=_TYPING_MS)
        self._pause.timeout.connect(self._refresh)
        for signal in (page.changed, desk.setting_up.changed, desk.running.changed, desk.workspace.session_shown):
            signal.connect(self._outdate)
        page.shown.connect(self._refresh)
        page.model_browse_requested.connect(lambda: desk.setting_up.browse_model_in_place(page.show_problem))
        desk.closing.connect(self._give_up)

    def _outdate(self) -> None:
        self._is_stale = True
        self._give_up()
        self._pause.start()

    def _give_up(self) -> None:
        self._pause.stop()
        self._control.stop()
        self._desk.bridge.forget(self._job)

    def _refresh(self) -> None:
        desk, page = self._desk, self._page
        if not (self._is_stale and page.isVisible()):
            return
        self._is_stale, session = False, desk.workspace.session
        model = desk.setting_up.model or (session.setup.model if session and not session.imported else None)
        if not model:
            page.show_absence("Open a model. Only its header is read, so it need not fit this machine.")
            return
        page.show_model(model.name)
        try:
            options, what_if = page.question(model.path)
        except InputError as error:
            page.show_problem(str(error))
            return
        if not page.plan:
            page.show_absence("Calculating…")
        engine, server = desk.workspace.setup_page.form.engine_choice()
        options, found = replace(options, engine=engine, server=server), desk.setting_up.found
        control = self._control = Control()
        dry_runs = None if desk.running.is_busy else control
        desk.bridge.stream(
            self._job, lambda: _plans(options, model, found, what_if, dry_runs), page.show_plan, self._end
        )

    def _end(self, problem: str) -> None:
        if problem:
            self._page.show_problem(problem)


def _plans(
    options: Options, model: Model, found: Survey | None, what_if: WhatIf, dry_runs: Control | None
) -> Generator[Plan, None, None]:
    """The formula's at once, and then the one that the engine has checked."""
    from tuner.features.plan.planning import plan_for, survey_for_plan  # brings scipy

    if "--rpc" in last_values(parse(options.fixed_flags)):  # a half-typed address must not be called
        raise InputError("This page plans for one machine. For RPC servers, use gguf-tuner plan --rpc.")
    found = found or survey_for_plan(options)
    yield plan_for(options, model, found, what_if, None)
    if dry_runs and not dry_runs.stopped:
        yield plan_for(options, model, found, what_if, dry_runs)

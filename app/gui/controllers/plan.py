"""The controllers of the two Plan pages. A plan is worked out again when the form, model or sessions change."""

import functools
from collections.abc import Generator
from dataclasses import replace

from app.gui.context import Context, PageController
from app.gui.state.jobs import SERVING
from app.gui.workers import errors_only
from tuner.core.control import Control
from tuner.core.errors import InputError
from tuner.core.options import Options
from tuner.engines.remote import addresses_for
from tuner.features.plan.records import Plan
from tuner.features.plan.what_if import WhatIf
from tuner.models.model import Model
from tuner.records.setup import Survey
from widgets.common import dialogs
from widgets.pages.plan import PlanPage
from widgets.pages.plan_memory import MemoryPage
from widgets.pages.plan_prompt_length import PromptLengthPage

_TYPING_MS = 250


class _PlanController(PageController):
    def __init__(self, context: Context, page: PlanPage) -> None:
        super().__init__(context, page)
        self.page = page
        self._job = f"plan for {type(page).__name__}"
        self._planned: tuple[object, ...] | None = None  # The plan is worked out again only when this changes.
        page.edited.connect(self._wait_for_a_pause)
        page.remote_button.clicked.connect(self._look_at_remote_devices)
        page.open_button.clicked.connect(lambda: dialogs.choose_model(page, self._state.model.open))
        self._state.model.opened.connect(lambda: page.model_error.set_message(""))
        self._state.model.open_failed.connect(self._show_model_error)

    def refresh(self) -> None:
        model = self._model()
        self.page.remote_button.setVisible(model is not None and self._names_remote_devices())
        if model is None:
            self._cancel_plan()
            self.page.show_placeholder("Open a model. Only its header is read, so it need not fit this machine.")
            return
        self.page.show_model(model.name)
        machine = self._state.machine.value
        try:
            options, what_if = self.page.question(model.path)
            survey = machine.survey_for(options)
        except InputError as error:
            self._cancel_plan()
            self.page.show_error(str(error))
            return
        if not survey and addresses_for(options):
            self._cancel_plan()
            self.page.show_placeholder(machine.error or machine.remote_status(options))
            return
        chosen = self._state.setup.value.options
        self._plan(replace(options, engine=chosen.engine, server=chosen.server), model, survey, what_if)

    def _names_remote_devices(self) -> bool:
        try:
            options, _ = self.page.question("")
            return bool(addresses_for(options))
        except InputError:
            return False

    def _look_at_remote_devices(self) -> None:
        if self._names_remote_devices():  # The button follows the form only once the typing pauses.
            options, _ = self.page.question("")
            self._state.machine.look_at_remote_devices(options)

    def _model(self) -> Model | None:
        """Return the open model, or else that of the shown session. An imported session's file is not trusted."""
        if self._state.model.value.model:
            return self._state.model.value.model
        session = self._state.sessions.value.shown
        return session.setup.model if session and not session.imported else None

    def _plan(self, options: Options, model: Model, survey: Survey | None, what_if: WhatIf) -> None:
        # Saved sessions sharpen the predicted speeds, and no dry run is made while a server holds the VRAM.
        is_serving = SERVING in self._state.jobs.value.activities
        question = (options, model, what_if, survey, self._state.sessions.value.entries, is_serving)
        if question == self._planned:
            return
        self._planned = question
        if not self.page.plan:
            self.page.show_placeholder("Calculating…")
        self._state.jobs.analyse_in_steps(
            self._job,
            functools.partial(_plans, options, model, survey, what_if),
            self.page.show_plan,
            errors_only(self.page.show_error),
            self.page.show_placeholder,
        )

    def _cancel_plan(self) -> None:
        self._planned = None
        self._state.jobs.cancel(self._job)

    def _wait_for_a_pause(self) -> None:
        self._planned = None
        self._state.jobs.debounce(self._job, _TYPING_MS, self.refresh)

    def _show_model_error(self, message: str) -> None:
        if self.page.isVisible():
            self.page.model_error.set_message(message)


class MemoryController(_PlanController):
    def __init__(self, context: Context) -> None:
        super().__init__(context, MemoryPage())


class PromptLengthController(_PlanController):
    def __init__(self, context: Context) -> None:
        super().__init__(context, PromptLengthPage())


def _plans(
    options: Options, model: Model, survey: Survey | None, what_if: WhatIf, control: Control
) -> Generator[Plan, None, None]:
    """Yield the plan that the formula gives at once, and then the one that the engine's dry runs have checked."""
    from tuner.features.plan.planning import plan_for, survey_for_plan  # It brings scipy, so the worker imports it.

    survey = survey or survey_for_plan(options)
    yield plan_for(options, model, survey, what_if, None)
    if not control.stopped:
        yield plan_for(options, model, survey, what_if, control)

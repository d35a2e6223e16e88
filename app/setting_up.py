"""Behind the Set up page: reading the model, surveying the machine and calculating what fits."""

from collections.abc import Callable

from PySide6.QtCore import QObject, Signal

import tuner
from app import dialogs
from app.bridge import Bridge
from app.preferences import Preferences
from tuner.advice.preview import Preview, preview
from tuner.errors import InputError
from tuner.models.discovery import find_models
from tuner.models.model import Model
from tuner.options import Options
from tuner.setup import Survey
from widgets.setup_page import SetupPage


class SettingUp(QObject):
    opening = Signal()
    surveyed = Signal(Survey)
    changed = Signal()  # the model, what was found, or the form

    def __init__(self, page: SetupPage, bridge: Bridge, preferences: Preferences) -> None:
        super().__init__(page)
        self._page, self._bridge, self._preferences = page, bridge, preferences
        self.model: Model | None = None
        self.found: Survey | None = None
        page.form.server.setText(preferences.server())
        page.model_browse_requested.connect(self.browse_model)
        page.model_chosen.connect(self.open_model)
        page.sample_requested.connect(self.open_sample)
        page.server_browse_requested.connect(self._browse_server)
        page.form.engine_changed.connect(self.survey)
        page.form.changed.connect(self._calculate)
        self._calculate()

    def open_model(self, path: str) -> None:
        self._open(lambda: tuner.open_model(path), is_sample=False)

    def open_sample(self) -> None:
        self._open(lambda: tuner.open_model(tuner.sample_model()), is_sample=True)

    def browse_model(self) -> None:
        dialogs.choose_existing(self._page, "Open a model", "GGUF models (*.gguf);;All files (*)", self.open_model)

    def find_models(self) -> None:
        recent = self._preferences.recent_models()
        self._bridge.call("found", lambda: find_models(recent), self._page.show_found, self._page.error.say)

    def survey(self) -> None:
        choice, self.found = self._page.form.engine_choice(), None
        self._page.show_surveying()
        self._bridge.call("survey", lambda: tuner.survey(*choice), self._take_survey, self._take_survey_error)

    def _open(self, read: Callable[[], Model], is_sample: bool) -> None:
        self.opening.emit()
        self._bridge.call("model", read, lambda model: self._take_model(model, is_sample), self._page.error.say)

    def _browse_server(self) -> None:
        dialogs.choose_existing(self._page, "Choose llama-server", "All files (*)", self._page.form.show_server)

    def _take_model(self, model: Model, is_sample: bool) -> None:
        self.model = model
        self._page.show_model(model, is_sample)
        self._calculate()
        if not is_sample:
            self._preferences.remember_model(model.path)
            self.find_models()

    def _take_survey(self, survey: Survey) -> None:
        self.found = survey
        self._preferences.remember_server(self._page.form.engine_choice()[1] or "")
        self._page.show_survey(survey)
        self._calculate()
        self.surveyed.emit(survey)

    def _take_survey_error(self, message: str) -> None:
        self._page.show_survey_error(message)
        self._calculate()

    def _calculate(self) -> None:
        model, survey, card = self.model, self.found, self._page.memory
        self._bridge.forget("preview")
        self.changed.emit()
        if not model or not survey:
            card.show_absence("That depends on the engine." if model else "Open a model to see where it would go.")
            return
        try:
            options = self._page.form.options(model.path)
        except InputError as error:
            card.show_refusal(str(error))
        else:
            self._bridge.call("preview", lambda: _preview(options, model, survey), card.show_preview, card.show_refusal)


def _preview(options: Options, model: Model, survey: Survey) -> Preview:
    from tuner.preparation import assemble  # loaded by now, with the survey; at the top it would delay the window

    return preview(assemble(options, model, survey))

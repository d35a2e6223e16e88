"""Behind the Set up page: reading the model, surveying the machine, fetching llama-server, calculating what fits."""

from collections.abc import Callable, Generator

from PySide6.QtCore import QObject, QTimer, Signal

import tuner
from app.gui.controllers.found_models import FindingModels
from app.gui.settings import Preferences
from app.gui.workers import Bridge, OnError
from tuner.core.control import Control
from tuner.core.errors import InputError
from tuner.core.options import Options, OwnCommand
from tuner.engines.first_launch import SLOW_SECONDS
from tuner.features.fetch.progress import Fetched, Fetching
from tuner.llamacpp.context_size import is_left_to_the_server
from tuner.llamacpp.file_paths import locate_model
from tuner.llamacpp.flags import last_values
from tuner.llamacpp.running_servers import RunningServer, running_server, running_servers, wait_until_stopped
from tuner.llamacpp.variables import selects_devices
from tuner.models.model import Model
from tuner.records.setup import Survey
from tuner.tuning.preview import Preview, preview
from widgets.common import dialogs
from widgets.pages.setup import SetupPage


class SetupController(QObject):
    opening = Signal()
    surveyed = Signal(Survey)
    changed = Signal()  # the model, what was found, or the form

    def __init__(self, page: SetupPage, bridge: Bridge, preferences: Preferences) -> None:
        super().__init__(page)
        self._page, self._bridge, self._preferences = page, bridge, preferences
        self.model: Model | None = None
        self.found: Survey | None = None
        self._models = FindingModels(page.found_models, bridge, preferences, page.error.set_message)
        self._surveying, self._fetching, self._waiting = Control(), Control(), Control()
        self._slow = QTimer(self, singleShot=True, interval=SLOW_SECONDS * 1000)
        self._slow.timeout.connect(page.explain_the_wait)
        page.form.server.setText(preferences.server())
        page.model_browse_requested.connect(self.browse_model)
        page.model_chosen.connect(self.open_model)
        page.sample_requested.connect(self.open_sample)
        page.server_browse_requested.connect(self._browse_server)
        page.offer.fetch_button.clicked.connect(self._fetch)
        page.offer.stop_button.clicked.connect(lambda: self._fetching.stop())
        page.tune_requested.connect(self._models.stop)  # it would disturb the first trial
        page.wait_requested.connect(self._tune_once_stopped)
        page.stop_waiting_button.clicked.connect(lambda: self._waiting.stop())
        page.form.command.running_requested.connect(self._find_running)
        page.form.engine_changed.connect(self.survey)
        page.form.model_named.connect(self._open_named_model)
        page.form.changed.connect(self._calculate)
        self._calculate()

    def open_model(self, path: str) -> None:
        self._open(lambda: tuner.open_model(path), is_sample=False)

    def open_sample(self) -> None:
        self._open(lambda: tuner.open_model(tuner.sample_model()), is_sample=True)

    def browse_model(self) -> None:
        self._ask_for_model(self.open_model)

    def browse_model_in_place(self, on_error: OnError) -> None:
        """For another page, which stays in sight."""

        def read(path: str) -> None:
            self._bridge.call("model", lambda: tuner.open_model(path), self._take_model, on_error)

        self._ask_for_model(read)

    def find_models(self) -> None:
        self._models.find()

    def survey(self) -> None:
        choice, self.found = self._page.form.engine_choice(), None
        self._page.show_surveying()
        self._surveying.stop()
        control = self._surveying = Control()
        self._slow.start()
        self._bridge.call("survey", lambda: tuner.survey(*choice, control), self._take_survey, self._take_survey_error)

    def abandon(self) -> None:
        self._surveying.stop()
        self._fetching.stop()
        self._waiting.stop()
        self._models.stop()

    def _find_running(self) -> None:
        box = self._page.form.command
        # Where there is none, running_server() raises with the reason.
        self._bridge.call(
            "running", lambda: running_servers() or [running_server()], box.offer_running, box.show_none_running
        )

    def _tune_once_stopped(self, server: RunningServer, options: Options) -> None:
        page = self._page
        control = self._waiting = Control()

        def end(problem: str) -> None:
            page.wait_for("")
            page.show_awaited(None)
            if control.stopped:
                return
            if problem:
                page.error.set_message(problem)
            else:
                page.tune_requested.emit(options)

        page.wait_for("Waiting…")
        self._bridge.stream("waiting", lambda: _wait(server, options, control), page.show_awaited, end)

    def _fetch(self) -> None:
        control = self._fetching = Control()
        self._page.show_fetching(Fetching("Starting…"))
        self._bridge.stream("fetch", lambda: _fetch(control), self._take_fetching, self._end_fetching)

    def _take_fetching(self, news: Fetching | Fetched) -> None:
        self._page.show_fetching(news)
        if isinstance(news, Fetched):  # it is the first to be found, here as on the command line
            form = self._page.form
            form.server.clear()
            form.engine.setCurrentIndex(form.engine.findData("auto"))
            self.survey()

    def _end_fetching(self, problem: str) -> None:
        if problem:
            self._page.show_fetch_failure(problem, self._fetching.stopped)

    def _open_named_model(self, command: OwnCommand) -> None:
        self._open(lambda: tuner.open_model(locate_model(command)), is_sample=False)

    def _open(self, read: Callable[[], Model], is_sample: bool) -> None:
        self.opening.emit()
        self._bridge.call("model", read, lambda model: self._take_model(model, is_sample), self._page.error.set_message)

    def _ask_for_model(self, then: Callable[[str], None]) -> None:
        dialogs.choose_existing(self._page.window(), "Open a model", "GGUF models (*.gguf);;All files (*)", then)

    def _browse_server(self) -> None:
        dialogs.choose_existing(self._page, "Choose llama-server", "All files (*)", self._page.form.show_server)

    def _take_model(self, model: Model, is_sample: bool = False) -> None:
        self.model = model
        self._page.show_model(model, is_sample)
        self._calculate()
        if not is_sample:
            self._preferences.remember_model(model.path)
            self.find_models()

    def _take_survey(self, survey: Survey) -> None:
        from tuner.engines.surveying import needs_fetching  # loaded by now; at the top it would delay the window

        self.found = survey
        self._preferences.remember_server(self._page.form.engine_choice()[1] or "")
        self._page.show_survey(survey, needs_fetching(survey))
        self._calculate()
        self.surveyed.emit(survey)

    def _take_survey_error(self, message: str) -> None:
        self._page.show_survey_error(message)
        self._calculate()

    def _calculate(self) -> None:
        model, survey, card = self.model, self.found, self._page.memory
        self._bridge.forget("preview")
        self.changed.emit()
        try:
            self._models.judge_by((survey, self._page.form.options("")) if survey else None)
        except InputError:
            self._models.judge_by(None)
        if not model or not survey:
            card.show_absence("That depends on the engine." if model else "Open a model to see where it would go.")
            return
        try:
            options = self._page.form.options(model.path)
        except InputError as error:
            card.show_refusal(str(error))
            return
        if (own := options.command) and (selects_devices(own.environment) or "--rpc" in last_values(own.flags)):
            card.show_absence("Your command hides GPUs or adds remote ones, so that is known once tuning starts.")
        elif self._page.form.command.running:
            card.show_absence("Your server holds its memory, so that is known once you have stopped it.")
        elif is_left_to_the_server(options, model):
            card.show_absence("llama-server chooses your command's context, so that is known once tuning starts.")
        else:
            self._bridge.call("preview", lambda: _preview(options, model, survey), card.show_preview, card.show_refusal)


def _fetch(control: Control) -> Generator[Fetching | Fetched, None, None]:
    from tuner.features.fetch.fetching import fetch  # slow to import

    return fetch(control=control)


def _wait(server: RunningServer, options: Options, control: Control) -> Generator[RunningServer, None, None]:
    """Yields the server once nothing else stands in the way, so that nobody stops it for nothing."""
    from tuner.search.preparation import checked  # at the top it would delay the window

    checked(options, control)
    yield server
    wait_until_stopped(server, control)


def _preview(options: Options, model: Model, survey: Survey) -> Preview:
    from tuner.search.preparation import assemble  # at the top it would delay the window

    return preview(assemble(options, model, survey))

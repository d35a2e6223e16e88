"""The first step: the model, the machine, the workload and the Tune button."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QWidget

from tuner.core.errors import InputError
from tuner.core.options import Options
from tuner.core.units import size_text
from tuner.engines.first_launch import FIRST_LAUNCH
from tuner.features.fetch.progress import Fetched, Fetching
from tuner.llamacpp.gpu_matching import match_gpus
from tuner.llamacpp.running_servers import RunningServer
from tuner.models.model import Model
from tuner.records.setup import Survey
from widgets.common.layout import STRETCH, Card, Facts, Label, Line, Messages, Paragraph, button, column, row, scrolling
from widgets.common.memory_card import MemoryCard
from widgets.pages.found_models import FoundModels
from widgets.pages.setup_fetch import ServerOffer
from widgets.pages.setup_form import OptionsForm

_SAMPLE_NOTE = "The sample has random weights: llama.cpp really runs it, but what it writes means nothing."


class SetupPage(QWidget):
    model_browse_requested = Signal()
    model_chosen = Signal(str)
    sample_requested = Signal()
    server_browse_requested = Signal()
    tune_requested = Signal(Options)
    wait_requested = Signal(RunningServer, Options)  # tuning follows once the user has stopped that server

    def __init__(self) -> None:
        super().__init__()
        self._model: Model | None = None
        self._surveying = True
        self._waiting_for = ""
        self._is_sample = self._has_unseen_card = self._ticked_for_the_sample = False
        self._awaited = Paragraph(role="info")
        self.stop_waiting_button = button("Stop waiting")
        self.stop_waiting_button.hide()
        self.form, self.memory = OptionsForm(), MemoryCard()
        self.error = Paragraph(role="error")
        self._hint, self.rival = Label(role="muted"), Paragraph(role="warning")
        self.tune_button = button("Tune", "primary")
        self.tune_button.setMinimumSize(150, 38)
        # The bars stay in sight while the form beside them scrolls.
        left = scrolling(column(self._model_card(), self.memory, STRETCH, gap=8))
        right = scrolling(column(self._machine_card(), self.form, STRETCH, gap=8))
        cards = row(left, right, gap=10, stretches=(1, 1))
        buttons = row(STRETCH, self._hint, self.stop_waiting_button, self.tune_button)
        self.setLayout(column(cards, self.rival, self._awaited, self.error, buttons))

        self.form.server_browse_requested.connect(self.server_browse_requested)
        self.tune_button.clicked.connect(self._request_tuning)
        self.show_surveying()

    def _model_card(self) -> Card:
        self._name, self._path = Line("No model yet", "title"), Line("Open a GGUF file, or drop one here.", "muted")
        self._model_facts, self._sample_note = Facts(), Paragraph(role="info")
        self.open_button, self.sample_button = button("Open a model…"), button("Use the sample (random weights)")
        self.open_button.clicked.connect(self.model_browse_requested)
        self.sample_button.clicked.connect(self.sample_requested)
        self.found_models = FoundModels()
        self.found_models.chosen.connect(self.model_chosen)
        buttons = row(self.open_button, self.sample_button, STRETCH, gap=8)
        heading = column(self._name, self._path, gap=0)
        return Card("Model", heading, self._model_facts, self._sample_note, self.found_models, buttons)

    def _machine_card(self) -> Card:
        self._machine_facts, self._warnings = Facts(), Messages()
        self.offer = ServerOffer()
        self.offer.choose_button.clicked.connect(self.server_browse_requested)
        self.form.cpu_only.hide()
        return Card("This machine", self._machine_facts, self._warnings, self.offer, self.form.cpu_only)

    def show_model(self, model: Model, is_sample: bool) -> None:
        self._model = model
        self._name.set_message(model.name)
        self._path.set_message(model.path)
        self._model_facts.show_facts(model.facts())
        self._sample_note.set_message(_SAMPLE_NOTE if is_sample else "")
        self.form.show_model(model)
        self._is_sample = is_sample
        self._let_the_sample_run()
        self.error.set_message("")
        self._update_button()

    def show_surveying(self) -> None:
        self._show_machine({"Engine": "Looking…"}, [], surveying=True)

    def explain_the_wait(self) -> None:
        if self._surveying:
            self._warnings.show_messages([(f"Still waiting for the engine. {FIRST_LAUNCH}", "info")])

    def show_survey(self, survey: Survey, offer_fetch: bool = False) -> None:
        warnings = [(warning, "warning") for warning in survey.warnings]
        self._show_machine(_machine_facts(survey), warnings, offer_fetch=offer_fetch)
        self.form.cpu_only.setVisible(bool(survey.machine.gpus or survey.engine.devices))
        self._has_unseen_card = survey.unseen_card is not None
        self._let_the_sample_run()

    def _let_the_sample_run(self) -> None:
        """Nobody serves the sample, so it needs no consent to the CPU. That must not pass on to a real model."""
        box = self.form.cpu_only
        if self._is_sample and self._has_unseen_card:
            self._ticked_for_the_sample |= not box.isChecked()
            box.setChecked(True)
        elif self._ticked_for_the_sample:
            self._ticked_for_the_sample = False
            box.setChecked(False)

    def show_awaited(self, server: RunningServer | None) -> None:
        """The server that the user must stop before tuning starts."""
        waiting = f"Waiting for you to stop llama-server {server.describe()}. Tuning starts then." if server else ""
        self._awaited.set_message(waiting)
        self.stop_waiting_button.setVisible(bool(server))
        self._update_button()

    def show_survey_error(self, message: str) -> None:
        self._show_machine({"Engine": "None that works"}, [(message, "error")], offer_fetch=True)

    def show_fetching(self, news: Fetching | Fetched) -> None:
        if isinstance(news, Fetched):
            self.offer.show_fetched(news)
        else:
            self.offer.show_progress(news)
        self._update_button()

    def show_fetch_failure(self, message: str, was_stopped: bool) -> None:
        self.offer.show_failure(message, was_stopped)
        self._update_button()

    def wait_for(self, reason: str) -> None:
        """Holds the Tune button back for a reason; an empty one lets it go."""
        self._waiting_for = reason
        self._update_button()

    def _show_machine(
        self, facts: dict[str, str], messages: list[tuple[str, str]], surveying: bool = False, offer_fetch: bool = False
    ) -> None:
        self._surveying = surveying
        self._machine_facts.show_facts(facts)
        self._warnings.show_messages(messages)
        self.offer.offer(fetching=offer_fetch, choosing=bool(messages))
        self._update_button()

    def _update_button(self) -> None:
        # The survey comes first so that its warnings are seen before tuning.
        obstacle = "Open a model first." if not self._model else "Checking the engine…" if self._surveying else ""
        self._hint.setText(self._waiting_for or ("Fetching llama-server…" if self.offer.is_fetching else obstacle))
        self.offer.fetch_button.setEnabled(not self._waiting_for)  # it would disturb a run
        self.tune_button.setEnabled(not (self._hint.text() or self._awaited.text()))

    def _request_tuning(self) -> None:
        if self._model is None:
            return
        try:
            options = self.form.options(self._model.path)
        except InputError as error:
            self.error.set_message(str(error))
            return
        self.error.set_message("")
        if server := self.form.command.running:
            self.wait_requested.emit(server, options)
        else:
            self.tune_requested.emit(options)


def _machine_facts(survey: Survey) -> dict[str, str]:
    machine, devices = survey.machine, survey.engine.devices
    used = match_gpus(devices, machine.gpus).values()
    gpus = [f"{gpu.description}: {size_text(gpu.free_mib)} free of {size_text(gpu.total_mib)}" for gpu in devices]
    gpus += [f"{gpu.name}: not used by this engine" for gpu in machine.gpus if gpu not in used]
    return {
        "GPU": "\n".join(gpus) or "None found",
        "CPU": machine.cpu.describe(),
        "RAM": f"{size_text(machine.ram_available_mib)} free of {size_text(machine.ram_mib)}",
        "Engine": survey.engine.describe(),
    }

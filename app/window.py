"""The main window: it joins the views to the tuner and the store."""

import re
from collections.abc import Callable, Generator
from pathlib import Path

from PySide6.QtCore import QSize
from PySide6.QtGui import QCloseEvent, QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QMainWindow, QStackedWidget

import tuner
from app import dialogs
from app.bridge import Bridge
from tuner.commands.export import SUFFIXES, Format, export_file
from tuner.control import Control
from tuner.errors import TunerError
from tuner.events import BestSoFar, Event, Started
from tuner.models.model import Model
from tuner.options import Options
from tuner.sessions.session import Session
from tuner.sessions.store import Store
from widgets.command_card import FORMAT_TITLES
from widgets.parts import Line, Paragraph, column, holding, row, tab_bar
from widgets.result_page import ResultPage
from widgets.session_list import SessionList
from widgets.setup_page import SetupPage
from widgets.tune_page import TunePage

_SET_UP, _TUNE, _RESULT = range(3)


class Window(QMainWindow):
    def __init__(self) -> None:
        super().__init__()
        self._store, self._bridge = Store(), Bridge(self)
        self._control: Control | None = None  # while a run is under way
        self._live: Session | None = None  # that run's session, once it has started
        self._shown: Session | None = None  # on the Tune and Result pages
        self._selected = ""  # its id, or that of a session too damaged to show

        self.sessions = SessionList()
        self.setup_page, self.tune_page, self.result_page = SetupPage(), TunePage(), ResultPage()
        pages = {"Set up": self.setup_page, "Tune": self.tune_page, "Result": self.result_page}
        self.steps, self._pages = tab_bar(pages), QStackedWidget()
        for page in pages.values():
            self._pages.addWidget(page)
        self._title, self.error = Line(role="title"), Paragraph(role="error")
        main = column(row(self._title, self.steps, stretches=(1,)), self.error, self._pages, gap=8, stretches=(0, 0, 1))
        main.setContentsMargins(16, 10, 16, 12)
        self.setCentralWidget(holding(row(self.sessions, main, gap=0)))
        self.setWindowTitle("GGUF Tuner")
        self.setAcceptDrops(True)
        self.resize(self.screen().availableSize().boundedTo(QSize(1280, 800)))

        self._connect()
        self._show(None, _SET_UP)
        self._survey()

    def _connect(self) -> None:
        self.steps.currentChanged.connect(self._turn_page)
        self.sessions.new_requested.connect(lambda: self._show(None, _SET_UP))
        self.sessions.open_requested.connect(self._open_session)
        self.sessions.resume_requested.connect(self._resume)
        self.sessions.delete_requested.connect(self._ask_to_delete)
        self.setup_page.model_browse_requested.connect(self._browse_model)
        self.setup_page.sample_requested.connect(self.open_sample)
        self.setup_page.server_browse_requested.connect(self._browse_server)
        self.setup_page.form.engine_changed.connect(self._survey)
        self.setup_page.tune_requested.connect(self._tune)
        self.tune_page.stop_requested.connect(self._stop)
        self.result_page.command.export_requested.connect(self._ask_where_to_export)

    # Setting up

    def open_model(self, path: str) -> None:
        self._open(lambda: tuner.open_model(path), is_sample=False)

    def open_sample(self) -> None:
        self._open(lambda: tuner.open_model(tuner.sample_model()), is_sample=True)

    def _open(self, read: Callable[[], Model], is_sample: bool) -> None:
        page = self.setup_page
        self.steps.setCurrentIndex(_SET_UP)
        self._bridge.call("model", read, lambda model: page.show_model(model, is_sample), page.error.say)

    def _browse_model(self) -> None:
        dialogs.choose_existing(self, "Open a model", "GGUF models (*.gguf);;All files (*)", self.open_model)

    def _browse_server(self) -> None:
        dialogs.choose_existing(self, "Choose llama-server", "All files (*)", self.setup_page.form.show_server)

    def _survey(self) -> None:
        page, choice = self.setup_page, self.setup_page.form.engine_choice()
        page.show_surveying()
        self._bridge.call("survey", lambda: tuner.survey(*choice), page.show_survey, page.show_survey_error)

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if _dropped_file(event):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        if path := _dropped_file(event):
            self.open_model(path)

    # Tuning

    def _tune(self, options: Options) -> None:
        self._run(lambda control: tuner.tune(options, control), None, self.setup_page.error)

    def _resume(self, session_id: str) -> None:
        try:
            session = self._store.load(session_id)  # afresh, because another instance may have added to it
        except TunerError as error:
            self.error.say(str(error))
        else:
            self._run(lambda control: tuner.resume(session_id, control), session, self.error)

    def _run(
        self, start: Callable[[Control], Generator[Event, None, None]], past: Session | None, refusal: Paragraph
    ) -> None:
        control = self._control = Control()
        self.error.say("")
        self.setup_page.wait_for("Starting…")
        self._list_sessions()
        self._bridge.stream(
            "tuning",
            lambda: start(control),
            lambda event: self._take(event, past),
            lambda problem: self._end_run(problem, refusal),
        )

    def _take(self, event: Event, past: Session | None) -> None:
        if isinstance(event, Started):
            self._live = past or Session(event.session, event.setup)
            self._live.apply(event)
            self.setup_page.wait_for("One tuning at a time: two would spoil each other's timings.")
            self._show(self._live, _TUNE)
        elif self._live:
            self._live.apply(event)
            if self._live is self._shown:
                self.tune_page.show_session(self._live, live=True)
                if isinstance(event, BestSoFar):
                    self._offer_result()

    def _end_run(self, problem: str, refusal: Paragraph) -> None:
        ended, self._live, self._control = self._live, None, None
        self.setup_page.wait_for("")
        if ended and ended is self._shown:
            step = self.steps.currentIndex()
            self._show(ended, _RESULT if ended.result and step == _TUNE else step)
        else:
            self._list_sessions()
        if problem:
            (self.error if ended else refusal).say(problem)

    def _stop(self) -> None:
        if self._control:
            self._control.stop()

    def end_work(self) -> None:
        """Stops a run, keeping its best, and waits until no thread or child is left."""
        self._stop()
        self._bridge.close()
        self._control = None

    def closeEvent(self, event: QCloseEvent) -> None:
        if self._control:
            event.ignore()
            question = "Tuning is under way. Its trials are saved, and it can be resumed later."
            dialogs.confirm(self, question, "Stop and close", self._stop_and_close)
        else:
            self.end_work()

    def _stop_and_close(self) -> None:
        self.end_work()
        self.close()

    # Sessions

    def _show(self, session: Session | None, step: int) -> None:
        self._shown, self._selected = session, session.id if session else ""
        self.error.say("")
        if session:
            self.tune_page.show_session(session, live=session is self._live)
        self.steps.setTabEnabled(_TUNE, session is not None)
        self._offer_result()
        self.steps.setCurrentIndex(step)
        self._turn_page(step)
        self._list_sessions()

    def _offer_result(self) -> None:
        exportable = self._shown if self._shown and self._shown.argv else None
        self.steps.setTabEnabled(_RESULT, exportable is not None)
        if exportable:
            self.result_page.show_session(exportable)

    def _turn_page(self, step: int) -> None:
        self._pages.setCurrentIndex(step)
        self._title.say(self._shown.setup.model.name if self._shown and step != _SET_UP else "New tuning")

    def _list_sessions(self) -> None:
        try:
            entries = self._store.entries()
        except TunerError as error:
            entries = []
            self.error.say(str(error))
        running = self._live.id if self._live else "" if self._control else None
        self.sessions.show_entries(entries, self._selected, running)

    def _open_session(self, session_id: str) -> None:
        at_hand = next((each for each in (self._live, self._shown) if each and each.id == session_id), None)
        try:
            session = at_hand or self._store.load(session_id)
        except TunerError as error:
            self._show(None, _SET_UP)
            self._selected = session_id
            self._list_sessions()
            self.error.say(str(error))
        else:
            self._show(session, _RESULT if session.result and self.steps.currentIndex() == _RESULT else _TUNE)

    def _ask_to_delete(self, session_id: str) -> None:
        question = "Delete this session with its trials and graphs? The model and exported files stay."
        dialogs.confirm(self, question, "Delete", lambda: self._delete(session_id))

    def _delete(self, session_id: str) -> None:
        try:
            self._store.delete(session_id)
        except TunerError as error:
            self.error.say(str(error))
        else:
            self._show(None, _SET_UP)

    # Exporting

    def _ask_where_to_export(self, form: Format) -> None:
        if session := self._shown:
            name = re.sub(r"[^\w.-]+", "-", Path(session.setup.model.path).stem) + SUFFIXES[form]
            name_filter = f"{FORMAT_TITLES[form]} (*{SUFFIXES[form]})"
            dialogs.choose_new(self, "Export config", name, name_filter, lambda to: self._export(session, form, to))

    def _export(self, session: Session, form: Format, path: str) -> None:
        try:
            export_file(session, form, Path(path))
        except TunerError as error:
            self.result_page.command.show_outcome(error=str(error))
        else:
            self.result_page.command.show_outcome(f"Saved to {path}")


def _dropped_file(event: QDropEvent) -> str | None:
    return next((url.toLocalFile() for url in event.mimeData().urls() if url.isLocalFile()), None)

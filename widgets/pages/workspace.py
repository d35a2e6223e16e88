"""The pages, one for each step, under the title of what they show."""

from enum import IntEnum

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QStackedWidget, QWidget

from tuner.features.explore.records import Exploration
from tuner.sessions.session import Session
from widgets.common.layout import Line, Paragraph, column, row, squeezable, tab_bar
from widgets.pages.explore import ExplorePage
from widgets.pages.result import ResultPage
from widgets.pages.setup import SetupPage
from widgets.pages.tabs import QuestionTabs
from widgets.pages.tune import TunePage


class Step(IntEnum):
    SET_UP = 0
    TUNE = 1
    RESULT = 2
    EXPLORE = 3
    PLAN = 4
    EXPLAIN = 5

    @property
    def title(self) -> str:
        return self.name.replace("_", " ").capitalize()


_WITHOUT_A_SESSION = {Step.SET_UP: "New tuning", Step.PLAN: "What would it take?", Step.EXPLAIN: "Why is it so?"}


class Workspace(QWidget):
    session_shown = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.session: Session | None = None  # on the Tune, Result and Explore pages
        self.live = False
        self.steps, self._pages = tab_bar(step.title for step in Step), QStackedWidget()
        self.steps.setAccessibleName("Steps")
        self.setup_page, self.tune_page = SetupPage(), TunePage()
        self.result_page, self.explore_page = ResultPage(), ExplorePage()
        self._waiting = Paragraph("Working out what other settings would give…", "muted")
        self._waiting.setAlignment(Qt.AlignmentFlag.AlignCenter)
        self._is_explored = self._is_result_stale = False
        self.explore_page.setMinimumHeight(480)  # its wrapped lines need more than Qt reckons
        plots = squeezable(self.tune_page), squeezable(self.explore_page)
        self.questions = {Step.PLAN: QuestionTabs(), Step.EXPLAIN: QuestionTabs()}
        for page in (self.setup_page, plots[0], self.result_page, plots[1], *self.questions.values(), self._waiting):
            self._pages.addWidget(page)
        self.title, self.error, self.mark = Line(role="title"), Paragraph(role="error"), Paragraph(role="warning")
        self._mark = ""
        heading = row(self.title, self.steps, stretches=(1,))
        layout = column(heading, self.error, self.mark, self._pages, gap=8, stretches=(0, 0, 0, 1))
        layout.setContentsMargins(16, 6, 16, 12)
        self.setLayout(layout)
        self.steps.currentChanged.connect(self._turn_page)
        self.show_session(None, False, Step.SET_UP)

    @property
    def step(self) -> Step:
        return Step(self.steps.currentIndex())

    def turn_to(self, step: Step) -> None:
        if self.steps.isTabEnabled(step):
            self.steps.setCurrentIndex(step)

    def show_session(self, session: Session | None, live: bool, step: Step) -> None:
        """Falls back to the Tune page where the session has nothing for `step`."""
        self.session, self.live = session, live
        self.error.set_message("")
        self._is_explored = False
        if session:
            self.tune_page.show_session(session, live)
        self.steps.setTabEnabled(Step.TUNE, session is not None)
        self.steps.setTabEnabled(Step.EXPLORE, bool(session and session.argv and not live))
        self.offer_result()
        self.turn_to(step if self.steps.isTabEnabled(step) else Step.TUNE)
        self.session_shown.emit()

    def offer_result(self) -> None:
        """The page is filled only once it is in sight, so that a run does not pay for it."""
        self._is_result_stale = True
        self.steps.setTabEnabled(Step.RESULT, bool(self.session and self.session.argv))
        self._turn_page()

    def show_exploration(self, exploration: Exploration | None) -> None:
        self.explore_page.show_exploration(exploration)
        self._is_explored = True
        self._turn_page()

    def show_heading(self, mark: str) -> None:
        """Again, after a new name. `mark` says why the session's figures may not hold here."""
        self._mark = mark
        self._turn_page()

    def _turn_page(self) -> None:
        session = None if self.step in _WITHOUT_A_SESSION else self.session
        if session and session.argv and self.step == Step.RESULT and self._is_result_stale:
            self._is_result_stale = False
            self.result_page.show_session(session)
        is_waiting = self.step == Step.EXPLORE and not self._is_explored
        self._pages.setCurrentIndex(self._pages.indexOf(self._waiting) if is_waiting else self.step)
        self.title.set_message(session.name if session else _WITHOUT_A_SESSION.get(self.step, ""))
        self.mark.set_message(self._mark if session else "")

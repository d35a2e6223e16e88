"""The second step: a run as it happens, or as it happened."""

from PySide6.QtCore import Qt, QTimer, Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QProgressBar, QSplitter, QWidget

from tuner.core.units import duration_text
from tuner.events import BestSoFar, Notice
from tuner.records.trials import Result
from tuner.sessions.session import Session
from widgets.common.layout import STRETCH, Card, Label, Messages, Paragraph, button, column, holding, row, scrolling
from widgets.common.wording import ESTIMATE_LEGEND, unbroken_flags
from widgets.pages.tune_details import TrialDetails
from widgets.plots.comparison import Comparison
from widgets.plots.timeline import Timeline, clock_text
from widgets.tables.trials import TrialTable

_REDRAW_MS = 1500  # drawing takes CPU time from what is being measured
_OPENING_SECONDS = 5  # what is said this early is about the set-up, not about a moment
_TABLE_HINT = "Click a trial for its command, memory and log. Its pp/s and tg/s are its probe's, not your requests'."


class TunePage(QWidget):
    stop_requested = Signal()
    pause_requested = Signal(bool)  # False to go on

    def __init__(self) -> None:
        super().__init__()
        self._session: Session | None = None
        self._live = False
        self._best_shown: Result | BestSoFar | None = None
        self._redraw_timer = QTimer(self, singleShot=True, interval=_REDRAW_MS)
        self._redraw_timer.timeout.connect(self._redraw)

        self.activity, self.time = Paragraph(), Label(role="muted")
        self.activity.setMinimumHeight(38)  # two lines, so that the graphs do not jump with each sentence
        self._progress = QProgressBar(textVisible=False)
        self._progress.setFixedWidth(150)
        self.stop_button = button("Stop and keep best")
        self.stop_button.clicked.connect(self._request_stop)
        self.pause_button = button("Pause")
        self.pause_button.setCheckable(True)
        self.pause_button.setToolTip("Frees the GPU and the CPU at once. The trial under way is run again later.")
        self.pause_button.clicked.connect(self._request_pause)
        self.warning = Paragraph(role="warning")
        clock = column(STRETCH, self.time, self._progress, STRETCH, gap=2)
        status = row(self.activity, clock, row(self.pause_button, self.stop_button, gap=8), gap=16, stretches=(1,))

        self.timeline, self.table, self._legend = Timeline(), TrialTable(), Paragraph(role="small")
        splitter = QSplitter(Qt.Orientation.Vertical, childrenCollapsible=False, handleWidth=10)
        splitter.addWidget(holding(row(Card("", self.timeline), self._best_panel(), gap=10, stretches=(1,))))
        splitter.addWidget(Card("", column(self.table, self._legend, gap=2)))
        splitter.setSizes([410, 180])
        self.setLayout(column(status, self.warning, splitter, gap=8, stretches=(0, 0, 1)))
        self.details = TrialDetails(self)
        self.table.trial_clicked.connect(self.details.show_trial)
        self.timeline.trial_clicked.connect(self.details.show_trial)

    def _best_panel(self) -> QWidget:
        self._best_flags, self._comparison, self._notices = Paragraph(role="muted"), Comparison(columns=1), Messages()
        # Its joiners would break a pasted command; the Result page has the one to copy.
        self._best_flags.setTextInteractionFlags(Qt.TextInteractionFlag.NoTextInteraction)
        panel = scrolling(
            column(Card("Best so far", self._best_flags, self._comparison), self._notices, STRETCH, gap=8)
        )
        panel.setFixedWidth(264)
        return panel

    def show_session(self, session: Session, live: bool) -> None:
        """Call it as often as the session changes; redraws of a live one are spaced out."""
        if session is not self._session or live != self._live:
            self._session, self._live = session, live
            self.stop_button.setEnabled(True)
            self.pause_button.setEnabled(True)
            self._show_paused(session.paused)
            self._redraw()
        elif not self._redraw_timer.isActive():
            self._redraw_timer.start()

    def showEvent(self, event: QShowEvent) -> None:
        self._redraw()

    def _request_stop(self) -> None:
        self.stop_button.setEnabled(False)
        self.pause_button.setEnabled(False)
        self.stop_requested.emit()

    def _request_pause(self, paused: bool) -> None:
        self._show_paused(paused)
        self.pause_requested.emit(paused)

    def _show_paused(self, paused: bool) -> None:
        self.pause_button.setChecked(paused)
        self.pause_button.setText("Resume" if paused else "Pause")

    def _redraw(self) -> None:
        session, live = self._session, self._live
        if session is None or not self.isVisible() or self.window().isMinimized():
            return
        # Between trials, the last sentence stays.
        if session.running or session.paused or not live or not session.trials:
            self.activity.set_message(_activity(session, live))
        self.stop_button.setVisible(live)
        self.pause_button.setVisible(live)
        self._show_time(session)
        self.timeline.show_session(session, live)
        self.table.show_session(session, live)
        estimated = any(trial.speeds and trial.speeds.basis == "scaled" for trial in session.trials)
        self._legend.set_message(_TABLE_HINT + (f"  {ESTIMATE_LEGEND}." if estimated else ""))
        self._show_best(session.best if live else session.result or session.best)
        self._show_notices(session.notices[::-1])

    def _show_notices(self, newest_first: list[Notice]) -> None:
        """The newest warning runs across the page; the rest stand at the side."""
        urgent = next((notice for notice in newest_first if notice.level == "warning"), None)
        self.warning.set_message(_dated(urgent) if urgent else "")
        self._notices.show_messages((_dated(notice), notice.level) for notice in newest_first if notice is not urgent)

    def _show_time(self, session: Session) -> None:
        ends_at = session.ends_at if self._live else None
        self._progress.setVisible(ends_at is not None)
        if ends_at is None:
            self.time.setText(duration_text(session.at))
        else:
            left = ends_at - session.at
            self.time.setText(f"Up to {duration_text(left)} left" if left >= 1 else "Finishing…")
            self._progress.setValue(round(100 * session.at / max(ends_at, session.at, 1)))

    def _show_best(self, best: Result | BestSoFar | None) -> None:
        self._best_flags.set_message(unbroken_flags(best.config) if best else "No setting has been measured yet.")
        self._comparison.setVisible(best is not None)
        if best and best is not self._best_shown:
            self._comparison.compare("Best", best.best if isinstance(best, Result) else best.speeds, best.baseline)
        self._best_shown = best


def _dated(notice: Notice) -> str:
    return f"At {clock_text(notice.at)}: {notice.text}" if notice.at >= _OPENING_SECONDS else notice.text


def _activity(session: Session, live: bool) -> str:
    if live and session.paused:
        return "Paused. The machine is free, and the time budget waits."
    if live:
        return f"Trial {session.running.number}. {session.running.why}" if session.running else "Getting ready…"
    if session.result and not session.reason:
        return session.result.headline
    return session.reason or "This run did not reach its end. Resume it to go on from its last trial."

"""The table of a session's trials, with a row for each."""

from dataclasses import dataclass

from PySide6.QtCore import QModelIndex, Qt, Signal
from PySide6.QtGui import QKeyEvent, QResizeEvent
from PySide6.QtWidgets import QHeaderView, QTableView

from tuner.core.knobs import KNOBS, Config, Knob
from tuner.core.units import figure_text
from tuner.events import TrialStarted
from tuner.records.trials import OUTCOME_TEXT, Role, Trial
from tuner.sessions.session import Session
from widgets.common.text import plain_tip
from widgets.common.wording import ESTIMATE_LEGEND, has_failed, speeds_figure
from widgets.tables.text_table import Column, TableRow, TextTableView

_CELL_PADDING = 14
_MOST_LABELLED_KNOBS = 6  # With more, their labels would push the speeds out of sight, so flags head the columns.
_ROLE_TEXT: dict[Role, str] = {"baseline": "defaults", "search": "search", "proof": "proof", "confirm": "confirm"}
_FIRST_COLUMNS = [
    Column("Trial", "Its number, as above the graphs, and its purpose. ★ marks the best.", is_figure=False),
    Column("Outcome", "How the trial ended.", is_figure=False),
]
_LAST_COLUMNS = [
    Column("pp/s", "Prompt tokens read per second, as measured in this trial's own probe."),
    Column("tg/s", "Tokens generated per second, as measured in this trial's own probe."),
    Column("Request", f"Seconds for your typical request. {ESTIMATE_LEGEND}."),
]


@dataclass(frozen=True)
class _Contents:
    """All that the rows depend on. The table is filled again only when this changes."""

    session_id: str = ""
    is_live: bool = False
    trials: tuple[Trial, ...] = ()
    running: TrialStarted | None = None
    best_number: int | None = None


class TrialTable(TextTableView):
    trial_clicked = Signal(Trial)

    def __init__(self) -> None:
        super().__init__("Trials")
        self._shown = _Contents()
        self._needed_widths: list[int] = []
        self.clicked.connect(self._pick)
        self.setWordWrap(False)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Fixed)

    def show_session(self, session: Session, live: bool) -> None:
        """Fill the table. While the session is live, it follows the newest trial unless the user has scrolled up."""
        best = session.best
        best_number = best.trial if best and best.argv == session.argv else None
        contents = _Contents(session.id, live, tuple(session.trials), session.running if live else None, best_number)
        if contents == self._shown:
            return
        is_same_session = contents.session_id == self._shown.session_id
        is_continued = is_same_session and live == self._shown.is_live
        current_row = self.currentIndex().row() if is_same_session else -1
        scroll_bar = self.verticalScrollBar()
        scrolled_to = scroll_bar.value()
        was_at_the_end = scrolled_to == scroll_bar.maximum()

        self._shown = contents
        self._fill(contents)
        self.setCurrentIndex(self._model.index(current_row, 0))
        if live and (was_at_the_end or not is_continued):
            self.scrollToBottom()
        elif is_continued:
            scroll_bar.setValue(scrolled_to)  # Qt has jumped to the current row.

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._share_width()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter, Qt.Key.Key_Space):
            self._pick(self.currentIndex())
        else:
            super().keyPressEvent(event)

    def _fill(self, contents: _Contents) -> None:
        knobs = _knobs_in_use(contents)
        is_crowded = len(knobs) > _MOST_LABELLED_KNOBS
        columns = [*_FIRST_COLUMNS, *(_knob_column(KNOBS[name], is_crowded) for name in knobs), *_LAST_COLUMNS]
        rows = [_ended_row(trial, knobs, trial.number == contents.best_number) for trial in contents.trials]
        if contents.running:
            rows.append(_running_row(contents.running, knobs))
        self._model.set_table(columns, rows)

        # Qt's own fitting asks the model about every cell several times, which stalls a long session.
        width_of = self.fontMetrics().horizontalAdvance
        self._needed_widths = []
        for section, heading in enumerate(columns):
            texts = {heading.title, *(each.cells[section] for each in rows)}
            self._needed_widths.append(_CELL_PADDING + max(width_of(text) for text in texts))
        self._share_width()

    def _pick(self, index: QModelIndex) -> None:
        if 0 <= index.row() < len(self._shown.trials):
            self.trial_clicked.emit(self._shown.trials[index.row()])

    def _share_width(self) -> None:
        """Give each column the width that it needs, and an equal part of what is left."""
        spare = max(0, self.viewport().width() - sum(self._needed_widths))
        for section, width in enumerate(self._needed_widths):
            self.setColumnWidth(section, width + spare // len(self._needed_widths))


def _knobs_in_use(contents: _Contents) -> list[str]:
    configs = [trial.effective for trial in contents.trials]
    if contents.running:
        configs.append(contents.running.config)
    in_use = {name for config in configs for name in config.settings()}
    return [name for name in KNOBS if name in in_use]


def _knob_column(knob: Knob, is_crowded: bool) -> Column:
    return Column(knob.spelling if is_crowded else knob.label, f"{knob.label}, {knob.spelling}: {knob.explanation}")


def _knob_cells(config: Config, knobs: list[str]) -> list[str]:
    settings = config.settings()
    return [str(settings.get(name, "–")) for name in knobs]


def _running_row(started: TrialStarted, knobs: list[str]) -> TableRow:
    cells = [f"{started.number}  {_ROLE_TEXT[started.role]}", "running…", *_knob_cells(started.config, knobs)]
    cells += ["" for _ in _LAST_COLUMNS]
    return TableRow(cells, plain_tip(started.why))


def _ended_row(trial: Trial, knobs: list[str], is_best: bool) -> TableRow:
    purpose = "yours" if trial.yours and trial.role == "baseline" else _ROLE_TEXT[trial.role]
    star = " ★" if is_best else ""
    cells = [
        f"{trial.number}  {purpose}{star}",
        OUTCOME_TEXT[trial.outcome],
        *_knob_cells(trial.effective, knobs),
        "–" if trial.pp is None else figure_text(trial.pp),
        "–" if trial.tg is None else figure_text(trial.tg),
        speeds_figure(trial.speeds.seconds, trial.speeds, " s") if trial.speeds else "–",
    ]
    return TableRow(cells, plain_tip(trial.why, trial.detail), has_failed(trial), is_best)

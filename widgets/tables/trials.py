"""Every trial of a session, a row each."""

from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QModelIndex, QPersistentModelIndex, Qt, Signal
from PySide6.QtGui import QColor, QFont, QKeyEvent, QResizeEvent
from PySide6.QtWidgets import QHeaderView, QTableView

from tuner.core.knobs import KNOBS, Config, Knob
from tuner.core.units import figure_text
from tuner.events import TrialStarted
from tuner.records.trials import OUTCOME_TEXT, Role, Trial
from tuner.sessions.session import Session
from widgets.common.layout import plain_tip
from widgets.common.theme import current_theme
from widgets.common.wording import ESTIMATE_LEGEND, has_failed, speeds_figure

_Index = QModelIndex | QPersistentModelIndex
_ROOT = QModelIndex()
_CELL_PADDING = 14
_ROLE_TEXT: dict[Role, str] = {"baseline": "defaults", "search": "search", "proof": "proof", "confirm": "confirm"}
# Title and explanation.
_MOST_LABELLED = 6  # with more knobs, their labels would push the speeds out of sight
_BEFORE_KNOBS = [
    ("Trial", "Its number, which also stands above the graphs, and its purpose. ★ marks the best."),
    ("Outcome", "How the trial ended."),
]
_AFTER_KNOBS = [
    ("pp/s", "Prompt tokens read per second, as measured in this trial's own probe."),
    ("tg/s", "Tokens generated per second, as measured in this trial's own probe."),
    ("Request", f"Seconds for your typical request. {ESTIMATE_LEGEND}."),
]


@dataclass(frozen=True)
class _Row:
    cells: list[str]
    tip: str
    failed: bool = False
    best: bool = False


class _Trials(QAbstractTableModel):
    def __init__(self, parent: QTableView) -> None:
        super().__init__(parent)
        self._columns: list[tuple[str, str]] = []
        self._rows: list[_Row] = []

    def replace(self, columns: list[tuple[str, str]], rows: list[_Row]) -> None:
        self.beginResetModel()
        self._columns, self._rows = columns, rows
        self.endResetModel()

    def rowCount(self, parent: _Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self._rows)

    def columnCount(self, parent: _Index = _ROOT) -> int:
        return 0 if parent.isValid() else len(self._columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if orientation == Qt.Orientation.Horizontal and section < len(self._columns):
            title, explanation = self._columns[section]
            if role == Qt.ItemDataRole.DisplayRole:
                return title
            if role == Qt.ItemDataRole.ToolTipRole:
                return plain_tip(explanation)
            if role == Qt.ItemDataRole.TextAlignmentRole:
                return self._alignment(section)
        return None

    def data(self, index: _Index, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        row = self._rows[index.row()]
        if role == Qt.ItemDataRole.DisplayRole:
            return row.cells[index.column()]
        if role == Qt.ItemDataRole.ToolTipRole:
            return row.tip
        if role == Qt.ItemDataRole.TextAlignmentRole:
            return self._alignment(index.column())
        if role == Qt.ItemDataRole.BackgroundRole and row.failed:
            return QColor(current_theme().error_fill)
        if role == Qt.ItemDataRole.FontRole and row.best:
            font = QFont()
            font.setWeight(QFont.Weight.DemiBold)
            return font
        return None

    def _alignment(self, section: int) -> Qt.AlignmentFlag:
        is_figure = section >= len(_BEFORE_KNOBS)
        return Qt.AlignmentFlag.AlignVCenter | (
            Qt.AlignmentFlag.AlignRight if is_figure else Qt.AlignmentFlag.AlignLeft
        )


class TrialTable(QTableView):
    trial_clicked = Signal(Trial)

    def __init__(self) -> None:
        super().__init__()
        self._trials = _Trials(self)
        self._shown: tuple[object, ...] = ()
        self._needed_widths: list[int] = []
        self._ended: list[Trial] = []
        self.clicked.connect(self._pick)
        self.setModel(self._trials)
        self.setAccessibleName("Trials")
        self.setShowGrid(False)
        self.setWordWrap(False)
        self.setTabKeyNavigation(False)
        self.setSelectionBehavior(QTableView.SelectionBehavior.SelectRows)
        self.setSelectionMode(QTableView.SelectionMode.SingleSelection)
        self.setHorizontalScrollMode(QTableView.ScrollMode.ScrollPerPixel)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(22)
        self.horizontalHeader().setHighlightSections(False)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Fixed)

    def show_session(self, session: Session, live: bool) -> None:
        running = session.running if live else None
        best = session.best.trial if session.best and session.best.argv == session.argv else None
        shown = session.id, live, len(session.trials), running, best
        if shown == self._shown:
            return
        current = self.currentIndex().row() if self._shown[:1] == shown[:1] else -1
        goes_on = self._shown[:2] == shown[:2]
        self._shown, self._ended = shown, list(session.trials)
        configs = [trial.effective for trial in session.trials] + ([running.config] if running else [])
        in_use = {name for config in configs for name in config.settings()}
        knobs = [name for name in KNOBS if name in in_use]
        knob_columns = [_knob_column(KNOBS[name], len(knobs) > _MOST_LABELLED) for name in knobs]
        rows = [_ended_row(trial, knobs, trial.number == best) for trial in session.trials]
        if running:
            rows.append(_running_row(running, knobs))

        scroll_bar = self.verticalScrollBar()
        place = scroll_bar.value()
        following = live and (not goes_on or place == scroll_bar.maximum())
        columns = [*_BEFORE_KNOBS, *knob_columns, *_AFTER_KNOBS]
        self._trials.replace(columns, rows)
        self.setCurrentIndex(self._trials.index(current, 0))
        # Qt's own fitting asks the model about every cell several times, which stalls a long session.
        width_of = self.fontMetrics().horizontalAdvance
        self._needed_widths = [
            _CELL_PADDING + max(map(width_of, {title, *(row.cells[section] for row in rows)}))
            for section, (title, _) in enumerate(columns)
        ]
        self._share_width()
        if following:
            self.scrollToBottom()
        elif goes_on:
            scroll_bar.setValue(place)  # Qt has jumped to the selected row

    def resizeEvent(self, event: QResizeEvent) -> None:
        super().resizeEvent(event)
        self._share_width()

    def keyPressEvent(self, event: QKeyEvent) -> None:
        if event.key() in (Qt.Key.Key_Return, Qt.Key.Key_Enter, Qt.Key.Key_Space):
            self._pick(self.currentIndex())
        else:
            super().keyPressEvent(event)

    def _pick(self, index: QModelIndex) -> None:
        if 0 <= index.row() < len(self._ended):
            self.trial_clicked.emit(self._ended[index.row()])

    def _share_width(self) -> None:
        spare = max(0, self.viewport().width() - sum(self._needed_widths))
        for section, width in enumerate(self._needed_widths):
            self.setColumnWidth(section, width + spare // len(self._needed_widths))


def _knob_cells(config: Config, knobs: list[str]) -> list[str]:
    return [str(config.settings().get(name, "–")) for name in knobs]


def _running_row(started: TrialStarted, knobs: list[str]) -> _Row:
    cells = [f"{started.number}  {_ROLE_TEXT[started.role]}", "running…", *_knob_cells(started.config, knobs)]
    return _Row(cells + [""] * len(_AFTER_KNOBS), plain_tip(started.why))


def _knob_column(knob: Knob, is_crowded: bool) -> tuple[str, str]:
    return knob.spelling if is_crowded else knob.label, f"{knob.label}, {knob.spelling}: {knob.explanation}"


def _ended_row(trial: Trial, knobs: list[str], best: bool) -> _Row:
    role = "yours" if trial.yours and trial.role == "baseline" else _ROLE_TEXT[trial.role]
    cells = [
        f"{trial.number}  {role}{' ★' if best else ''}",
        OUTCOME_TEXT[trial.outcome],
        *_knob_cells(trial.effective, knobs),
        *("–" if rate is None else figure_text(rate) for rate in (trial.pp, trial.tg)),
        speeds_figure(trial.speeds.seconds, trial.speeds, " s") if trial.speeds else "–",
    ]
    return _Row(cells, plain_tip(trial.why, trial.detail), has_failed(trial), best)

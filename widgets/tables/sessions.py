"""The item model of the saved sessions, the filter that searches it, and the painter of its rows."""

from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import QSize, QSortFilterProxyModel, Qt
from PySide6.QtGui import QColor, QFont, QPainter
from PySide6.QtWidgets import QStyle, QStyledItemDelegate, QStyleOptionViewItem

from tuner.sessions.store import SessionEntry
from widgets.common.text import plain_tip, small_font
from widgets.common.theme import current_theme
from widgets.common.wording import date_text
from widgets.tables.rows import ModelIndex, RowsModel

ROW_ROLE = Qt.ItemDataRole.UserRole  # Its data is the whole SessionRow.
_LINE_HEIGHT = 18


@dataclass(frozen=True)
class SessionRow:
    entry: SessionEntry
    is_running: bool
    changes: tuple[str, ...]  # These sentences say what has changed since the session was tuned.

    @property
    def name(self) -> str:
        return " ".join(self.entry.name.splitlines())

    @property
    def status(self) -> str:
        if self.entry.deleted:
            return "Deleted · kept for a day"
        status = "Tuning now" if self.is_running else self.entry.status.capitalize()
        return f"{status} · {date_text(self.entry.created)}"

    @property
    def warnings(self) -> tuple[str, ...]:
        if self.entry.deleted:
            return ()
        return (*self.changes, "Imported.") if self.entry.imported else self.changes


class SessionsModel(RowsModel[SessionRow]):
    def data(self, index: ModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        session = self.rows[index.row()]
        if role == ROW_ROLE:
            return session
        if role == Qt.ItemDataRole.DisplayRole:
            return session.name
        if role == Qt.ItemDataRole.AccessibleDescriptionRole:
            return " ".join([session.status, *session.warnings])
        if role == Qt.ItemDataRole.ToolTipRole:
            entry = session.entry
            return plain_tip(entry.name, " ".join(session.warnings), entry.summary, entry.model, f"Session {entry.id}")
        return None


class SessionSearch(QSortFilterProxyModel):
    """Lets through the sessions that hold every word of the search."""

    def __init__(self, sessions: SessionsModel) -> None:
        super().__init__(sessions)
        self._sessions = sessions
        self._search = ""
        self.setSourceModel(sessions)

    def set_search(self, search: str) -> None:
        self._search = search
        self.invalidate()

    def filterAcceptsRow(self, source_row: int, source_parent: ModelIndex) -> bool:
        return self._sessions.rows[source_row].entry.matches(self._search)


class SessionPainter(QStyledItemDelegate):
    """Paints a session's name, its status and date below that, and then its first warning."""

    def sizeHint(self, option: QStyleOptionViewItem, index: ModelIndex) -> QSize:
        lines = 3 if index.data(ROW_ROLE).warnings else 2
        return QSize(1, lines * _LINE_HEIGHT + 14)

    def paint(self, painter: QPainter, option: QStyleOptionViewItem, index: ModelIndex) -> None:
        session: SessionRow = index.data(ROW_ROLE)
        theme = current_theme()
        box = option.rect.adjusted(0, 1, 0, -1)
        painter.save()
        if option.state & QStyle.StateFlag.State_Selected:
            has_focus = option.state & QStyle.StateFlag.State_HasFocus
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(QColor(theme.accent if has_focus else theme.selected))
            painter.setBrush(QColor(theme.selected))
            painter.drawRoundedRect(box.adjusted(1, 0, -1, 0), 6, 6)

        name_font = QFont(option.font)
        name_font.setStrikeOut(session.entry.deleted)
        lines = [
            (session.name, name_font, theme.muted if session.entry.deleted else theme.text),
            (session.status, small_font(option.font), theme.muted),
        ]
        if session.warnings:
            lines.append((session.warnings[0], small_font(option.font), theme.warning))
        box.adjust(8, 6, -8, -6)
        for text, font, colour in lines:
            painter.setFont(font)
            painter.setPen(QColor(colour))
            painter.drawText(box, painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, box.width()))
            box.adjust(0, _LINE_HEIGHT + 1, 0, 0)
        painter.restore()

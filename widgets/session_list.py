"""The permanent list of saved sessions."""

from collections.abc import Sequence
from datetime import datetime

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QSignalBlocker, QSize, Qt, Signal
from PySide6.QtGui import QColor, QFont, QPainter
from PySide6.QtWidgets import QFrame, QListWidget, QListWidgetItem, QStyle, QStyledItemDelegate, QStyleOptionViewItem

from tuner.sessions.store import SessionEntry
from widgets.parts import Label, Paragraph, button, column, plain_tip, row
from widgets.theme import current_theme

_DETAIL = Qt.ItemDataRole.UserRole


class SessionList(QFrame):
    new_requested = Signal()
    open_requested = Signal(str)
    resume_requested = Signal(str)
    delete_requested = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.setProperty("role", "sidebar")
        self.setFixedWidth(216)
        self._entries: Sequence[SessionEntry] = ()
        self._selected = ""
        self.new_button = button("New tuning")
        self.resume_button, self.delete_button = button("Resume"), button("Delete…")
        self.list = QListWidget()
        self.list.setAccessibleName("Saved sessions")
        self.list.setItemDelegate(_EntryPainter(self.list))
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self._empty = Paragraph(role="muted")
        actions = row(self.resume_button, self.delete_button, gap=8)
        layout = column(self.new_button, Label("Sessions", "strong"), self._empty, self.list, actions, gap=10)
        layout.setContentsMargins(10, 12, 11, 12)
        self.setLayout(layout)

        self.new_button.clicked.connect(self.new_requested)
        self.list.itemSelectionChanged.connect(self._open_selected)
        self.list.itemClicked.connect(self._open_selected)  # the one already selected, from another page
        self.resume_button.clicked.connect(lambda: self.resume_requested.emit(self._selected))
        self.delete_button.clicked.connect(lambda: self.delete_requested.emit(self._selected))

    def show_entries(self, entries: Sequence[SessionEntry], selected: str, running: str | None) -> None:
        """`running` is the id of the session being tuned: None if there is none, empty until it has one."""
        with QSignalBlocker(self.list):
            while self.list.count() > len(entries):
                self.list.takeItem(0)
            while self.list.count() < len(entries):
                self.list.addItem(QListWidgetItem())
            self.list.clearSelection()
            for index, entry in enumerate(entries):
                _describe(self.list.item(index), entry, entry.id == running)
                if entry.id == selected:
                    self.list.setCurrentRow(index)
        self._entries, self._selected = entries, selected
        status = next((entry.status for entry in entries if entry.id == selected), None)
        self.resume_button.setEnabled(status not in (None, "finished") and running is None)
        self.delete_button.setEnabled(status is not None and selected != running)
        self._empty.say("" if entries else "Each tuning is saved here as it runs.")

    def _open_selected(self) -> None:
        for index in self.list.selectedIndexes():
            self.open_requested.emit(self._entries[index.row()].id)


def _describe(item: QListWidgetItem, entry: SessionEntry, running: bool) -> None:
    created = datetime.fromisoformat(entry.created).astimezone()
    status = "Tuning now" if running else entry.status.capitalize()
    item.setText(" ".join(entry.name.splitlines()))
    item.setData(_DETAIL, f"{status} · {created.day} {created:%b, %H:%M}")
    item.setToolTip(plain_tip(entry.name, entry.summary, entry.model, f"Session {entry.id}"))


class _EntryPainter(QStyledItemDelegate):
    """The name above its status and date."""

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex) -> QSize:
        return QSize(1, 2 * option.fontMetrics.height() + 16)

    def paint(
        self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex
    ) -> None:
        theme, box = current_theme(), option.rect.adjusted(0, 1, 0, -1)
        painter.save()
        if option.state & QStyle.StateFlag.State_Selected:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            painter.setPen(Qt.PenStyle.NoPen)
            painter.setBrush(QColor(theme.selected))
            painter.drawRoundedRect(box, 6, 6)
        box.adjust(8, 6, -8, -6)
        small = QFont(option.font)
        small.setPixelSize(11)
        for text, font, colour, side in (
            (index.data(), option.font, theme.text, Qt.AlignmentFlag.AlignTop),
            (index.data(_DETAIL), small, theme.muted, Qt.AlignmentFlag.AlignBottom),
        ):
            painter.setFont(font)
            painter.setPen(QColor(colour))
            painter.drawText(
                box, side, painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, box.width())
            )
        painter.restore()

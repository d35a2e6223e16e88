"""The permanent list of saved sessions, and what can be done with them."""

from collections.abc import Mapping, Sequence

from PySide6.QtCore import QModelIndex, QPersistentModelIndex, QSignalBlocker, QSize, Qt, Signal
from PySide6.QtGui import QAction, QColor, QFont, QKeySequence, QPainter
from PySide6.QtWidgets import (
    QFrame,
    QLineEdit,
    QListWidget,
    QListWidgetItem,
    QMenu,
    QPushButton,
    QStyle,
    QStyledItemDelegate,
    QStyleOptionViewItem,
)

from tuner.sessions.store import SessionEntry
from widgets.common.layout import Line, Paragraph, button, column, holding, plain_tip, row
from widgets.common.theme import current_theme
from widgets.common.wording import date_text

_DETAIL, _MARK, _IS_DELETED = (Qt.ItemDataRole.UserRole + offset for offset in range(3))
_LINE_HEIGHT = 18
_Key = QKeySequence.StandardKey


class SessionList(QFrame):
    open_requested = Signal(str)
    deleted_chosen = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.setProperty("role", "sidebar")
        self.setFixedWidth(216)
        self._entries: Sequence[SessionEntry] = ()
        self.selected_name = ""
        self._add_actions()
        self.new_button = _button_for(self.new_action, "New tuning")
        self.search = QLineEdit(placeholderText="Search sessions")
        self.search.setAccessibleName("Search sessions")
        self.list = QListWidget()
        self.list.setAccessibleName("Saved sessions")
        self.list.setItemDelegate(_EntryPainter(self.list))
        self.list.setHorizontalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.list.setContextMenuPolicy(Qt.ContextMenuPolicy.ActionsContextMenu)
        self.list.addActions([self.resume_action, self.restore_action, *self.more_menu.actions()])
        self._empty, self._deleted = Paragraph(role="muted"), Line(role="small")
        self.undo_button = _button_for(self.undo_action, "Undo")
        self._undo = holding(row(self._deleted, self.undo_button, gap=6, stretches=(1,)))
        self.resume_button, self._more = _button_for(self.resume_action, "Resume"), button("More")
        self._more.setMenu(self.more_menu)
        self.restore_button = _button_for(self.restore_action, "Restore")
        actions = row(self.resume_button, self.restore_button, self._more, gap=8)
        layout = column(self.new_button, self.search, self._empty, self.list, self._undo, actions, gap=10)
        layout.setContentsMargins(10, 12, 11, 12)
        self.setLayout(layout)

        self.list.itemSelectionChanged.connect(self._open_selected)
        self.list.itemClicked.connect(self._open_selected)  # the one already selected, from another page

    def _add_actions(self) -> None:
        def action(title: str, keys: str | QKeySequence.StandardKey) -> QAction:
            made = QAction(title, self)
            made.setShortcut(QKeySequence(keys))
            return made

        self.new_action = action("&New tuning", _Key.New)
        self.import_action = action("&Import a session…", "Ctrl+I")
        self.resume_action = action("&Resume", "Ctrl+R")
        self.rename_action = action("Re&name…", "F2")
        self.compare_action = action("&Compare with…", "Ctrl+K")
        self.export_action = action("&Export the session…", "Ctrl+E")
        self.delete_action = action("&Delete", _Key.Delete)
        self.delete_action.setShortcutContext(Qt.ShortcutContext.WidgetShortcut)  # only while the list has the focus
        self.restore_action = action("Res&tore", "")
        self.undo_action = action("&Undo delete", _Key.Undo)
        self.show_action = action("Session &list", "Ctrl+B")
        self.show_action.setCheckable(True)
        self.show_action.setChecked(True)
        self.show_action.toggled.connect(self.setVisible)
        self.more_menu = QMenu(self)
        self.more_menu.addActions([self.rename_action, self.compare_action, self.export_action, self.delete_action])

    def show_entries(
        self, entries: Sequence[SessionEntry], selected: str, running: str | None, changes: Mapping[str, Sequence[str]]
    ) -> None:
        """`running` is the id of the session being tuned: None if there is none, empty until it has one.

        `changes` says, by id, what is no longer as it was when a session was tuned.
        """
        with QSignalBlocker(self.list):
            while self.list.count() > len(entries):
                self.list.takeItem(0)
            while self.list.count() < len(entries):
                self.list.addItem(QListWidgetItem())
            self.list.clearSelection()
            for index, entry in enumerate(entries):
                _describe(self.list.item(index), entry, entry.id == running, changes.get(entry.id, ()))
                if entry.id == selected:
                    self.list.setCurrentRow(index)
        self._entries = entries
        chosen = next((entry for entry in entries if entry.id == selected), None)
        is_deleted = chosen is not None and chosen.deleted
        self.restore_action.setEnabled(is_deleted)
        self.restore_button.setVisible(is_deleted)
        self.resume_button.setVisible(not is_deleted)
        if is_deleted:
            chosen = None  # nothing else can be done with it
        self.selected_name = chosen.name if chosen else ""
        self._more.setEnabled(chosen is not None)
        for action in self.more_menu.actions():
            action.setEnabled(chosen is not None)
        self.delete_action.setEnabled(chosen is not None and selected != running)
        self.resume_action.setEnabled(chosen is not None and chosen.status != "finished" and running is None)
        absence = "No session matches." if self.search.text() else "Each tuning is saved here as it runs."
        self._empty.set_message("" if entries else absence)

    def start_search(self) -> None:
        self.show_action.setChecked(True)
        self.search.setFocus()

    def offer_undo(self, deleted_name: str | None) -> None:
        self._deleted.set_message(f"Deleted {deleted_name}")
        self._undo.setVisible(deleted_name is not None)
        self.undo_action.setEnabled(deleted_name is not None)

    def _open_selected(self) -> None:
        for index in self.list.selectedIndexes():
            entry = self._entries[index.row()]
            (self.deleted_chosen if entry.deleted else self.open_requested).emit(entry.id)


def _button_for(action: QAction, text: str) -> QPushButton:
    made = button(text)
    made.clicked.connect(action.trigger)
    action.enabledChanged.connect(made.setEnabled)
    return made


def _describe(item: QListWidgetItem, entry: SessionEntry, running: bool, changes: Sequence[str]) -> None:
    detail = f"{'Tuning now' if running else entry.status.capitalize()} · {date_text(entry.created)}"
    marks = [*changes, *["Imported."] * entry.imported]
    if entry.deleted:
        detail, marks = "Deleted · kept for a day", []
    mark = " ".join(marks)
    item.setText(" ".join(entry.name.splitlines()))
    item.setData(_IS_DELETED, entry.deleted)
    item.setData(_DETAIL, detail)
    item.setData(_MARK, marks[0] if marks else "")
    item.setData(Qt.ItemDataRole.AccessibleDescriptionRole, f"{detail} {mark}")
    item.setToolTip(plain_tip(entry.name, mark, entry.summary, entry.model, f"Session {entry.id}"))


class _EntryPainter(QStyledItemDelegate):
    """The name above its status and date, and any mark below."""

    def sizeHint(self, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex) -> QSize:
        return QSize(1, (3 if index.data(_MARK) else 2) * _LINE_HEIGHT + 14)

    def paint(
        self, painter: QPainter, option: QStyleOptionViewItem, index: QModelIndex | QPersistentModelIndex
    ) -> None:
        theme, box = current_theme(), option.rect.adjusted(0, 1, 0, -1)
        painter.save()
        if option.state & QStyle.StateFlag.State_Selected:
            painter.setRenderHint(QPainter.RenderHint.Antialiasing)
            has_focus = option.state & QStyle.StateFlag.State_HasFocus
            painter.setPen(QColor(theme.accent if has_focus else theme.selected))
            painter.setBrush(QColor(theme.selected))
            painter.drawRoundedRect(box.adjusted(1, 0, -1, 0), 6, 6)
        box.adjust(8, 6, -8, -6)
        small = QFont(option.font)
        small.setPixelSize(11)
        title, is_deleted = QFont(option.font), bool(index.data(_IS_DELETED))
        title.setStrikeOut(is_deleted)
        for text, font, colour in (
            (index.data(), title, theme.muted if is_deleted else theme.text),
            (index.data(_DETAIL), small, theme.muted),
            (index.data(_MARK), small, theme.warning),
        ):
            painter.setFont(font)
            painter.setPen(QColor(colour))
            painter.drawText(box, painter.fontMetrics().elidedText(text, Qt.TextElideMode.ElideRight, box.width()))
            box.adjust(0, _LINE_HEIGHT + 1, 0, 0)
        painter.restore()

"""The item model that the window's lists are built on."""

from collections.abc import Sequence
from typing import Generic, TypeVar

from PySide6.QtCore import QAbstractListModel, QModelIndex, QObject, QPersistentModelIndex

_Row = TypeVar("_Row")
ModelIndex = QModelIndex | QPersistentModelIndex
ROOT_INDEX = QModelIndex()


class RowsModel(QAbstractListModel, Generic[_Row]):
    """A list of frozen values. A subclass says in data() how one of them is shown."""

    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self.rows: Sequence[_Row] = []

    def set_rows(self, rows: Sequence[_Row]) -> bool:
        """Replace the rows, and say whether they differ from those before."""
        if rows == self.rows:
            return False
        if len(rows) == len(self.rows):  # Without a reset, a list that is open stays where the user has scrolled it.
            self.rows = rows
            self.dataChanged.emit(self.index(0), self.index(len(rows) - 1))
        else:
            self.beginResetModel()
            self.rows = rows
            self.endResetModel()
        return True

    def rowCount(self, parent: ModelIndex = ROOT_INDEX) -> int:
        return 0 if parent.isValid() else len(self.rows)

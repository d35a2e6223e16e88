"""Tables whose cells are plain text."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import QAbstractTableModel, QObject, Qt
from PySide6.QtGui import QColor, QFont
from PySide6.QtWidgets import QHeaderView, QTableView, QWidget

from widgets.common.layout import clear_layout, grid_layout
from widgets.common.text import Label, plain_tip
from widgets.common.theme import current_theme
from widgets.tables.rows import ROOT_INDEX, ModelIndex

_ROW_HEIGHT = 22


@dataclass(frozen=True)
class Column:
    title: str
    explanation: str
    is_figure: bool = True  # Figures are aligned to the right.


@dataclass(frozen=True)
class TableRow:
    cells: Sequence[str]
    tip: str = ""
    has_failed: bool = False
    is_best: bool = False


class TextTableModel(QAbstractTableModel):
    def __init__(self, parent: QObject) -> None:
        super().__init__(parent)
        self._columns: Sequence[Column] = []
        self._rows: Sequence[TableRow] = []

    def set_table(self, columns: Sequence[Column], rows: Sequence[TableRow]) -> None:
        self.beginResetModel()
        self._columns = columns
        self._rows = rows
        self.endResetModel()

    def rowCount(self, parent: ModelIndex = ROOT_INDEX) -> int:
        return 0 if parent.isValid() else len(self._rows)

    def columnCount(self, parent: ModelIndex = ROOT_INDEX) -> int:
        return 0 if parent.isValid() else len(self._columns)

    def headerData(self, section: int, orientation: Qt.Orientation, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        if orientation != Qt.Orientation.Horizontal or section >= len(self._columns):
            return None
        if role == Qt.ItemDataRole.DisplayRole:
            return self._columns[section].title
        if role == Qt.ItemDataRole.ToolTipRole:
            return plain_tip(self._columns[section].explanation)
        if role == Qt.ItemDataRole.TextAlignmentRole:
            return self._alignment(section)
        return None

    def data(self, index: ModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        table_row = self._rows[index.row()]
        if role == Qt.ItemDataRole.DisplayRole:
            return table_row.cells[index.column()]
        if role == Qt.ItemDataRole.ToolTipRole:
            return table_row.tip
        if role == Qt.ItemDataRole.TextAlignmentRole:
            return self._alignment(index.column())
        if role == Qt.ItemDataRole.BackgroundRole and table_row.has_failed:
            return QColor(current_theme().error_fill)
        if role == Qt.ItemDataRole.FontRole and table_row.is_best:
            font = QFont()
            font.setWeight(QFont.Weight.DemiBold)
            return font
        return None

    def _alignment(self, section: int) -> Qt.AlignmentFlag:
        side = Qt.AlignmentFlag.AlignRight if self._columns[section].is_figure else Qt.AlignmentFlag.AlignLeft
        return side | Qt.AlignmentFlag.AlignVCenter


class TextTableView(QTableView):
    """A read-only table of a TextTableModel, without a grid or row numbers."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self._model = TextTableModel(self)
        self.setModel(self._model)
        self.setAccessibleName(name)
        self.setShowGrid(False)
        self.setTabKeyNavigation(False)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(_ROW_HEIGHT)
        self.horizontalHeader().setHighlightSections(False)


class WholeTable(TextTableView):
    """A table that is as tall as all its rows, for a page that scrolls as a whole."""

    def __init__(self, name: str) -> None:
        super().__init__(name)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)

    def show_table(self, columns: Sequence[Column], rows: Sequence[TableRow]) -> None:
        self._model.set_table(columns, rows)
        self.setFixedHeight(self.horizontalHeader().sizeHint().height() + len(rows) * _ROW_HEIGHT + 2)


class LabelTable(QWidget):
    """A few rows of labels under their headings. Each column takes the width that its text needs."""

    def __init__(self, name: str) -> None:
        super().__init__()
        self.setAccessibleName(name)
        self._grid = grid_layout(self, across=14, down=3)

    def show_rows(self, headings: Sequence[str], rows: Sequence[Sequence[str]]) -> None:
        clear_layout(self._grid)
        for place, heading in enumerate(headings):
            self._grid.addWidget(Label(heading, "muted"), 0, place)
        for line, cells in enumerate(rows, 1):
            for place, cell in enumerate(cells):
                self._grid.addWidget(Label(cell), line, place)

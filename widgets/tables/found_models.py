"""The item model of the models that were found on this PC."""

from dataclasses import dataclass
from typing import Any

from PySide6.QtCore import Qt

from tuner.core.units import MIB, size_text
from tuner.models.discovery import FoundModel
from tuner.tuning.fitting import Fit
from widgets.common.text import plain_tip
from widgets.tables.rows import ModelIndex, RowsModel

_LONGEST_NAME = 60  # This keeps the list on the screen.


@dataclass(frozen=True)
class FoundModelRow:
    model: FoundModel
    fit: Fit | None  # It is None until it has been calculated.

    @property
    def text(self) -> str:
        parts = [_shortened(self.model.name), size_text(self.model.file_bytes / MIB)]
        if self.fit:
            parts.append(self.fit.words)
        if self.model.source:
            parts.append(self.model.source)
        return "  ·  ".join(parts)


class FoundModelsModel(RowsModel[FoundModelRow]):
    def data(self, index: ModelIndex, role: int = Qt.ItemDataRole.DisplayRole) -> Any:
        found = self.rows[index.row()]
        if role == Qt.ItemDataRole.DisplayRole:
            return found.text
        if role == Qt.ItemDataRole.ToolTipRole:
            return plain_tip(found.model.name, found.model.path, found.fit.reason if found.fit else "")
        return None


def _shortened(name: str) -> str:
    if len(name) <= _LONGEST_NAME:
        return name
    half = _LONGEST_NAME // 2
    return f"{name[:half]}…{name[-half:]}"

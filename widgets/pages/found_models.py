"""The models that were found on this PC, and the folders that the user added."""

import functools
from collections.abc import Sequence

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QMenu, QWidget

from tuner.core.units import MIB, counted, size_text
from tuner.models.discovery import FoundModel
from tuner.tuning.fitting import Fit
from widgets.common.layout import button, choice, plain_tip, row

_LONGEST_NAME = 60  # so that the list stays on the screen
_MARGINS = 32  # with a scroll bar


class FoundModels(QWidget):
    chosen = Signal(str)
    folder_browse_requested = Signal()
    folder_forgotten = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self._models: dict[str, FoundModel] = {}
        self._fits: dict[str, Fit] = {}
        self.list = choice("Models on this PC", {})
        self.list.setMaxVisibleItems(16)
        self.list.activated.connect(lambda index: self.chosen.emit(self.list.itemData(index)))
        self.folders_button, self.folders_menu = button("Folders    "), QMenu(self)  # room for the arrow
        self.folders_button.setAccessibleName("Folders to look for models in")
        self.folders_button.setMenu(self.folders_menu)
        self.setLayout(row(self.list, self.folders_button, gap=8, stretches=(1, 0)))
        self.hide()

    def show_models(self, models: Sequence[FoundModel], folders: Sequence[str]) -> None:
        self._models = {model.path: model for model in models}
        self.list.clear()
        count = counted(len(models), "model") if models else "No models"
        self.list.setPlaceholderText(f"{count} found on this PC")
        self.list.setEnabled(bool(models))
        self.show()
        for index, model in enumerate(models):
            self.list.addItem("", model.path)
            self._describe(index)
        for action in self.folders_menu.actions():
            self.folders_menu.removeAction(action)
            action.deleteLater()
        self.folders_menu.addAction("Add a folder…", self.folder_browse_requested.emit)
        for folder in folders:
            forget = functools.partial(self.folder_forgotten.emit, folder)
            self.folders_menu.addAction(f"Stop looking in {folder.replace('&', '&&')}", forget)

    def show_fit(self, path: str, fit: Fit) -> None:
        self._fits[path] = fit
        if path in self._models:
            self._describe(self.list.findData(path))

    def forget_fits(self) -> None:
        self._fits.clear()
        for index in range(self.list.count()):
            self._describe(index)

    def _describe(self, index: int) -> None:
        model = self._models[self.list.itemData(index)]
        fit, name, half = self._fits.get(model.path), model.name, _LONGEST_NAME // 2
        name = name if len(name) <= _LONGEST_NAME else f"{name[:half]}…{name[-half:]}"
        parts = name, size_text(model.file_bytes / MIB), fit and fit.words, model.source
        text, popup = "  ·  ".join(part for part in parts if part), self.list.view()
        self.list.setItemText(index, text)
        popup.setMinimumWidth(max(popup.minimumWidth(), popup.fontMetrics().horizontalAdvance(text) + _MARGINS))
        tip = plain_tip(model.name, model.path, fit.reason if fit else "")
        self.list.setItemData(index, tip, Qt.ItemDataRole.ToolTipRole)

"""The drop-down list of the models that were found on this PC, and the menu of the folders that are searched."""

import functools
from collections.abc import Mapping, Sequence

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QMenu, QWidget

from tuner.core.units import counted
from tuner.models.discovery import FoundModel
from tuner.tuning.fitting import Fit
from widgets.common.controls import button, combo_box
from widgets.common.layout import column, row
from widgets.common.text import Paragraph, plain_menu_text
from widgets.tables.found_models import FoundModelRow, FoundModelsModel

_POPUP_MARGINS = 32  # This includes a scroll bar.
_FITS_DELAYED = "Whether each model fits is calculated when the measurement has ended."


class FoundModels(QWidget):
    chosen = Signal(str)
    add_folder_requested = Signal()
    forget_folder_requested = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self._folders: Sequence[str] | None = None
        self._model = FoundModelsModel(self)
        self.list = combo_box("Models on this PC", {})
        self.list.setModel(self._model)
        self.list.setMaxVisibleItems(16)
        self.list.activated.connect(self._choose)
        self.folders_menu = QMenu(self)
        self.folders_button = button("Folders    ")  # The spaces make room for the menu's arrow.
        self.folders_button.setAccessibleName("Folders to look for models in")
        self.folders_button.setMenu(self.folders_menu)
        self._delay = Paragraph(role="small")
        self.setLayout(column(row(self.list, self.folders_button, gap=8, stretches=(1, 0)), self._delay, gap=4))
        self.hide()

    def show_models(self, models: Sequence[FoundModel], fits: Mapping[str, Fit], are_fits_delayed: bool) -> None:
        count = counted(len(models), "model") if models else "No models"
        self.list.setPlaceholderText(f"{count} found on this PC")
        self.list.setEnabled(bool(models))
        self._delay.set_message(_FITS_DELAYED if are_fits_delayed else "")
        self.show()
        rows = [FoundModelRow(model, fits.get(model.path)) for model in models]
        if self._model.set_rows(rows):
            self.list.setCurrentIndex(-1)
            popup = self.list.view()
            widest = max((popup.fontMetrics().horizontalAdvance(each.text) for each in rows), default=0)
            popup.setMinimumWidth(widest + _POPUP_MARGINS)

    def show_folders(self, folders: Sequence[str]) -> None:
        if folders == self._folders:
            return
        self._folders = folders
        self.folders_menu.clear()
        self.folders_menu.addAction("Add a folder…", self.add_folder_requested.emit)
        for folder in folders:
            forget = functools.partial(self.forget_folder_requested.emit, folder)
            self.folders_menu.addAction(plain_menu_text(f"Stop looking in {folder}"), forget)

    def _choose(self, index: int) -> None:
        self.list.setCurrentIndex(-1)  # The card above the list names the model that is open.
        self.chosen.emit(self._model.rows[index].model.path)

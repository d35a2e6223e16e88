"""The model that is open. Every page that needs a model reads it from here."""

from collections.abc import Callable
from dataclasses import dataclass

from PySide6.QtCore import Signal

import tuner
from app.gui.settings import Preferences
from app.gui.state.base import State
from app.gui.workers import Bridge
from tuner.core.options import OwnCommand
from tuner.core.paths import AnyPath
from tuner.llamacpp.file_paths import locate_model
from tuner.models.model import Model


@dataclass(frozen=True)
class OpenModel:
    model: Model | None = None
    is_sample: bool = False


class ModelState(State[OpenModel]):
    opened = Signal()  # Unlike `changed`, it is also emitted when the same model is opened again.
    open_failed = Signal(str)  # The model that was open stays open.

    def __init__(self, bridge: Bridge, preferences: Preferences) -> None:
        super().__init__(OpenModel())
        self._bridge = bridge
        self._preferences = preferences

    def open(self, path: str) -> None:
        self._open(lambda: path, is_sample=False)

    def open_sample(self) -> None:
        self._open(lambda: tuner.sample_model(), is_sample=True)

    def open_named_by(self, command: OwnCommand) -> None:
        self._open(lambda: locate_model(command), is_sample=False)

    def _open(self, find_path: Callable[[], AnyPath], is_sample: bool) -> None:
        def take(model: Model) -> None:
            if not is_sample:
                self._preferences.remember_model(model.path)
            self._update(model=model, is_sample=is_sample)
            self.opened.emit()

        self._bridge.call("open a model", lambda _: tuner.open_model(find_path()), take, self.open_failed.emit)

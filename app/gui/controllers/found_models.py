"""Behind the list of models: finding them, and then calculating one by one whether they fit."""

import functools
from collections.abc import Callable, Generator

from PySide6.QtCore import QObject, QTimer

from app.gui.settings import Preferences
from app.gui.workers import Bridge, OnError
from tuner.core.control import Control
from tuner.core.options import Options
from tuner.models.discovery import FoundModel, find_models
from tuner.models.stores import add_folder, added_folders, forget_folder
from tuner.records.setup import Survey
from tuner.tuning.fitting import Fit, fit_of
from widgets.common import dialogs
from widgets.pages.found_models import FoundModels

_TYPING_MS = 500


class FindingModels(QObject):
    def __init__(self, view: FoundModels, bridge: Bridge, preferences: Preferences, refuse: OnError) -> None:
        super().__init__(view)
        self._view, self._bridge, self._preferences, self._refuse = view, bridge, preferences, refuse
        self._paths: list[str] = []
        self._conditions: tuple[Survey, Options] | None = None
        self._control = Control()
        self._timer = QTimer(self, singleShot=True, interval=_TYPING_MS)
        self._timer.timeout.connect(self._calculate)
        view.folder_browse_requested.connect(self._browse)
        view.folder_forgotten.connect(lambda folder: self.find(functools.partial(forget_folder, folder)))

    def find(self, first: Callable[[], None] = lambda: None) -> None:
        recent = self._preferences.recent_models()

        def look() -> tuple[list[FoundModel], list[str]]:
            first()
            return find_models(recent), added_folders()

        self._bridge.call("found", look, lambda found: self._take(*found), self._refuse)

    def judge_by(self, conditions: tuple[Survey, Options] | None) -> None:
        if conditions != self._conditions:
            self._conditions = conditions
            self._view.forget_fits()
        self.stop()
        self._timer.start()

    def stop(self) -> None:
        self._timer.stop()
        self._control.stop()
        self._bridge.forget("fits")

    def _browse(self) -> None:
        title = "Look for models in a folder"
        dialogs.choose_folder(self._view, title, lambda folder: self.find(functools.partial(add_folder, folder)))

    def _take(self, models: list[FoundModel], folders: list[str]) -> None:
        self._paths = [model.path for model in models]
        self._view.show_models(models, folders)
        self.judge_by(self._conditions)

    def _calculate(self) -> None:
        if not self._conditions or not self._paths:
            return
        self._control = Control()
        work = functools.partial(_fits, self._paths, *self._conditions, self._control)
        # What is wrong with the form is said beside the memory bars.
        self._bridge.stream("fits", work, lambda judged: self._view.show_fit(*judged), lambda _: None)


def _fits(paths: list[str], survey: Survey, asked: Options, control: Control) -> Generator[tuple[str, Fit], None, None]:
    for path in paths:
        if not control.stopped:
            yield path, fit_of(path, survey, asked)

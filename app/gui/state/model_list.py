"""The models that were found on this machine, and whether each would fit."""

from collections.abc import Callable, Generator, Mapping
from dataclasses import dataclass, field

from PySide6.QtCore import Signal

from app.gui.settings import Preferences
from app.gui.state.base import State
from app.gui.state.jobs import JobManager
from app.gui.state.machine import MachineState
from app.gui.state.setup import SetupState
from app.gui.workers import Bridge
from tuner.core.control import Control
from tuner.core.errors import InputError
from tuner.core.options import Options
from tuner.models.discovery import FoundModel, find_models
from tuner.models.stores import add_folder, added_folders, forget_folder
from tuner.records.setup import Survey
from tuner.tuning.fitting import Fit, fit_of

_FITS_JOB = "fits of the found models"
_TYPING_MS = 500


@dataclass(frozen=True)
class ModelList:
    models: tuple[FoundModel, ...] | None = None  # It is None until the first search has ended.
    folders: tuple[str, ...] = ()  # The user added these.
    fits: Mapping[str, Fit] = field(default_factory=dict)  # It is keyed by path, and fills one model at a time.
    are_fits_delayed: bool = False


class ModelListState(State[ModelList]):
    search_failed = Signal(str)

    def __init__(
        self, bridge: Bridge, preferences: Preferences, jobs: JobManager, setup: SetupState, machine: MachineState
    ) -> None:
        super().__init__(ModelList())
        self._bridge = bridge
        self._preferences = preferences
        self._jobs = jobs
        self._setup = setup
        self._machine = machine
        self._conditions: tuple[Survey, Options] | None = None  # The fits hold for these.
        setup.changed.connect(self._follow_conditions)
        machine.changed.connect(self._follow_conditions)

    def search(self) -> None:
        recent = self._preferences.recent_models()

        def find(_: Control) -> tuple[list[FoundModel], list[str]]:
            return find_models(recent), added_folders()

        self._bridge.call("find models", find, self._take_models, self.search_failed.emit)

    def add_folder(self, folder: str) -> None:
        self._change_folders(add_folder, folder)

    def forget_folder(self, folder: str) -> None:
        self._change_folders(forget_folder, folder)

    def _change_folders(self, change: Callable[[str], None], folder: str) -> None:
        self._bridge.call("folders", lambda _: change(folder), lambda _: self.search(), self.search_failed.emit)

    def _take_models(self, found: tuple[list[FoundModel], list[str]]) -> None:
        models, folders = found
        self._update(models=tuple(models), folders=tuple(folders))
        self._jobs.debounce(_FITS_JOB, _TYPING_MS, self._calculate_fits)

    def _follow_conditions(self) -> None:
        conditions = self._current_conditions()
        if conditions != self._conditions:
            self._conditions = conditions
            self._update(fits={}, are_fits_delayed=False)
            self._jobs.debounce(_FITS_JOB, _TYPING_MS, self._calculate_fits)

    def _current_conditions(self) -> tuple[Survey, Options] | None:
        survey = self._machine.value.survey
        if survey is None:
            return None
        try:
            return survey, self._setup.value.options_for("")
        except InputError:  # The Set up page says what is wrong, beside the memory bars.
            return None

    def _calculate_fits(self) -> None:
        if not self._conditions or not self.value.models:
            return
        survey, options = self._conditions
        models = self.value.models

        def calculate(control: Control) -> Generator[tuple[str, Fit], None, None]:
            for model in models:
                if control.stopped:
                    return
                yield model.path, fit_of(model.path, survey, options)

        self._jobs.analyse_in_steps(_FITS_JOB, calculate, self._take_fit, self._end_fits, self._note_delay)

    def _take_fit(self, found: tuple[str, Fit]) -> None:
        path, fit = found
        self._update(fits={**self.value.fits, path: fit}, are_fits_delayed=False)

    def _end_fits(self, _: str) -> None:
        """Drop any error: it is one of the options, and the Set up page reports those beside the memory bars."""
        self._update(are_fits_delayed=False)

    def _note_delay(self, _: str) -> None:
        self._update(are_fits_delayed=True)

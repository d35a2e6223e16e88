"""Behind the Result and Explore pages: what a session's trials add up to, and its command as a file."""

from pathlib import Path

from PySide6.QtCore import QObject

from app import dialogs
from app.bridge import Bridge
from tuner.advice.figures import Attribution, Exploration
from tuner.commands.export import SUFFIXES, Format, export_file
from tuner.errors import TunerError
from tuner.records import Trial
from tuner.sessions.likeness import earlier_trials
from tuner.sessions.session import Session
from tuner.sessions.store import Store
from widgets.command_card import FORMAT_TITLES
from widgets.workspace import Step, Workspace


class Findings(QObject):
    def __init__(self, workspace: Workspace, bridge: Bridge) -> None:
        super().__init__(workspace)
        self._workspace, self._bridge = workspace, bridge
        self._asked: set[Step] = set()
        workspace.session_shown.connect(self._start_afresh)
        workspace.steps.currentChanged.connect(self._analyse)
        workspace.result_page.command.export_requested.connect(self._ask_where_to_export)

    def _start_afresh(self) -> None:
        for step in self._asked:
            self._bridge.forget(step.name)
        self._asked.clear()
        self._analyse()

    def _analyse(self) -> None:
        """Only for the page in sight, and never for a live run, whose timings the work would spoil."""
        workspace = self._workspace
        session, step, on_error = workspace.session, workspace.step, workspace.error.say
        if not session or workspace.live or step in self._asked:
            return
        self._asked.add(step)
        if step == Step.RESULT:
            self._bridge.call(step.name, lambda: _attribute(session), workspace.result_page.show_attribution, on_error)
        elif step == Step.EXPLORE:
            self._bridge.call(step.name, lambda: _explore(session), workspace.show_exploration, self._fail_to_explore)

    def _fail_to_explore(self, message: str) -> None:
        self._workspace.show_exploration(None)
        self._workspace.error.say(message)

    def _ask_where_to_export(self, form: Format) -> None:
        if session := self._workspace.session:
            name = dialogs.file_name(Path(session.setup.model.path).stem, SUFFIXES[form])
            kinds = f"{FORMAT_TITLES[form]} (*{SUFFIXES[form]})"
            dialogs.choose_new(
                self._workspace, "Export config", name, kinds, lambda to: self._export(session, form, to)
            )

    def _export(self, session: Session, form: Format, path: str) -> None:
        card = self._workspace.result_page.command
        try:
            export_file(session, form, Path(path))
        except TunerError as error:
            card.show_outcome(error=str(error))
        else:
            card.show_outcome(f"Saved to {path}")


# Imported in the worker, because these bring scipy.


def _attribute(session: Session) -> Attribution | None:
    from tuner.advice.attribution import attribute

    return attribute(session, _earlier(session))


def _explore(session: Session) -> Exploration | None:
    from tuner.advice.exploration import explore

    return explore(session, _earlier(session))


def _earlier(session: Session) -> list[list[Trial]]:
    """A session that began from others' trials may have too few of its own."""
    began_warm = session.setup.options.use_earlier_sessions and not session.imported
    return earlier_trials(Store(), session.setup, session.id) if began_warm else []

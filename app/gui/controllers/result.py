"""Behind the Result and Explore pages: what a session's trials add up to, and its exports as files."""

from collections.abc import Callable
from pathlib import Path

from PySide6.QtCore import QObject

from app.gui.workers import Bridge
from tuner.core.errors import TunerError
from tuner.core.files import save
from tuner.exports.formats import FORMATS, Format, export_file
from tuner.features.explore.records import Exploration
from tuner.sessions.session import Session
from tuner.tuning.attribution_records import Attribution
from widgets.common import dialogs
from widgets.pages.workspace import Step, Workspace
from widgets.plots.sheet import plots_png

_MEASURING = "A measurement is under way, and this work would spoil it. The page is filled when it ends."


class Findings(QObject):
    def __init__(self, workspace: Workspace, bridge: Bridge) -> None:
        super().__init__(workspace)
        self._workspace, self._bridge = workspace, bridge
        self._asked: set[Step] = set()
        workspace.session_shown.connect(self._start_afresh)
        workspace.steps.currentChanged.connect(self._analyse)
        workspace.result_page.command.export_requested.connect(self._export)
        workspace.result_page.command.plots_requested.connect(self._export_plots)

    def _start_afresh(self) -> None:
        for step in self._asked:
            self._bridge.forget(step.name)
        self._asked.clear()
        self._analyse()

    def _analyse(self) -> None:
        """Only for the page in sight, and not for a live run, whose trials are still coming."""
        workspace = self._workspace
        session, step, on_error = workspace.session, workspace.step, workspace.error.set_message
        if not session or workspace.live or step in self._asked:
            return
        self._asked.add(step)
        if step == Step.RESULT:
            show = workspace.result_page.show_attribution
            self._bridge.analyse(step.name, lambda: _attribute(session), show, on_error)
        elif step == Step.EXPLORE:
            self._bridge.analyse(
                step.name, lambda: _explore(session), self._show_exploration, self._fail_to_explore, self._explain_delay
            )

    def _explain_delay(self) -> None:
        self._workspace.error.set_message(_MEASURING)

    def _show_exploration(self, exploration: Exploration | None) -> None:
        if self._workspace.error.text() == _MEASURING:
            self._workspace.error.set_message("")
        self._workspace.show_exploration(exploration)

    def _fail_to_explore(self, message: str) -> None:
        self._workspace.show_exploration(None)
        self._workspace.error.set_message(message)

    def _export(self, form: Format) -> None:
        def export(session: Session, path: Path, force: bool) -> None:
            self._save(path, lambda: export_file(session, form, path, force=force))

        self._ask_where("Export config", FORMATS[form].title, FORMATS[form].suffix, export)

    def _export_plots(self) -> None:
        card = self._workspace.result_page.command

        def export(session: Session, path: Path, force: bool) -> None:
            def draw(exploration: Exploration | None) -> None:
                self._save(path, lambda: save(plots_png(session, exploration), path, force=force))

            if self._workspace.live:
                draw(None)
            else:
                card.show_outcome("Drawing…")
                self._bridge.analyse(
                    f"plots to {path}",
                    lambda: _explore(session),
                    draw,
                    lambda why: card.show_outcome(error=why),
                    lambda: card.show_outcome("The plots are drawn when the measurement ends."),
                )

        self._ask_where("Save plots", "PNG", ".png", export)

    def _ask_where(self, title: str, kind: str, suffix: str, export: Callable[[Session, Path, bool], None]) -> None:
        if session := self._workspace.session:
            name = dialogs.file_name(Path(session.setup.model.path).stem, suffix)
            dialogs.choose_new(
                self._workspace, title, name, f"{kind} (*{suffix})", lambda to, force: export(session, Path(to), force)
            )

    def _save(self, path: Path, write: Callable[[], None]) -> None:
        card = self._workspace.result_page.command
        try:
            write()
        except TunerError as error:
            card.show_outcome(error=str(error))
        else:
            card.show_outcome(f"Saved to {path}")


# Imported in the worker, because these bring scipy.


def _attribute(session: Session) -> Attribution | None:
    from tuner.tuning.attribution import attribute

    return attribute(session)


def _explore(session: Session) -> Exploration | None:
    from tuner.features.explore.exploration import explore

    return explore(session)

"""Behind the session list: opening, resuming, naming, deleting, comparing and carrying sessions."""

import contextlib
from collections.abc import Callable, Iterator

from PySide6.QtCore import QObject

import tuner
from app.gui.controllers.tune import ONE_AT_A_TIME, RunController, Start
from app.gui.workers import Bridge
from tuner.core.errors import TunerError
from tuner.core.knobs import Config
from tuner.records.setup import Survey
from tuner.sessions.acceptance import needs_acceptance
from tuner.sessions.archive import SUFFIX
from tuner.sessions.compatibility import changes_since
from tuner.sessions.session import Session
from tuner.sessions.store import Store
from widgets.common import dialogs
from widgets.pages.sessions import SessionList
from widgets.pages.sessions_comparison import SessionComparison
from widgets.pages.workspace import Step, Workspace

_FILE_KINDS = f"GGUF Tuner sessions (*{SUFFIX})"
_MARKED_AT_ONCE = 30  # the newest; an older session gets its mark when it is opened


class Library(QObject):
    def __init__(self, view: SessionList, workspace: Workspace, running: RunController, bridge: Bridge) -> None:
        super().__init__(view)
        self._view, self._workspace, self._running, self._bridge = view, workspace, running, bridge
        self._store = Store()
        self._selected = ""  # the shown session's id, or that of one that is deleted or too damaged to show
        self._deleted: list[tuple[str, str]] = []  # ids and names, for undoing
        self._survey: Survey | None = None
        self._changes: dict[str, list[str]] = {}  # by id: what is not as it was
        view.new_action.triggered.connect(lambda: workspace.show_session(None, False, Step.SET_UP))
        view.open_requested.connect(self._open)
        view.deleted_chosen.connect(self._select_unopened)
        view.search.textChanged.connect(self.refresh)
        for action, handle in (
            (view.resume_action, self._resume),
            (view.rename_action, self._ask_for_name),
            (view.compare_action, self._compare),
            (view.export_action, self._ask_where_to_export),
            (view.import_action, self._ask_what_to_import),
            (view.delete_action, self._delete),
            (view.restore_action, lambda: self._restore(self._selected)),
            (view.undo_action, self._undo_delete),
        ):
            action.triggered.connect(handle)
        workspace.session_shown.connect(self._follow_workspace)
        workspace.explore_page.prove_requested.connect(self._prove)
        workspace.result_page.measure_on_requested.connect(self._resume)
        running.changed.connect(self.refresh)

    def refresh(self) -> None:
        entries, live = [], self._running.session
        with self._reporting():
            search = self._view.search.text().strip()
            entries = self._store.entries(search) + self._store.entries(search, deleted=True)
        if notice := self._store.take_notice():
            self._workspace.error.set_message(notice)
        running = live.id if live else "" if self._running.is_busy else None
        self._view.show_entries(entries, self._selected, running, self._changes)
        obstacle = ONE_AT_A_TIME if self._running.is_busy else " ".join(self._changes.get(self._selected, ()))
        self._workspace.explore_page.forbid_proving(obstacle)
        self._workspace.result_page.measure_on.setEnabled(not obstacle)
        self._view.offer_undo(self._deleted[-1][1] if self._deleted else None)

    def mark_unlike(self, survey: Survey) -> None:
        """Marks the sessions that were measured on something other than what the survey found."""

        def compare() -> dict[str, list[str]]:
            changes = {}
            for entry in self._store.entries()[:_MARKED_AT_ONCE]:
                with contextlib.suppress(TunerError):  # a damaged session says so when it is opened
                    changes[entry.id] = changes_since(self._store.load(entry.id, telemetry=False), survey)
            return changes

        def take(changes: dict[str, list[str]]) -> None:
            self._changes = changes
            self._show_heading()

        self._survey = survey
        self._bridge.analyse("marks", compare, take, self._workspace.error.set_message)

    def import_file(self, path: str) -> None:
        def take(session_id: str) -> None:
            self._view.search.clear()
            self._open(session_id, Step.RESULT)

        self._bridge.call("import", lambda: tuner.import_session(path), take, self._workspace.error.set_message)

    @contextlib.contextmanager
    def _reporting(self) -> Iterator[None]:
        try:
            yield
        except TunerError as error:
            self._workspace.error.set_message(str(error))

    def _follow_workspace(self) -> None:
        self._selected = self._workspace.session.id if self._workspace.session else ""
        self._show_heading()

    def _show_heading(self) -> None:
        session, changes = self._workspace.session, []
        if session:
            changes = self._changes[session.id] = [] if self._workspace.live else changes_since(session, self._survey)
        self._workspace.show_heading(" ".join([*changes, "Its figures may not hold here."]) if changes else "")
        self.refresh()

    def _open(self, session_id: str, step: Step | None = None) -> None:
        workspace, live = self._workspace, self._running.session
        at_hand = next((each for each in (live, workspace.session) if each and each.id == session_id), None)
        try:
            session = at_hand or self._store.load(session_id)
        except TunerError as error:
            notice = self._store.take_notice()
            self._select_unopened(session_id)
            workspace.error.set_message(notice or str(error))
        else:
            workspace.show_session(session, session is live, step or max(workspace.step, Step.TUNE))

    def _select_unopened(self, session_id: str) -> None:
        self._workspace.show_session(None, False, Step.SET_UP)
        self._selected = session_id
        self.refresh()

    def _resume(self) -> None:
        session_id = self._selected
        self._go_on(lambda accept: lambda control: tuner.resume(session_id, control, accept=accept))

    def _prove(self, config: Config) -> None:
        session_id = self._selected
        self._go_on(lambda accept: lambda control: tuner.prove(session_id, config, control, accept=accept))

    def _go_on(self, starter: Callable[[bool], Start]) -> None:
        """`starter` is told whether the user has accepted what an imported session would run."""
        with self._reporting():
            session = self._store.load(self._selected)  # afresh, because another instance may have added to it

            def start(accept: bool) -> None:
                self._running.start(starter(accept), self._workspace.error.set_message, session)

            dialogs.once_accepted(self._view, needs_acceptance(session), start)

    def _ask_for_name(self) -> None:
        session_id = self._selected
        dialogs.ask_text(
            self._view, "Rename session", self._view.selected_name, lambda to: self._rename(session_id, to)
        )

    def _rename(self, session_id: str, name: str) -> None:
        with self._reporting():
            self._store.rename(session_id, name)
            for session in (self._workspace.session, self._running.session):
                if session and session.id == session_id:
                    session.name = next(entry.name for entry in self._store.entries() if entry.id == session_id)
            self._show_heading()

    def _delete(self) -> None:
        with self._reporting():
            name = self._view.selected_name
            self._deleted.append((self._store.delete(self._selected), name))
            self._workspace.show_session(None, False, Step.SET_UP)

    def _undo_delete(self) -> None:
        session_id, _ = self._deleted[-1]
        self._restore(session_id)

    def _restore(self, session_id: str) -> None:
        self._deleted = [(other, name) for other, name in self._deleted if other != session_id]
        with self._reporting():
            self._store.restore(session_id)
            self._open(session_id)
        self.refresh()

    def _compare(self) -> None:
        def load(session_id: str) -> Session:
            return self._store.load(session_id, telemetry=False)

        def show_other(session_id: str) -> None:
            try:
                dialog.show_other(load(session_id))
            except TunerError as error:
                dialog.show_problem(str(error))

        with self._reporting():
            others = [entry for entry in self._store.entries() if entry.id != self._selected]
            if not others:
                raise tuner.InputError("There is no other session to compare with. Tune again, or import one.")
            dialog = SessionComparison(self._view, load(self._selected), others)
            dialog.other_chosen.connect(show_other)
            dialog.finished.connect(dialog.deleteLater)
            show_other(others[0].id)
            dialog.show()

    def _ask_where_to_export(self) -> None:
        session_id, name = self._selected, dialogs.file_name(self._view.selected_name, SUFFIX)

        def export(path: str, force: bool) -> None:
            with self._reporting():
                tuner.export_session(session_id, path, force=force)

        dialogs.choose_new(self._view, "Export session", name, _FILE_KINDS, export)

    def _ask_what_to_import(self) -> None:
        dialogs.choose_existing(self._view, "Import a session", f"{_FILE_KINDS};;All files (*)", self.import_file)

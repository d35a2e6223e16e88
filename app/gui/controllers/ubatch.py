"""Works the Micro-batch page, for the session that is open."""

import functools
from collections.abc import Generator
from pathlib import Path

from PySide6.QtCore import QObject
from PySide6.QtWidgets import QWidget

from app.gui.controllers.measurement import Measurement, Work
from app.gui.pages import QuestionPages
from tuner.core.control import Control
from tuner.core.errors import TunerError
from tuner.core.text import read_text
from tuner.events import Notice
from tuner.features.ubatch.chain import UbatchChain
from tuner.features.ubatch.handoff.records import Handoff, HandoffOptions, Reply
from tuner.features.ubatch.handoff.script import export_handoff, usual_shell
from tuner.llamacpp.shells import SCRIPT_SUFFIX
from tuner.sessions.acceptance import needs_acceptance
from tuner.sessions.session import Session
from widgets.common import dialogs
from widgets.pages.ubatch import UbatchPage

_NO_SESSION = (
    "Its compute buffer takes VRAM, which pushes weights off the GPU. To see how much on this machine, pick a session "
    "in the list, or tune a model on the Set up page, and come back here."
)
_TUNING = "Tuning is under way. The figures appear here when it ends."
_MEASURING = "A measurement is under way. The figures appear here when it ends."
_SCRIPTS = {"bash": "bash (*.sh)", "powershell": "PowerShell (*.ps1)"}
_LONGEST_PROMPT_BYTES = 4 << 20


def open_page(desk: QuestionPages) -> QWidget:
    page = UbatchPage()
    _MicroBatch(desk, page)
    return page


class _MicroBatch(QObject):
    def __init__(self, desk: QuestionPages, page: UbatchPage) -> None:
        super().__init__(page)
        self._desk, self._page, self._card = desk, page, page.handoff
        self._measurement = Measurement(desk, self._card.bar, "handoff")
        self._shown: tuple[str, int] | None = None  # the session, and how many trials it had
        self._session: Session | None = None
        self._found: Handoff | None = None
        for signal in (page.shown, desk.workspace.session_shown, desk.running.changed):
            signal.connect(self._follow_session)
        self._card.bar.start_requested.connect(self._ask_to_start)
        self._card.open_requested.connect(self._ask_for_prompt)
        self._card.export_requested.connect(self._ask_where_to_export)

    def _follow_session(self) -> None:
        """Only in sight, and never during a run, whose timings the work would spoil."""
        session, page, bridge = self._desk.workspace.session, self._page, self._desk.bridge
        if not page.isVisible() or (session and self._shown == (session.id, len(session.trials))):
            return
        self._shown, self._session, self._found = None, session, None
        self._measurement.abandon()
        self._card.forget()
        bridge.forget("ubatch")
        if not session or self._desk.running.is_busy:
            page.show_absence(_TUNING if self._desk.running.is_busy else _NO_SESSION)
            return
        self._shown = session.id, len(session.trials)
        page.show_absence("Working it out from the session's trials…")
        bridge.analyse(
            "ubatch",
            lambda: _chain(session),
            lambda chain: page.show_chain(chain, session.name),
            page.show_absence,
            lambda: page.show_absence(_MEASURING),
        )

    def _ask_to_start(self) -> None:
        if session := self._session:
            dialogs.once_accepted(self._page, needs_acceptance(session), lambda accept: self._start(session, accept))

    def _start(self, session: Session, accept: bool) -> None:
        def plan() -> Work[Reply | Handoff]:
            options = self._card.options(accept)
            return lambda control: _hand_off(session, options, control)

        if self._measurement.start(plan, self._take):
            self._card.forget()

    def _take(self, item: Reply | Handoff) -> None:
        if isinstance(item, Reply):
            self._card.show_reply(item)
        else:
            self._found = item
            self._card.show_handoff(item)

    def _ask_for_prompt(self) -> None:
        def read(path: str) -> None:
            card = self._card
            card.bar.error.set_message("")
            self._desk.bridge.call(
                "prompt",
                lambda: read_text(path, _LONGEST_PROMPT_BYTES),
                card.prompt.setPlainText,
                card.bar.error.set_message,
            )

        dialogs.choose_existing(self._page, "Open a prompt", "All files (*)", read)

    def _ask_where_to_export(self) -> None:
        if (found := self._found) and self._session:
            stem = Path(self._session.setup.model.path).stem
            name = dialogs.file_name(f"{stem}-handoff", SCRIPT_SUFFIX[usual_shell()])
            kinds = ";;".join(dict.fromkeys([_SCRIPTS[usual_shell()], *_SCRIPTS.values()]))
            dialogs.choose_new(self._page, "Export script", name, kinds, functools.partial(self._export, found))

    def _export(self, found: Handoff, path: str, force: bool) -> None:
        try:
            export_handoff(found, path, force=force)
        except TunerError as error:
            self._card.bar.error.set_message(str(error))
        else:
            self._card.saved.set_message(f"Saved to {path}")


# Imported in the worker, because these bring scipy.


def _chain(session: Session) -> UbatchChain:
    from tuner.features.ubatch.analysis import ubatch_chain

    return ubatch_chain(session)


def _hand_off(
    session: Session, options: HandoffOptions, control: Control
) -> Generator[Notice | Reply | Handoff, None, None]:
    from tuner.features.ubatch.handoff.running import hand_off

    return hand_off(session, options, control)

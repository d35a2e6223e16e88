"""What works behind “A log or command”."""

from PySide6.QtCore import QObject, QTimer
from PySide6.QtWidgets import QWidget

from app.gui.pages import QuestionPages
from app.gui.workers import Bridge
from tuner.core.errors import InputError
from tuner.core.text import read_text
from tuner.features.explain import LIMIT_BYTES, explain
from widgets.common import dialogs
from widgets.pages.pasted import PastedPage

_JOB, _READING = "explain", "read a text"
_TYPING_MS = 250


def open_page(desk: QuestionPages) -> QWidget:
    page = PastedPage()
    _Explaining(page, desk.bridge)
    return page


class _Explaining(QObject):
    def __init__(self, page: PastedPage, bridge: Bridge) -> None:
        super().__init__(page)
        self._page, self._bridge = page, bridge
        self._pause = QTimer(self, singleShot=True, interval=_TYPING_MS)
        self._pause.timeout.connect(self._explain)
        page.changed.connect(self._wait_for_a_pause)
        page.file_dropped.connect(self._open)
        page.open_button.clicked.connect(self._browse)

    def _wait_for_a_pause(self) -> None:
        self._bridge.forget(_JOB)
        self._pause.start()

    def _browse(self) -> None:
        dialogs.choose_existing(self._page, "Open a log, command or table", "All files (*)", self._open)

    def _open(self, path: str) -> None:
        self._pause.stop()
        self._bridge.forget(_JOB)
        self._bridge.call(_READING, lambda: read_text(path, LIMIT_BYTES), self._page.box.show_text, self._fail)

    def _explain(self) -> None:
        page, text = self._page, self._page.box.text()
        try:
            times = page.request_seconds.decimal(), page.target_seconds.decimal()
        except InputError as error:
            self._fail(str(error))
            return
        if text.strip():
            self._bridge.call(_JOB, lambda: explain(text, *times), page.show_explanation, self._fail)
        else:
            page.show_explanation(None)

    def _fail(self, message: str) -> None:
        self._page.show_explanation(None, message)

"""The controller of the page "A log or command"."""

from app.gui.context import Context, PageController
from tuner.core.errors import InputError
from tuner.core.text import read_text
from tuner.core.typed import read_seconds
from tuner.features.explain import LIMIT_BYTES, explain
from widgets.common import dialogs
from widgets.pages.pasted import PastedPage

_EXPLAIN_JOB = "explain"
_TYPING_MS = 250


class PastedController(PageController):
    def __init__(self, context: Context) -> None:
        self.page = PastedPage()
        super().__init__(context, self.page)
        self.page.edited.connect(self._wait_for_a_pause)
        self.page.file_dropped.connect(self._open)
        self.page.open_button.clicked.connect(self._browse)

    def _wait_for_a_pause(self) -> None:
        self._state.jobs.debounce(_EXPLAIN_JOB, _TYPING_MS, self._explain)

    def _browse(self) -> None:
        dialogs.choose_existing(self.page, "Open a log, command or table", self._open)

    def _open(self, path: str) -> None:
        self._state.jobs.cancel(_EXPLAIN_JOB)
        self._bridge.call(
            "read a text", lambda _: read_text(path, LIMIT_BYTES), self.page.box.show_text, self.page.show_error
        )

    def _explain(self) -> None:
        page = self.page
        text = page.box.text()
        try:
            request_seconds = page.request_seconds.decimal(read_seconds)
            target_seconds = page.target_seconds.decimal(read_seconds)
        except InputError as error:
            page.show_error(str(error))
            return
        if not text.strip():
            page.show_explanation(None)
            return
        self._state.jobs.analyse(
            _EXPLAIN_JOB,
            lambda _: explain(text, request_seconds, target_seconds),
            page.show_explanation,
            page.show_error,
            page.show_placeholder,
        )

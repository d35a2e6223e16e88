"""The buttons that fetch or choose a llama-server, and the progress of fetching one."""

from PySide6.QtWidgets import QProgressBar, QWidget

from tuner.features.fetch.progress import Fetched, Fetching
from widgets.common.controls import button
from widgets.common.layout import STRETCH, column, container, row
from widgets.common.text import Label, Messages, Paragraph, plain_tip

_BAR_STEPS = 1000  # A progress bar counts in 32 bits, which a number of bytes can exceed.
_WHAT_HAPPENS = (
    "Downloads the official llama.cpp build that suits this PC from github.com, checks it, and uses it from then on. "
    "A CUDA build takes several hundred MB. Nothing about you or your models is sent."
)


class FetchPanel(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._is_fetching = False
        self._may_choose = False
        self.fetch_button = button("Fetch llama-server", "primary")
        self.fetch_button.setToolTip(plain_tip(_WHAT_HAPPENS))
        self.fetch_button.setAccessibleDescription(_WHAT_HAPPENS)
        self.choose_button = button("Choose llama-server…")
        self.stop_button = button("Stop")
        self.stop_button.setAccessibleName("Stop fetching llama-server")
        self.bar = QProgressBar(textVisible=False)
        self.bar.setAccessibleName("Progress of fetching llama-server")
        self._step = Paragraph()
        self._amount = Label(role="muted")
        self._outcome = Messages()
        self._buttons = container(row(self.fetch_button, self.choose_button, STRETCH, gap=8))
        self._progress = container(column(self._step, row(self.bar, self._amount, self.stop_button, gap=8), gap=6))
        self.setLayout(column(self._outcome, self._progress, self._buttons, gap=8))
        self._update_visibility()

    def offer(self, may_fetch: bool, may_choose: bool) -> None:
        """Say which buttons to show. Fetching is offered only together with choosing."""
        self._may_choose = may_choose
        self.fetch_button.setVisible(may_fetch)
        self._update_visibility()

    def show_progress(self, step: Fetching) -> None:
        self._step.set_message(step.text)
        self._amount.setText(step.amount)
        if step.total_bytes:
            self.bar.setRange(0, _BAR_STEPS)
            self.bar.setValue(_BAR_STEPS * step.done_bytes // step.total_bytes)
        else:
            self.bar.setRange(0, 0)  # The bar then only shows that something is going on.
        if not self._is_fetching:
            self._is_fetching = True
            self._outcome.show_messages([])
            self._update_visibility()
            self.stop_button.setFocus()

    def show_fetched(self, fetched: Fetched) -> None:
        warnings = [(reason, "warning") for reason in fetched.passed_over]
        self._show_outcome([*warnings, (fetched.describe(), "info")])

    def show_failure(self, message: str, was_stopped: bool) -> None:
        self._show_outcome([(message, "info" if was_stopped else "error")])
        self.fetch_button.setFocus()

    def _show_outcome(self, messages: list[tuple[str, str]]) -> None:
        self._is_fetching = False
        self._outcome.show_messages(messages)
        self._update_visibility()

    def _update_visibility(self) -> None:
        self._progress.setVisible(self._is_fetching)
        self._buttons.setVisible(self._may_choose and not self._is_fetching)
        self.setVisible(self._may_choose or self._is_fetching or not self._outcome.isHidden())

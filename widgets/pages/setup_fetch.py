"""The ways to a llama-server, and the progress of fetching one."""

from PySide6.QtWidgets import QProgressBar, QWidget

from tuner.features.fetch.progress import Fetched, Fetching
from widgets.common.layout import STRETCH, Label, Messages, Paragraph, button, column, holding, plain_tip, row

_STEPS = 1000  # a bar counts in 32 bits, which bytes can exceed
_WHAT_HAPPENS = (
    "Downloads the official llama.cpp build that suits this PC from github.com, checks it, and uses it from then on. "
    "A CUDA build takes several hundred MB. Nothing about you or your models is sent."
)


class ServerOffer(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.fetch_button, self.choose_button = button("Fetch llama-server", "primary"), button("Choose llama-server…")
        self.fetch_button.setToolTip(plain_tip(_WHAT_HAPPENS))
        self.fetch_button.setAccessibleDescription(_WHAT_HAPPENS)
        self.stop_button, self.bar = button("Stop"), QProgressBar(textVisible=False)
        self.stop_button.setAccessibleName("Stop fetching llama-server")
        self.bar.setAccessibleName("Progress of fetching llama-server")
        self._step, self._amount, self._outcome = Paragraph(), Label(role="muted"), Messages()
        self._buttons = holding(row(self.fetch_button, self.choose_button, STRETCH, gap=8))
        self._progress = holding(column(self._step, row(self.bar, self._amount, self.stop_button, gap=8), gap=6))
        self.setLayout(column(self._outcome, self._progress, self._buttons, gap=8))
        self.is_fetching = self._may_choose = False
        self._arrange()

    def offer(self, fetching: bool, choosing: bool) -> None:
        self._may_choose = choosing
        self.fetch_button.setVisible(fetching)
        self._arrange()

    def show_progress(self, step: Fetching) -> None:
        self._step.set_message(step.text)
        self._amount.setText(step.amount)
        self.bar.setRange(0, _STEPS if step.total_bytes else 0)
        self.bar.setValue(_STEPS * step.done_bytes // (step.total_bytes or 1))
        if not self.is_fetching:
            self.is_fetching = True
            self._outcome.show_messages([])
            self._arrange()
            self.stop_button.setFocus()

    def show_fetched(self, fetched: Fetched) -> None:
        self._end([*((reason, "warning") for reason in fetched.passed_over), (fetched.describe(), "info")])

    def show_failure(self, message: str, was_stopped: bool) -> None:
        self._end([(message, "info" if was_stopped else "error")])
        self.fetch_button.setFocus()

    def _end(self, messages: list[tuple[str, str]]) -> None:
        self.is_fetching = False
        self._outcome.show_messages(messages)
        self._arrange()

    def _arrange(self) -> None:
        self._progress.setVisible(self.is_fetching)
        self._buttons.setVisible(self._may_choose and not self.is_fetching)
        self.setVisible(self._may_choose or self.is_fetching or not self._outcome.isHidden())

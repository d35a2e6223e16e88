"""The card that offers a handoff, and shows what came of it."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QPlainTextEdit

from tuner.core.text import tidy
from tuner.features.ubatch.handoff import wording
from tuner.features.ubatch.handoff.records import Handoff, HandoffOptions, Reply
from widgets.common.fields import NumberField
from widgets.common.layout import Card, Facts, Line, Messages, Paragraph, button, code_box, column, holding, row
from widgets.common.run_bar import RunBar, labelled

_OFFER = (
    "A handoff reads the prompt under the best command for prompts (the reader), saves it, and restores it under the "
    "best for generation (the writer). The switch is measured three times. The saved prompt stays private, and is "
    "removed afterwards."
)


class HandoffCard(Card):
    open_requested = Signal()
    export_requested = Signal()

    def __init__(self) -> None:
        body = column(gap=8)
        super().__init__("Have both: hand the prompt over", Paragraph(_OFFER, "muted"), body)
        self.prompt = QPlainTextEdit(placeholderText="Your prompt. Leave it empty to measure with random tokens.")
        self.prompt.setAccessibleName("Prompt")
        self.prompt.setTabChangesFocus(True)
        self.prompt.setFixedHeight(64)
        self.open_button, self.raw = button("Open a text file…"), QCheckBox("No chat template")
        self.replies = NumberField("The number of replies", "1", "To the one prompt, each sampled afresh.")
        self.gen_tokens = NumberField("A reply's length", "any", "The most tokens in each reply.")
        numbers = labelled("Replies", self.replies), labelled("Most tokens", self.gen_tokens)
        self.bar = RunBar("Hand off", self.open_button, self.raw, *numbers)
        self.headline, self._details, self._facts = Paragraph(role="title"), Messages(), Facts()
        self.export_button, self.saved = button("Export script"), Line(role="muted")
        self.export_button.setToolTip("Save it for bash or PowerShell. The script holds nothing of your prompt.")
        self.text = code_box("Replies")
        self.text.setFixedHeight(180)
        export = row(self.export_button, self.saved, stretches=(0, 1))
        self._outcome = holding(column(self.headline, self._details, self._facts, export, gap=8))
        body.addWidget(holding(column(self.prompt, self.bar, self._outcome, self.text, gap=8)))
        self.open_button.clicked.connect(self.open_requested)
        self.export_button.clicked.connect(self.export_requested)
        self.forget()

    def options(self, accept: bool) -> HandoffOptions:
        """Raises InputError for text that is no number."""
        text, replies = self.prompt.toPlainText(), self.replies.number()
        return HandoffOptions(
            prompt=text if text.strip() else None,
            raw=self.raw.isChecked(),
            gen_tokens=self.gen_tokens.number(),
            replies=1 if replies is None else replies,
            accept=accept,
        )

    def forget(self) -> None:
        self._outcome.hide()
        self.text.hide()
        self.text.clear()
        self.saved.set_message("")

    def show_reply(self, reply: Reply) -> None:
        cut = f", cut at {reply.tokens:,} tokens" * reply.is_cut
        self.text.appendPlainText(f"— Reply {reply.number}{cut} —\n{tidy(reply.text)}\n")
        self.text.show()

    def show_handoff(self, found: Handoff) -> None:
        headline, *details = wording.answer(found)
        self.headline.set_message(headline)
        self._details.show_messages([(" ".join(details), ""), *((warning, "warning") for warning in found.warnings)])
        self._facts.show_facts(wording.facts(found))
        self.export_button.setVisible(found.verdict != "not_reused")
        self._outcome.show()

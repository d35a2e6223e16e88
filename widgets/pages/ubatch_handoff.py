"""The card that offers a handoff, and shows what came of it."""

from PySide6.QtWidgets import QCheckBox, QPlainTextEdit

from tuner.core.text import tidy
from tuner.features.ubatch.handoff import wording
from tuner.features.ubatch.handoff.records import Handoff, HandoffOptions, Reply
from widgets.common.controls import NumberField, button, labelled
from widgets.common.layout import column, container, row
from widgets.common.run_bar import RunBar
from widgets.common.text import Card, Facts, Line, Messages, Paragraph, code_box

_OFFER = (
    "A handoff reads the prompt under the best command for prompts (the reader), saves it, and restores it under the "
    "best for generation (the writer). The switch is measured three times. The saved prompt stays private, and is "
    "removed afterwards."
)


class HandoffCard(Card):
    def __init__(self) -> None:
        super().__init__("Have both: hand the prompt over", Paragraph(_OFFER, "muted"))
        self.prompt = QPlainTextEdit(placeholderText="Your prompt. Leave it empty to measure with random tokens.")
        self.prompt.setAccessibleName("Prompt")
        self.prompt.setTabChangesFocus(True)
        self.prompt.setFixedHeight(64)
        self.open_button = button("Open a text file…")
        self.raw = QCheckBox("No chat template")
        self.replies = NumberField("The number of replies", "1", "To the one prompt, each sampled afresh.")
        self.gen_tokens = NumberField("A reply's length", "any", "The most tokens in each reply.")
        numbers = [labelled("Replies", self.replies), labelled("Most tokens", self.gen_tokens)]
        self.bar = RunBar("Hand off", self.open_button, self.raw, *numbers)

        self.headline = Paragraph(role="title")
        self._details = Messages()
        self._facts = Facts()
        self.export_button = button("Export script")
        self.export_button.setToolTip("Save it for bash or PowerShell. The script holds nothing of your prompt.")
        self.saved = Line(role="muted")
        export = row(self.export_button, self.saved, stretches=(0, 1))
        self._outcome = container(column(self.headline, self._details, self._facts, export, gap=8))
        self.text = code_box("Replies")
        self.text.setFixedHeight(180)
        self.add(self.prompt, self.bar, self._outcome, self.text)
        self.clear_outcome()

    def options(self, accept: bool) -> HandoffOptions:
        """Return what the form asks. Raise InputError if a field cannot be read."""
        prompt = self.prompt.toPlainText()
        replies = self.replies.number()
        return HandoffOptions(
            prompt=prompt if prompt.strip() else None,
            raw=self.raw.isChecked(),
            gen_tokens=self.gen_tokens.number(),
            replies=1 if replies is None else replies,
            accept=accept,
        )

    def clear_outcome(self) -> None:
        self._outcome.hide()
        self.text.hide()
        self.text.clear()
        self.saved.set_message("")

    def show_reply(self, reply: Reply) -> None:
        title = f"Reply {reply.number}"
        if reply.is_cut:
            title += f", cut at {reply.tokens:,} tokens"
        self.text.appendPlainText(f"— {title} —\n{tidy(reply.text)}\n")
        self.text.show()

    def show_handoff(self, handoff: Handoff) -> None:
        headline, *details = wording.answer(handoff)
        self.headline.set_message(headline)
        warnings = [(warning, "warning") for warning in handoff.warnings]
        self._details.show_messages([(" ".join(details), ""), *warnings])
        self._facts.show_facts(wording.facts(handoff))
        self.export_button.setVisible(handoff.verdict != "not_reused")
        self._outcome.show()

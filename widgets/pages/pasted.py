"""The page that takes a log, a command or a table, and shows what it says."""

import shlex

from PySide6.QtCore import QMimeData, Signal
from PySide6.QtGui import QDragEnterEvent, QDropEvent
from PySide6.QtWidgets import QPlainTextEdit, QVBoxLayout, QWidget

from tuner.features.explain.findings import Chart, Explanation, Finding
from widgets.common.fields import NumberField
from widgets.common.layout import (
    STRETCH,
    Card,
    Facts,
    Label,
    Paragraph,
    button,
    choice,
    clear,
    code_box,
    column,
    file_in,
    holding,
    row,
    scrolling,
    squeezable,
)
from widgets.plots.finding import FindingPlot

_LONGEST_SHOWN = 200_000  # characters; a text box takes seconds to lay out more
_WELCOME = """\
A llama-server command, or a script that holds one
A log of llama-server or llama-cpp-python
A table from llama-bench or llama-batched-bench
vLLM's throughput lines, or MAX Serve's start-up log
A table of times against batch size
A Triton config.pbtxt"""


class PasteBox(QPlainTextEdit):
    """Holds a text of any length, but shows only the start of a very long one, which then cannot be edited."""

    file_dropped = Signal(str)

    def __init__(self) -> None:
        super().__init__(placeholderText="Paste here, or drop a file.")
        self._whole = ""
        self.setAccessibleName("Log, command or table")
        self.setFont(code_box("").font())
        self.setTabChangesFocus(True)
        self.setLineWrapMode(QPlainTextEdit.LineWrapMode.NoWrap)
        self.setMinimumHeight(70)

    def text(self) -> str:
        return self._whole or self.toPlainText()

    def show_text(self, text: str) -> None:
        self._whole = text if len(text) > _LONGEST_SHOWN else ""
        self.setReadOnly(bool(self._whole))
        note = "[Only the start of this long text is shown, but all of it is read. Clear makes room for another.]\n"
        self.setPlainText(note + text[:_LONGEST_SHOWN] if self._whole else text)

    def canInsertFromMimeData(self, source: QMimeData) -> bool:
        return bool(file_in(source)) or source.hasText()

    def insertFromMimeData(self, source: QMimeData) -> None:
        if path := file_in(source):
            self.file_dropped.emit(path)
        elif len(source.text()) > _LONGEST_SHOWN:
            self.show_text(source.text())
        else:
            self.insertPlainText(source.text())


class PastedPage(QWidget):
    changed = Signal()
    file_dropped = Signal(str)

    def __init__(self) -> None:
        super().__init__()
        self.box, self.open_button, self.clear_button = PasteBox(), button("Open a file…"), button("Clear")
        self.request_seconds = NumberField("Request time", "seconds", "How long each request took at the client.")
        self.target_seconds = NumberField("Target time", "seconds", "How long a request should take.")
        self.error, self.plot, self.charts = Paragraph(role="error"), FindingPlot(), choice("Chart", {})
        self._charts: list[Chart] = []
        self._chart_title = Paragraph(role="strong")
        self._chart_card = Card("", self._chart_title, self.charts, self.plot)
        self._chart_card.setMinimumHeight(230)
        self._findings = QVBoxLayout()
        self._findings.setSpacing(8)
        self._answers = scrolling(column(self.error, self._findings, STRETCH, gap=8))
        self._answers.setAccessibleName("Findings")
        self._answers.setFocusPolicy(self.open_button.focusPolicy())  # so that the keyboard can scroll it

        times = [part for field in (self.request_seconds, self.target_seconds) for part in _named(field)]
        buttons = row(self.open_button, self.clear_button, STRETCH, gap=8)
        given = Card("", buttons, self.box, row(*times, gap=8))
        left = holding(column(given, self._chart_card, gap=8, stretches=(2, 3)))
        self.setLayout(column(squeezable(holding(row(left, self._answers, stretches=(1, 1))))))
        self.setAcceptDrops(True)
        self.setFocusProxy(self.box)

        for edited in (self.box.textChanged, self.request_seconds.textChanged, self.target_seconds.textChanged):
            edited.connect(self.changed)
        self.box.file_dropped.connect(self.file_dropped)
        self.clear_button.clicked.connect(self._clear)
        self.charts.currentIndexChanged.connect(self._show_chart)
        self.show_explanation(None)

    def show_explanation(self, explanation: Explanation | None, error: str = "") -> None:
        self.error.set_message(error)
        clear(self._findings)
        for card in _cards(explanation):
            self._findings.addWidget(card)
        self._answers.verticalScrollBar().setValue(0)
        self._charts = [finding.chart for finding in (explanation.findings if explanation else ()) if finding.chart]
        self.charts.clear()
        self.charts.addItems([chart.title for chart in self._charts])
        self.charts.setVisible(len(self._charts) > 1)
        self._chart_title.set_message(self._charts[0].title if len(self._charts) == 1 else "")
        self._chart_card.setVisible(bool(self._charts))

    def dragEnterEvent(self, event: QDragEnterEvent) -> None:
        if file_in(event.mimeData()):
            event.acceptProposedAction()

    def dropEvent(self, event: QDropEvent) -> None:
        if path := file_in(event.mimeData()):
            self.file_dropped.emit(path)

    def _show_chart(self, index: int) -> None:
        if index >= 0:
            self.plot.show_chart(self._charts[index])

    def _clear(self) -> None:
        self.box.show_text("")
        self.request_seconds.clear()
        self.target_seconds.clear()
        self.box.setFocus()


def _named(field: NumberField) -> tuple[Label, NumberField]:
    label = Label(field.accessibleName(), "muted")
    label.setBuddy(field)
    return label, field


def _cards(explanation: Explanation | None) -> list[Card]:
    if not explanation:
        promise = Paragraph("Nothing in it is run, saved or sent anywhere.", "muted")
        return [Card("What you can paste", Paragraph(_WELCOME), promise)]
    cards = [_finding_card(finding) for finding in explanation.findings]
    facts = {name: str(value) for name, value in explanation.settings.items()}
    if explanation.kept:
        facts["other flags"] = shlex.join(explanation.kept)
    if facts:
        table = Facts()
        table.show_facts(facts)
        cards.append(Card("Settings", table))
    return cards


def _finding_card(finding: Finding) -> Card:
    title = Paragraph(finding.title, "warning" if finding.level == "problem" else "strong")
    figures = "\n".join(finding.figure_lines()).replace(" ", "\xa0").replace(";\xa0", "; ")  # lines break between them
    return Card("", title, Paragraph(finding.text.replace("`", "")), Paragraph(figures, "small"))

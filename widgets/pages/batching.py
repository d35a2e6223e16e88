"""The Batching page: which server to probe, and what came of it."""

from PySide6.QtCore import Qt, Signal
from PySide6.QtWidgets import QCheckBox, QHeaderView, QTableWidget, QTableWidgetItem, QWidget

from tuner.features.probe import table
from tuner.features.probe.figures import ProbeReport
from tuner.features.probe.options import KEY_VARIABLE, ProbeOptions
from widgets.common.fields import NumberField, TextField
from widgets.common.layout import STRETCH, Card, Label, Messages, Paragraph, column, holding, plain_tip, row, scrolling
from widgets.common.run_bar import RunBar
from widgets.plots.batching import SpeedPanel, TurnsPanel, WaitPanel

INVITATION = (
    "Name a running server with an OpenAI-compatible API, such as llama-server, Ollama or vLLM. The probe times "
    "requests to it, alone and together. Nothing is sent until you press Probe."
)
_ROW_HEIGHT = 22
_NUMBERS = {
    "users": ("Most users", "The most requests that are sent at once."),
    "prompt_tokens": ("Longest prompt", "In tokens. Shorter ones are tried too."),
    "gen_tokens": ("Reply tokens", "The length of each reply."),
    "max_requests": ("Cap on requests", "No more than this many are sent, with retries."),
}


class BatchingPage(QWidget):
    changed = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.url = TextField("Server", "host:port, or a URL", "With or without http://, /v1 or the endpoint's path.")
        self.model = TextField("Model", "its only one", "Needed if the server lists several.")
        self.key_env = TextField("Key's variable", KEY_VARIABLE, "The name of an environment variable, not the key.")
        self.allow_http = QCheckBox("Allow a key over plain HTTP")
        self.allow_http.setToolTip("Without this, a key goes to another machine only over https://.")
        self.numbers = {
            name: NumberField(title, str(getattr(ProbeOptions, name)), about)
            for name, (title, about) in _NUMBERS.items()
        }
        self.plan, self.headline, self.findings = Paragraph(INVITATION, "muted"), Paragraph(role="title"), Messages()
        self.bar = RunBar("Probe", self.plan, stretches=(1,))
        self.panels, self.table = (SpeedPanel(), TurnsPanel(), WaitPanel()), _Table()
        self._fields = (self.url, self.model, self.key_env, *self.numbers.values())
        self._subject = Paragraph(role="small")
        self._answer = holding(
            column(
                Card("", self.headline, self.findings, row(*self.panels, stretches=(1, 1, 1))),
                Card("", self.table, self._subject),
            )
        )
        named = (column(Label(field.accessibleName(), "small"), field, gap=2) for field in self._fields)
        form = Card(
            "Is my server really batching?",
            row(*named, gap=8, stretches=(5, 3, 4, 2, 2, 2, 2)),
            self.allow_http,
            self.bar,
        )
        self.setLayout(column(scrolling(column(form, self._answer, STRETCH))))
        for field in self._fields:
            field.textChanged.connect(self.changed)
            field.returnPressed.connect(self.bar.start_button.click)
            self.bar.busy_changed.connect(field.setReadOnly)
        self.allow_http.toggled.connect(self.changed)
        self.bar.busy_changed.connect(self.allow_http.setDisabled)
        self.url.textChanged.connect(lambda: self.allow_http.setChecked(False))  # consent is for one address
        self._answer.hide()

    def options(self) -> ProbeOptions:
        numbers = {name: number for name, field in self.numbers.items() if (number := field.number()) is not None}
        model, key_env = (field.text().strip() or None for field in (self.model, self.key_env))
        allow_http = self.allow_http.isChecked()
        return ProbeOptions(url=self.url.text(), model=model, key_env=key_env, allow_http=allow_http, **numbers)

    def show_report(self, report: ProbeReport | None, is_final: bool = False) -> None:
        """The verdict waits for the end, since later rounds can change it."""
        self._answer.setVisible(bool(report and report.levels))
        if report:
            self.headline.set_message(report.headline if is_final else "")
            findings = report.findings if is_final else ()
            self.findings.show_messages((each.text, "warning" if each.level == "caveat" else "") for each in findings)
            self.table.show_rows([table.cells(level) for level in report.levels])
            self._subject.set_message(
                f"Model {report.model} at {report.url}, {report.requests_sent} requests. {table.LEGEND}"
            )
            for panel in self.panels:
                panel.plot.setAccessibleDescription(f"{self.headline.text()} The figures are in the table below.")
                panel.show_levels(report.levels)


class _Table(QTableWidget):
    def __init__(self) -> None:
        super().__init__(0, len(table.COLUMNS))
        self.setAccessibleName("Timings")
        self.setShowGrid(False)
        self.setTabKeyNavigation(False)
        self.setEditTriggers(QTableWidget.EditTrigger.NoEditTriggers)
        self.setVerticalScrollBarPolicy(Qt.ScrollBarPolicy.ScrollBarAlwaysOff)
        self.verticalHeader().hide()
        self.verticalHeader().setDefaultSectionSize(_ROW_HEIGHT)
        self.horizontalHeader().setHighlightSections(False)
        self.horizontalHeader().setSectionResizeMode(QHeaderView.ResizeMode.Stretch)
        for place, (title, explanation) in enumerate(table.COLUMNS.items()):
            self.setHorizontalHeaderItem(place, _cell(table.two_lines(title), explanation))

    def show_rows(self, rows: list[list[str]]) -> None:
        self.setRowCount(len(rows))
        for number, cells in enumerate(rows):
            for place, text in enumerate(cells):
                self.setItem(number, place, _cell(text))
        self.setFixedHeight(self.horizontalHeader().sizeHint().height() + self.verticalHeader().length() + 2)


def _cell(text: str, explanation: str = "") -> QTableWidgetItem:
    item = QTableWidgetItem(text)
    item.setTextAlignment(Qt.AlignmentFlag.AlignRight | Qt.AlignmentFlag.AlignVCenter)
    item.setToolTip(plain_tip(explanation))
    return item

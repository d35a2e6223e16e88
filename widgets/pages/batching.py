"""The Batching page: which server to probe, and what came of it."""

from PySide6.QtCore import Signal
from PySide6.QtWidgets import QCheckBox, QWidget

from tuner.features.probe import table
from tuner.features.probe.figures import ProbeReport
from tuner.features.probe.options import KEY_VARIABLE, ProbeOptions
from widgets.common.controls import NumberField, TextField
from widgets.common.layout import STRETCH, column, container, row, scrolling
from widgets.common.run_bar import RunBar
from widgets.common.text import Card, Label, Messages, Paragraph
from widgets.plots.batching import SpeedPanel, TurnsPanel, WaitPanel
from widgets.tables.text_table import Column, TableRow, WholeTable

INVITATION = (
    "Name a running server with an OpenAI-compatible API, such as llama-server, Ollama or vLLM. The probe times "
    "requests to it, alone and together. Nothing is sent until you press Probe."
)
# Each number of ProbeOptions has a field with this title and explanation.
_NUMBERS = {
    "users": ("Most users", "The most requests that are sent at once."),
    "prompt_tokens": ("Longest prompt", "In tokens. Shorter ones are tried too."),
    "gen_tokens": ("Reply tokens", "The length of each reply."),
    "max_requests": ("Cap on requests", "No more than this many are sent, with retries."),
}


class BatchingPage(QWidget):
    edited = Signal()

    def __init__(self) -> None:
        super().__init__()
        form = self._make_form()
        self.headline = Paragraph(role="title")
        self.findings = Messages()
        self.panels = (SpeedPanel(), TurnsPanel(), WaitPanel())
        self.table = WholeTable("Timings")
        self._subject = Paragraph(role="small")
        verdict = Card("", self.headline, self.findings, row(*self.panels, stretches=(1, 1, 1)))
        self._answer = container(column(verdict, Card("", self.table, self._subject)))
        self._answer.hide()
        self.setLayout(column(scrolling(column(form, self._answer, STRETCH))))

    def _make_form(self) -> Card:
        self.url = TextField("Server", "host:port, or a URL", "With or without http://, /v1 or the endpoint's path.")
        self.model = TextField("Model", "its only one", "Needed if the server lists several.")
        self.key_env = TextField("Key's variable", KEY_VARIABLE, "The name of an environment variable, not the key.")
        self.numbers = {
            name: NumberField(title, str(getattr(ProbeOptions, name)), explanation)
            for name, (title, explanation) in _NUMBERS.items()
        }
        self.allow_http = QCheckBox("Allow a key over plain HTTP")
        self.allow_http.setToolTip("Without this, a key goes to another machine only over https://.")
        self.allow_http.toggled.connect(self.edited)
        self.url.textChanged.connect(lambda: self.allow_http.setChecked(False))  # The consent is for one address.
        self.plan = Paragraph(INVITATION, "muted")
        self.bar = RunBar("Probe", self.plan, stretches=(1,))
        self.bar.busy_changed.connect(self.allow_http.setDisabled)

        titled_fields = []
        for text_field in (self.url, self.model, self.key_env, *self.numbers.values()):
            text_field.textChanged.connect(self.edited)
            text_field.returnPressed.connect(self.bar.start_button.click)
            self.bar.busy_changed.connect(text_field.setReadOnly)
            titled_fields.append(column(Label(text_field.accessibleName(), "small"), text_field, gap=2))
        fields = row(*titled_fields, gap=8, stretches=(5, 3, 4, 2, 2, 2, 2))
        return Card("Is my server really batching?", fields, self.allow_http, self.bar)

    def options(self) -> ProbeOptions:
        """Return what the form asks. Raise InputError if a field cannot be read."""
        typed = {name: number_field.number() for name, number_field in self.numbers.items()}
        return ProbeOptions(
            url=self.url.text(),
            model=self.model.text().strip() or None,
            key_env=self.key_env.text().strip() or None,
            allow_http=self.allow_http.isChecked(),
            **{name: number for name, number in typed.items() if number is not None},
        )

    def show_report(self, report: ProbeReport | None, is_final: bool = False) -> None:
        """Show the figures so far. The verdict waits for the end, since later rounds can change it."""
        self._answer.setVisible(bool(report and report.levels))
        if report is None:
            return
        self.headline.set_message(report.headline if is_final else "")
        findings = report.findings if is_final else ()
        self.findings.show_messages((each.text, "warning" if each.level == "caveat" else "") for each in findings)
        columns = [Column(table.two_lines(title), explanation) for title, explanation in table.COLUMNS.items()]
        self.table.show_table(columns, [TableRow(table.cells(level)) for level in report.levels])
        subject = f"Model {report.model} at {report.url}, {report.requests_sent} requests."
        self._subject.set_message(f"{subject} {table.LEGEND}")
        for panel in self.panels:
            panel.plot.setAccessibleDescription(f"{self.headline.text()} The figures are in the table below.")
            panel.show_levels(report.levels)

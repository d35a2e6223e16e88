"""What the pages that show a plan share: the model, a form beside the answer, and the states without one."""

from PySide6.QtCore import Signal
from PySide6.QtGui import QShowEvent
from PySide6.QtWidgets import QComboBox, QLineEdit, QWidget

from tuner.core.options import Options
from tuner.core.workload import PRESETS
from tuner.features.plan.records import Plan
from tuner.features.plan.what_if import WhatIf
from widgets.common.fields import NumberField
from widgets.common.layout import (
    STRETCH,
    Card,
    Item,
    Label,
    Line,
    Paragraph,
    button,
    choice,
    column,
    holding,
    row,
    scrolling,
)

_FORM_WIDTH, _LABEL_WIDTH = 290, 112


class PlanPage(QWidget):
    changed = Signal()  # the form
    shown = Signal()
    model_browse_requested = Signal()

    def __init__(self) -> None:
        super().__init__()
        self.plan: Plan | None = None
        self.preset = choice("Use", {key: preset.title for key, preset in PRESETS.items()})
        self.preset.setSizeAdjustPolicy(QComboBox.SizeAdjustPolicy.AdjustToMinimumContentsLengthWithIcon)
        self.users = NumberField("The number of users", "1", "How many conversations are served at the same time.")
        self.ctx = NumberField("The context", "", "The most tokens that one conversation can hold.")
        self.open_button = button("Open…")
        self.open_button.setAccessibleName("Open a model")
        self.open_button.clicked.connect(self.model_browse_requested)
        self._model, self._problem = Line("No model yet", "strong"), Paragraph(role="error")
        self._waiting = Paragraph(role="muted")
        self._answer = QWidget()

    def arrange(self, forms: list[Item], answer: list[Item]) -> None:
        model = Card("", row(self._model, self.open_button, gap=8, stretches=(1,)))
        left = scrolling(column(model, *forms, STRETCH, gap=8))
        left.setFixedWidth(_FORM_WIDTH)
        self._answer = holding(column(*answer, gap=8))
        self._answer.hide()
        right = scrolling(column(self._problem, self._waiting, self._answer, STRETCH, gap=8, stretches=(0, 0, 100)))
        self.setLayout(row(left, right, gap=10, stretches=(0, 1)))
        for field in self.findChildren(QLineEdit):
            field.textChanged.connect(self.changed)
        for box in self.findChildren(QComboBox):
            box.currentIndexChanged.connect(self.changed)

    def question(self, model: str) -> tuple[Options, WhatIf]:
        """Raises InputError for text that is no number."""
        users = self.users.number()
        preset, ctx = self.preset.currentData(), self.ctx.number()
        return Options(model=model, preset=preset, ctx=ctx, users=1 if users is None else users), WhatIf()

    def show_model(self, name: str) -> None:
        self._model.set_message(name)

    def show_plan(self, plan: Plan) -> None:
        self._show(plan, "", "")

    def show_problem(self, problem: str) -> None:
        self._show(None, problem, "")

    def show_absence(self, reason: str) -> None:
        self._show(None, "", reason)

    def showEvent(self, event: QShowEvent) -> None:
        self.shown.emit()

    def _show(self, plan: Plan | None, problem: str, waiting: str) -> None:
        self.plan = plan
        self._problem.set_message(problem)
        self._waiting.set_message(waiting)
        self._answer.setVisible(plan is not None)


def narrow_form(title: str, fields: dict[str, QWidget]) -> Card:
    rows = []
    for name, field in fields.items():
        label = Label(name, "muted")
        label.setFixedWidth(_LABEL_WIDTH)
        label.setBuddy(field)
        rows.append(row(label, field, gap=4, stretches=(0, 1)))
    return Card(title, *rows)

"""The point that the slider is on: its flags, its predicted figures, and the way to make it the result."""

from PySide6.QtCore import Signal

from tuner.core.estimate import MEASURES
from tuner.features.explore.records import FrontPoint
from widgets.common.estimates import MEASURE_TITLES, change_text, predicted_text
from widgets.common.layout import STRETCH, Card, Label, Paragraph, button, column
from widgets.common.wording import unbroken_flags
from widgets.plots.plot import measured_text

_WIDTH = 290
_PROVE_FIRST = "Proving runs it at full context, then races it against the defaults. That can take a few minutes."
_IS_THE_RESULT = "This command is proved, and ready on the Result page."


class ChoiceCard(Card):
    prove_requested = Signal(object)  # a Config

    def __init__(self) -> None:
        title, flags, measured, hint = Label(role="title"), Paragraph(), Paragraph(), Paragraph(role="small")
        figures = {measure: (Paragraph(), Paragraph(role="muted")) for measure in MEASURES}
        blocks = (column(Label(MEASURE_TITLES[measure], "small"), *figures[measure], gap=0) for measure in MEASURES)
        prove = button("Prove and use this", "primary")
        sections = column(
            column(title, flags, gap=4),
            column(Label("Predicted, with 95% intervals", "strong"), *blocks, gap=6),
            column(Label("Measured", "strong"), measured, gap=4),
            gap=16,
        )
        super().__init__("", sections, STRETCH, hint, prove)
        self._title, self._flags, self._figures, self._measured, self._hint = title, flags, figures, measured, hint
        self.prove_button = prove
        self._point: FrontPoint | None = None
        self._obstacle = ""
        self.setFixedWidth(_WIDTH)
        prove.clicked.connect(lambda: self._point and self.prove_requested.emit(self._point.config))

    def show_point(self, point: FrontPoint) -> None:
        self._point = point
        self._title.setText("The result" if point.is_result else "Another setting")
        self._flags.set_message(unbroken_flags(point.config) if point.config.settings() else point.config.describe())
        for measure, (figure, change) in self._figures.items():
            ratio = point.against_result[measure]
            figure.set_message(predicted_text(measure, point.predicted[measure]))
            words = f"{change_text(measure, ratio)} than" if ratio.is_a_change else "not clearly different from"
            change.set_message("" if point.is_result else f"{words} the result")
        self._measured.set_message(
            measured_text(point.measured) if point.measured else "This setting has not been run."
        )
        self._offer()

    def forbid_proving(self, reason: str) -> None:
        self._obstacle = reason
        self._offer()

    def _offer(self) -> None:
        done = self._point is not None and self._point.is_result and self._point.is_proved
        self.prove_button.setEnabled(not done and not self._obstacle)
        self._hint.set_message(_IS_THE_RESULT if done else self._obstacle or _PROVE_FIRST)

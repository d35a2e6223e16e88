"""A command's flags, each with its explanation, and with what it bought where that is known."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from tuner.core.estimate import MEASURES
from tuner.core.knobs import KNOBS, Config
from tuner.tuning.attribution_records import Attribution, Effect
from widgets.common.layout import STRETCH, clear_layout, container, grid_layout, row
from widgets.common.text import Label, Paragraph, plain_tip
from widgets.common.wording import MEASURE_TITLES, change_range_text, change_text, unbroken_flags, value_text

_METHOD = "Predicted from the trials, not measured flag by flag. Ranges are 95% intervals."
_METHOD_TIP = (
    "Flags interact: a larger micro-batch, say, pushes layers off the GPU. So each effect is an average over every "
    "order in which the flags could be changed (its Shapley value). Multiplied together, the effects give the "
    "predicted total, which can differ a little from the measured one."
)
_EFFECT_COLUMNS = 1 + len(MEASURES)


class FlagTable(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._grid = grid_layout(self, across=14, down=5)

    def show_flags(self, config: Config, attribution: Attribution | None) -> None:
        clear_layout(self._grid)
        if attribution and attribution.effects:
            self._show_effects(config, attribution)
        else:
            self._show_explanations(config)

    def _show_explanations(self, config: Config) -> None:
        grid = self._grid
        grid.setVerticalSpacing(5)
        grid.setColumnStretch(0, 0)
        grid.setColumnStretch(1, 1)
        grid.addWidget(Label("Flags", "strong"), 0, 0)
        for line, (name, value) in enumerate(config.settings().items(), 1):
            knob = KNOBS[name]
            grid.addWidget(Label(knob.written(value), "strong"), line, 0, Qt.AlignmentFlag.AlignTop)
            grid.addWidget(Paragraph(knob.explanation, "muted"), line, 1)
        if not config.settings():
            grid.addWidget(Paragraph("None: the command leaves every choice to llama-server.", "muted"), 1, 0, 1, 2)

    def _show_effects(self, config: Config, attribution: Attribution) -> None:
        grid = self._grid
        grid.setVerticalSpacing(0)
        grid.setColumnStretch(0, 1)
        grid.setColumnStretch(1, 0)
        grid.addWidget(Label("What each flag bought (predicted)", "strong"), 0, 0)
        for place, measure in enumerate(MEASURES, 1):
            grid.addWidget(Label(MEASURE_TITLES[measure], "muted"), 0, place)
        line = 1
        for effect in attribution.effects:
            self._add_effect(effect, attribution.defaults, config, line)
            line += 2
        grid.addWidget(_footnote(config, attribution.effects), line, 0, 1, _EFFECT_COLUMNS)

    def _add_effect(self, effect: Effect, defaults: Config, config: Config, line: int) -> None:
        """Add a line with the change and its effects, and a line below it that explains the knob."""
        knob = KNOBS[effect.knobs[0]]
        change = Paragraph(", ".join(_change_text(name, defaults, config) for name in effect.knobs), "strong")
        change.setToolTip(knob.label)
        change.setContentsMargins(0, 6, 0, 0)
        self._grid.addWidget(change, line, 0)
        for place, measure in enumerate(MEASURES, 1):
            ratio = effect.ratios[measure]
            words = Label(change_text(measure, ratio), "" if ratio.is_a_change else "muted")
            cell = container(row(words, Label(change_range_text(ratio), "small"), STRETCH, gap=5))
            self._grid.addWidget(cell, line, place, Qt.AlignmentFlag.AlignBottom)
        self._grid.addWidget(Paragraph(knob.explanation, "small"), line + 1, 0, 1, _EFFECT_COLUMNS)


def _footnote(config: Config, effects: Sequence[Effect]) -> Paragraph:
    """Return the note that lists the flags which match the defaults, and says how the effects were found."""
    unchanged = config.with_settings({name: None for effect in effects for name in effect.knobs})
    text = _METHOD
    if unchanged.settings():
        text = f"As the defaults ran: {unbroken_flags(unchanged)}\n{text}"
    footnote = Paragraph(text, "small")
    footnote.setToolTip(plain_tip(_METHOD_TIP))
    footnote.setContentsMargins(0, 8, 0, 0)
    return footnote


def _change_text(knob: str, before: Config, after: Config) -> str:
    old_value = value_text(knob, getattr(before, knob))
    new_value = value_text(knob, getattr(after, knob))
    return f"{KNOBS[knob].spelling} {old_value} → {new_value}"

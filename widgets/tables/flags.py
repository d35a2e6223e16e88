"""A command's flags, each explained, and with what it bought where that is known."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QGridLayout, QWidget

from tuner.core.estimate import MEASURES
from tuner.core.knobs import KNOBS, Config
from tuner.tuning.attribution_records import Attribution, Effect
from widgets.common.estimates import MEASURE_TITLES, change_range_text, change_text, value_text
from widgets.common.layout import STRETCH, Label, Paragraph, clear, holding, plain_tip, row
from widgets.common.wording import unbroken_flags

_METHOD = "Predicted from the trials, not measured flag by flag. Ranges are 95% intervals."
_METHOD_TIP = (
    "Flags interact: a larger micro-batch, say, pushes layers off the GPU. So each effect is an average over every "
    "order in which the flags could be changed (its Shapley value). Multiplied together, the effects give the "
    "predicted total, which can differ a little from the measured one."
)


class FlagTable(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._grid = QGridLayout(self)
        self._grid.setContentsMargins(0, 0, 0, 0)
        self._grid.setHorizontalSpacing(14)

    def show_flags(self, config: Config, attribution: Attribution | None) -> None:
        clear(self._grid)
        effects = attribution.effects if attribution else ()
        self._grid.setVerticalSpacing(0 if effects else 5)
        self._grid.setColumnStretch(0, int(bool(effects)))
        self._grid.setColumnStretch(1, int(not effects))
        if attribution and effects:
            self._show_effects(config, attribution.defaults, effects)
        else:
            self._show_plainly(config)

    def _show_plainly(self, config: Config) -> None:
        self._grid.addWidget(Label("Flags", "strong"), 0, 0)
        for line, (name, value) in enumerate(config.settings().items(), 1):
            knob = KNOBS[name]
            self._grid.addWidget(Label(f"{knob.spelling} {value}", "strong"), line, 0, Qt.AlignmentFlag.AlignTop)
            self._grid.addWidget(Paragraph(knob.explanation, "muted"), line, 1)
        if not config.settings():
            nothing = Paragraph("None: the command leaves every choice to llama-server.", "muted")
            self._grid.addWidget(nothing, 1, 0, 1, 2)

    def _show_effects(self, config: Config, defaults: Config, effects: Sequence[Effect]) -> None:
        grid = self._grid
        grid.addWidget(Label("What each flag bought (predicted)", "strong"), 0, 0)
        for place, measure in enumerate(MEASURES, 1):
            grid.addWidget(Label(MEASURE_TITLES[measure], "muted"), 0, place)
        for index, effect in enumerate(effects):
            line, knob = 1 + 2 * index, KNOBS[effect.knobs[0]]
            name = Paragraph(", ".join(_change(each, defaults, config) for each in effect.knobs), "strong")
            name.setToolTip(knob.label)
            name.setContentsMargins(0, 6, 0, 0)
            grid.addWidget(name, line, 0)
            for place, measure in enumerate(MEASURES, 1):
                ratio = effect.ratios[measure]
                words = Label(change_text(measure, ratio), "" if ratio.is_a_change else "muted")
                cell = holding(row(words, Label(change_range_text(ratio), "small"), STRETCH, gap=5))
                grid.addWidget(cell, line, place, Qt.AlignmentFlag.AlignBottom)
            grid.addWidget(Paragraph(knob.explanation, "small"), line + 1, 0, 1, 4)
        changed = {knob for effect in effects for knob in effect.knobs}
        same = Config(**{knob: value for knob, value in vars(config).items() if knob not in changed})
        unchanged = f"As the defaults ran: {unbroken_flags(same)}\n" if same.settings() else ""
        footnote = Paragraph(unchanged + _METHOD, "small")
        footnote.setToolTip(plain_tip(_METHOD_TIP))
        footnote.setContentsMargins(0, 8, 0, 0)
        grid.addWidget(footnote, 1 + 2 * len(effects), 0, 1, 4)


def _change(knob: str, before: Config, after: Config) -> str:
    was, now = (value_text(knob, getattr(config, knob)) for config in (before, after))
    return f"{KNOBS[knob].spelling} {was} → {now}"

"""A command's flags, each with its explanation, and with what changing it did where that is known."""

from collections.abc import Sequence

from PySide6.QtCore import Qt
from PySide6.QtWidgets import QWidget

from tuner.core.estimate import MEASURES
from tuner.core.knobs import KNOBS, Config
from tuner.tuning.attribution_records import Effect
from widgets.common.layout import STRETCH, clear_layout, container, grid_layout, row
from widgets.common.text import Label, Paragraph, plain_tip
from widgets.common.wording import MEASURE_TITLES, change_range_text, change_text, unbroken_flags, value_text

_METHOD = "These effects are predicted from the trials, not measured flag by flag. Ranges are 95% intervals."
_METHOD_TIP = (
    "Flags interact: a larger micro-batch, say, pushes layers off the GPU. So each effect is an average over every "
    "order in which the flags could be changed (its Shapley value). Multiplied together, the effects give the "
    "predicted total, which can differ a little from the measured one."
)
_TRADE = "They go together: part of the model moves to RAM, to free the VRAM that the rest of this change needs."
_EFFECT_COLUMNS = 1 + len(MEASURES)


class FlagTable(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self._grid = grid_layout(self, across=14, down=5)

    def show_flags(self, config: Config, is_defaults: bool = False) -> None:
        flags = {KNOBS[name].written(value): KNOBS[name].explanation for name, value in config.settings().items()}
        title = "The defaults, spelt out" if is_defaults and flags else "The tuned flags"
        self._show_explanations(title, flags, "None: the command leaves every choice to llama-server.")

    def show_changes(self, title: str, before: Config, after: Config, effects: Sequence[Effect]) -> None:
        """Show each flag that differs, with its effect if `effects` are known."""
        if effects:
            self._show_effects(title, before, after, effects)
            return
        changed = [name for name in KNOBS if getattr(before, name) != getattr(after, name)]
        changes = {_change_text(name, before, after): KNOBS[name].explanation for name in changed}
        self._show_explanations(title, changes, "Nothing.")

    def _show_explanations(self, title: str, explanations: dict[str, str], if_none: str) -> None:
        grid = self._grid
        clear_layout(grid)
        grid.setVerticalSpacing(5)
        grid.setColumnStretch(0, 0)
        grid.setColumnStretch(1, 1)
        grid.addWidget(Label(title, "strong"), 0, 0, 1, 2)
        for line, (flag, explanation) in enumerate(explanations.items(), 1):
            grid.addWidget(Label(flag), line, 0, Qt.AlignmentFlag.AlignTop)
            grid.addWidget(Paragraph(explanation, "muted"), line, 1)
        if not explanations:
            grid.addWidget(Paragraph(if_none, "muted"), 1, 0, 1, 2)

    def _show_effects(self, title: str, before: Config, after: Config, effects: Sequence[Effect]) -> None:
        grid = self._grid
        clear_layout(grid)
        grid.setVerticalSpacing(0)
        grid.setColumnStretch(0, 1)
        grid.setColumnStretch(1, 0)
        grid.addWidget(Label(f"{title} (effects predicted)", "strong"), 0, 0)
        for place, measure in enumerate(MEASURES, 1):
            grid.addWidget(Label(MEASURE_TITLES[measure], "muted"), 0, place)
        line = 1
        for effect in effects:
            self._add_effect(effect, before, after, line)
            line += 2
        grid.addWidget(_footnote(after, effects), line, 0, 1, _EFFECT_COLUMNS)

    def _add_effect(self, effect: Effect, before: Config, after: Config, line: int) -> None:
        """Add a line with the change and its effects, and a line below it that explains the flags."""
        groups = _groups_of(effect).values()
        change = Paragraph("\n".join(", ".join(_change_text(name, before, after) for name in each) for each in groups))
        change.setContentsMargins(0, 6, 0, 0)
        self._grid.addWidget(change, line, 0)
        for place, measure in enumerate(MEASURES, 1):
            ratio = effect.ratios[measure]
            words = Label(change_text(measure, ratio), "" if ratio.is_a_change else "muted")
            cell = container(row(words, Label(change_range_text(ratio), "small"), STRETCH, gap=5))
            self._grid.addWidget(cell, line, place, Qt.AlignmentFlag.AlignBottom)
        self._grid.addWidget(Paragraph(_explanation(effect), "small"), line + 1, 0, 1, _EFFECT_COLUMNS)


def _groups_of(effect: Effect) -> dict[str, list[str]]:
    """Return the effect's knobs by the knob that each goes with, such as the batch under the micro-batch."""
    groups: dict[str, list[str]] = {}
    for name in effect.knobs:
        groups.setdefault(KNOBS[name].goes_with or name, []).append(name)
    return groups


def _explanation(effect: Effect) -> str:
    knobs = [KNOBS[names[0]] for names in _groups_of(effect).values()]
    others = [knob for knob in knobs if "placement" not in knob.moves]
    sentences = [f"{knob.label}: {knob.explanation}" for knob in others or knobs]
    if others and len(others) < len(knobs):
        sentences.append(_TRADE)
    return " ".join(sentences)


def _footnote(config: Config, effects: Sequence[Effect]) -> Paragraph:
    """Return the note that lists the flags which did not change, and says how the effects were found."""
    unchanged = config.with_settings({name: None for effect in effects for name in effect.knobs})
    text = _METHOD
    if unchanged.settings():
        text = f"Unchanged: {unbroken_flags(unchanged)}\n{text}"
    footnote = Paragraph(text, "small")
    footnote.setToolTip(plain_tip(_METHOD_TIP))
    footnote.setContentsMargins(0, 8, 0, 0)
    return footnote


def _change_text(knob: str, before: Config, after: Config) -> str:
    old_value = value_text(knob, getattr(before, knob))
    new_value = value_text(knob, getattr(after, knob))
    return f"{KNOBS[knob].spelling} {old_value} → {new_value}"

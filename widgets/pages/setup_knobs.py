"""The knobs, each with its explanation, and the range in which the search may move it."""

from PySide6.QtWidgets import QWidget

from tuner.core.errors import InputError
from tuner.core.knobs import KNOBS
from widgets.common.fields import NumberField
from widgets.common.layout import STRETCH, Label, Paragraph, column, row

_HOW = "Leave both ends empty and the tuner chooses. Fill in only the first to pin a knob to that value."


class KnobRanges(QWidget):
    def __init__(self) -> None:
        super().__init__()
        self.ends: dict[str, tuple[NumberField, NumberField]] = {}
        layout = column(Paragraph(_HOW, "muted"), gap=8)
        for name, knob in KNOBS.items():
            heading = row(Label(knob.label), Label(knob.spelling, "muted"), STRETCH, gap=6)
            if knob.takes_range:
                self.ends[name] = (
                    NumberField(f"{knob.label}: the lowest", "from", knob.explanation),
                    NumberField(f"{knob.label}: the highest", "to", knob.explanation),
                )
                for field in self.ends[name]:
                    field.setFixedWidth(72)
                    heading.addWidget(field)
            layout.addLayout(column(heading, Paragraph(knob.explanation, "small"), gap=1))
        self.setLayout(layout)

    def ranges(self) -> dict[str, tuple[float, float]]:
        ranges = {}
        for name, fields in self.ends.items():
            is_fraction = KNOBS[name].kind == "fraction"
            low, high = (field.decimal() if is_fraction else field.number() for field in fields)
            if low is not None:
                ranges[name] = low, low if high is None else high
            elif high is not None:
                raise InputError(f"{KNOBS[name].label} has a highest value but no lowest. Give both, or neither.")
        return ranges

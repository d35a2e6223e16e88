"""What forms are made of."""

import re

from PySide6.QtWidgets import QFormLayout, QLineEdit, QWidget

from tuner.core.errors import InputError
from widgets.common.layout import Card, Item, Label, button, column, holding, plain_tip, row

# Separators count only between thousands, so that "1,5" is refused rather than read as 15.
_WHOLE_NUMBER = re.compile(r"-?([0-9]{1,12}|[0-9]{1,3}([, ][0-9]{3}){1,3})")
_DECIMAL = re.compile(r"[0-9]{0,12}(\.[0-9]{1,6}|,[0-9]{1,2})")


class TextField(QLineEdit):
    def __init__(self, name: str, placeholder: str, explanation: str) -> None:
        super().__init__(placeholderText=placeholder)
        self.setAccessibleName(name)
        self.setToolTip(plain_tip(explanation))
        self.setMinimumWidth(60)


class NumberField(TextField):
    """Left empty, it leaves the choice to the tuner. The tuner also judges the range, and says what it is."""

    def number(self) -> int | None:
        text = self.text().strip()
        if text and not _WHOLE_NUMBER.fullmatch(text):
            raise InputError(
                f"{self.accessibleName()} cannot be {text[:40]!r}. Give a whole number, or leave it empty."
            )
        return int(re.sub("[, ]", "", text)) if text else None

    def decimal(self) -> float | None:
        return float(self.text().replace(",", ".")) if _DECIMAL.fullmatch(self.text().strip()) else self.number()


class Fold(Card):
    """A card that shows only its title until that is pressed."""

    def __init__(self, title: str, *items: Item) -> None:
        toggle, content = button("", "fold"), holding(column(*items, gap=8))
        super().__init__("", toggle, content)
        self.toggle, self._title = toggle, title
        self._content: QWidget = content
        toggle.setAccessibleName(title)
        toggle.setCheckable(True)
        toggle.toggled.connect(self._unfold)
        self._unfold(False)

    def _unfold(self, unfolded: bool) -> None:
        self.toggle.setText(f"{'▾' if unfolded else '▸'} {self._title}")
        self._content.setVisible(unfolded)


def form(fields: dict[str, Item]) -> QFormLayout:
    layout = QFormLayout()
    layout.setContentsMargins(0, 0, 0, 0)
    layout.setVerticalSpacing(8)
    layout.setFieldGrowthPolicy(QFormLayout.FieldGrowthPolicy.AllNonFixedFieldsGrow)
    for name, field in fields.items():
        label = Label(name, "muted")
        label.setMinimumWidth(136)
        layout.addRow(label, row(field))
    return layout

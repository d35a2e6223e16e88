"""The class that every part of the state is built on."""

from dataclasses import replace
from typing import Generic, TypeVar

from PySide6.QtCore import QObject, Signal

_Value = TypeVar("_Value")


class State(QObject, Generic[_Value]):
    """Holds a frozen dataclass, and emits `changed` when another one takes its place.

    It is used only in the window's thread. A worker is handed the value, which cannot change under it.
    """

    changed = Signal()

    def __init__(self, value: _Value) -> None:
        super().__init__()
        self._value = value

    @property
    def value(self) -> _Value:
        return self._value

    def _update(self, **changes: object) -> None:
        before = self._value
        self._value = replace(before, **changes)  # type: ignore[type-var]
        if self._value != before:
            self.changed.emit()

"""Typed access to a model's hyperparameters, whatever its file really holds."""

from collections.abc import Mapping

from tuner.core.text import printable
from tuner.models.header import Value


class Metadata:
    def __init__(self, values: Mapping[str, Value]) -> None:
        self._values = values
        self.architecture = self.text("general.architecture")

    def text(self, key: str) -> str:
        value = self._values.get(key)
        return " ".join(printable(value).split()) if isinstance(value, str) else ""

    def raw(self, key: str) -> Value | None:
        return self._values.get(f"{self.architecture}.{key}")

    def number(self, key: str, default: int = 0, layer: int | None = None) -> int:
        """Some keys hold one value per layer; without a layer, their largest counts."""
        value = self.raw(key)
        if isinstance(value, tuple) and value:
            value = max(value) if layer is None else value[min(layer, len(value) - 1)]
        return int(value) if isinstance(value, int) and 0 <= value < 1 << 32 else default

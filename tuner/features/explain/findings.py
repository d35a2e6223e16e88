"""What `explain` answers with. A figure's name ends in its unit, so that its label and its text follow from it."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tuner.core.units import figure_text

Basis = Literal["measured", "calculated", "predicted"]
Figures = Mapping[str, float | str | None]  # None: the text does not show it
Settings = dict[str, int | str]

_UNITS = {
    "_tokens_per_s": " tokens/s",
    "_gib_per_s": " GiB/s",
    "_seconds": " s",
    "_percent": "%",
    "_times": "×",
    "_gib": " GiB",
    "_mib": " MiB",
    "_kib": " KiB",
}


@dataclass(frozen=True)
class Series:
    name: str
    basis: Basis
    values: Sequence[float]  # one for each of the chart's labels
    is_lacking: bool = False


@dataclass(frozen=True)
class Chart:
    """Bars are stacked, one for each label. Lines run across the labels."""

    kind: Literal["bars", "lines"]
    title: str
    unit: str
    labels: Sequence[str]
    series: Sequence[Series]
    across: str = ""  # what the labels of lines count
    limit: tuple[str, float] | None = None  # a named value that bars are held against


@dataclass(frozen=True)
class Finding:
    """`measured` figures stand in the text, `calculated` ones follow from them, `predicted` ones assume more."""

    id: str
    title: str
    text: str
    level: Literal["problem", "note"] = "note"
    measured: Figures = field(default_factory=dict)
    calculated: Figures = field(default_factory=dict)
    predicted: Figures = field(default_factory=dict)
    chart: Chart | None = None

    def by_basis(self) -> dict[Basis, dict[str, float | str]]:
        groups: dict[Basis, Figures] = {
            "measured": self.measured,
            "calculated": self.calculated,
            "predicted": self.predicted,
        }
        return {
            basis: {name: _rounded(value) for name, value in group.items() if value is not None}
            for basis, group in groups.items()
        }

    @property
    def figures(self) -> dict[str, float | str]:
        return {name: value for group in self.by_basis().values() for name, value in group.items()}

    def figure_lines(self) -> list[str]:
        labels = {
            basis: [_labelled(name, value) for name, value in group.items() if not isinstance(value, str)]
            for basis, group in self.by_basis().items()
        }
        return [f"{basis.capitalize()}: {'; '.join(each)}" for basis, each in labels.items() if each]

    def as_json(self) -> dict[str, Any]:
        words = {"id": self.id, "title": self.title, "text": self.text, "level": self.level}
        basis = {name: basis for basis, group in self.by_basis().items() for name in group}
        return words | {"figures": self.figures, "basis": basis}


@dataclass(frozen=True)
class Explanation:
    settings: Settings
    kept: Sequence[str]  # a command's other words
    findings: Sequence[Finding]  # problems first

    def as_json(self) -> dict[str, Any]:
        findings = [finding.as_json() for finding in self.findings]
        return {"settings": self.settings, "kept": list(self.kept), "findings": findings}


def sentences(*parts: object) -> str:
    """Joins the parts that are text, so that one can be written `condition and "..."`."""
    return " ".join(part for part in parts if isinstance(part, str) and part)


def _rounded(value: float | str) -> float | str:
    return round(value, 3) if isinstance(value, float) else value


def _labelled(name: str, value: float) -> str:
    ending = next((ending for ending in _UNITS if name.endswith(ending)), "")
    fraction = f"{value:,.2f}" if ending == "_gib" else figure_text(value)
    text = f"{value:,}" if isinstance(value, int) else fraction
    return f"{name.removesuffix(ending).replace('_', ' ')} {text}{_UNITS.get(ending, '')}"

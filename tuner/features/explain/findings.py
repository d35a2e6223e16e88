"""The records that `explain` answers with.

A figure's name ends in its unit, as in `free_mib`, so that its label and its text follow from the name.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, Literal

from tuner.core.units import figure_text

Basis = Literal["measured", "calculated", "predicted"]
Figures = Mapping[str, float | str | None]  # a figure that the text does not show is None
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
    is_lacking: bool = False  # it stands for memory that is missing, and is drawn as a warning


@dataclass(frozen=True)
class Chart:
    """A chart has either one stacked bar for each label, or lines that run across the labels."""

    kind: Literal["bars", "lines"]
    title: str
    unit: str
    labels: Sequence[str]
    series: Sequence[Series]
    across: str = ""  # the title of the horizontal axis, for lines
    limit: tuple[str, float] | None = None  # a named value that bars are held against


@dataclass(frozen=True)
class Finding:
    """One thing that a text shows.

    Attributes:
        id: A stable name for this kind of finding, such as "out-of-memory".
        title: The finding in a few words.
        text: What it means and what to do about it.
        level: "problem" if something should be changed, and otherwise "note".
        measured: The figures that stand in the text, by name.
        calculated: The figures that follow from those.
        predicted: The figures that rest on further assumptions.
        chart: The figures as the window draws them.
        quote: The line of the text that shows it, or an empty text if no single line does.
    """

    id: str
    title: str
    text: str
    level: Literal["problem", "note"] = "note"
    measured: Figures = field(default_factory=dict)
    calculated: Figures = field(default_factory=dict)
    predicted: Figures = field(default_factory=dict)
    chart: Chart | None = None
    quote: str = ""

    def by_basis(self) -> dict[Basis, dict[str, float | str]]:
        """Returns the known figures, rounded, under "measured", "calculated" and "predicted"."""
        return {
            "measured": _known(self.measured),
            "calculated": _known(self.calculated),
            "predicted": _known(self.predicted),
        }

    @property
    def figures(self) -> dict[str, float | str]:
        """All known figures by name, whatever their basis."""
        return {name: value for figures in self.by_basis().values() for name, value in figures.items()}

    def figure_lines(self) -> list[str]:
        """Returns a line of labelled numbers for each basis that has any, such as "Measured: free 512 MiB"."""
        lines = []
        for basis, figures in self.by_basis().items():
            labelled = [_labelled(name, value) for name, value in figures.items() if not isinstance(value, str)]
            if labelled:
                lines.append(f"{basis.capitalize()}: {'; '.join(labelled)}")
        return lines

    def as_json(self) -> dict[str, Any]:
        """Returns the finding as `gguf-tuner explain --json` prints it."""
        return {
            "id": self.id,
            "title": self.title,
            "text": self.text,
            "quote": self.quote,
            "level": self.level,
            "figures": self.figures,
            "basis": {name: basis for basis, figures in self.by_basis().items() for name in figures},
        }


@dataclass(frozen=True)
class Explanation:
    """What `explain` found in a text.

    Attributes:
        settings: The llama.cpp settings that the text shows, such as "ctx" and "ngl".
        kept: The words of a pasted command that are none of those settings.
        findings: The problems, and then the notes.
    """

    settings: Settings
    kept: Sequence[str]
    findings: Sequence[Finding]

    def as_json(self) -> dict[str, Any]:
        """Returns what `gguf-tuner explain --json` prints."""
        findings = [finding.as_json() for finding in self.findings]
        return {"settings": self.settings, "kept": list(self.kept), "findings": findings}


def _known(figures: Figures) -> dict[str, float | str]:
    return {
        name: round(value, 3) if isinstance(value, float) else value
        for name, value in figures.items()
        if value is not None
    }


def _labelled(name: str, value: float) -> str:
    suffix = next((suffix for suffix in _UNITS if name.endswith(suffix)), "")
    if isinstance(value, int):
        number = f"{value:,}"
    elif suffix == "_gib":
        number = f"{value:,.2f}"
    else:
        number = figure_text(value)
    label = name.removesuffix(suffix).replace("_", " ")
    return f"{label} {number}{_UNITS.get(suffix, '')}"

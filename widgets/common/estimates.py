"""Predicted figures as text, so that they never read as measurements, nor noise as a gain."""

from tuner.core.estimate import Estimate, Measure
from tuner.core.knobs import KNOBS
from tuner.core.units import figure_text

MEASURE_TITLES: dict[Measure, str] = {"seconds": "Request time", "pp": "Prompt speed", "tg": "Generation speed"}
MEASURE_UNITS: dict[Measure, str] = {"seconds": "s", "pp": "tokens/s", "tg": "tokens/s"}
_NO_EFFECT = 0.005


def value_text(knob: str, value: float | str | None) -> str:
    if value is None:
        return str(KNOBS[knob].default) if KNOBS[knob].is_number else "default"
    return str(value)


def range_text(estimate: Estimate) -> str:
    return f"{figure_text(estimate.low)}–{figure_text(estimate.high)}"


def predicted_text(measure: Measure, estimate: Estimate) -> str:
    return f"about {figure_text(estimate.value)} {MEASURE_UNITS[measure]} ({range_text(estimate)})"


def change_text(measure: Measure, ratio: Estimate) -> str:
    if not ratio.is_a_change:
        return "no effect" if max(ratio.high - 1, 1 - ratio.low) < _NO_EFFECT else "within the noise"
    less, more = ("shorter", "longer") if measure == "seconds" else ("slower", "faster")
    return f"{abs(ratio.value - 1):.0%} {more if ratio.value > 1 else less}"


def change_range_text(ratio: Estimate) -> str:
    """To follow `change_text`; empty where that gives no figure."""
    least, most = sorted(abs(end - 1) * 100 for end in (ratio.low, ratio.high))
    digits = 1 if most < 3 or least < 0.5 else 0
    return f"{least:.{digits}f}–{most:.{digits}f}%" if ratio.is_a_change else ""

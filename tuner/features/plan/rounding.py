"""Predicted figures as text."""

from tuner.core.estimate import Estimate


def rough_text(value: float) -> str:
    """Two significant digits, which is all that a prediction supports."""
    rounded = float(f"{value:.2g}")
    return f"{rounded:,.0f}" if rounded >= 10 else f"{rounded:g}"


def rate_text(rate: Estimate) -> str:
    return f"about {rough_text(rate.value)} tokens/s ({rough_text(rate.low)} to {rough_text(rate.high)})"


def seconds_text(seconds: float) -> str:
    return f"{rough_text(seconds)} s"

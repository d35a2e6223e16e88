"""Figures as text, worded so that an estimate never reads as a measurement, nor noise as a gain."""

from datetime import datetime

from tuner.core.estimate import MEASURES, Estimate, Measure
from tuner.core.knobs import KNOBS, Config
from tuner.core.units import figure_text
from tuner.records.trials import Gain, Result, Speeds, Trial, Verdict

ESTIMATE_LEGEND = "≈ estimated from a shorter probe, not measured in full"
PROMPT_SPEED = "Prompt, pp/s"
GENERATION_SPEED = "Generation, tg/s"
MEASURE_TITLES: dict[Measure, str] = {"seconds": "Request time", "pp": "Prompt speed", "tg": "Generation speed"}
MEASURE_UNITS: dict[Measure, str] = {"seconds": "s", "pp": "tokens/s", "tg": "tokens/s"}
_NO_EFFECT = 0.005  # An interval that stays this close to no change is called no effect.


def speeds_figure(value: float, speeds: Speeds, unit: str = "") -> str:
    """Format `value`, which is one of the figures in `speeds`, with "≈" if those are estimated."""
    text = f"{figure_text(value)}{unit}"
    return f"≈ {text}" if speeds.basis == "scaled" else text


def measured_text(speeds: Speeds) -> str:
    """Return a line each for the request time, the prompt speed and the generation speed."""
    lines = []
    for measure in MEASURES:
        figure = speeds_figure(getattr(speeds, measure), speeds)
        lines.append(f"{MEASURE_TITLES[measure]}: {figure} {MEASURE_UNITS[measure]}")
    return "\n".join(lines)


def range_text(estimate: Estimate) -> str:
    return f"{figure_text(estimate.low)}–{figure_text(estimate.high)}"


def predicted_text(measure: Measure, estimate: Estimate) -> str:
    return f"about {figure_text(estimate.value)} {MEASURE_UNITS[measure]} ({range_text(estimate)})"


def change_text(measure: Measure, ratio: Estimate) -> str:
    """Put a ratio in words, such as "12% faster" or "within the noise"."""
    if not ratio.is_a_change:
        largest_change = max(ratio.high - 1, 1 - ratio.low)
        return "no effect" if largest_change < _NO_EFFECT else "within the noise"
    if measure == "seconds":
        direction = "longer" if ratio.value > 1 else "shorter"
    else:
        direction = "faster" if ratio.value > 1 else "slower"
    return f"{abs(ratio.value - 1):.0%} {direction}"


def change_range_text(ratio: Estimate) -> str:
    """Return the interval that follows change_text(), or nothing where that gives no figure."""
    if not ratio.is_a_change:
        return ""
    least, most = sorted(abs(end - 1) * 100 for end in (ratio.low, ratio.high))
    digits = 1 if most < 3 or least < 0.5 else 0
    return f"{least:.{digits}f}–{most:.{digits}f}%"


def value_text(knob: str, value: object) -> str:
    """Format a knob's value. A knob that is not set reads as its default number, or else as "default"."""
    if value is not None:
        return str(value)
    return str(KNOBS[knob].default) if KNOBS[knob].is_number else "default"


def unbroken_flags(config: Config) -> str:
    """Return the flags so that a line may break between them, but not after a dash or before a value."""
    settings = config.written() or [config.describe()]
    flags = "  ".join(setting.replace(" ", "\N{NO-BREAK SPACE}") for setting in settings)
    return flags.replace("-", "-\N{WORD JOINER}")


def date_text(iso: str) -> str:
    moment = datetime.fromisoformat(iso).astimezone()
    return f"{moment.day} {moment:%b, %H:%M}"


def clock_text(seconds: float) -> str:
    minutes, rest = divmod(round(seconds), 60)
    return f"{minutes}:{rest:02}"


def has_failed(trial: Trial) -> bool:
    """Say whether the trial is shown as a failure. One that was cut short on purpose is not."""
    return trial.outcome not in ("ok", "beaten", "stopped")


def gain_text(result: Result) -> str:
    return _gain_over("the defaults", result.gain, result.verdict)


def gain_over_yours_text(result: Result) -> str:
    return _gain_over("your command", result.gain_over_yours, result.verdict_over_yours)


def _gain_over(baseline: str, gain: Gain | None, verdict: Verdict | None) -> str:
    if verdict is None:
        return f"Unknown: {baseline} gave nothing to compare with"
    if verdict == "inconclusive":
        return f"Inconclusive: not confirmed against {baseline}"
    if gain and verdict == "gain":
        return f"{gain.ratio:.2f}× as fast (95% interval {gain.low:.2f} to {gain.high:.2f})"
    if gain and gain.high < 1:
        return f"None: the setting that was compared is slower than {baseline}"
    return "None that stands out from the noise"


def proof_text(result: Result, ctx: int) -> str:
    """Say how much of the context the result was shown to hold."""
    if not result.proved_tokens:
        return "Not proved"
    depth = f"{result.proved_tokens:,} of {ctx:,} tokens"
    if not result.full_depth:
        return depth
    engine = "llama-server" if result.verified else "the embedded engine"
    return f"{depth}: full depth, on {engine}"

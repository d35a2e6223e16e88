"""Figures as text, so that an estimate never reads as a measurement, nor noise as a gain."""

from datetime import datetime

from tuner.core.knobs import Config
from tuner.core.units import figure_text
from tuner.records.trials import Gain, Result, Speeds, Trial, Verdict

ESTIMATE_LEGEND = "≈ estimated from a shorter probe, not measured in full"
PROMPT_SPEED = "Prompt, pp/s"
GENERATION_SPEED = "Generation, tg/s"


def speeds_figure(value: float, speeds: Speeds, unit: str = "") -> str:
    """`value` is one of the figures in `speeds`."""
    return f"{'≈ ' if speeds.basis == 'scaled' else ''}{figure_text(value)}{unit}"


def unbroken_flags(config: Config) -> str:
    """Lines may break between flags, but not after a dash or before a value."""
    flags = "  ".join(words.replace(" ", "\N{NO-BREAK SPACE}") for words in config.written() or [config.describe()])
    return flags.replace("-", "-\N{WORD JOINER}")


def date_text(iso: str) -> str:
    moment = datetime.fromisoformat(iso).astimezone()
    return f"{moment.day} {moment:%b, %H:%M}"


def has_failed(trial: Trial) -> bool:
    return trial.outcome not in ("ok", "beaten", "stopped")


def gain_text(result: Result) -> str:
    return _gain_over("the defaults", result.gain, result.verdict)


def gain_over_yours_text(result: Result) -> str:
    return _gain_over("your command", result.gain_over_yours, result.verdict_over_yours)


def _gain_over(whom: str, gain: Gain | None, verdict: Verdict | None) -> str:
    if verdict is None:
        return f"Unknown: {whom} gave nothing to compare with"
    if verdict == "inconclusive":
        return f"Inconclusive: not confirmed against {whom}"
    if gain and verdict == "gain":
        return f"{gain.ratio:.2f}× as fast (95% interval {gain.low:.2f} to {gain.high:.2f})"
    if gain and gain.high < 1:
        return f"None: the setting that was compared is slower than {whom}"
    return "None that stands out from the noise"


def proof_text(result: Result, ctx: int) -> str:
    if not result.proved_tokens:
        return "Not proved"
    depth = f"{result.proved_tokens:,} of {ctx:,} tokens"
    engine = "llama-server" if result.verified else "the embedded engine"
    return f"{depth}: full depth, on {engine}" if result.full_depth else depth

"""A sentence on what a trial tries, and why."""

import math

from tuner.core.knobs import KNOBS, Config
from tuner.search.acquisition import Choice

_CLEAR_GAIN = 0.015


def _changes(old: Config, new: Config) -> list[str]:
    before, after = old.settings(), new.settings()
    return [
        f"{_in_a_sentence(knob.label)} {after.get(name, 0 if knob.is_number else 'auto')}"
        for name, knob in KNOBS.items()
        if not knob.is_derived and before.get(name) != after.get(name)
    ]


def _in_a_sentence(label: str) -> str:
    return label if label[1].isupper() else label[0].lower() + label[1:]


def reason_for(choice: Choice, best: Config | None) -> str:
    what = ", ".join(_changes(best or Config(), choice.config)) or "the defaults, spelt out"
    if best is None:
        return f"Trying {what}: the fastest that should fit."
    if choice.predicted_gain >= _CLEAR_GAIN:
        return (
            f"Trying {what}: predicted to save about {-math.expm1(-choice.predicted_gain):.0%} of the best time so far."
        )
    return f"Trying {what}: the trials so far cannot rule out that it is faster."

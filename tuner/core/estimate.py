"""A figure with its uncertainty."""

import math
from dataclasses import dataclass
from typing import Literal

SIGMAS = 1.96  # standard deviations from a value to either end of its 95% interval
_LEAST_VISIBLE_CHANGE = 0.005  # anything smaller rounds to 0%


@dataclass(frozen=True)
class Estimate:
    """A value and the two ends of its 95% interval."""

    value: float
    low: float
    high: float

    @classmethod
    def log_normal(cls, value: float, sd: float) -> "Estimate":
        """Return the estimate of a positive figure whose log has that standard deviation."""
        spread = math.exp(SIGMAS * sd)
        return cls(value, value / spread, value * spread)

    @property
    def is_a_change(self) -> bool:
        """Whether this ratio stands out from the noise, and by enough to show as a whole percent."""
        excludes_one = self.low > 1 or self.high < 1
        return excludes_one and abs(self.value - 1) > _LEAST_VISIBLE_CHANGE


# The three figures of a typical request: its time, and its prompt and generation speeds in tokens/s.
Measure = Literal["seconds", "pp", "tg"]
MEASURES: tuple[Measure, ...] = ("seconds", "pp", "tg")
Estimates = dict[Measure, Estimate]

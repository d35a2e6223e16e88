"""Sharing the time among searching, proving and confirming."""

import math

from tuner.core.knobs import Config
from tuner.measure.clock import Clock
from tuner.measure.probes import ProbeDuration
from tuner.search.state import SearchState

USUAL_SECONDS = 300
_CLOSING_SECONDS = 2.5  # to end the last child, save and print
_FULL_PROOF_SHARE = 0.6  # for a proof that needs more of the run than this, the search leaves only the next share
_PARTIAL_PROOF_SHARE = 0.4
_CONFIRM_SHARE = 0.35
_TRIALS_NEEDED = 14  # by a typical search and its confirmation
_LONGEST_PLANNED_FILL = 150


class Schedule:
    """An explicit budget is a hard limit. Without one the end is an aim, which moves if the machine is slow."""

    def __init__(self, state: SearchState, clock: Clock, begins_at: float, budget: float | None) -> None:
        self._state, self._clock, self._begins_at = state, clock, begins_at
        self.is_hard = budget is not None
        self.ends_at = begins_at + (budget or USUAL_SECONDS)
        if self.is_hard:
            clock.deadline = self.ends_at - min(_CLOSING_SECONDS, self.span / 5)

    @property
    def span(self) -> float:
        return self.ends_at - self._begins_at

    def left(self) -> float:
        return min(self.ends_at, self._clock.deadline) - self._clock.now() - 0.3

    def duration(self) -> ProbeDuration:
        """Short budgets get short probes. After a slow load, a longer probe is cheap by comparison."""
        scale = min(max(1.0, self._state.load_seconds(Config()) / 6), 3.0) if self._state.trials else 1.0
        scale = min(scale, self.span / 90)
        return ProbeDuration(2.0 * scale, 1.8 * scale)

    def patience(self) -> float:
        """A first launch may be scanned for viruses and compile shaders."""
        if any(trial.timings for trial in self._state.trials):
            return min(15, self.span / 6)
        return min(90, self.span / 6) if self.is_hard else 180

    def stretch_for(self, config: Config) -> bool:
        """Moves the aim if a proper search cannot end by it; says whether it moved."""
        state = self._state
        fill = min(state.probes.fill_seconds(config), _LONGEST_PLANNED_FILL)
        needed = (_TRIALS_NEEDED + 1) * state.trial_seconds(config, self.duration()) + fill
        if self.is_hard or needed < 1.1 * self.span:
            return False
        self.ends_at = self._begins_at + math.ceil(needed / 60) * 60
        return True

    def make_room_for(self, seconds: float) -> None:
        if not self.is_hard:
            self.ends_at = max(self.ends_at, self._clock.now() + seconds)

    def full_proof_seconds(self, config: Config) -> float:
        state = self._state
        return state.load_seconds(config) + 1.15 * state.probes.fill_seconds(config) + self.duration().gen_seconds + 1

    def proof_seconds(self, config: Config) -> float:
        full = self.full_proof_seconds(config)
        return full if full <= _FULL_PROOF_SHARE * self.span else _PARTIAL_PROOF_SHARE * self.span

    def round_seconds(self, contenders: list[Config], duration: ProbeDuration | None = None) -> float:
        return sum(self._state.trial_seconds(config, duration or self.duration()) for config in contenders)

    def confirm_seconds(self, config: Config, rounds: int = 4) -> float:
        contenders = list(dict.fromkeys([config, *self._state.rivals]))
        if len(contenders) == 1:
            return 0.0  # with nothing to compare, further runs only sharpen the figures, and take what time is left
        one = self.round_seconds(contenders)
        return min(rounds * one, max(_CONFIRM_SHARE * self.span, min(2.1 * one, self.span / 2)))

    def has_time_for(self, candidate: Config, best: Config) -> bool:
        closing = self.proof_seconds(best) + self.confirm_seconds(best)
        return self._state.trial_seconds(candidate, self.duration()) + closing <= self.left()

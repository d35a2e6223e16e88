"""Sharing the time among searching, proving and confirming."""

import math

from tuner.core.knobs import Config
from tuner.measure.clock import Clock
from tuner.measure.probes import ProbeDuration
from tuner.search.state import SearchState

USUAL_SECONDS = 300
_CLOSING_SECONDS = 2.5  # to end the last child, save and print
_SAFETY_SECONDS = 0.3
# These are shares of the whole run. The search leaves time for a full proof only if that needs at most the first.
_FULL_PROOF_SHARE = 0.6
_PARTIAL_PROOF_SHARE = 0.4
_CONFIRM_SHARE = 0.35
_TRIALS_NEEDED = 15  # by a typical search, its proof and its confirmation
_LONGEST_PLANNED_FILL_SECONDS = 150
_FILL_CAUTION = 1.15
_COOLING_SECONDS = 5

_USUAL_PROBE = ProbeDuration(prompt_seconds=2.0, gen_seconds=1.8)
_LONGEST_PROBE_SCALE = 3.0
_SLOW_LOAD_SECONDS = 6  # probes grow in step with a load that takes longer
_SHORT_RUN_SECONDS = 90  # probes shrink in step with a run that is shorter

# How long an engine may be silent, beyond what its work should take, before it counts as hung.
_PATIENCE_SECONDS = 15
_FIRST_PATIENCE_SECONDS = 180
_FIRST_PATIENCE_SECONDS_ON_A_BUDGET = 90
_PATIENCE_SHARE = 1 / 6


class Schedule:
    """An explicit budget is a hard limit. Without one the end is an aim, which moves if the machine is slow."""

    def __init__(self, state: SearchState, clock: Clock, begins_at: float, budget: float | None) -> None:
        self._state = state
        self._clock = clock
        self._begins_at = begins_at
        self.is_hard = budget is not None
        self.ends_at = begins_at + (budget or USUAL_SECONDS)
        if self.is_hard:
            clock.deadline = self.ends_at - min(_CLOSING_SECONDS, self.span / 5)

    @property
    def span(self) -> float:
        """The planned length of the whole run, in seconds."""
        return self.ends_at - self._begins_at

    def left(self) -> float:
        """Return the seconds that are left for trials."""
        return min(self.ends_at, self._clock.deadline) - self._clock.now() - _SAFETY_SECONDS

    def duration(self) -> ProbeDuration:
        """Return how long a probe should be. After a slow load, a longer probe is cheap by comparison."""
        scale = 1.0
        if self._state.trials:
            scale = max(scale, self._state.durations.load_seconds(Config()) / _SLOW_LOAD_SECONDS)
        scale = min(scale, _LONGEST_PROBE_SCALE, self.span / _SHORT_RUN_SECONDS)
        return ProbeDuration(_USUAL_PROBE.prompt_seconds * scale, _USUAL_PROBE.gen_seconds * scale)

    def patience(self) -> float:
        """Return the seconds of silence that are never a hang.

        The first launch gets more, because it may be scanned for viruses and may compile shaders.
        """
        if any(trial.timings for trial in self._state.trials):
            return min(_PATIENCE_SECONDS, _PATIENCE_SHARE * self.span)
        if self.is_hard:
            return min(_FIRST_PATIENCE_SECONDS_ON_A_BUDGET, _PATIENCE_SHARE * self.span)
        return _FIRST_PATIENCE_SECONDS

    def stretch_for(self, config: Config) -> bool:
        """Move the aim to a later whole minute if a proper search cannot end by it. Say whether it moved."""
        fill = min(self._state.probes.fill_seconds(config), _LONGEST_PLANNED_FILL_SECONDS)
        needed = _TRIALS_NEEDED * self._state.durations.trial_seconds(config, self.duration()) + fill
        if self.is_hard or needed < 1.1 * self.span:
            return False
        self.ends_at = self._begins_at + math.ceil(needed / 60) * 60
        return True

    def make_room_for(self, seconds: float) -> None:
        """Move the aim, if need be, so that this much time is left. A budget is never moved."""
        if not self.is_hard:
            self.ends_at = max(self.ends_at, self._clock.now() + seconds)

    def full_proof_seconds(self, config: Config) -> float:
        """Predict, with some caution, the time of a proof that fills the whole context."""
        filling = _FILL_CAUTION * self._state.probes.fill_seconds(config)
        besides = self._state.probes.proof_seconds_besides_filling(config, self.duration())
        return self._state.durations.load_seconds(config) + filling + besides + 1

    def proof_seconds(self, config: Config) -> float:
        """Return the time that the search leaves for the proof."""
        full = self.full_proof_seconds(config)
        if full <= _FULL_PROOF_SHARE * self.span:
            return full
        return _PARTIAL_PROOF_SHARE * self.span

    def round_seconds(self, contenders: list[Config], duration: ProbeDuration | None = None) -> float:
        """Predict the time of one compared run of each contender."""
        trials = sum(self._state.durations.trial_seconds(config, duration or self.duration()) for config in contenders)
        return trials + len(contenders) * self.least_cooling_seconds()

    def least_cooling_seconds(self) -> float:
        """Return the time that is set aside for a GPU to cool before each compared run."""
        if not self._state.runs_hot:
            return 0.0
        return _COOLING_SECONDS * min(1, self.span / USUAL_SECONDS)

    def confirm_seconds(self, config: Config, rounds: int = 4) -> float:
        """Return the time to leave for that many rounds of confirmation, or for fewer if they are slow."""
        contenders = list(dict.fromkeys([config, *self._state.rivals]))
        if len(contenders) == 1:
            return 0.0  # with nothing to compare, further runs only sharpen the figures, and take what time is left
        one_round = self.round_seconds(contenders)
        # An interval needs two rounds, so they may take up to half of the run.
        two_rounds = min(2.1 * one_round, self.span / 2)
        most = max(_CONFIRM_SHARE * self.span, two_rounds)
        return min(rounds * one_round, most)

    def has_time_for(self, candidate: Config, best: Config) -> bool:
        """Say whether a trial of the candidate leaves enough time to prove and confirm the best."""
        closing = self.proof_seconds(best) + self.confirm_seconds(best)
        return self._state.durations.trial_seconds(candidate, self.duration()) + closing <= self.left()

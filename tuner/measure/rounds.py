"""Which runs can be compared with each other: those that no other program disturbed, grouped into rounds."""

import itertools
import statistics
from collections import defaultdict
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field

from tuner.core.knobs import Config
from tuner.measure.vram_loss import NOTABLE_MIB
from tuner.records.trials import Timing, Trial

Round = dict[Config, Trial]

SLOW_FACTOR = 1.15  # well above the noise of a quiet PC, and below what a busy program costs
_TIMER_SLACK_SECONDS = 0.02
_NEARBY_RUNS = 4  # on each side, so that a machine that has slowed for good is soon taken as it is
_ALIKE_TOKENS = 4
_ALIKE_DEPTH = 1024
_LEAST_STEPS_ON_A_LINE = 5


def slow_timings(trials: Sequence[Trial]) -> dict[Timing, float]:
    """Return the timings that took much longer than the same work did in a nearby run of the same command.

    Each comes with the factor by which it was slowed. Other programs can only slow a run, so the fastest
    repetition is the nearest to the truth. A hot GPU is slow by itself, so its runs are compared only with each other.
    """
    runs_by_command: dict[object, list[list[Timing]]] = defaultdict(list)
    for trial in trials:
        if trial.outcome == "ok":
            probes = [timing for timing in trial.timings if timing.request is not None and timing.tokens]
            runs_by_command[trial.config, trial.effective, trial.sitting, trial.throttled].append(probes)
    slow = {}
    for runs in runs_by_command.values():
        for index, timings in enumerate(runs):
            nearby = runs[max(0, index - _NEARBY_RUNS) : index + _NEARBY_RUNS + 1]
            for timing in timings:
                alike = [other for run in nearby for other in run if _is_same_work(timing, other)]
                fastest = timing.tokens * min(other.seconds / other.tokens for other in alike)
                if fastest and timing.seconds > SLOW_FACTOR * fastest + _TIMER_SLACK_SECONDS:
                    slow[timing] = timing.seconds / fastest
    return slow


def _is_same_work(timing: Timing, other: Timing) -> bool:
    if (timing.phase, timing.request) != (other.phase, other.request) or timing.depth > other.depth + _ALIKE_DEPTH:
        return False
    # A reply's speed with drafts depends on what it says. Leaving out the slow ones would keep only the lucky.
    if timing is not other and (_has_drafted(timing) or _has_drafted(other)):
        return False
    # A prompt's speed depends on how it divides into micro-batches, so only equal prompts are the same work.
    return timing.phase == "tg" or abs(timing.tokens - other.tokens) <= _ALIKE_TOKENS


def stalled_steps(trials: Sequence[Trial]) -> list[Timing]:
    """Return the steps of long fills that took much longer than the other steps of the same fill would have it.

    A deep step is never repeated, but the time that a token takes grows in a straight line with the depth.
    """
    stalled = []
    for trial in trials:
        steps = [each for each in trial.timings if each.request is None and each.tokens and not _has_drafted(each)]
        prompts = [step for step in steps if step.phase == "pp"]
        # A short prompt is slow by itself.
        least_tokens = statistics.median(step.tokens for step in prompts) / 2 if prompts else 0
        stalled += _above_the_line([step for step in prompts if step.tokens >= least_tokens])
        stalled += _above_the_line([step for step in steps if step.phase == "tg"])
    return stalled


def _above_the_line(steps: Sequence[Timing]) -> list[Timing]:
    """The line is Theil and Sen's, which is made of medians, so that the stalls themselves do not move it."""
    seconds_at = {step.depth + step.tokens / 2: step.seconds / step.tokens for step in steps}
    if len(seconds_at) < _LEAST_STEPS_ON_A_LINE:
        return []
    pairs = itertools.combinations(seconds_at, 2)
    slope = statistics.median((seconds_at[one] - seconds_at[other]) / (one - other) for one, other in pairs)
    start = statistics.median(seconds - slope * depth for depth, seconds in seconds_at.items())

    def expected_seconds(step: Timing) -> float:
        return step.tokens * (start + slope * (step.depth + step.tokens / 2))

    return [step for step in steps if step.seconds > SLOW_FACTOR * expected_seconds(step) + _TIMER_SLACK_SECONDS]


def _has_drafted(timing: Timing) -> bool:
    return bool(timing.drafting and timing.drafting.drafted)


def had_same_room(one: Trial, other: Trial) -> bool:
    """Say whether other programs held about as much VRAM in both. The defaults place the model by what is free."""
    return all(abs(mib - other.room_mib.get(name, mib)) <= NOTABLE_MIB for name, mib in one.room_mib.items())


@dataclass
class Rounds:
    """How far a confirmation has got."""

    whole: list[Round] = field(default_factory=list)
    begun: Round = field(default_factory=dict)  # the runs of a round that still lacks a contender
    wasted: list[Trial] = field(default_factory=list)  # the disturbed runs since the last whole round

    def start_afresh(self) -> None:
        self.begun = {}
        self.wasted = []


def group_into_rounds(trials: Sequence[Trial], contenders: Collection[Config], disturbed: Collection[int]) -> Rounds:
    """A round is one undisturbed run of each contender, close enough in time to share any drift.

    `disturbed` holds trial numbers. Any other work, a pause or a resumption drops the round that was begun.
    """
    rounds = Rounds()
    previous = None
    for trial in trials:
        is_turn = trial.role == "confirm" and trial.outcome == "ok" and trial.config in contenders
        follows = previous is not None and previous.sitting == trial.sitting and had_same_room(previous, trial)
        previous = trial
        if not (is_turn and follows):
            rounds.start_afresh()
        if not is_turn:
            continue
        if trial.number in disturbed:
            rounds.wasted.append(trial)
            continue
        rounds.begun[trial.config] = trial
        if len(rounds.begun) == len(contenders):
            rounds.whole.append(rounds.begun)
            rounds.start_afresh()
    return rounds

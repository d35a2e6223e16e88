"""The tuning of one length: a short search, and a run that fills the context and times a request at its end."""

import functools
import itertools
import math
from collections.abc import Iterable, Iterator, Sequence
from typing import Literal

from tuner.core.knobs import DEFAULT_UBATCH, Config
from tuner.core.units import MIB
from tuner.core.workload import Request
from tuner.events import Ended, Finished
from tuner.measure.probes import Step
from tuner.measure.watcher import Watched
from tuner.predict.memory.formula import bytes_per_token
from tuner.records.jobs import ContextCurve
from tuner.records.trials import Trial
from tuner.search.proving import polished_if_it_fits
from tuner.search.state import SearchState
from tuner.search.tuning_run import TuningRun
from tuner.sessions.session import Session
from tuner.tuning.job_run import JobRun, ending
from tuner.tuning.lessons import adapted, expected_gain, search_until, try_lesson

# How far a length's context is filled. The second and third fill it whole or not at all, as the length's time allows.
Fill = Literal["whole", "in about its time", "within its time", "as deep as time allows", "none"]
# These are shares of a length's time. A prediction is only as good as the fill is deep, so the search gets little.
_FIRST_SEARCH_SHARE = 1.0  # The shortest context is quick to fill, and what its search finds serves all the others.
_SEARCH_SHARE = 0.1
_LONGEST_SEARCH_SHARE = 0.4
_WORTH_A_TRIAL = 0.015
_WORTH_A_LATE_TRIAL = 0.05
_WORTH_FILLING = 1.2  # A point may take this many times its share of the time, if that fills its context.
_CHEAP_FILL_SHARE = 0.5  # A context that fills this quickly is filled however long the search took.
_MOST_FILLS = 3  # of one length, if its commands do not hold
_LAST_TOKENS = 12  # These are generated at the very end, which the server stops short of by `_UNUSED_TOKENS`.
_UNUSED_TOKENS = 4
_LONGEST_STEP_SECONDS = 15
_STEP_SHARE = 0.5  # of the time that is left, since a step that the deadline cuts short loses its timing
_MOST_REHEARSALS = 3
_REHEARSED_TOKENS = 4096
_LAST_STEP_SECONDS = 60
_FINAL_REPLY_SCALE = 2  # The reply that gives a point's speed is this much longer than a probe's.


class PointStages:
    """`seconds` is the length's share of the time. `lesson` is another length's best setting, which is tried first.

    `taught` holds the trials of each other length.
    """

    def __init__(
        self,
        job: JobRun[ContextCurve],
        seconds: float,
        lesson: Config | None,
        fill: Fill,
        taught: Sequence[Sequence[Trial]],
    ) -> None:
        self._job = job
        self._seconds = seconds
        self._lesson = lesson
        self._fill = fill
        self._taught = taught
        self.state: SearchState | None = None

    def run(self, tuning: TuningRun) -> Watched[Finished | Ended]:
        self.state = tuning.state
        _join_the_curve(tuning.state, self._taught)
        began = tuning.clock.now()
        if self._lesson:
            yield from try_lesson(tuning, self._lesson, "another length")
        pick = yield from self._search(tuning, began)
        for _ in range(_MOST_FILLS):
            if pick is None or not self._is_to_be_filled(tuning, pick, began):
                break
            pick = yield from polished_if_it_fits(tuning, pick)
            yield from self._fill_context(tuning, pick, began)
            if tuning.state.is_usable(pick):
                break
            pick = yield from self._search(tuning, began)
        return ending(tuning, pick, f"context curve {self._job.job.id}")

    def _search(self, tuning: TuningRun, began: float) -> Watched[Config | None]:
        state = tuning.state

        def is_enough() -> bool:
            spent = tuning.clock.now() - began
            if self._fill == "as deep as time allows":  # This length has had its search.
                return True
            if not any(self._taught):
                return spent > _FIRST_SEARCH_SHARE * self._seconds
            worth_a_trial = _WORTH_A_TRIAL if spent < _SEARCH_SHARE * self._seconds else _WORTH_A_LATE_TRIAL
            return spent > _LONGEST_SEARCH_SHARE * self._seconds or expected_gain(state) < worth_a_trial

        yield from search_until(tuning, is_enough)
        return state.best()

    def _is_to_be_filled(self, tuning: TuningRun, config: Config, began: float) -> bool:
        if self._fill == "none" or not tuning.may_go_on():
            return False
        if self._fill in ("whole", "as deep as time allows"):
            return True
        overrun = _WORTH_FILLING if self._fill == "in about its time" else 1
        seconds_left = began + overrun * self._seconds - tuning.clock.now()
        return tuning.schedule.full_proof_seconds(config) <= max(seconds_left, _CHEAP_FILL_SHARE * self._seconds)

    def _fill_context(self, tuning: TuningRun, config: Config, began: float) -> Watched[None]:
        ends_at = math.inf
        why = "Filling its context, and timing it there."
        if self._fill == "as deep as time allows":
            ends_at = began + self._seconds
            why = "Filling as much of its context as there is time for, and timing it on the way."
        elif self._fill == "whole":
            self._job.expect(tuning.schedule.full_proof_seconds(config))
        yield from tuning.run("proof", config, why, functools.partial(_filling_steps, tuning, config, ends_at))


def clearly_better_lesson(
    session: Session, lessons: Iterable[Config], taught: Sequence[Sequence[Trial]]
) -> Config | None:
    """Return the setting of another length that should beat the session's command by most, if any clearly does."""
    assert session.config
    state = SearchState(session.setup, taught)
    state.tell(*session.trials)
    _join_the_curve(state, taught)
    least_gains = {}
    for lesson in lessons:
        config = adapted(state, lesson)
        if config and not state.has_failed(config):
            gain, sd = state.predicted_gain(config, session.config)
            least_gains[lesson] = gain - sd
    best = max(least_gains, key=least_gains.__getitem__, default=None)
    return best if best and least_gains[best] > _WORTH_A_LATE_TRIAL else None


def _join_the_curve(state: SearchState, taught: Sequence[Sequence[Trial]]) -> None:
    leave_room_for_depth(state)
    # Every length has the same kind of text, so all their drafts tell how many are accepted.
    for trial in itertools.chain(*taught):
        state.model.acceptance.learn(trial.effective, trial.timings)


def leave_room_for_depth(state: SearchState) -> None:
    """Make the search leave as much more VRAM free as one layer's f16 cache takes, if anything fits that way.

    Deep in a context, back ends make a copy of one layer's cache: to convert it, or to bring it from RAM. No short
    trial shows that, and here a fill comes too late to fail or does not come at all.
    """
    setup = state.setup
    tokens = setup.workload.total_ctx
    layer_bytes = max(
        min(tokens, layer.attention.window or tokens) * bytes_per_token(layer.attention, Config())
        for layer in setup.model.layers
    )
    state.memory.margin_mib = layer_bytes / MIB
    if not state.space.has_room():
        state.memory.margin_mib = 0


def _rehearsals_of(request: Request, reply_tokens: int, pass_tokens: int) -> int:
    """Return how many further requests end the fill, since one hiccup can spoil one short timing."""
    tokens = min(_REHEARSED_TOKENS, max(0, request.cached - pass_tokens))
    return min(_MOST_REHEARSALS, tokens // (request.prompt + reply_tokens))


def _filling_steps(tuning: TuningRun, config: Config, ends_at: float) -> Iterator[Step]:
    """Yield steps that fill the context, and then the request and the last tokens.

    A fill that is to end at a certain time also generates after every step, so that its speeds can be carried on.
    """
    state = tuning.state
    workload = state.setup.workload
    (request,) = workload.requests
    duration = tuning.schedule.duration()
    pass_tokens = max(1, (config.ubatch or DEFAULT_UBATCH) // workload.users)

    def read(tokens: int, is_request: bool = False) -> Step:
        expected = state.model.seconds(config, "pp", tokens, tuning.depth())
        return Step("pp", tokens, expected, request=0 if is_request else None)

    def generate(tokens: int, seconds: float, is_request: bool = False) -> Step:
        expected = min(seconds, state.model.seconds(config, "tg", tokens, tuning.depth()))
        return Step("tg", tokens, expected, seconds, request=0 if is_request else None)

    yield from itertools.takewhile(lambda step: step.warm_up, state.probes.probe(config, duration, tuning.depth))
    final_seconds = _FINAL_REPLY_SCALE * duration.gen_seconds * state.probes.stretch_for_luck(config, duration)
    token_seconds = state.model.seconds(config, "tg", 1, request.cached)
    reply_tokens = min(request.gen, max(_LAST_TOKENS, int(duration.gen_seconds / token_seconds)))
    rehearsals = _rehearsals_of(request, reply_tokens, pass_tokens)
    rehearsed_from = request.cached - rehearsals * (request.prompt + reply_tokens)
    while (missing := rehearsed_from - tuning.depth()) > 0:
        is_first = not tuning.depth()  # Every trial needs a timing of each phase that stands for the request.
        seconds = duration.prompt_seconds if is_first else _LONGEST_STEP_SECONDS
        seconds_left = min(ends_at, tuning.clock.deadline) - tuning.clock.now() - final_seconds
        seconds = min(seconds, _STEP_SHARE * seconds_left)
        passes = int(seconds / read(pass_tokens).expected_seconds)
        if passes < 1 and not is_first:
            yield generate(request.gen, final_seconds)
            return
        yield read(min(missing, max(1, passes) * pass_tokens), is_first)
        if (is_first or ends_at < math.inf) and tuning.depth() + request.gen < rehearsed_from:
            yield generate(request.gen, duration.gen_seconds / 2, is_first)

    for _ in range(rehearsals):
        yield read(request.prompt, is_request=True)
        yield generate(reply_tokens, final_seconds, is_request=True)
    full = workload.ctx - _LAST_TOKENS - _UNUSED_TOKENS
    yield read(max(1, min(request.prompt, full - request.gen - tuning.depth())), is_request=True)
    yield generate(min(request.gen, workload.ctx - _UNUSED_TOKENS - tuning.depth()), final_seconds, is_request=True)
    if tuning.depth() < full:
        yield read(full - tuning.depth())
        yield generate(_LAST_TOKENS, _LAST_STEP_SECONDS)

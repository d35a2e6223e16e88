"""Which configuration the search tries next.

The candidates differ from one of the best few configurations in a single group of knobs, so their number grows with
the sum of the knobs' values and not with their product. The most promising is then refined by each group in turn,
as in coordinate ascent, so that one trial can still test several changes.
"""

import itertools
import random
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace

import numpy as np

from tuner.core.knobs import KNOBS, Config, Value
from tuner.measure.probes import ProbeDuration
from tuner.predict.gp import Array
from tuner.predict.physics import Segment
from tuner.search.acquisition import Choice, rank
from tuner.search.space import Space
from tuner.search.state import SearchState

MOST_CANDIDATES = 128  # that are compared at once
_CENTRES = 3  # how many of the best configurations are varied
_VALUES_PLACED_AGAIN = 3  # of each knob, in refining; fitting a placement to each value is most of the work
_MUCH_TO_GAIN = 0.025
_FIXED_COST_IN_TRIALS = 2


def choose_next(state: SearchState, duration: ProbeDuration) -> Choice | None:
    """Return the most promising configuration that has not been tried, or None if none is left."""
    space = state.space
    ranked = state.ranked()
    incumbent = ranked[0] if ranked else None
    centres = [state.explicit(config) for config in ranked[:_CENTRES]] or [space.start()]
    tried = {trial.config for trial in state.trials if trial.outcome != "stopped"}

    def rank_candidates(configs: Sequence[Config]) -> list[Choice]:
        return rank(state.objective, configs, incumbent, _trial_costs(state, configs, duration), state.handicap)

    candidates = _untried(_neighbours(space, centres, seed=len(state.trials)), tried)
    if not candidates:  # it may take several changes at once to make anything fit
        candidates = _untried(space.edges(centres[0]), tried)
    if not candidates:
        return None
    ranking = rank_candidates(candidates)

    def refined(choice: Choice, variants: Iterable[Config]) -> Choice:
        """Return the most promising of the choice and its variants."""
        contenders = _untried([choice.config, *variants], tried)
        if len(contenders) == 1:
            return choice
        winner = rank_candidates(contenders)[0]
        return replace(winner, best_expected_gain=max(choice.best_expected_gain, winner.best_expected_gain))

    choice = ranking[0]
    for knob in space.values:
        values = space.other_values(choice.config, knob)
        if "memory" in KNOBS[knob].moves:
            values = _most_promising(knob, values, ranking)
        choice = refined(choice, space.vary(choice.config, knob, values))
    return refined(choice, space.vary_placement(choice.config))


def has_much_to_gain(state: SearchState) -> bool:
    """Return whether promising candidates are left, as they are after a search that ran out of time."""
    choice = choose_next(state, ProbeDuration(0, 0))
    return choice is not None and choice.best_expected_gain > _MUCH_TO_GAIN


def _neighbours(space: Space, centres: Sequence[Config], seed: int) -> Iterator[Config]:
    """Yield the variations of one centre after another.

    The knobs take turns, and their values are shuffled. So the cap cuts off no knob, and no value at every trial.
    """
    shuffler = random.Random(seed)
    for centre in centres:
        variations = [space.vary_placement(centre)]
        for knob in space.values:
            values = space.other_values(centre, knob)
            shuffler.shuffle(values)
            variations.append(space.vary(centre, knob, values))
        for one_of_each in itertools.zip_longest(*variations):
            yield from (config for config in one_of_each if config is not None)


def _most_promising(knob: str, values: Sequence[Value | None], ranking: Sequence[Choice]) -> list[Value | None]:
    """Return the few of a knob's values that come first in the ranking."""
    ranked_values = [getattr(choice.config, knob) for choice in ranking]
    in_order = dict.fromkeys([*ranked_values, *values])
    return [value for value in in_order if value in values][:_VALUES_PLACED_AGAIN]


def _untried(configs: Iterable[Config], tried: Collection[Config]) -> list[Config]:
    """Return the first of the configurations that have not been tried, each once, up to the cap."""
    found: list[Config] = []
    seen = set(tried)
    for config in configs:
        if config not in seen:
            seen.add(config)
            found.append(config)
        if len(found) == MOST_CANDIDATES:
            break
    return found


def _trial_costs(state: SearchState, configs: Sequence[Config], duration: ProbeDuration) -> Array:
    """Return the seconds by which each candidate's expected improvement is divided.

    Gains do not add up from trial to trial, so a trial that is half as long is not twice as good. A fixed cost is
    therefore added to each trial's own time.
    """
    prompt = state.setup.workload.requests[0].prompt
    # However short a probe is meant to be, it reads at least one micro-batch.
    single_passes = [Segment(config, "pp", min(prompt, config.ubatch or prompt), 0) for config in configs]
    prompt_seconds = np.maximum(duration.prompt_seconds, state.model.forecast(single_passes).seconds)
    load_seconds = np.array([state.load_seconds(config) for config in configs])
    seconds: Array = load_seconds + prompt_seconds + duration.gen_seconds
    return seconds + _FIXED_COST_IN_TRIALS * float(np.median(seconds))

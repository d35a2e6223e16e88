"""Which configuration the search tries next.

The candidates differ from one of the best few configurations in a single group of knobs, so their number grows with
the sum of the knobs' values and not with their product. The most promising is then refined by each group in turn,
as in coordinate ascent, so that one trial can still test several changes.
"""

import itertools
import math
import random
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from tuner.core.knobs import KNOBS, Config, Value
from tuner.llamacpp.speculation import DRAFT_MODEL, MTP, speculation_of
from tuner.measure.probes import ProbeDuration
from tuner.predict.gp import Array
from tuner.predict.physics import Segment
from tuner.search.acquisition import Choice, rank
from tuner.search.candidates import DECODING_GROUPS
from tuner.search.space import Space
from tuner.search.state import SearchState

_Setting = tuple[str, Value | None]  # a knob and one of its values
_Layout = tuple[object, ...]

MOST_CANDIDATES = 128  # that are compared at once
_CENTRES = 3  # how many of the best configurations are varied
_LAYOUTS_REFINED = 4
_MOST_SETTINGS_TO_PLACE = 14
_MUCH_TO_GAIN = 0.025
_LEAST_SHARE_OF_GENERATION = 0.3  # of a request's time, for faster generation to be worth a look
_FIXED_COST_IN_TRIALS = 2


def choose_next(state: SearchState, duration: ProbeDuration) -> Choice | None:
    """Return the most promising configuration that has not been tried, or None if none is left."""
    space = state.space
    best_first = state.ranked()
    centres = [state.explicit(config) for config in best_first[:_CENTRES]] or [space.start()]
    ranker = _Ranker(state, duration, incumbent=best_first[0] if best_first else None)

    knobs = [knob for knob in space.values if state.has_timings or knob not in DECODING_GROUPS]
    ranking = ranker.rank(_neighbours(space, centres, knobs, seed=len(state.trials)))
    if not ranking:  # it may take several changes at once to make anything fit
        ranking = ranker.rank(space.edges(centres[0]))
    if not ranking:
        return None

    best_by_layout: dict[_Layout, Config] = {}
    for choice in ranking:
        best_by_layout.setdefault(_layout_of(choice.config), choice.config)
    starts = list(best_by_layout.values())[:_LAYOUTS_REFINED]
    settings = _most_promising_settings(space, knobs, ranking)
    winner = ranker.rank(_refine(space, ranker, start, settings) for start in starts)[0]
    return replace(winner, best_expected_gain=ranker.best_expected_gain)


class OwedTrial(NamedTuple):
    config: Config
    reason: str


def owed_trial(state: SearchState, best: Config) -> OwedTrial | None:
    """Return a variation of the best setting that gets a trial whatever is predicted for it, if one is left.

    Those are the values that the user wants tried, and one look at an expert cache, at each drafter and at each way
    to serve a cache's misses. Their gains can be large, and no prior can foresee the text or the back end.
    """
    space = state.space
    centre = state.explicit(best)
    wanted: list[tuple[str, list[Value], str]] = [
        (knob, [value], "you asked for it") for knob, value in state.untried_wishes()
    ]
    speeds = state.speeds(best)
    if speeds and state.objective.goal_shares(speeds)["tg"] > _LEAST_SHARE_OF_GENERATION:
        unseen: list[tuple[str, list[Value]]] = [("spec_type", [name]) for name in _drafters_not_tried(state, centre)]
        if size := _modest_cache_not_tried(state, centre):
            # The cache goes first, so that a drafter is not tried once without it and again with it.
            unseen.insert(0, ("moe_cache_mib", [size]))
        unseen += [("moe_cache_cpu_share", [share]) for share in _cpu_shares_not_tried(state, centre)]
        wanted += [(knob, values, "only a trial can tell what that gains") for knob, values in unseen]
    for knob, values, reason in wanted:
        varied = [config for config in space.vary(centre, knob, values) if getattr(config, knob) in values]
        configs = [config for config in varied if not state.has_failed(config)]
        if configs:
            return OwedTrial(configs[int(state.objective.log_costs(configs).argmin())], reason)
    return None


def _drafters_not_tried(state: SearchState, centre: Config) -> list[str]:
    """Return the drafters that have had no trial. If the best setting has an expert cache, only those with one count.

    Checking a draft reads more experts, which costs less where many are cached. So a drafter that lost alone can win.
    """
    trials = [config for config in state.configs_tried() if config.moe_cache_mib or not centre.moe_cache_mib]
    tried = {speculation_of(config).drafter for config in trials}
    available = state.space.other_values(centre, "spec_type")
    return [name for name in (MTP, DRAFT_MODEL) if name in available and name not in tried]


def _cpu_shares_not_tried(state: SearchState, centre: Config) -> list[Value]:
    """Return the CPU's shares of a winning cache's misses that have had no trial with the best setting's drafter.

    Whether uploading a miss beats computing it depends on the bus, and on how many tokens then use that expert.
    """
    if not centre.moe_cache_mib:
        return []
    drafter = speculation_of(centre).drafter
    alike = [config for config in state.configs_tried() if speculation_of(config).drafter == drafter]
    tried = {config.moe_cache_cpu_share for config in alike if config.moe_cache_mib}
    shares = state.space.other_values(centre, "moe_cache_cpu_share")
    return [share for share in shares if share is not None and share not in tried]


def _modest_cache_not_tried(state: SearchState, centre: Config) -> int | None:
    """Return the smallest expert cache that the search considers, unless a trial has had one that small.

    A large cache sends nearly all experts to RAM, which can slow prompts by more than it gains. So a large one that
    lost says little about a small one, while a small one that wins leads the search on to the larger ones.
    """
    sizes = [int(size) for size in state.space.other_values(centre, "moe_cache_mib") if size]
    tried = [int(size) for size in state.values_tried("moe_cache_mib") if size]
    if not sizes or min(tried, default=math.inf) <= min(sizes):
        return None
    return min(sizes)


def has_much_to_gain(state: SearchState) -> bool:
    """Return whether promising candidates are left, as they are after a search that ran out of time."""
    choice = choose_next(state, ProbeDuration(0, 0))
    return choice is not None and choice.best_expected_gain > _MUCH_TO_GAIN


class _Ranker:
    """Ranks candidates against the incumbent, and remembers the largest expected improvement that it has seen."""

    def __init__(self, state: SearchState, duration: ProbeDuration, incumbent: Config | None) -> None:
        self._state = state
        self._duration = duration
        self._incumbent = incumbent
        self._tried = {trial.config for trial in state.trials if trial.outcome != "stopped"}
        self.best_expected_gain = 0.0

    def rank(self, configs: Iterable[Config]) -> list[Choice]:
        """Return those that have not been tried, the most promising first. It reads no further than the cap."""
        untried: dict[Config, None] = {}
        for config in configs:
            if config not in self._tried:
                untried[config] = None
            if len(untried) == MOST_CANDIDATES:
                break
        if not untried:
            return []
        state = self._state
        candidates = list(untried)
        costs = _trial_costs(state, candidates, self._duration)
        ranking = rank(state.objective, candidates, self._incumbent, costs, state.handicap, state.cliff.chance_of_spill)
        self.best_expected_gain = max(self.best_expected_gain, ranking[0].best_expected_gain)
        return ranking


def _layout_of(config: Config) -> _Layout:
    """Other devices, a drafter or an expert cache call for other values of most knobs, so each is refined apart."""
    return config.devices, config.spec_type, bool(config.moe_cache_mib), config.split_mode


def _neighbours(space: Space, centres: Sequence[Config], knobs: Sequence[str], seed: int) -> Iterator[Config]:
    """Yield the variations of one centre after another.

    The knobs take turns, and their values are shuffled. So the cap cuts off no knob, and no value at every trial.
    """
    shuffler = random.Random(seed)
    for centre in centres:
        variations = [space.vary_placement(centre)]
        for knob in knobs:
            values = space.other_values(centre, knob)
            shuffler.shuffle(values)
            variations.append(space.vary(centre, knob, values))
        for one_of_each in itertools.zip_longest(*variations):
            yield from (config for config in one_of_each if config is not None)


def _most_promising_settings(space: Space, knobs: Sequence[str], ranking: Sequence[Choice]) -> set[_Setting]:
    """Return the settings to refine with. Those that move memory are capped, since each needs its own placement."""
    every = [
        (knob, value)
        for knob in knobs
        if knob not in ("devices", "spec_type", "split_mode")
        for value in space.values[knob]
    ]
    # Few candidates have any use for the decoding knobs, so those cost little too.
    cheap = {(knob, value) for knob, value in every if "memory" not in KNOBS[knob].moves or knob in DECODING_GROUPS}
    costly = [setting for setting in every if setting not in cheap]

    def first_place(setting: _Setting) -> int:
        knob, value = setting
        places = (place for place, choice in enumerate(ranking) if getattr(choice.config, knob) == value)
        return next(places, len(ranking))

    return cheap.union(sorted(costly, key=first_place)[:_MOST_SETTINGS_TO_PLACE])


def _refine(space: Space, ranker: _Ranker, config: Config, settings: Collection[_Setting]) -> Config:
    """Give each knob in turn its most promising value among the settings, and then choose the placement."""
    for knob in space.values:
        values = [value for value in space.other_values(config, knob) if (knob, value) in settings]
        if knob == "moe_cache_mib":
            values = [value for value in values if bool(value) == bool(config.moe_cache_mib)]
        if values:
            config = ranker.rank([config, *space.vary(config, knob, values)])[0].config
    return ranker.rank([config, *space.vary_placement(config)])[0].config


def _trial_costs(state: SearchState, configs: Sequence[Config], duration: ProbeDuration) -> Array:
    """Return the seconds by which each candidate's expected improvement is divided.

    Gains do not add up from trial to trial, so a trial that is half as long is not twice as good. A fixed cost is
    therefore added to each trial's own time.
    """
    prompt = state.setup.workload.requests[0].prompt
    # However short a probe is meant to be, it reads at least one micro-batch.
    single_passes = [Segment(config, "pp", min(prompt, config.ubatch or prompt), 0) for config in configs]
    prompt_seconds = np.maximum(duration.prompt_seconds, state.model.forecast(single_passes).seconds)
    load_seconds = np.array([state.durations.load_seconds(config) for config in configs])
    seconds: Array = load_seconds + prompt_seconds + duration.gen_seconds
    return seconds + _FIXED_COST_IN_TRIALS * float(np.median(seconds))

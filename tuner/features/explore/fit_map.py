"""Micro-batch against placement: the two knobs that compete for VRAM."""

from collections.abc import Sequence

from tuner.core.knobs import Config
from tuner.features.explore.records import Cell, FitMap, Tried
from tuner.search.neighbours import Neighbours, placement_of
from tuner.search.state import SearchState

_MOST_COLUMNS = 16
_DISTANCE_OF_TRIED = 0.5  # a placement that was tried is shown before the neighbours of any other


def fit_map(state: SearchState, neighbours: Neighbours, tried: Sequence[Tried]) -> FitMap | None:
    """Return a row for each micro-batch and a column for each placement, or None if the placement cannot change."""
    knob = neighbours.placing_knob
    if knob is None:
        return None
    families = neighbours.along("ubatch")
    rungs = _rungs_to_show(neighbours, families, tried)
    grid = [[neighbours.on_rung(family, rung) for rung in rungs] for family in families]

    fitting = [config for row in grid for config in row if neighbours.fits(config)]
    seconds: dict[Config, float] = {}
    if fitting:
        seconds = dict(zip(fitting, state.objective.predict(fitting).values("seconds").tolist(), strict=True))

    def cell(config: Config) -> Cell:
        tried_here = tuple(each for each in tried if _is_same_cell(each.config, config))
        return Cell(config, seconds.get(config), tried_here)

    labels = []
    for rung in rungs:
        is_before_a_jump = rung != rungs[-1] and rung + 1 not in rungs
        label = _label(neighbours, knob, rung)
        labels.append(f"{label} …" if is_before_a_jump else label)
    return FitMap(
        knob=knob,
        placements=tuple(labels),
        ubatches=tuple(family.ubatch or 0 for family in families),
        rows=tuple(tuple(cell(config) for config in row) for row in grid),
    )


def _is_same_cell(one: Config, other: Config) -> bool:
    return one.ubatch == other.ubatch and placement_of(one) == placement_of(other)


def _rungs_to_show(neighbours: Neighbours, families: Sequence[Config], tried: Sequence[Tried]) -> list[int]:
    """Return the rungs of the edges, the result and the defaults, and as many near them as there is room for."""
    all_rungs = range(len(neighbours.ladder))
    placements = [placement_of(neighbours.on_rung(neighbours.centre, rung)) for rung in all_rungs]
    tried_placements = {placement_of(each.config) for each in tried}
    key_placements = {placement_of(each.config) for each in tried if each.is_result or each.is_defaults}
    edges = {neighbours.edge(family) for family in families}
    key_rungs = edges | {rung for rung in all_rungs if placements[rung] in key_placements}

    def distance(rung: int) -> float:
        steps = min(abs(rung - key_rung) for key_rung in key_rungs)
        if placements[rung] in tried_placements:
            return min(steps, _DISTANCE_OF_TRIED)
        if rung < min(edges):  # nothing fits there, so there is little to see
            return steps**2
        return steps

    return sorted(sorted(all_rungs, key=distance)[:_MOST_COLUMNS])


def _label(neighbours: Neighbours, knob: str, rung: int) -> str:
    """Return the knob's value. Once it has moved all that it can, whole layers follow, as in "48+2"."""
    settings = neighbours.ladder[rung]
    count = settings[knob] or 0
    whole_layers = neighbours.ladder[0]["ngl"] - settings["ngl"]
    if knob == "ngl" or not whole_layers:
        return str(count)
    return f"{count}+{whole_layers}"

"""Micro-batch against placement: the two knobs that compete for VRAM."""

from collections.abc import Sequence

from tuner.core.knobs import Config
from tuner.features.explore.records import Cell, FitMap, Tried
from tuner.search.neighbours import Neighbours, placement_of
from tuner.search.state import SearchState
from tuner.tuning.prediction import Prediction

_MOST_COLUMNS = 16


def fit_map(state: SearchState, neighbours: Neighbours, tried: Sequence[Tried]) -> FitMap | None:
    knob = neighbours.placing_knob
    if knob is None:
        return None
    families = neighbours.along("ubatch")
    rungs = _rungs(neighbours, families, tried)
    grid = [[neighbours.on_rung(family, rung) for rung in rungs] for family in families]
    fitting = [config for row in grid for config in row if neighbours.fits(config)]
    predicted = Prediction(state, fitting).values["seconds"].tolist() if fitting else []
    seconds = dict(zip(fitting, predicted, strict=True))
    tried_at: dict[object, list[Tried]] = {}
    for each in tried:
        tried_at.setdefault(_spot(each.config), []).append(each)
    return FitMap(
        knob,
        tuple(_label(neighbours, knob, rung) + ("" if rung + 1 in (*rungs, rungs[-1] + 1) else " …") for rung in rungs),
        tuple(family.ubatch or 0 for family in families),
        tuple(tuple(Cell(c, seconds.get(c), tuple(tried_at.get(_spot(c), ()))) for c in row) for row in grid),
    )


def _spot(config: Config) -> object:
    return config.ubatch, placement_of(config)


def _rungs(neighbours: Neighbours, families: Sequence[Config], tried: Sequence[Tried]) -> list[int]:
    """Those that matter, and as many of their neighbours as there is room for."""
    places = [placement_of(neighbours.on_rung(neighbours.centre, rung)) for rung in range(len(neighbours.ladder))]
    marked = {placement_of(each.config) for each in tried if each.is_result or each.is_defaults}
    edges = set(map(neighbours.edge, families))
    anchors = edges | {rung for rung, place in enumerate(places) if place in marked}
    ran = {placement_of(each.config) for each in tried}

    def remoteness(rung: int) -> float:
        distance = min(abs(rung - anchor) for anchor in anchors)
        if places[rung] in ran:
            return min(distance, 0.5)
        return distance if rung >= min(edges) else distance**2  # where nothing fits, there is little to see

    return sorted(sorted(range(len(places)), key=remoteness)[:_MOST_COLUMNS])


def _label(neighbours: Neighbours, knob: str, rung: int) -> str:
    """Once the knob has moved all that it can, whole layers follow: "48+2"."""
    settings = neighbours.ladder[rung]
    whole = 0 if knob == "ngl" else neighbours.ladder[0]["ngl"] - settings["ngl"]
    return f"{settings[knob] or 0}+{whole}" if whole else str(settings[knob] or 0)

"""What happens when one knob is turned and the others stay as in the result."""

from collections.abc import Sequence
from typing import Any

from tuner.core.knobs import Config
from tuner.features.explore.records import Curve, CurvePoint, Tried
from tuner.search.neighbours import FAMILY_KNOBS, Neighbours
from tuner.search.state import SearchState
from tuner.tuning.prediction import against

_MOST_PLACEMENTS = 16


def curves(state: SearchState, neighbours: Neighbours, tried: Sequence[Tried]) -> tuple[Curve, ...]:
    """None for a knob that is fixed, or has only one value to take."""
    centre, placing = neighbours.centre, neighbours.placing_knob
    lines: dict[str, list[Config]] = {}
    for knob in ("ubatch", placing, "threads", "batch_threads", "load_mode", "flash_attn", "cache_type_k"):
        if knob:
            lines[knob] = _placements(neighbours, knob, tried) if knob == placing else neighbours.along(knob)
    refitted = FAMILY_KNOBS.keys() - {"load_mode"} if placing else set()
    for knob in refitted:
        lines[knob] = [c if c == centre else neighbours.on_rung(c, neighbours.edge(c)) for c in lines[knob]]
    return tuple(
        _curve(state, neighbours, knob, configs, knob in refitted, tried)
        for knob, configs in lines.items()
        if len(configs) > 1
    )


def _placements(neighbours: Neighbours, knob: str, tried: Sequence[Tried]) -> list[Config]:
    """A spread of values, with those next to the result's and those that were tried."""
    centre = neighbours.centre
    values = sorted({rung[knob] or 0 for rung in neighbours.ladder})
    own = getattr(centre, knob) or 0
    wanted = {own - 1, own + 1, values[-1], *(getattr(each.config, knob) or 0 for each in tried)}
    kept = {own, *values[:: 1 + len(values) // _MOST_PLACEMENTS], *wanted.intersection(values)}
    settings: list[dict[str, Any]] = [{knob: value if knob == "ngl" else value or None} for value in sorted(kept)]
    return [neighbours.moved(centre, setting) for setting in settings]


def _curve(
    state: SearchState, neighbours: Neighbours, knob: str, configs: list[Config], moves: bool, tried: Sequence[Tried]
) -> Curve:
    centre = neighbours.centre
    values = [getattr(config, knob) for config in configs]
    points = tuple(
        CurvePoint(value, config, predicted, ratios, neighbours.fits(config))
        for value, config, (predicted, ratios) in zip(values, configs, against(state, configs, centre), strict=True)
    )
    placed = [
        (values.index(getattr(each.config, knob)), each)
        for each in tried
        if each.speeds and getattr(each.config, knob) in values
    ]
    on = tuple((index, each) for index, each in placed if each.config == configs[index])
    off = tuple((index, each) for index, each in placed if each.config != configs[index])
    return Curve(knob, points, configs.index(centre), moves, on, off)

"""What a session's trials say about the settings that it did not choose."""

from collections.abc import Sequence

from tuner.core.knobs import Config
from tuner.features.explore.curves import curves
from tuner.features.explore.fit_map import fit_map
from tuner.features.explore.records import Exploration, FrontPoint, Tried
from tuner.predict.speed_model import PHASES
from tuner.records.trials import Speeds, Trial
from tuner.search.neighbours import Neighbours
from tuner.search.state import SearchState
from tuner.sessions.session import Session
from tuner.tuning.prediction import against, replay

_WORTH_A_STOP = 1.01  # a point must beat each of the others by this much in one of its speeds
_MOST_RESCALED = 24  # configurations whose probes are scaled anew; older ones keep their stored figures


def explore(session: Session, earlier: Sequence[Sequence[Trial]] | None = None) -> Exploration | None:
    """None until something has run well. `earlier` is as for replay()."""
    chosen = session.result or session.best
    if not chosen:
        return None
    state = replay(session, earlier)
    centre = state.explicit(chosen.config)
    tried = _tried(state, session, chosen.config)
    neighbours, listed = Neighbours(state, centre), tuple(tried.values())
    return Exploration(
        _front(state, chosen.config, tried),
        listed,
        curves(state, neighbours, listed),
        fit_map(state, neighbours, listed),
        bool(session.setup.engine.devices),
    )


def _tried(state: SearchState, session: Session, result: Config) -> dict[Config, Tried]:
    """By the configuration asked for. One failure outweighs any number of good runs, as in the search."""
    telling: dict[Config, Trial] = {}
    for trial in session.trials:
        known = telling.get(trial.config)
        if trial.outcome != "stopped" and (not known or known.outcome == "ok"):
            telling[trial.config] = trial
    ran_well = [config for config, trial in telling.items() if trial.outcome == "ok"]
    speeds: dict[Config, Speeds | None] = {config: telling[config].speeds for config in ran_well}
    speeds |= {config: state.speeds(config) or speeds[config] for config in ran_well[-_MOST_RESCALED:]}
    if session.result:  # the same figures as on the Result page
        speeds[result] = session.result.best
        if state.baseline:
            speeds[state.baseline.config] = session.result.baseline
    return {
        config: Tried(
            trial.effective,
            trial.outcome,
            speeds[config] if trial.outcome == "ok" else None,
            state.is_defaults(config),
            config == result,
        )
        for config, trial in telling.items()
    }


def _front(state: SearchState, result: Config, tried: dict[Config, Tried]) -> tuple[FrontPoint, ...]:
    configs = _candidates(state, result, tried)
    points = [
        FrontPoint(
            config,
            predicted,
            ratios,
            tried[config].speeds if config in tried else None,
            config == result,
            state.is_proved(config),
        )
        for config, (predicted, ratios) in zip(configs, against(state, configs, result), strict=True)
    ]
    # What was proved stays, so that there is a way back to an earlier result.
    kept = [point for point in points if point.is_result or point.is_proved]
    rivals = [point for point in points if any(point.against_result[phase].low > 1 for phase in PHASES)]
    for point in sorted(rivals, key=lambda point: point.predicted["seconds"].value):
        unbeaten = all(_leads(point, other, 1) for other in rivals if other.predicted != point.predicted)
        if unbeaten and all(_leads(point, other, _WORTH_A_STOP) for other in kept):
            kept.append(point)
    return tuple(sorted(kept, key=lambda point: point.predicted["pp"].value))


def _candidates(state: SearchState, result: Config, tried: dict[Config, Tried]) -> list[Config]:
    """What ran well or is predicted to fit, within the user's ranges."""
    centre, space = state.explicit(result), state.space
    around = centre if space.is_within_ranges(centre) else None
    untried = [*space.edges(around), *(space.thread_variants(around) if around else ())]
    usable = filter(state.is_usable, tried)
    return list(dict.fromkeys([result, *usable, *(config for config in untried if config not in tried)]))


def _leads(point: FrontPoint, other: FrontPoint, margin: float) -> bool:
    return any(point.predicted[phase].value > margin * other.predicted[phase].value for phase in PHASES)

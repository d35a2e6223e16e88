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
from tuner.tuning.replaying import replay

_DISTINCT = 1.01  # a point of the front must beat each of the others by this much in one of its speeds
_MOST_RESCALED = 24  # configurations whose probes are scaled anew; older ones keep their stored figures


def explore(session: Session, earlier: Sequence[Sequence[Trial]] | None = None) -> Exploration | None:
    """Predict the speeds of the settings around a session's result. Nothing is run.

    Args:
        session: A session, as from Store.load(). It need not have finished.
        earlier: The trials of other sessions that the speed model also learns from. By default, they are those that
            a run would start from. Pass () for the session's own trials alone.

    Returns:
        The front of prompt speed against generation speed, a curve for each knob, and a map of what fits. None until
        a trial has run well.
    """
    chosen = session.result or session.best
    if not chosen:
        return None
    state = replay(session, earlier)
    neighbours = Neighbours(state, state.explicit(chosen.config))
    tried_by_config = _tried(state, session, chosen.config)
    tried = tuple(tried_by_config.values())
    return Exploration(
        front=_front(state, chosen.config, tried_by_config),
        tried=tried,
        curves=curves(state, neighbours, tried),
        fit_map=fit_map(state, neighbours, tried),
        has_gpu=bool(session.setup.engine.devices),
    )


def _tried(state: SearchState, session: Session, result: Config) -> dict[Config, Tried]:
    """Return what became of each configuration. One failure outweighs any number of good runs, as in the search."""
    deciding: dict[Config, Trial] = {}
    for trial in session.trials:
        has_failed = trial.config in deciding and deciding[trial.config].outcome != "ok"
        if trial.outcome != "stopped" and not has_failed:
            deciding[trial.config] = trial

    ran_well = [config for config, trial in deciding.items() if trial.outcome == "ok"]
    speeds: dict[Config, Speeds | None] = {config: deciding[config].speeds for config in ran_well}
    for config in ran_well[-_MOST_RESCALED:]:
        speeds[config] = state.speeds(config) or speeds[config]
    if session.result:  # so that these two have the same figures as on the Result page
        speeds[result] = session.result.best
        if state.baseline:
            speeds[state.baseline.config] = session.result.baseline

    return {
        config: Tried(
            config=trial.effective,
            outcome=trial.outcome,
            speeds=speeds[config] if trial.outcome == "ok" else None,
            is_defaults=state.is_defaults(config),
            is_result=config == result,
        )
        for config, trial in deciding.items()
    }


def _front(state: SearchState, result: Config, tried: dict[Config, Tried]) -> tuple[FrontPoint, ...]:
    """Return the result, and the Pareto front of what is surely faster than it at prompts or at generation."""
    configs = _candidates(state, result, tried)
    predicted, ratios = state.objective.compare(configs, result)
    points = [
        FrontPoint(
            config=config,
            predicted=predicted[index],
            against_result=ratios[index],
            measured=tried[config].speeds if config in tried else None,
            is_result=config == result,
            is_proved=state.is_proved(config),
        )
        for index, config in enumerate(configs)
    ]
    # What was proved stays, so that there is a way back to an earlier result.
    front = [point for point in points if point.is_result or point.is_proved]
    contenders = [point for point in points if any(point.against_result[phase].low > 1 for phase in PHASES)]
    for point in sorted(contenders, key=lambda point: point.predicted["seconds"].value):
        is_undominated = all(_leads(point, other) for other in contenders if other.predicted != point.predicted)
        if is_undominated and all(_leads(point, other, _DISTINCT) for other in front):
            front.append(point)
    return tuple(sorted(front, key=lambda point: point.predicted["pp"].value))


def _candidates(state: SearchState, result: Config, tried: dict[Config, Tried]) -> list[Config]:
    """Return what ran well or is predicted to fit, within the user's ranges."""
    space = state.space
    centre = state.explicit(result)
    if space.is_within_ranges(centre):
        fitting = [*space.edges(centre), *space.thread_variants(centre)]
    else:
        fitting = space.edges()
    usable = [config for config in tried if state.is_usable(config)]
    untried = [config for config in fitting if config not in tried]
    return list(dict.fromkeys([result, *usable, *untried]))


def _leads(point: FrontPoint, other: FrontPoint, margin: float = 1.0) -> bool:
    """Return whether the point is faster than the other, by that factor, at prompts or at generation."""
    return any(point.predicted[phase].value > margin * other.predicted[phase].value for phase in PHASES)

"""What a session's trials say about the settings that it did not choose."""

from collections.abc import Sequence

import numpy as np
from threadpoolctl import threadpool_limits

from tuner.advice.curves import curves
from tuner.advice.figures import Exploration, FrontPoint, Tried
from tuner.advice.fit_map import fit_map
from tuner.advice.neighbours import Neighbours
from tuner.advice.prediction import Prediction, against, replay
from tuner.commands.knobs import Config
from tuner.records import Speeds, Trial
from tuner.search.knowledge import Knowledge
from tuner.sessions.session import Session

_WORTH_A_STOP = 1.01  # a point must beat each of the others by this much in one of its speeds
_MOST_RESCALED = 24  # configurations whose probes are scaled anew; older ones keep their stored figures


def explore(session: Session, earlier: Sequence[Sequence[Trial]] = ()) -> Exploration | None:
    """None until something has run well. `earlier` is as for Knowledge."""
    chosen = session.result or session.best
    if not chosen:
        return None
    with threadpool_limits(1):
        knowledge = replay(session, earlier)
        centre = knowledge.explicit(chosen.config)
        tried = _tried(knowledge, session, chosen.config)
        neighbours, listed = Neighbours(knowledge, centre), tuple(tried.values())
        return Exploration(
            _front(knowledge, chosen.config, tried),
            listed,
            curves(knowledge, neighbours, listed),
            fit_map(knowledge, neighbours, listed),
            bool(session.setup.engine.devices),
        )


def _tried(knowledge: Knowledge, session: Session, result: Config) -> dict[Config, Tried]:
    """By the configuration asked for. One failure outweighs any number of good runs, as in the search."""
    telling: dict[Config, Trial] = {}
    for trial in session.trials:
        known = telling.get(trial.config)
        if trial.outcome != "stopped" and (not known or known.outcome == "ok"):
            telling[trial.config] = trial
    ran_well = [config for config, trial in telling.items() if trial.outcome == "ok"]
    speeds: dict[Config, Speeds | None] = {config: telling[config].speeds for config in ran_well}
    speeds |= {config: knowledge.speeds(config) or speeds[config] for config in ran_well[-_MOST_RESCALED:]}
    if session.result:  # the same figures as on the Result page
        speeds[result] = session.result.best
        if knowledge.baseline:
            speeds[knowledge.baseline.config] = session.result.baseline
    return {
        config: Tried(
            trial.effective, trial.outcome, speeds.get(config), knowledge.is_defaults(config), config == result
        )
        for config, trial in telling.items()
    }


def _front(knowledge: Knowledge, result: Config, tried: dict[Config, Tried]) -> tuple[FrontPoint, ...]:
    centre, space = knowledge.explicit(result), knowledge.space
    around = centre if space.is_within_ranges(centre) else None
    candidates = [result, *(config for config in tried if knowledge.is_usable(config)), *space.edges(around)]
    candidates += space.thread_variants(around) if around else []
    configs = [c for c in dict.fromkeys(candidates) if c == result or c not in tried or knowledge.is_usable(c)]
    values = Prediction(knowledge, configs).values
    speeds = np.column_stack([values["pp"], values["tg"]])
    leads = speeds[None] - speeds[:, None]
    beaten = np.max((leads.min(axis=2) >= 0) * leads.max(axis=2), axis=1) > 0
    kept = [0]
    for index in np.argsort(values["seconds"]).tolist():
        if not beaten[index] and (speeds[index] > speeds[kept] * _WORTH_A_STOP).any(axis=1).all():
            kept.append(index)
    front = [configs[index] for index in sorted(kept, key=lambda index: speeds[index, 0])]
    return tuple(
        FrontPoint(
            config,
            predicted,
            ratios,
            tried[config].speeds if config in tried else None,
            config == result,
            knowledge.is_proved(config),
        )
        for config, (predicted, ratios) in zip(front, against(knowledge, front, result), strict=True)
    )

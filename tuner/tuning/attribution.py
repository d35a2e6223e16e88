"""What each changed flag bought, and how sure the before and after figures are.

Flags interact, so a flag's effect depends on which others were changed first. Its Shapley value is the average
over every order. Taken on log figures, the effects multiply to exactly the predicted total.
"""

import itertools
import math
from collections.abc import Sequence
from dataclasses import astuple, replace

import numpy as np

from tuner.core.estimate import Estimate
from tuner.core.knobs import KNOBS, Config
from tuner.measure.statistics import interval
from tuner.records.trials import Speeds, Trial
from tuner.search.comparison import Contest
from tuner.search.state import SearchState
from tuner.sessions.session import Session
from tuner.tuning.attribution_records import Attribution, Effect, figures_of
from tuner.tuning.prediction import Prediction, replay


def attribute(session: Session, earlier: Sequence[Sequence[Trial]] | None = None) -> Attribution | None:
    """None unless a result other than the defaults was run against them. `earlier` is as for replay()."""
    result = session.result
    if not (result and result.baseline and result.gain):
        return None
    state = replay(session, earlier)
    if not state.baseline or state.is_defaults(result.config) or not state.good_runs(result.config):
        return None
    contest = Contest(state, result.config, result.chosen)
    if not contest.is_paired:
        return None
    ours, theirs = contest.runs[result.config], contest.runs[state.baseline.config]
    defaults = theirs[-1].effective
    return Attribution(
        defaults,
        _effects(state, defaults, result.config) if result.gain.low > 1 else (),
        len(ours),
        _intervals(state, result.baseline, theirs),
        _intervals(state, result.best, ours),
    )


def _effects(state: SearchState, before: Config, after: Config) -> tuple[Effect, ...]:
    changed = [knob for knob in KNOBS if getattr(before, knob) != getattr(after, knob)]
    leader_of = {knob: KNOBS[knob].goes_with or knob for knob in changed}
    leaders = dict.fromkeys(leader_of.values())
    groups = [tuple(knob for knob in changed if leader_of[knob] == leader) for leader in leaders]
    if not groups:
        return ()
    count = len(groups)
    mixtures = list(itertools.product((False, True), repeat=count))
    configs = [
        replace(before, **{knob: getattr(after, knob) for group in itertools.compress(groups, taken) for knob in group})
        for taken in mixtures
    ]
    weights = [
        [(1 if taken[index] else -1) / (count * math.comb(count - 1, sum(taken) - taken[index])) for taken in mixtures]
        for index in range(count)
    ]
    effects = map(Effect, groups, Prediction(state, configs).combine(np.array(weights)))
    return tuple(sorted(effects, key=lambda effect: effect.ratios["seconds"].value))


def _intervals(state: SearchState, reported: Speeds, runs: Sequence[Trial]) -> tuple[Estimate, ...]:
    """How well each reported figure repeats from run to run."""
    each_run = filter(None, (state.objective.speeds(run.config, run.timings) for run in runs))
    logs = np.log([figures_of(speeds) for speeds in each_run]).T.tolist()
    pp, tg = state.model.noise("pp"), state.model.noise("tg")
    of_requests = [(each.prompt_seconds * pp + each.gen_seconds * tg) / each.seconds for each in reported.requests]
    typical = float(np.average(of_requests, weights=[each.share for each in state.setup.workload.requests]))
    return tuple(
        Estimate(*astuple(interval(math.log(figure), rounds, noise)))
        for figure, rounds, noise in zip(figures_of(reported), logs, (typical, pp, tg, *of_requests), strict=True)
    )

"""The last stage of a run: the pick and the baselines afresh, in turns, until the answer is known or the time is up."""

import functools
import math

from tuner.core.knobs import Config
from tuner.events import Planned
from tuner.measure.probes import ProbeDuration, Step
from tuner.measure.statistics import expected_half_width
from tuner.measure.watcher import Watched
from tuner.search.comparison import MANY_ROUNDS, USUAL_ROUNDS, Contest
from tuner.search.tuning_run import TuningRun

_LONGEST_PROBING_SECONDS = 70  # over all the rounds of a plan, where there is time to spare
_EFFORT_SCALES = 60, 20, 10, 6, 4, 3, 2, 1.5
_MOST_FAILURES = 2
# While other programs keep the cores busy for this long, further rounds cannot settle anything.
_HOPELESS_RUNS, _HOPELESS_SECONDS = 6, 15


def confirm(tuning: TuningRun, pick: Config, chosen: bool = False) -> Watched[Contest]:
    """Runs rounds while the answer is open. It ends early if the pick fails."""
    state = tuning.state
    contest = Contest(state, pick, chosen)
    if contest.needs_rounds:
        yield from _make_room(tuning, contest)
    probes: dict[Config, list[Step]] = {}
    planned_until = failures = 0
    while contest.needs_rounds and tuning.may_go_on() and not _is_crowded_out(tuning, contest):
        done = len(contest.rounds.whole)
        if done >= planned_until or list(probes) != contest.contenders or not _has_time(tuning, contest, probes):
            count = _rounds_expected(tuning, contest)
            planned_until = done + count
            duration = _longest_effort(tuning, contest, count)
            probes = {config: state.probes.fixed_probe(config, duration) for config in contest.contenders}
            if not _has_time(tuning, contest, probes):
                break
        config = _next_to_run(contest)
        trial = yield from tuning.run("confirm", config, _why(tuning, contest, config), probes[config].copy)
        contest = Contest(state, pick, chosen)
        if trial.outcome != "ok":
            failures += 1
            if failures == _MOST_FAILURES or not state.is_usable(pick):
                break
    return contest


def _make_room(tuning: TuningRun, contest: Contest) -> Watched[None]:
    """A run with no budget goes past its aim for the rounds that a verdict needs."""
    schedule, ended_at = tuning.schedule, tuning.schedule.ends_at
    schedule.make_room_for((USUAL_ROUNDS + 0.5) * schedule.round_seconds(contest.contenders))
    if schedule.ends_at != ended_at:
        yield Planned(tuning.clock.now(), schedule.ends_at)


def _next_to_run(contest: Contest) -> Config:
    """Every other round runs backwards, so that drift favours neither side. A disturbed run is repeated."""
    rounds = contest.rounds
    order = contest.contenders if len(rounds.whole) % 2 else contest.contenders[::-1]
    missing = [config for config in order if config not in rounds.begun]
    wasted = [trial.config for trial in rounds.wasted]
    return min(missing, key=wasted.count)


def _why(tuning: TuningRun, contest: Contest, config: Config) -> str:
    side = "the best command"
    if tuning.state.is_defaults(config):
        side = "the defaults"
    elif tuning.state.is_yours(config):
        side = "your command"
    why = f"Confirming, round {len(contest.rounds.whole) + 1}: {side}"
    if any(trial.config == config for trial in contest.rounds.wasted):
        return f"{why} again, since another program disturbed the last run."
    return f"{why}."


def _is_crowded_out(tuning: TuningRun, contest: Contest) -> bool:
    crowded = [trial for trial in contest.rounds.wasted if trial.crowded and trial.sitting == tuning.sitting]
    return len(crowded) >= _HOPELESS_RUNS and crowded[-1].ended - crowded[0].started >= _HOPELESS_SECONDS


def _seconds_for_rounds(tuning: TuningRun, contest: Contest) -> float:
    """The time left, less what it takes to prove the command that would be exported now."""
    left = tuning.schedule.left()
    if not (contest.is_paired and tuning.schedule.is_hard) or tuning.state.deepest_proof(contest.winner):
        return left
    proof = tuning.schedule.full_proof_seconds(contest.winner)
    return left - proof if proof < left else left


def _has_time(tuning: TuningRun, contest: Contest, probes: dict[Config, list[Step]]) -> bool:
    """For the rest of the round, since half a round is of no use."""
    missing = [config for config in contest.contenders if config not in contest.rounds.begun]
    seconds = sum(tuning.state.run_seconds(config, probes[config]) for config in missing)
    return seconds <= _seconds_for_rounds(tuning, contest)


def _rounds_expected(tuning: TuningRun, contest: Contest) -> int:
    """How many more rounds should settle the answer. It only sizes the probes: the rounds end when it is settled."""
    if len(contest.contenders) == 1:
        return USUAL_ROUNDS
    gain = min(abs(math.log(comparison.ratio)) for comparison in contest.comparisons)
    half_width = functools.partial(expected_half_width, noise=contest.expected_noise())
    needed = next((count for count in range(USUAL_ROUNDS, MANY_ROUNDS) if half_width(count) < 0.7 * gain), MANY_ROUNDS)
    return max(USUAL_ROUNDS, needed - len(contest.rounds.whole))


def _longest_effort(tuning: TuningRun, contest: Contest, rounds: int) -> ProbeDuration:
    """Longer probes are less noisy, and what is run whole need not be scaled."""
    state, schedule = tuning.state, tuning.schedule
    usual = schedule.duration()
    seconds = 0.9 * _seconds_for_rounds(tuning, contest)
    if not any(comparison.is_limited_by_scaling for comparison in contest.comparisons):
        if state.is_warm or state.disturbed:  # a short run is the likelier to fall between two disturbances
            return usual
        loads = rounds * sum(map(state.load_seconds, contest.contenders))
        seconds = min(seconds, loads + _LONGEST_PROBING_SECONDS)
    for scale in _EFFORT_SCALES:
        duration = ProbeDuration(usual.prompt_seconds * scale, usual.gen_seconds * min(scale, 2))
        if rounds * schedule.round_seconds(contest.contenders, duration) <= seconds:
            return duration
    return usual

"""The last stage of a run: the pick and the baselines afresh, in turns, until the answer is known or the time is up."""

import functools
import math

from tuner.core.knobs import Config
from tuner.events import Planned
from tuner.measure.probes import Effort, Step
from tuner.measure.statistics import expected_half_width
from tuner.measure.watcher import Watched
from tuner.search.comparison import MANY_ROUNDS, USUAL_ROUNDS, Contest
from tuner.search.tuning_run import Bench

_LONGEST_PROBING_SECONDS = 70  # over all the rounds of a plan, where there is time to spare
_EFFORT_SCALES = 60, 20, 10, 6, 4, 3, 2, 1.5
_MOST_FAILURES = 2
# While other programs keep the cores busy for this long, further rounds cannot settle anything.
_HOPELESS_RUNS, _HOPELESS_SECONDS = 6, 15


def confirm(bench: Bench, pick: Config, chosen: bool = False) -> Watched[Contest]:
    """Runs rounds while the answer is open. It ends early if the pick fails."""
    knowledge = bench.knowledge
    contest = Contest(knowledge, pick, chosen)
    if contest.needs_rounds:
        yield from _make_room(bench, contest)
    probes: dict[Config, list[Step]] = {}
    planned_until = failures = 0
    while contest.needs_rounds and bench.may_go_on() and not _is_crowded_out(bench, contest):
        done = len(contest.rounds.whole)
        if done >= planned_until or list(probes) != contest.contenders or not _has_time(bench, contest, probes):
            count = _rounds_expected(bench, contest)
            planned_until = done + count
            effort = _longest_effort(bench, contest, count)
            probes = {config: knowledge.probes.fixed_probe(config, effort) for config in contest.contenders}
            if not _has_time(bench, contest, probes):
                break
        config = _next_to_run(contest)
        trial = yield from bench.run("confirm", config, _why(bench, contest, config), probes[config].copy)
        contest = Contest(knowledge, pick, chosen)
        if trial.outcome != "ok":
            failures += 1
            if failures == _MOST_FAILURES or not knowledge.is_usable(pick):
                break
    return contest


def _make_room(bench: Bench, contest: Contest) -> Watched[None]:
    """A run with no budget goes past its aim for the rounds that a verdict needs."""
    schedule, ended_at = bench.schedule, bench.schedule.ends_at
    schedule.make_room_for((USUAL_ROUNDS + 0.5) * schedule.round_seconds(contest.contenders))
    if schedule.ends_at != ended_at:
        yield Planned(bench.clock.now(), schedule.ends_at)


def _next_to_run(contest: Contest) -> Config:
    """Every other round runs backwards, so that drift favours neither side. A disturbed run is repeated."""
    rounds = contest.rounds
    order = contest.contenders if len(rounds.whole) % 2 else contest.contenders[::-1]
    missing = [config for config in order if config not in rounds.begun]
    wasted = [trial.config for trial in rounds.wasted]
    return min(missing, key=wasted.count)


def _why(bench: Bench, contest: Contest, config: Config) -> str:
    side = "the best command"
    if bench.knowledge.is_defaults(config):
        side = "the defaults"
    elif bench.knowledge.is_yours(config):
        side = "your command"
    why = f"Confirming, round {len(contest.rounds.whole) + 1}: {side}"
    if any(trial.config == config for trial in contest.rounds.wasted):
        return f"{why} again, since another program disturbed the last run."
    return f"{why}."


def _is_crowded_out(bench: Bench, contest: Contest) -> bool:
    crowded = [trial for trial in contest.rounds.wasted if trial.crowded and trial.sitting == bench.sitting]
    return len(crowded) >= _HOPELESS_RUNS and crowded[-1].ended - crowded[0].started >= _HOPELESS_SECONDS


def _seconds_for_rounds(bench: Bench, contest: Contest) -> float:
    """The time left, less what it takes to prove the command that would be exported now."""
    left = bench.schedule.left()
    if not (contest.is_paired and bench.schedule.is_hard) or bench.knowledge.deepest_proof(contest.winner):
        return left
    proof = bench.schedule.full_proof_seconds(contest.winner)
    return left - proof if proof < left else left


def _has_time(bench: Bench, contest: Contest, probes: dict[Config, list[Step]]) -> bool:
    """For the rest of the round, since half a round is of no use."""
    missing = [config for config in contest.contenders if config not in contest.rounds.begun]
    seconds = sum(bench.knowledge.run_seconds(config, probes[config]) for config in missing)
    return seconds <= _seconds_for_rounds(bench, contest)


def _rounds_expected(bench: Bench, contest: Contest) -> int:
    """How many more rounds should settle the answer. It only sizes the probes: the rounds end when it is settled."""
    if len(contest.contenders) == 1:
        return USUAL_ROUNDS
    gain = min(abs(math.log(comparison.ratio)) for comparison in contest.comparisons)
    half_width = functools.partial(expected_half_width, noise=contest.expected_noise())
    needed = next((count for count in range(USUAL_ROUNDS, MANY_ROUNDS) if half_width(count) < 0.7 * gain), MANY_ROUNDS)
    return max(USUAL_ROUNDS, needed - len(contest.rounds.whole))


def _longest_effort(bench: Bench, contest: Contest, rounds: int) -> Effort:
    """Longer probes are less noisy, and what is run whole need not be scaled."""
    knowledge, schedule = bench.knowledge, bench.schedule
    usual = schedule.effort()
    seconds = 0.9 * _seconds_for_rounds(bench, contest)
    if not any(comparison.is_limited_by_scaling for comparison in contest.comparisons):
        if knowledge.is_warm or knowledge.disturbed:  # a short run is the likelier to fall between two disturbances
            return usual
        loads = rounds * sum(map(knowledge.load_seconds, contest.contenders))
        seconds = min(seconds, loads + _LONGEST_PROBING_SECONDS)
    for scale in _EFFORT_SCALES:
        effort = Effort(usual.prompt_seconds * scale, usual.gen_seconds * min(scale, 2))
        if rounds * schedule.round_seconds(contest.contenders, effort) <= seconds:
            return effort
    return usual

"""The last stage of a run: the pick and the baselines afresh, in turns."""

import math

from tuner.commands.knobs import Config
from tuner.search.bench import Bench
from tuner.search.comparison import Pairing
from tuner.search.knowledge import WORTH_CHANGING
from tuner.search.probes import Effort
from tuner.search.proving import prove, prove_best
from tuner.search.watcher import Watched

_LONGEST_PROBING_SECONDS = 70  # over all rounds, where there is time to spare


def confirm(bench: Bench, pick: Config, keep: bool = False) -> Watched[Config | None]:
    """Returns what to export, which is another command if the pick fails now or, unless `keep`, loses."""
    knowledge, schedule = bench.knowledge, bench.schedule
    pairings = [Pairing(knowledge, pick, yours) for yours in (True, False)]
    pairings = [pairing for pairing in pairings if len(pairing.contenders) == 2] or pairings[1:]
    # With two baselines the pick runs between them, next to each.
    rivals = [rival for rival in knowledge.rivals if rival != pick]
    contenders, done = [*rivals[:-1], pick, *rivals[-1:]], min(pairing.rounds_done for pairing in pairings)
    schedule.make_room_for(2.2 * schedule.round_seconds(contenders))
    affordable = int(schedule.left() / schedule.round_seconds(contenders)) or 1
    rounds = 0 if done >= 2 else min(max(pairing.rounds_wanted() for pairing in pairings) - done, affordable)
    effort = _longest_effort(bench, contenders, rounds)
    for index in range(rounds):
        if schedule.round_seconds(contenders, effort) > schedule.left():
            effort = schedule.effort()
            if (index or len(contenders) == 1) and schedule.round_seconds(contenders) > schedule.left():
                break
        # Each round starts with the one that ended the last, so that drift favours neither.
        for config in contenders if index % 2 else contenders[::-1]:
            if bench.may_go_on():
                side = "your command" if knowledge.is_yours(config) else "the best command"
                side = "the defaults" if knowledge.is_defaults(config) else side
                yield from bench.probe("confirm", config, f"Confirming, round {index + 1} of {rounds}: {side}.", effort)
    if knowledge.is_usable(pick):
        for pairing in () if keep else sorted(pairings, key=_gain):
            if (better := (yield from _better_of(bench, pairing))) != pick:
                return better
        return pick
    other = yield from prove_best(bench)
    return (yield from confirm(bench, other)) if other and bench.may_go_on() else other


def _longest_effort(bench: Bench, contenders: list[Config], rounds: int) -> Effort:
    """What is run whole need not be scaled."""
    knowledge, schedule, usual = bench.knowledge, bench.schedule, bench.schedule.effort()
    loads = rounds * sum(map(knowledge.load_seconds, contenders))
    seconds = min(0.9 * schedule.left(), loads + (0 if knowledge.is_warm else _LONGEST_PROBING_SECONDS))
    longer = (Effort(usual.prompt_seconds * scale, usual.gen_seconds * min(scale, 2)) for scale in (6, 4, 3, 2, 1.5))
    return next((effort for effort in longer if rounds * schedule.round_seconds(contenders, effort) <= seconds), usual)


def _gain(pairing: Pairing) -> float:
    comparison = pairing.compare()
    return comparison.gain.ratio if comparison and comparison.gain else math.inf


def _better_of(bench: Bench, pairing: Pairing) -> Watched[Config]:
    pick, rival = pairing.contenders[0], pairing.contenders[-1]
    comparison = pairing.compare()
    gain = comparison.gain if comparison else None
    if (
        pick == rival
        or not gain
        or gain.low > 1
        or gain.ratio > 1 + WORTH_CHANGING
        or not bench.knowledge.is_usable(rival)
    ):
        return pick
    if comparison and comparison.baseline and bench.knowledge.objective.floors_missed(comparison.baseline):
        return pick
    if bench.may_go_on() and bench.schedule.full_proof_seconds(rival) < bench.schedule.left():
        yield from prove(bench, rival)
    # Within the noise, a proved command is worth more than one that only looks a little faster.
    takes_over = bench.knowledge.is_proved(rival) or gain.high < 1
    return rival if takes_over and bench.knowledge.is_usable(rival) else pick

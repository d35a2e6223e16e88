"""Proving a command: starting exactly it, filling every user's context, and recording the peak."""

import functools
import math

from tuner.commands.knobs import Config
from tuner.events import Notice, Planned
from tuner.records import OUTCOME_TEXT, Trial
from tuner.search.bench import Bench
from tuner.search.comparison import Pairing
from tuner.search.probes import Effort
from tuner.search.searching import WORTH_A_TRIAL, next_choice
from tuner.search.watcher import Watched

_LONGEST_PROMPT_SECONDS = 20.0  # in one step, which cannot be cut short without losing its timing
_HOPEFUL = 1.3  # the estimate of a fill is cautious, so one that misses by less than this is still attempted


def prove_best(bench: Bench, to_the_end: bool = False, chosen: Config | None = None) -> Watched[Config | None]:
    """If the pick fails or eats into the reserve, steps back and proves again."""
    knowledge = bench.knowledge
    if chosen:
        trial = None if knowledge.is_proved(chosen) else (yield from prove(bench, chosen, to_the_end))
        if knowledge.is_usable(chosen) and (not trial or trial.outcome == "ok"):
            yield from bench.show_best(chosen)
            return chosen
        cause = f"{OUTCOME_TEXT[trial.outcome]}, {trial.detail}" if trial else "it is not known to run"
        yield Notice(
            bench.clock.now(), "warning", f"{chosen.describe()} was not proved ({cause}), so the result stays."
        )
    proofs = [trial for trial in knowledge.trials if trial.role == "proof" and knowledge.is_usable(trial.config)]
    proofs = [trial for trial in proofs if trial.config != chosen]
    pick = proofs[-1].config if proofs and to_the_end else knowledge.pick()
    while pick and bench.may_go_on() and not knowledge.is_proved(pick):
        trial = yield from prove(bench, pick, to_the_end)
        if trial is None or trial.outcome in ("ok", "stopped"):
            break
        # The nearest that fits was perhaps never tried; the proof then is its first trial.
        choice, pick = (yield from next_choice(bench)), knowledge.pick()
        if choice and (not pick or choice.predicted_gain > WORTH_A_TRIAL):
            pick = choice.config
    return pick if pick and knowledge.is_usable(pick) else knowledge.pick()


def prove(bench: Bench, config: Config, to_the_end: bool = False) -> Watched[Trial | None]:
    """None if there is no time for it."""
    knowledge, schedule, clock = bench.knowledge, bench.schedule, bench.clock
    yield from bench.show_best(config)
    full, planned = schedule.full_proof_seconds(config), schedule.proof_seconds(config)

    def confirming(rounds: int) -> float:
        return 0 if Pairing(knowledge, config).rounds_done else schedule.confirm_seconds(config, rounds)

    # Full depth matters more than a narrow interval, so it may take the time of all rounds but one.
    allowed = schedule.left() - confirming(1)
    if not schedule.is_hard and (to_the_end or full <= planned):
        allowed = math.inf
        schedule.make_room_for(full + confirming(4))
        yield Planned(clock.now(), schedule.ends_at)
    elif full > _HOPEFUL * allowed:
        if knowledge.deepest_proof(config) and not to_the_end:
            return None  # an earlier session got about as far as there is time for
        allowed = max(schedule.left() - confirming(8), min(allowed, planned))
    if allowed < knowledge.trial_seconds(config, schedule.effort()):
        return None
    until = clock.now() + allowed
    effort = Effort(min(_LONGEST_PROMPT_SECONDS, allowed / 5), schedule.effort().gen_seconds)
    steps = functools.partial(knowledge.probes.proof, config, effort, bench.depth, lambda: until - clock.now())
    why = f"Proving the command: filling its {knowledge.setup.workload.ctx:,} tokens of context to find the peak."
    return (yield from bench.run("proof", config, why, steps))

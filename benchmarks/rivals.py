"""The rivals on the rig's cases: llama-server's --fit and --fit-target, random search, and Optuna's TPE.

The two searches get our engine, knobs, short probes and reserve check. Only the choice of trials differs.
"""

import argparse
import functools
import json
import subprocess
import sys
import time
from dataclasses import replace
from typing import Any

import optuna

from benchmarks import harness
from tests import rig
from tuner import Config, Control, Options
from tuner.core.generators import finish
from tuner.measure.clock import Clock
from tuner.search.preparation import prepare
from tuner.search.space import Space
from tuner.search.state import SearchState
from tuner.search.tuning_run import TuningRun

SAMPLERS = {"random": optuna.samplers.RandomSampler, "tpe": optuna.samplers.TPESampler}
BUDGET_SECONDS = 300
LONG_SECONDS = 1200  # TPE goes on, until it is within GOOD_REGRET
GOOD_REGRET = 0.05


def suggest(trial: optuna.Trial, space: Space) -> Config:
    """Ordered knobs are given as indices, so that TPE can use their order."""

    def ordered(name: str, values: list[Any]) -> Any:
        return values[trial.suggest_int(name, 0, len(values) - 1)]

    ubatch = ordered("ubatch", sorted({family.ubatch for family in space.families() if family.ubatch}))
    families = [family for family in space.families() if family.ubatch == ubatch]
    family = families[trial.suggest_categorical("attention and load mode", range(len(families)))]
    which = trial.suggest_categorical("ladder", range(len(space.ladders)))
    ladder = space.ladders[which]
    # The rungs that move experts or feed-forward weights; beyond them lies nothing but slower placements.
    rungs = [rung for rung in ladder if rung.get("ngl") == ladder[0].get("ngl")] if len(ladder[0]) > 1 else ladder
    threads, batch_threads = (ordered(knob, sorted(space.values[knob])) for knob in ("threads", "batch_threads"))
    return replace(family, **ordered(f"rung {which}", rungs), threads=threads, batch_threads=batch_threads)


def search(case: rig.Case, rival: str) -> dict[str, Any]:
    """Must run inside the rig. Time spent on scoring is not counted."""
    clock = Clock()
    request = {"ctx": case["ctx"], "prompt_tokens": case["prompt"], "gen_tokens": case["gen"]}
    setup = prepare(Options(model=str(harness.model_of(case)), vram_reserve=harness.RESERVE_MIB, **request))
    state = SearchState(setup)
    tuning = TuningRun(state, clock, Control())
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    study = optuna.create_study(sampler=SAMPLERS[rival](seed=0))
    curve, best, regret, scoring = [], float("inf"), None, 0.0

    def limit() -> float:
        return LONG_SECONDS if rival == "tpe" and (regret is None or regret > GOOD_REGRET) else BUDGET_SECONDS

    while clock.now() - scoring < limit():
        asked = study.ask()
        trial = finish(tuning.probe("search", suggest(asked, state.space), rival, tuning.schedule.duration()))
        seconds = trial.speeds.seconds if trial.outcome == "ok" and trial.speeds else float("inf")
        study.tell(asked, seconds)  # infinite rather than failed, or TPE would learn nothing from it
        if seconds < best and (at := clock.now() - scoring) < limit():
            began = time.monotonic()
            best, regret = seconds, harness.score(case, trial.argv[1:])["regret"]
            scoring += time.monotonic() - began
            curve.append([round(at, 1), regret])
    failed = sum(trial.outcome == "out_of_memory" for trial in state.trials)
    return {"curve": curve, "seconds": round(clock.now() - scoring), "trials": len(state.trials), "oom": failed}


def run(case: rig.Case, rival: str) -> None:
    if rival in SAMPLERS:
        with rig.powered_on(rig.machine_named(case["machine"])) as env:
            command = [sys.executable, "-m", "benchmarks.rivals", case["id"], "--inside", rival]
            row = json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout)
    else:
        margin = ["--fit-target", harness.RESERVE_MIB] if rival == "fit-target" else []
        scored = harness.score(case, ["-m", harness.model_of(case), "-c", case["ctx"], *margin])
        unchecked = round(scored["seconds"] / case["best_seconds"] - 1, 4)
        row = {"curve": [[0, unchecked]], "free_vram_mib": scored["free_vram_mib"]}
    row = {"case": case["id"], "rival": rival} | row
    harness.save("rivals", [row], lambda row: (row["case"], row["rival"]))
    print(json.dumps(row), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", nargs="*")
    parser.add_argument("--rivals", nargs="+", default=["tpe", "random", "fit", "fit-target"])
    parser.add_argument("--at-once", type=int, default=4)
    parser.add_argument("--inside", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    cases = harness.cases_named(arguments.cases)
    if arguments.inside:
        print(json.dumps(search(cases[0], arguments.inside)))
    else:
        jobs = [functools.partial(run, case, rival) for rival in arguments.rivals for case in cases]
        harness.side_by_side(jobs, arguments.at_once)


if __name__ == "__main__":
    main()

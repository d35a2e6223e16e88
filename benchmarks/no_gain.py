"""How often a gain is claimed where there is none to be had: a model that fits its GPU whole, on the rig.

It runs on a quiet machine and beside a busy program. It fails if more than 1 run in 40 claims a gain, if more than
1 in 10 exports a changed command, or if the speeds of more than 1 quiet run in 10 are over 5% from their score.
"""

import argparse
import collections
import functools
import sys
from typing import Any

from benchmarks import harness

MACHINES = {"quiet": "", "busy": ",busy=0.3"}


def run(condition: str, seed: int, budget: float) -> dict[str, Any]:
    (case,) = harness.cases_named(["already-fits"])
    machine = case["machine"] + MACHINES[condition]
    report = harness.tune_case(case | {"machine": machine}, "--seed", seed, "--budget", budget).report
    errors = harness.speed_errors(report, harness.score(case, report["argv"][1:]))
    print(
        f"{condition}, seed {seed}: {report['elapsed_s']} s, speeds off by {errors}. {report['headline']}", flush=True
    )
    return {
        "verdict": report["gain"]["verdict"],
        "changed": bool(report["settings"]),
        "speeds_hold": max(map(abs, errors.values())) <= harness.SPEED_TOLERANCE,
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("conditions", nargs="*", metavar="quiet|busy", default=list(MACHINES))
    parser.add_argument("--runs", type=int, default=40, help="for each condition")
    parser.add_argument("--budget", type=float, default=120)
    parser.add_argument("--at-once", type=int, default=3)
    arguments = parser.parse_args()
    runs, missed = arguments.runs, False
    for condition in arguments.conditions:
        jobs = [functools.partial(run, condition, seed, arguments.budget) for seed in range(runs)]
        rows = harness.side_by_side(jobs, arguments.at_once)
        verdicts = collections.Counter(row["verdict"] for row in rows)
        changed, holding = (sum(row[key] for row in rows) for key in ("changed", "speeds_hold"))
        print(f"{condition}, {runs} runs: {dict(verdicts)}; {changed} changed commands; speeds within 5% in {holding}.")
        missed |= verdicts["gain"] > runs / 40 or changed > runs / 10
        missed |= condition == "quiet" and holding < 0.9 * runs
    sys.exit(missed)


if __name__ == "__main__":
    main()

"""How often a gain is claimed where there is none to be had: a model that fits its GPU whole."""

import argparse
import functools

from benchmarks import harness


def claims_gain(seed: int, noise: float) -> bool:
    (case,) = harness.cases_named(["already-fits"])
    report = harness.tune_case(case | {"machine": f"{case['machine']},noise={noise}"}, "--seed", seed).report
    print(f"seed {seed}, noise {noise}: {report['elapsed_s']} s. {report['headline']}", flush=True)
    return bool((report["gain"]["low"] or 0) > 1)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=20)
    parser.add_argument("--at-once", type=int, default=3)
    arguments = parser.parse_args()
    # Every other run is as noisy as a laptop.
    jobs = [functools.partial(claims_gain, seed, (0.015, 0.04)[seed % 2]) for seed in range(arguments.runs)]
    print(f"{sum(harness.side_by_side(jobs, arguments.at_once))} of {arguments.runs} runs claimed a gain.")

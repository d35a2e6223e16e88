"""How often a small true gain is claimed on the rig, at 3% noise. It fails under 4 runs in 5.

The case is moe-chat with a longer reply and its knobs narrowed, so that the best command scores about 8% over the
defaults.
"""

import argparse
import functools
import statistics
import sys

from benchmarks import harness

REPLY_TOKENS = 700
NARROWING = "--range", "ubatch=512:1024", "--", "--load-mode", "mmap"


def run(seed: int) -> tuple[bool, float]:
    """Whether a gain was claimed, and the true gain of the command that was exported."""
    (case,) = harness.cases_named(["moe-chat"])
    case = case | {"gen": REPLY_TOKENS}
    noisy = case | {"machine": f"{case['machine']},noise=0.03"}
    report = harness.tune_case(noisy, "--seed", seed, "--budget", 300, *NARROWING).report
    defaults = harness.score(case, ["-m", harness.model_of(case), "-c", case["ctx"]])
    truth = defaults["seconds"] / harness.score(case, report["argv"][1:])["seconds"]
    print(f"seed {seed}: {report['elapsed_s']} s, true gain {truth:.3f}. {report['headline']}", flush=True)
    return report["gain"]["verdict"] == "gain", truth


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=10)
    parser.add_argument("--at-once", type=int, default=3)
    arguments = parser.parse_args()
    rows = harness.side_by_side([functools.partial(run, seed) for seed in range(arguments.runs)], arguments.at_once)
    claimed, truths = zip(*rows, strict=True)
    print(
        f"{sum(claimed)} of {len(rows)} runs claimed a gain, which was {statistics.median(truths):.3f} in the median."
    )
    sys.exit(sum(claimed) < 0.8 * len(rows))


if __name__ == "__main__":
    main()

"""Whether intervals and verdicts are true, on an imagined machine with replayed noise (tests/support/replay.py).

The product's own rounds and statistics run, and only the timings are made up, so hundreds of runs take minutes.
"""

import argparse
import collections
import statistics
import sys
from pathlib import Path

from tests.support.replay import Conditions, ReplayedRun, forced_comparison, imagined_setup
from tuner import Config, Result, sample_model
from tuner.search import loop

BUDGET_SECONDS = 300
QUIET, NOISY, BUSY = Conditions(noise=0.015), Conditions(noise=0.03), Conditions(busy=0.3)


def forced(model: Path, conditions: Conditions, runs: int) -> list[Result]:
    return [forced_comparison(imagined_setup(model, seed, budget=BUDGET_SECONDS), conditions) for seed in range(runs)]


def whole(model: Path, conditions: Conditions, runs: int) -> list[Result]:
    tunings = (ReplayedRun(imagined_setup(model, seed, budget=BUDGET_SECONDS), conditions) for seed in range(runs))
    return [list(loop.run(tuning))[-1].result for tuning in tunings]


def tell(title: str, results: list[Result], truth: float) -> tuple[float, float]:
    """Prints a line. Returns the share of the runs that claim a gain, and of the intervals that hold the truth."""
    gains = [result.gain for result in results if result.gain]
    covering = sum(gain.low <= truth <= gain.high for gain in gains)
    verdicts = collections.Counter(result.verdict for result in results)
    changed = sum(result.config != Config() for result in results)
    mean = statistics.geometric_mean(gain.ratio for gain in gains)
    print(
        f"{title}: {dict(verdicts)}; {changed} changed commands; {covering} of {len(gains)} intervals hold {truth}; "
        f"mean ratio {mean:.4f}; median {statistics.median(result.elapsed_s for result in results):.0f} s",
        flush=True,
    )
    return verdicts["gain"] / len(results), covering / len(gains)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--runs", type=int, default=200)
    runs, model, missed = parser.parse_args().runs, sample_model(), False
    for name, conditions in (("quiet", QUIET), ("3% noise", NOISY), ("busy", BUSY)):
        claiming, covering = tell(f"Equal commands, {name}", forced(model, conditions, runs), 1.0)
        missed |= claiming > 1 / 40 or covering < 0.93
    for name, conditions in (("quiet", QUIET), ("busy", BUSY)):
        claiming, _ = tell(f"Whole runs with nothing to gain, {name}", whole(model, conditions, runs // 2), 1.0)
        missed |= claiming > 1 / 40
    claiming, _ = tell("8% to gain, 3% noise", forced(model, Conditions(noise=0.03, gain=1.08), runs), 1.08)
    sys.exit(missed or claiming < 0.8)


if __name__ == "__main__":
    main()

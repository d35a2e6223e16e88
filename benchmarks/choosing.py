"""How long it takes to choose a trial, with today's knobs and with hundreds of times as many configurations.

Two searches take turns on made-up timings, and are timed in CPU time. The exit status is 1 if the larger takes over
twice as long to choose, or if the process ever holds 200 MB.
"""

import argparse
import itertools
import math
import random
import resource
import statistics
import sys
import time
from collections.abc import Mapping
from dataclasses import replace

from tests import rig
from tests.support import setup_for
from tuner import Config, Trial
from tuner.core.knobs import KNOBS
from tuner.measure.probes import ProbeDuration
from tuner.records.setup import Setup
from tuner.records.trials import Phase, Timing
from tuner.search.candidates import GROUPS, KnobGroup, knobs_conflict
from tuner.search.next_trial import choose_next
from tuner.search.state import SearchState

LEAST_CONFIGURATIONS = 33_000
MOST_TIME_RATIO = 2
MOST_MB = 200
# The phase, tokens, depth and request of each timing in a trial.
PROBES: list[tuple[Phase, int, int, int]] = [("pp", 2048, 0, 0), ("pp", 600, 2048, 1), ("tg", 16, 2648, 1)]
UBATCHES = [512, 64, 96, 128, 192, 256, 384, 768, 1024, 1536, 2048, 3072, 4096, 6144, 8192, 12288]


def every_choice(knob: str) -> KnobGroup:
    return KnobGroup(lambda setup: [None, *KNOBS[knob].choices])


MANY_GROUPS = GROUPS | {
    "ubatch": replace(GROUPS["ubatch"], values=lambda setup: UBATCHES),
    **{knob: every_choice(knob) for knob in ("flash_attn", "cache_type_k", "cache_type_v", "load_mode")},
}


class Search:
    def __init__(self, setup: Setup, groups: Mapping[str, KnobGroup]) -> None:
        self.state = SearchState(setup, groups=groups)
        self.truth = SearchState(setup)
        self.noise = random.Random(0)
        self.config = self.state.space.like_defaults()
        self.learning_seconds: list[float] = []
        self.choosing_seconds: list[float] = []

    def families(self) -> int:
        """Return how many settings there are of the knobs other than placement and threads, which multiply them."""
        values = {knob: each for knob, each in self.state.space.values.items() if "threads" not in knob}
        configs = (
            Config().with_settings(dict(zip(values, each, strict=True))) for each in itertools.product(*values.values())
        )
        return sum(not knobs_conflict(config, Config()) for config in configs)

    def step(self) -> None:
        trial = self._made_up_trial()
        began = time.process_time()
        self.state.tell(trial)
        learnt = time.process_time()
        choice = choose_next(self.state, ProbeDuration(2, 2))
        self.choosing_seconds.append(time.process_time() - learnt)
        self.learning_seconds.append(learnt - began)
        assert choice, "the search ran out of candidates"
        self.config = choice.config

    def _made_up_trial(self) -> Trial:
        """It reports its buffers, as a real one does, so that every prediction of memory has to be made anew."""
        number = len(self.state.trials) + 1
        timings = []
        for phase, tokens, depth, request in PROBES:
            seconds = self.truth.model.seconds(self.config, phase, tokens, depth) * self.noise.gauss(1.3, 0.03)
            timings.append(Timing(phase, tokens, depth, seconds, at=8 * number, request=request))
        return Trial(
            number=number,
            role="search",
            config=self.config,
            effective=self.config,
            why="",
            outcome="ok",
            started=0,
            ended=0,
            load_seconds=3,
            timings=tuple(timings),
            buffers=self.truth.memory.buffers(self.config),
        )


def median_ms(seconds: list[float]) -> float:
    return 1000 * statistics.median(seconds)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=100)
    trials = parser.parse_args().trials
    rig.build()
    # A preset has two requests, and a dense model two ladders: the most work that one GPU can ask for.
    setup = setup_for(rig.MODELS_DIR / "qwen3-32b.gguf", preset="agent", ctx=16384, allow_cache_quantisation=True)
    today, many = Search(setup, GROUPS), Search(setup, MANY_GROUPS)
    print(f"Settings, not counting placements and threads: {today.families():,} today, and {many.families():,}.")

    print("Median of the last five trials, in ms:")
    for number in range(1, trials + 1):
        today.step()
        many.step()
        if number in (10, 30, 100, 300):
            print(
                f"  at {number:3} trials, learning {median_ms(today.learning_seconds[-5:]):3.0f},",
                f"choosing {median_ms(today.choosing_seconds[-5:]):3.0f} today",
                f"and {median_ms(many.choosing_seconds[-5:]):3.0f} with many",
            )
    ratio = math.fsum(many.choosing_seconds) / math.fsum(today.choosing_seconds)
    peak_mb = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * 1024 / 1e6
    print(f"Choosing takes {ratio:.2f} times as long with many. The whole process held at most {peak_mb:.0f} MB.")
    is_met = many.families() >= LEAST_CONFIGURATIONS and ratio <= MOST_TIME_RATIO and peak_mb < MOST_MB
    return 0 if is_met else 1


if __name__ == "__main__":
    sys.exit(main())

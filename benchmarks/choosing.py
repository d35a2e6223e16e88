"""How long it takes to learn from a trial and choose the next, as trials pile up."""

import random
import statistics
import time

from tests import rig
from tests.support import setup_for
from tuner import Trial
from tuner.measure.probes import ProbeDuration
from tuner.records.trials import Timing
from tuner.search.next_trial import choose_next
from tuner.search.state import SearchState

if __name__ == "__main__":
    rig.build()
    # A preset has two requests, and a dense model two ladders: the most candidates that there can be.
    setup = setup_for(rig.MODELS_DIR / "qwen3-32b.gguf", preset="agent", ctx=16384, allow_cache_quantisation=True)
    state, truth, noise, times = SearchState(setup), SearchState(setup).model, random.Random(0), []
    config = state.space.like_defaults()
    for number in range(1, 301):
        stretches = [("pp", 2048, 0, 0), ("pp", 600, 2048, 1), ("tg", 16, 2648, 1)]
        timings = tuple(
            Timing(
                phase,
                tokens,
                depth,
                truth.seconds(config, phase, tokens, depth) * noise.gauss(1.3, 0.03),
                8 * number,
                request,
            )
            for phase, tokens, depth, request in stretches
        )
        trial = Trial(
            number=number,
            role="search",
            config=config,
            effective=config,
            why="",
            outcome="ok",
            started=0,
            ended=0,
            timings=timings,
        )
        began = time.process_time()
        state.tell(trial)
        config = choose_next(state, ProbeDuration(2, 2)).config
        times.append(time.process_time() - began)
        if number in (10, 30, 100, 300):
            print(f"at {number} trials: median of the last five {1000 * statistics.median(times[-5:]):.0f} ms")
    print(f"slowest of all: {1000 * max(times):.0f} ms, at trial {1 + times.index(max(times))}")

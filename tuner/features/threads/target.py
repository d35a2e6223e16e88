"""How long the user's request takes with the best threads, and what a target time would need."""

import bisect
from typing import Literal

from tuner.core.knobs import Config
from tuner.features.threads.records import Forecast, Target
from tuner.search.state import SearchState


def forecast(state: SearchState, config: Config) -> Forecast:
    request = state.setup.workload.requests[0]
    (figures,) = state.objective.predict([config]).estimates()
    depth = max(timing.depth + timing.tokens for trial in state.trials for timing in trial.timings)
    return Forecast(request.prompt, request.gen, depth, figures["seconds"], figures["pp"], figures["tg"])


def against_target(state: SearchState, config: Config, expected: Forecast, seconds: float) -> Target:
    prompt, gen, cached = expected.prompt_tokens, expected.gen_tokens, state.setup.workload.requests[0].cached
    left_to_read, left_to_generate = seconds - gen / expected.tg.value, seconds - prompt / expected.pp.value

    def request_seconds(tokens: int) -> float:
        model = state.model
        return model.seconds(config, "pp", tokens, cached) + model.seconds(config, "tg", gen, cached + tokens)

    reached: Literal["yes", "no", "unsure"] = "unsure"
    if expected.seconds.high <= seconds:
        reached = "yes"
    elif expected.seconds.low > seconds:
        reached = "no"
    return Target(
        seconds,
        reached,
        prompt / left_to_read if left_to_read > 0 else None,
        gen / left_to_generate if left_to_generate > 0 else None,
        bisect.bisect_right(range(1, prompt + 1), seconds, key=request_seconds),
    )

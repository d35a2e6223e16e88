"""Turns the search's pick into the command to prove: the plainest that is as fast, as far as the trials can tell."""

from tuner.core.estimate import SIGMAS
from tuner.core.knobs import Config
from tuner.search.state import WORTH_CHANGING, SearchState

_LEAST_GAIN = 0.005  # of one setting


def polished(state: SearchState, pick: Config) -> Config:
    """Return the pick without its changes that are within the noise. A baseline or a proved command stays as it is."""
    if pick in state.rivals or state.deepest_proof(pick):
        return pick
    config = pick
    for knob in reversed(state.space.values):
        config = _with_usual_value(state, config, knob, pick)
    config = _with_threshold_at_crossover(state, config)
    # If no change is left, the rounds would only compare a baseline with itself.
    for rival in state.rivals:
        is_the_same = state.explicit(rival) == config and state.predicted_gain(config, rival)[0] < WORTH_CHANGING
        if is_the_same and state.is_usable(rival):
            return rival
    return config


def _with_usual_value(state: SearchState, config: Config, knob: str, pick: Config) -> Config:
    """Give one knob its usual value, unless that is known to be slower. The weights are placed anew if need be."""
    space = state.space
    usual = space.values[knob][0]
    if knob == "devices" or usual not in space.other_values(config, knob):
        return config
    candidates = [each for each in space.vary(config, knob, [usual]) if not state.has_failed(each)]
    if not candidates:
        return config
    plainer = candidates[int(state.objective.log_costs(candidates).argmin())]
    loss, sd = state.predicted_gain(config, plainer)
    # A likely gain is kept however unsure it is, since the rounds can test only what is still in the command.
    whole_loss, _ = state.predicted_gain(pick, plainer)
    if loss < max(_LEAST_GAIN, SIGMAS * sd) and whole_loss < WORTH_CHANGING:
        return plainer
    return config


def _with_threshold_at_crossover(state: SearchState, config: Config) -> Config:
    """The typical prompts only set a least offload threshold. Raise it for as long as the CPU is the faster."""
    if not state.space.is_free("offload_min_batch"):
        return config
    while tokens := config.offload_min_batch:
        raised = config.with_settings({"offload_min_batch": 2 * tokens})
        is_beyond_any_pass = tokens > (config.ubatch or 0)
        seconds = [state.model.seconds(each, "pp", tokens, 0) for each in (config, raised)]
        if is_beyond_any_pass or seconds[1] >= seconds[0] or state.has_failed(raised):
            break
        config = raised
    return config

"""From a session's trials to the chain: a larger buffer, fewer layers on the GPU, faster prompts, slower replies."""

import itertools
from dataclasses import replace

from tuner.core.errors import InputError
from tuner.core.estimate import Estimate, Estimates
from tuner.core.knobs import DEFAULT_UBATCH, Config
from tuner.core.workload import Request
from tuner.features.ubatch.chain import Link, Measured, Step, UbatchChain, Wins
from tuner.llamacpp.placement import devices_of, place
from tuner.records.trials import HOST, Trial
from tuner.search.neighbours import Neighbours
from tuner.search.state import SearchState
from tuner.sessions.compatibility import warm_start_of
from tuner.sessions.session import Session
from tuner.tuning.replaying import replay


def ubatch_chain(session: Session, prompt_tokens: int | None = None) -> UbatchChain:
    """Work out from a session's trials what each micro-batch gains and costs. It starts nothing and reads no model.

    Args:
        session: A session with at least one trial that ran well.
        prompt_tokens: The length of the prompt to answer for. By default, it is the session's longest.

    Returns:
        The memory and the predicted speeds of each micro-batch, and the steps between them.

    Raises:
        InputError: No trial ran well, or the prompt does not fit the session's context.
    """
    state, tuned = replay_for_prompt(session, prompt_tokens)
    request = state.setup.workload.requests[0]
    is_own_request = request in _single_requests(session)
    configs = at_each_ubatch(state, tuned)
    predictions = state.objective.predict(configs).estimates()
    links = [
        _link(state, config, predicted, is_tuned=config == tuned, is_own_request=is_own_request)
        for config, predicted in zip(configs, predictions, strict=True)
    ]
    fitting = [link for link in links if link.fits]
    steps = {larger.ubatch: _step(state, smaller, larger) for smaller, larger in itertools.pairwise(fitting)}
    return UbatchChain(
        session=session.id,
        prompt_tokens=request.prompt,
        gen_tokens=request.gen,
        has_gpu=bool(devices_of(session.setup.engine.devices, tuned)),
        result_ubatch=tuned.ubatch or DEFAULT_UBATCH,
        links=tuple(replace(link, step=steps.get(link.ubatch)) for link in links),
        overall=_overall_step(state, fitting),
    )


def replay_for_prompt(session: Session, prompt_tokens: int | None) -> tuple[SearchState, Config]:
    """Return what the trials say about one request, and the session's result with every knob spelt out.

    The session's whole mix of requests would not do, as its short follow-ups blur the trade.
    """
    chosen = session.result or session.best
    if not chosen:
        raise InputError(f"Session {session.id} has no trial that ran well. Resume it first.")
    setup = session.setup
    ctx = setup.workload.ctx
    request = max(_single_requests(session), key=lambda request: request.prompt)
    if prompt_tokens is not None and prompt_tokens != request.prompt:
        if not 0 < prompt_tokens < ctx:
            raise InputError(
                f"The prompt cannot be {prompt_tokens:,} tokens. Give 1 to {ctx - 1:,}, to fit this session's context."
            )
        request = Request(request.name, 0, prompt_tokens, min(request.gen, ctx - prompt_tokens))
    setup = replace(setup, workload=replace(setup.workload, requests=(request,)))
    state = replay(replace(session, setup=setup), warm_start_of(session))
    return state, state.explicit(chosen.config)


def at_each_ubatch(state: SearchState, tuned: Config) -> list[Config]:
    """Return the tuned settings at each micro-batch, each with the fullest placement that fits."""
    neighbours = Neighbours(state, tuned)
    fullest = [neighbours.on_rung(config, neighbours.edge(config)) for config in neighbours.along("ubatch")]
    # A command that ran is better evidence of what fits than the prediction.
    if state.is_usable(tuned) and not state.memory.fits_gpus(tuned):
        return [tuned if config.ubatch == tuned.ubatch else config for config in fullest]
    return fullest


def _single_requests(session: Session) -> list[Request]:
    """Return each of the session's requests as if it were the only one."""
    return [replace(request, share=1.0) for request in session.setup.workload.requests]


def _link(state: SearchState, config: Config, predicted: Estimates, is_tuned: bool, is_own_request: bool) -> Link:
    memory = state.memory
    buffers = memory.buffers(config)
    compute_mib_on_gpus = sum(sizes.compute_mib for device, sizes in buffers.items() if device != HOST)
    return Link(
        ubatch=config.ubatch or DEFAULT_UBATCH,
        config=config,
        fits=is_tuned or (memory.fits_gpus(config) and memory.spare_ram_mib(config) >= 0),
        buffer_mib=compute_mib_on_gpus or buffers[HOST].compute_mib,
        buffer_basis="measured" if memory.was_reported(config) else "calculated",
        cpu_layers=sum(parts > 0 for parts in _parts_in_ram(state, config)),
        cpu_weights_mib=buffers[HOST].weights_mib,
        pp=predicted["pp"],
        tg=predicted["tg"],
        measured=_nearest_trial(state, config, is_own_request),
        step=None,
    )


def _nearest_trial(state: SearchState, config: Config, is_own_request: bool) -> Measured | None:
    """Return the speeds of the trial with this micro-batch that is most like `config`."""

    def distance(trial: Trial) -> tuple[bool, int]:
        other_settings = trial.effective.settings().items() ^ config.settings().items()
        return trial.effective.placement() != config.placement(), len(other_settings)

    trials = [trial for trial in state.trials if trial.outcome == "ok" and trial.effective.ubatch == config.ubatch]
    for trial in sorted(trials, key=distance):
        if speeds := state.speeds(trial.config):
            basis = speeds.basis if is_own_request else "scaled"
            return Measured(trial.number, speeds.pp, speeds.tg, basis, trial.effective)
    return None


def _overall_step(state: SearchState, fitting: list[Link]) -> Step | None:
    if len(fitting) < 2:
        return None
    start = min(fitting[:-1], key=lambda link: abs(link.ubatch - DEFAULT_UBATCH))
    steps = [_step(state, start, link) for link in fitting if link.ubatch > start.ubatch]
    gaining = [step for step in steps if step.wins != "never"]
    return max(gaining, key=lambda step: step.pp.value, default=steps[-1])


def _step(state: SearchState, smaller: Link, larger: Link) -> Step:
    ratios = state.objective.ratios(larger.config, smaller.config)
    pp, tg = ratios["pp"], ratios["tg"]
    displaced_mib = larger.cpu_weights_mib - smaller.cpu_weights_mib

    wins: Wins
    prompt_per_reply = None
    if not (pp.is_a_change and pp.value > 1):
        wins = "never"
    elif displaced_mib > 0 and tg.value < 1:
        wins = "above"
        prompt_per_reply = Estimate(
            value=_break_even(smaller, pp.value, tg.value),
            low=_break_even(smaller, pp.high, tg.high),
            high=_break_even(smaller, pp.low, tg.low),
        )
    else:
        wins = "always"
    return Step(
        smaller=smaller.ubatch,
        larger=larger.ubatch,
        buffer_added_mib=larger.buffer_mib - smaller.buffer_mib,
        layers_displaced=_layers_displaced(state, smaller.config, larger.config),
        weights_displaced_mib=displaced_mib,
        pp=pp,
        tg=tg,
        wins=wins,
        prompt_per_reply=prompt_per_reply,
    )


def _break_even(smaller: Link, pp_ratio: float, tg_ratio: float) -> float:
    """Return the number of prompt tokens whose saving makes up for what one generated token loses."""
    seconds_lost_per_reply_token = max(0.0, (1 / tg_ratio - 1) / smaller.tg.value)
    seconds_saved_per_prompt_token = (1 - 1 / pp_ratio) / smaller.pp.value
    return seconds_lost_per_reply_token / seconds_saved_per_prompt_token


def _layers_displaced(state: SearchState, before: Config, after: Config) -> int:
    """Return the number of layers that have more parts in RAM afterwards, less those that have fewer."""
    pairs = list(zip(_parts_in_ram(state, before), _parts_in_ram(state, after), strict=True))
    displaced = sum(parts_after > parts_before for parts_before, parts_after in pairs)
    brought_back = sum(parts_after < parts_before for parts_before, parts_after in pairs)
    return displaced - brought_back


def _parts_in_ram(state: SearchState, config: Config) -> list[int]:
    """Return, for each layer, how many of its attention, experts and feed-forward weights are in RAM.

    They are counted because a layer whose experts are in RAM can be displaced again, when its attention follows.
    """
    setup = state.setup
    layers, _ = place(setup.model, setup.engine.devices, config, setup.fixed.overrides)
    return [(layer.device, layer.experts_device, layer.ffn_device).count(HOST) for layer in layers]

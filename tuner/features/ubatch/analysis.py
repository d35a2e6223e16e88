"""From a session's trials to the chain: a larger buffer, fewer layers on the GPU, faster prompts, slower replies."""

import itertools
from dataclasses import replace

from tuner.core.errors import InputError
from tuner.core.estimate import Estimate
from tuner.core.knobs import DEFAULT_UBATCH, Config
from tuner.core.workload import Request
from tuner.features.ubatch.chain import Link, Measured, Step, UbatchChain
from tuner.llamacpp.placement import devices_of, place
from tuner.records.trials import HOST
from tuner.search.neighbours import Neighbours
from tuner.search.state import SearchState
from tuner.sessions.compatibility import warm_start_of
from tuner.sessions.session import Session
from tuner.tuning.replaying import replay


def ubatch_chain(session: Session, prompt_tokens: int | None = None) -> UbatchChain:
    """For the session's longest prompt, or one of that many tokens. Starts nothing and reads no model."""
    state, centre = replay_for_prompt(session, prompt_tokens)
    configs = at_each_ubatch(state, centre)
    as_tuned = state.setup.workload.requests[0] in _alone(session)
    links = [
        _link(state, config, predicted["pp"], predicted["tg"], config == centre, as_tuned)
        for config, predicted in zip(configs, state.objective.predict(configs).estimates(), strict=True)
    ]
    fitting = [link for link in links if link.fits]
    steps = {larger.ubatch: _step(state, smaller, larger) for smaller, larger in itertools.pairwise(fitting)}
    request = state.setup.workload.requests[0]
    return UbatchChain(
        session.id,
        request.prompt,
        request.gen,
        bool(devices_of(session.setup.engine.devices, centre)),
        centre.ubatch or DEFAULT_UBATCH,
        tuple(replace(link, step=steps.get(link.ubatch)) for link in links),
        _overall(state, fitting),
    )


def replay_for_prompt(session: Session, prompt_tokens: int | None) -> tuple[SearchState, Config]:
    """What the trials say about one request, and the result spelt out. Short follow-ups would blur the trade."""
    setup, chosen = session.setup, session.result or session.best
    if not chosen:
        raise InputError(f"Session {session.id} has no trial that ran well. Resume it first.")
    request, ctx = max(_alone(session), key=lambda request: request.prompt), setup.workload.ctx
    if prompt_tokens is not None and prompt_tokens != request.prompt:
        if not 0 < prompt_tokens < ctx:
            raise InputError(
                f"The prompt cannot be {prompt_tokens:,} tokens. Give 1 to {ctx - 1:,}, to fit this session's context."
            )
        request = Request(request.name, 0, prompt_tokens, min(request.gen, ctx - prompt_tokens))
    asked = replace(setup, workload=replace(setup.workload, requests=(request,)))
    state = replay(replace(session, setup=asked), warm_start_of(session))
    return state, state.explicit(chosen.config)


def at_each_ubatch(state: SearchState, centre: Config) -> list[Config]:
    """The centre's other settings, with the fullest placement that fits."""
    neighbours = Neighbours(state, centre)
    fullest = [neighbours.on_rung(config, neighbours.edge(config)) for config in neighbours.along("ubatch")]
    # A command that ran is better evidence of what fits than the prediction.
    ran_fuller = state.is_usable(centre) and not state.memory.fits_gpus(centre)
    return [centre if ran_fuller and config.ubatch == centre.ubatch else config for config in fullest]


def _alone(session: Session) -> list[Request]:
    return [replace(request, share=1.0) for request in session.setup.workload.requests]


def _link(state: SearchState, config: Config, pp: Estimate, tg: Estimate, ran: bool, as_tuned: bool) -> Link:
    memory = state.memory
    buffers = memory.buffers(config)
    on_gpus = sum(sizes.compute_mib for name, sizes in buffers.items() if name != HOST)
    return Link(
        config.ubatch or DEFAULT_UBATCH,
        config,
        ran or (memory.fits_gpus(config) and memory.spare_ram_mib(config) >= 0),
        on_gpus or buffers[HOST].compute_mib,
        "measured" if memory.was_reported(config) else "calculated",
        sum(map(bool, _parts_in_ram(state, config))),
        buffers[HOST].weights_mib,
        pp,
        tg,
        _measured(state, config, as_tuned),
        None,
    )


def _measured(state: SearchState, config: Config, as_tuned: bool) -> Measured | None:
    """The trial of this micro-batch that is most like `config`."""
    trials = [trial for trial in state.trials if trial.outcome == "ok" and trial.effective.ubatch == config.ubatch]
    trials.sort(
        key=lambda trial: (
            trial.effective.placement() != config.placement(),
            len(trial.effective.settings().items() ^ config.settings().items()),
        )
    )
    for trial in trials:
        if speeds := state.speeds(trial.config):
            return Measured(trial.number, speeds.pp, speeds.tg, speeds.basis if as_tuned else "scaled", trial.effective)
    return None


def _overall(state: SearchState, fitting: list[Link]) -> Step | None:
    if len(fitting) < 2:
        return None
    start = min(fitting[:-1], key=lambda link: abs(link.ubatch - DEFAULT_UBATCH))
    steps = [_step(state, start, link) for link in fitting if link.ubatch > start.ubatch]
    return max((step for step in steps if step.wins != "never"), key=lambda step: step.pp.value, default=steps[-1])


def _step(state: SearchState, smaller: Link, larger: Link) -> Step:
    ratios = state.objective.ratios(larger.config, smaller.config)
    pp, tg, displaced = ratios["pp"], ratios["tg"], larger.cpu_weights_mib - smaller.cpu_weights_mib

    def break_even(gain: float, loss: float) -> float:
        """Prompt tokens whose saving makes up for what one generated token loses."""
        return max(0.0, (1 / loss - 1) / smaller.tg.value) / ((1 - 1 / gain) / smaller.pp.value)

    gains = pp.is_a_change and pp.value > 1
    was, now = (_parts_in_ram(state, link.config) for link in (smaller, larger))
    ratio = None
    if gains and displaced > 0 and tg.value < 1:
        ratio = Estimate(break_even(pp.value, tg.value), break_even(pp.high, tg.high), break_even(pp.low, tg.low))
    return Step(
        smaller.ubatch,
        larger.ubatch,
        larger.buffer_mib - smaller.buffer_mib,
        sum((new > old) - (new < old) for old, new in zip(was, now, strict=True)),
        displaced,
        pp,
        tg,
        "above" if ratio else "always" if gains else "never",
        ratio,
    )


def _parts_in_ram(state: SearchState, config: Config) -> list[int]:
    """For each layer. One whose experts are in RAM can be displaced again, when its attention follows them."""
    setup = state.setup
    layers, _ = place(setup.model, setup.engine.devices, config, setup.fixed.overrides)
    return [(placed.device, placed.experts_device, placed.ffn_device).count(HOST) for placed in layers]

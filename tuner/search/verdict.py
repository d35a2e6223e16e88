"""The result, and the words that go with it."""

import math

from tuner.commands.argv import server_argv
from tuner.commands.knobs import Config
from tuner.memory.host_caches import cache_limits
from tuner.records import Gain, Result, Speeds
from tuner.search.comparison import Comparison, Pairing
from tuner.search.knowledge import Knowledge
from tuner.search.space import FIT_MARGIN_MIB
from tuner.units import figure_text

_GOAL_TEXT = {"request": "on your typical request", "tg": "at generating", "pp": "at reading prompts"}
_SURELY_NOT_SLOWER = 1.02


def result_for(knowledge: Knowledge, config: Config, elapsed: float, stopped: bool) -> Result | None:
    comparison = Pairing(knowledge, config).compare()
    if comparison is None:
        return None
    setup, proof, proved = knowledge.setup, knowledge.deepest_proof(config), knowledge.is_proved(config)
    is_defaults = knowledge.is_defaults(config)
    limits, limits_note = cache_limits(setup, config, knowledge.memory.spare_ram_mib(knowledge.explicit(config)))
    peak = proof or next(trial for trial in reversed(knowledge.trials) if trial.config == config)
    if is_defaults and not proof:  # the search was cut short, so there may yet be something to gain
        comparison = Comparison(comparison.best, comparison.baseline, None)
    notes = [*_notes(knowledge, config, comparison), *filter(None, [limits_note])]
    warnings = [*_proof_warnings(knowledge, config), *_speed_warnings(knowledge, config, comparison, is_defaults)]
    return Result(
        config=config,
        argv=(*server_argv(setup, config), *limits, *setup.fixed.export_only),
        best=comparison.best,
        baseline=comparison.baseline,
        gain=comparison.gain,
        verified=proved and setup.engine.kind == "server",
        proved_tokens=proof.depth if proof else 0,
        full_depth=proved,
        free_vram_mib={name: round(mib) for name, mib in peak.least_free_mib.items()},
        headline=_headline(knowledge, comparison, is_defaults, stopped),
        notes=tuple(notes),
        warnings=tuple(warnings),
        complete=proved and not stopped and (comparison.gain is not None or comparison.baseline is None),
        stopped=stopped,
        trials=len(knowledge.trials),
        elapsed_s=round(elapsed, 1),
    )


def _gain_text(gain: Gain) -> str:
    if gain.ratio >= 1.5:
        return f"{gain.ratio:.2f} times as fast as the defaults (95% interval {gain.low:.2f} to {gain.high:.2f})"
    return f"{gain.ratio - 1:.1%} faster than the defaults (95% interval {gain.low - 1:.1%} to {gain.high - 1:.1%})"


def _headline(knowledge: Knowledge, comparison: Comparison, is_defaults: bool, stopped: bool) -> str:
    gain, goal = comparison.gain, _GOAL_TEXT[knowledge.setup.options.goal]
    if comparison.baseline is None:
        return "This command runs, where llama-server's defaults did not."
    if gain is None:
        return (
            f"{'Stopped' if stopped else 'Out of time'}: this is the best so far, not confirmed against the defaults."
        )
    if is_defaults:
        return "Nothing worth changing: no setting was measurably faster than llama-server's defaults."
    if gain.low > 1:
        return f"{_gain_text(gain)} {goal}."
    if gain.high < 1:
        return f"This command is {1 - gain.ratio:.0%} slower than the defaults {goal}, but it follows your choices."
    return "Nothing worth changing: this command and llama-server's defaults are within the noise of each other."


def _notes(knowledge: Knowledge, config: Config, comparison: Comparison) -> list[str]:
    setup, notes = knowledge.setup, []
    if any(speeds and speeds.basis == "scaled" for speeds in (comparison.best, comparison.baseline)):
        notes.append("Figures marked ≈ are scaled up from probes shorter than your request.")
    if comparison.gain and comparison.gain.low > 1 and setup.engine.devices and min(setup.reserve_mib) < FIT_MARGIN_MIB:
        reserve = min(setup.reserve_mib)
        fuller, usual = (knowledge.space.like_defaults(mib) for mib in (reserve, FIT_MARGIN_MIB))
        if (share := math.expm1(knowledge.predicted_gain(fuller, usual)[0])) >= 0.005:
            notes.append(
                f"The defaults leave {FIT_MARGIN_MIB} MiB of VRAM free, and this command {reserve}. "
                f"That alone (--fit-target {reserve}) is predicted to make them {share:.0%} faster."
            )
    if comparison.baseline and not setup.engine.fits_itself and setup.engine.devices:
        notes.append(
            "This engine has no --fit, so the defaults were placed as --fit would place them, in whole layers."
        )
    if (proof := knowledge.deepest_proof(config)) and proof not in knowledge.trials:
        notes.append("The proof is from an earlier session with the same model, machine, llama.cpp and context.")
    if len(setup.engine.devices) > 1:
        notes.append("How layers are split among the GPUs is left to llama.cpp; another --tensor-split may be faster.")
    if config.load_mode and not setup.fixed.pinned.load_mode:
        notes.append("--load-mode none makes the server slower to start, and holds the weights in RAM of its own.")
    return notes


def _proof_warnings(knowledge: Knowledge, config: Config) -> list[str]:
    setup, proof, warnings = knowledge.setup, knowledge.deepest_proof(config), []
    if not knowledge.is_proved(config):
        depth = f"Proved to {proof.depth:,} of {setup.workload.ctx:,} tokens" if proof else "Not proved at full context"
        warnings.append(f"{depth}. Resume the session to finish the proof.")
    if setup.engine.kind == "embedded":
        warnings.append("Measured on the embedded engine, and not checked on a llama-server.")
    if unwatched := [
        device.name for device in setup.engine.devices if proof and device.name not in proof.least_free_mib
    ]:
        warnings.append(f"Memory use on {', '.join(unwatched)} could not be read, so the reserve there is calculated.")
    return warnings


def _speed_warnings(knowledge: Knowledge, config: Config, comparison: Comparison, is_defaults: bool) -> list[str]:
    options, best, warnings = knowledge.setup.options, comparison.best, []
    if comparison.baseline and not is_defaults and len(best.requests) > 1:
        warnings += _slower_requests(best, comparison.baseline)
    for name, floor, speed in (("prompt", options.min_pp, best.pp), ("generation", options.min_tg, best.tg)):
        if floor and speed < floor:
            warnings.append(
                f"No setting reached a {name} speed of {floor:g} tokens/s; this one gives {figure_text(speed)}."
            )
    if config.cache_type_k and not knowledge.setup.fixed.pinned.cache_type_k:
        warnings.append(
            f"The cache is quantised to {config.cache_type_k}, as you allowed. That can lower the quality of answers."
        )
    return warnings


def _slower_requests(best: Speeds, baseline: Speeds) -> list[str]:
    return [
        f"A {ours.name} may be slower than with the defaults: "
        f"{figure_text(ours.seconds)} s against {figure_text(theirs.seconds)} s."
        for ours, theirs in zip(best.requests, baseline.requests, strict=True)
        if ours.seconds * _SURELY_NOT_SLOWER > theirs.seconds
    ]

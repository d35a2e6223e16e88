"""The result, and the words that go with it."""

import math

from tuner.commands.argv import export_argv
from tuner.commands.knobs import Config
from tuner.memory.host_caches import cache_limits
from tuner.memory.placement import devices_of, is_remote
from tuner.records import FAILURES, OUTCOME_TEXT, Gain, Result, Speeds, Trial
from tuner.search.comparison import Comparison, Pairing
from tuner.search.knowledge import Knowledge
from tuner.search.space import FIT_MARGIN_MIB
from tuner.units import figure_text

_GOAL_TEXT = {"request": "on your typical request", "tg": "at generating", "pp": "at reading prompts"}
_SURELY_NOT_SLOWER = 1.02


def result_for(
    knowledge: Knowledge, config: Config, elapsed: float, stopped: bool, chosen: bool = False
) -> Result | None:
    comparison = Pairing(knowledge, config).compare()
    if comparison is None:
        return None
    setup, proof, proved = knowledge.setup, knowledge.deepest_proof(config), knowledge.is_proved(config)
    is_defaults = knowledge.is_defaults(config)
    limits, limits_note = cache_limits(setup, config, knowledge.memory.spare_ram_mib(knowledge.explicit(config)))
    peak = proof or next(trial for trial in reversed(knowledge.trials) if trial.config == config)
    cut_short = knowledge.has_much_to_gain()
    if is_defaults and (cut_short or not proof):  # there may yet be something to gain
        comparison = Comparison(comparison.best, comparison.baseline, None)
    over_yours = Pairing(knowledge, config, yours=True).compare() if knowledge.yours else None
    if over_yours and knowledge.is_yours(config):
        is_settled = proof and not cut_short and (comparison.gain or not knowledge.baseline)
        over_yours = Comparison(comparison.best, comparison.best, over_yours.gain if is_settled else None)
    notes = [*_notes(knowledge, config, comparison), *filter(None, [limits_note]), *setup.fixed.translations]
    warnings = [*_proof_warnings(knowledge, config), *_speed_warnings(knowledge, config, comparison, is_defaults)]
    if over_yours and over_yours.baseline and len(setup.workload.requests) > 1 and config not in knowledge.rivals:
        warnings += _slower_requests(over_yours.best, over_yours.baseline, "your command")
    if setup.fixed.secrets:
        notes.append(f"Set {' and '.join(setup.fixed.secrets)} before you run the command. No key or token was saved.")
    if cut_short and not stopped:
        warnings.append(
            "The time ran out while the search still had promising settings. Resume the session to try them."
        )
    settled = comparison.gain is not None or _failure(knowledge, yours=False) is not None
    if setup.yours and not (over_yours and over_yours.gain) and not _failure(knowledge, yours=True):
        settled = False
    headline = _headline(knowledge, comparison, is_defaults, stopped, chosen)
    if setup.yours:
        headline = f"{_against_yours(knowledge, config, over_yours)} {headline}".strip()
    return Result(
        config=config,
        argv=export_argv(setup, config, limits),
        best=comparison.best,
        baseline=comparison.baseline,
        gain=comparison.gain,
        verified=proved and setup.engine.kind == "server",
        proved_tokens=proof.depth if proof else 0,
        full_depth=proved,
        free_vram_mib={name: round(mib) for name, mib in peak.least_free_mib.items()},
        headline=headline,
        notes=tuple(notes),
        warnings=tuple(warnings),
        complete=proved and settled and not (stopped or cut_short),
        stopped=stopped,
        trials=len(knowledge.trials),
        elapsed_s=round(elapsed, 1),
        yours=over_yours.baseline if over_yours else None,
        gain_over_yours=over_yours.gain if over_yours else None,
    )


def _failure(knowledge: Knowledge, yours: bool) -> Trial | None:
    """Of a baseline that never ran well."""
    runs = knowledge.baseline_runs(yours)
    failed = [trial for trial in runs if trial.outcome in FAILURES]
    return failed[-1] if failed and all(trial.outcome != "ok" for trial in runs) else None


def _faster_than(whom: str, gain: Gain) -> str:
    if gain.ratio >= 1.5:
        return f"{gain.ratio:.2f} times as fast as {whom} (95% interval {gain.low:.2f} to {gain.high:.2f})"
    return f"{gain.ratio - 1:.1%} faster than {whom} (95% interval {gain.low - 1:.1%} to {gain.high - 1:.1%})"


def _against_yours(knowledge: Knowledge, config: Config, comparison: Comparison | None) -> str:
    gain, yours = comparison.gain if comparison else None, knowledge.yours
    if failure := _failure(knowledge, yours=True):
        return f"Your own command did not run: {OUTCOME_TEXT[failure.outcome]}."
    if not (gain and yours):
        return (
            "Nothing has beaten your command yet."
            if knowledge.is_yours(config)
            else "Not confirmed against your command."
        )
    if yours.config == config:
        return "Keep your command: nothing was measurably faster."
    if knowledge.is_defaults(yours.config):
        return "Your command comes to the defaults."
    if gain.low > 1:
        return f"{_faster_than('your command', gain)}."
    speed = f"{1 - gain.ratio:.0%} slower than" if gain.high < 1 else "Within the noise of"
    short = [
        f"{mib:,.0f} MiB on {name}"
        for name, mib in yours.least_free_mib.items()
        if mib < knowledge.reserve_for(yours.config).get(name, 0)
    ]
    if short:
        return f"{speed} your command, which leaves only {' and '.join(short)} free."
    return f"{speed} your command{'' if knowledge.is_usable(yours.config) else ', which does not keep your limits'}."


def _headline(knowledge: Knowledge, comparison: Comparison, is_defaults: bool, stopped: bool, chosen: bool) -> str:
    gain, setup, baseline = comparison.gain, knowledge.setup, knowledge.baseline
    goal = _GOAL_TEXT[setup.options.goal]
    defaults = "the defaults" + (" with your flags" if setup.fixed.pinned.settings() or setup.fixed.kept else "")
    if _failure(knowledge, yours=False):
        return f"This command runs, where {defaults} did not."
    if not (gain and baseline and comparison.baseline):
        if is_defaults:
            return f"{'Stopped' if stopped else 'Cut short'}: nothing has beaten {defaults} so far."
        return f"{'Stopped' if stopped else 'Cut short'}: this is the best so far, not confirmed against {defaults}."
    if gain.low > 1:
        return f"{_faster_than(defaults, gain)} {goal}."
    if is_defaults and chosen:
        return f"These are {defaults}, as you chose."
    if is_defaults:
        return f"{'No' if setup.yours else 'Nothing worth changing: no'} setting was measurably faster than {defaults}."
    speed = f"{1 - gain.ratio:.0%} slower than" if gain.high < 1 else "within the noise of"
    if not knowledge.is_usable(baseline.config) or knowledge.objective.floors_missed(comparison.baseline):
        return f"This command is {speed} {defaults} {goal}, but they do not keep your limits."
    advice = "" if gain.high < 1 or chosen or setup.yours else "Nothing worth changing. "
    return f"{advice}This command is {speed} {defaults} {goal}."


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
    if any(map(is_remote, devices_of(setup.engine.devices, config))):
        notes.append("RPC has no authentication or encryption. Run its servers only on a network that you trust.")
    elif any(map(is_remote, setup.engine.devices)):
        notes.append("This command uses none of the RPC servers.")
    if config.load_mode and not setup.fixed.pinned.load_mode:
        notes.append("--load-mode none makes the server slower to start, and holds the weights in RAM of its own.")
    return notes


def _proof_warnings(knowledge: Knowledge, config: Config) -> list[str]:
    setup, proof, warnings = knowledge.setup, knowledge.deepest_proof(config), []
    if not knowledge.is_proved(config):
        depth = f"Proved to {proof.depth:,} of {setup.workload.ctx:,} tokens" if proof else "Not proved at full context"
        warnings.append(f"{depth}. Resume the session to finish the proof.")
        if failed := [trial for trial in knowledge.trials if trial.role == "proof" and trial.outcome in FAILURES]:
            last = failed[-1]
            cause = f"{OUTCOME_TEXT[last.outcome]} ({last.detail})"
            warnings.append(
                f"A similar command failed its proof after {last.depth:,} tokens: {cause}. This one may too."
            )
    if setup.engine.kind == "embedded":
        warnings.append("Measured on the embedded engine, and not checked on a llama-server.")
    if unwatched := [
        device.name for device in setup.engine.devices if proof and device.name not in proof.least_free_mib
    ]:
        warnings.append(f"Memory use on {', '.join(unwatched)} could not be read, so the reserve there is calculated.")
    return warnings


def _speed_warnings(knowledge: Knowledge, config: Config, comparison: Comparison, is_defaults: bool) -> list[str]:
    best, warnings = comparison.best, []
    if comparison.baseline and not is_defaults and len(best.requests) > 1:
        warnings += _slower_requests(best, comparison.baseline, "the defaults")
    for phase, floor in knowledge.objective.floors_missed(best).items():
        speed = figure_text(getattr(best, phase))
        warnings.append(f"This command misses your lowest {phase} speed of {floor:g} tokens/s: it gives {speed}.")
    if config.cache_type_k and not knowledge.setup.fixed.pinned.cache_type_k:
        warnings.append(
            f"The cache is quantised to {config.cache_type_k}, as you allowed. That can lower the quality of answers."
        )
    return warnings


def _slower_requests(best: Speeds, baseline: Speeds, whom: str) -> list[str]:
    return [
        f"A {ours.name} is {'slower' if ours.seconds > _SURELY_NOT_SLOWER * theirs.seconds else 'no faster'} "
        f"than with {whom}: "
        f"{figure_text(ours.seconds)} s against {figure_text(theirs.seconds)} s."
        for ours, theirs in zip(best.requests, baseline.requests, strict=True)
        if ours.seconds * _SURELY_NOT_SLOWER > theirs.seconds
    ]

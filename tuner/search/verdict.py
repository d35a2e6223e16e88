"""The result of a run: the command, its figures and verdicts, and the notes and warnings that go with it."""

import math

from tuner.core.knobs import Config
from tuner.core.units import counted, figure_text
from tuner.engines.surveying import UNCHECKED
from tuner.llamacpp.argv import export_argv
from tuner.llamacpp.placement import devices_of, is_remote
from tuner.measure.vram_loss import VramLoss
from tuner.predict.memory.host_caches import cache_limits
from tuner.records.trials import FAILURES, OUTCOME_TEXT, Gain, Result, Speeds, Trial, Verdict
from tuner.search.comparison import Contest, best_founded_contest
from tuner.search.decoding_notes import decoding_notes, speculation_used, wrong_answer_warnings
from tuner.search.headline import Ending, Headline, failure_of_baseline
from tuner.search.next_trial import has_much_to_gain
from tuner.search.space import FIT_MARGIN_MIB
from tuner.search.state import SearchState

_NOTICEABLE_RATIO = 1.02  # between the times of two requests
_WORTH_A_NOTE = 0.005


def result_for(
    state: SearchState,
    pick: Config,
    elapsed: float,
    stopped: bool,
    chosen: bool = False,
    vram_loss: VramLoss | None = None,
) -> Result:
    """Make the result of a run.

    `pick` is the search's, and the rounds decide whether it is exported. With `chosen` it is the user's, and always is.
    """
    setup = state.setup
    contest = Contest(state, pick, chosen=True) if chosen else best_founded_contest(state, pick)
    config = contest.winner
    proof = state.deepest_proof(config)
    proved = state.is_proved(config)
    is_pick_unsettled = contest.pick != pick and Contest(state, pick).is_open
    search_unfinished = not chosen and (is_pick_unsettled or has_much_to_gain(state))
    ending = Ending(stopped, search_unfinished, vram_loss is not None)
    verdict = _verdict(state, contest, ending, yours=False)
    verdict_over_yours = _verdict(state, contest, ending, yours=True) if setup.yours else None
    is_open = "inconclusive" in (verdict, verdict_over_yours)

    limits, limits_note = cache_limits(setup, config, state.memory.spare_ram_mib(state.explicit(config)))
    notes = [*decoding_notes(state, config), *_notes(state, contest, verdict)]
    if limits_note:
        notes.append(limits_note)
    notes += setup.fixed.translations
    if setup.fixed.secrets:
        notes.append(f"Set {' and '.join(setup.fixed.secrets)} before you run the command. No key or token was saved.")
    warnings = [*wrong_answer_warnings(state), *_proof_warnings(state, config), *_speed_warnings(state, contest)]
    if vram_loss:
        warnings.insert(0, _vram_warning(vram_loss))
    if search_unfinished and not (stopped or is_open or vram_loss):
        warnings.append(
            "The time ran out while the search still had promising settings. Resume the session to try them."
        )
    peak = proof or state.good_runs(config)[-1]
    return Result(
        config=config,
        argv=export_argv(setup, config, limits),
        best=contest.speeds[config],
        baseline=_speeds_of(contest, state.baseline),
        gain=_gain_over(contest, state.baseline),
        verdict=verdict,
        yours=_speeds_of(contest, state.yours),
        gain_over_yours=_gain_over(contest, state.yours),
        verdict_over_yours=verdict_over_yours,
        verified=proved and setup.engine.kind == "server" and not setup.fixed.untested,
        proved_tokens=proof.depth if proof else 0,
        full_depth=proved,
        free_vram_mib={name: round(mib) for name, mib in peak.least_free_mib.items()},
        headline=Headline(state, contest, ending).write(verdict, verdict_over_yours),
        notes=tuple(notes),
        warnings=(*warnings, *setup.warnings),
        complete=proved and not (is_open or stopped or search_unfinished or vram_loss),
        stopped=stopped,
        chosen=chosen,
        speculation=speculation_used(state, config),
        trials=len(state.trials),
        elapsed_s=round(elapsed, 1),
    )


def _verdict(state: SearchState, contest: Contest, ending: Ending, yours: bool) -> Verdict | None:
    """Return the verdict against the defaults or the user's command, or None if that baseline does not run."""
    if failure_of_baseline(state, yours):
        return None
    baseline = state.yours if yours else state.baseline
    if baseline is None:
        return "inconclusive"
    comparison = contest.against(baseline)
    if baseline.config == contest.winner and (ending.search_unfinished or ending.lost_vram):
        return "inconclusive"  # something that is still to be tried may beat it
    if comparison:
        return comparison.verdict
    # The search is sure that nothing is faster, which can be trusted only where speeds repeat.
    return "none" if contest.is_steady else "inconclusive"


def _speeds_of(contest: Contest, baseline: Trial | None) -> Speeds | None:
    return contest.speeds[baseline.config] if baseline else None


def _gain_over(contest: Contest, baseline: Trial | None) -> Gain | None:
    comparison = contest.against(baseline)
    return comparison.gain if comparison else None


def _vram_warning(loss: VramLoss) -> str:
    if loss.ends_the_run:
        return f"{loss.cause}. This command needs that memory: close the program, and resume the session to finish."
    faster = f", so a faster setting no longer fits ({loss.displaced.describe()})" if loss.displaced else ""
    return f"{loss.cause}{faster}. Close the program, and resume the session to get that back."


def _notes(state: SearchState, contest: Contest, verdict: Verdict | None) -> list[str]:
    setup = state.setup
    config = contest.winner
    notes = []
    if any(speeds.basis == "scaled" for speeds in contest.speeds.values()):
        notes.append("Figures marked ≈ are scaled up from probes shorter than your request.")
    if contest.challenger and contest.challenger != config and contest.is_paired:
        notes.append(f"The best other setting, which the rounds compared, was {contest.challenger.describe()}.")
    if contest.is_paired:
        notes += _disturbance_notes(state)
    notes += _heat_notes(state, config)
    if verdict == "gain" and setup.engine.devices and min(setup.reserve_mib) < FIT_MARGIN_MIB:
        reserve = min(setup.reserve_mib)
        log_gain, _ = state.predicted_gain(state.space.like_defaults(reserve), state.space.like_defaults())
        share = math.expm1(log_gain)
        if share >= _WORTH_A_NOTE:
            notes.append(
                f"The defaults leave {FIT_MARGIN_MIB} MiB of VRAM free, and this command {reserve}. "
                f"That alone (--fit-target {reserve}) is predicted to make them {share:.0%} faster."
            )
    if state.baseline and not setup.engine.fits_itself and setup.engine.devices:
        notes.append(
            "This engine has no --fit, so the defaults were placed as --fit would place them, in whole layers."
        )
    proof = state.deepest_proof(config)
    if proof and proof not in state.trials:
        notes.append("The proof is from an earlier session with the same model, machine, llama.cpp and context.")
    if any(map(is_remote, devices_of(setup.engine.devices, config))):
        notes.append("RPC has no authentication or encryption. Run its servers only on a network that you trust.")
    elif any(map(is_remote, setup.engine.devices)):
        notes.append("This command uses none of the RPC servers.")
    if config.load_mode and not setup.fixed.pinned.load_mode:
        notes.append("--load-mode none makes the server slower to start, and holds the weights in RAM of its own.")
    return notes


def _disturbance_notes(state: SearchState) -> list[str]:
    """Name other programs as the cause only for the runs in which they were seen on the cores."""
    left_out = [trial for trial in state.trials if trial.role == "confirm" and trial.number in state.disturbed]
    if not left_out:
        return []
    crowded = sum(trial.crowded for trial in left_out)
    if crowded == len(left_out):
        cause = "other programs slowed"
    else:
        cause = "took much longer than the same command did in other runs"
    note = f"The figures leave out {counted(len(left_out), 'run')} that {cause}."
    if 0 < crowded < len(left_out):
        note += f" Other programs competed for the cores in {crowded} of them."
    return [f"{note} Expect lower speeds at times."]


def _heat_notes(state: SearchState, config: Config) -> list[str]:
    hot = state.hot_speeds(config)
    if hot is None:
        return []
    compared = [run for run in state.good_runs(config) if run.role == "confirm"] or state.good_runs(config)
    if all(run.throttled for run in compared):
        return ["The GPU was hot and slowing itself down in every timed run, so these are the speeds when hot."]
    mark = "≈" if hot.basis == "scaled" else ""
    return [
        f"When the GPU is hot and slows itself down, this command reads {mark}{figure_text(hot.pp)} tokens/s "
        f"and generates {mark}{figure_text(hot.tg)}. The other figures are from runs before which it could cool."
    ]


def _proof_warnings(state: SearchState, config: Config) -> list[str]:
    setup = state.setup
    proof = state.deepest_proof(config)
    warnings = []
    if not state.is_proved(config):
        checked = "This command was not checked with the context full"
        if proof:
            checked = f"This command was checked with only {proof.depth:,} of {setup.workload.ctx:,} tokens of context"
        warnings.append(f"{checked}, so it may run out of memory. Resume the session to finish that check.")
        failed = [trial for trial in state.trials if trial.role == "proof" and trial.outcome in FAILURES]
        if failed:
            last = failed[-1]
            cause = f"{OUTCOME_TEXT[last.outcome]} ({last.detail})"
            warnings.append(
                f"A similar command failed its proof after {last.depth:,} tokens: {cause}. This one may too."
            )
    if setup.engine.kind == "embedded" and not any(UNCHECKED in warning for warning in setup.warnings):
        warnings.append(f"Measured on the embedded engine, and {UNCHECKED}.")
    unwatched = [device.name for device in setup.engine.devices if proof and device.name not in proof.least_free_mib]
    if unwatched:
        warnings.append(f"Memory use on {', '.join(unwatched)} could not be read, so the reserve there is calculated.")
    return warnings


def _speed_warnings(state: SearchState, contest: Contest) -> list[str]:
    config = contest.winner
    warnings = []
    best = contest.speeds[config]
    if config not in state.rivals and len(best.requests) > 1:
        for rival in state.rivals:
            whom = "the defaults" if state.is_defaults(rival) else "your command"
            warnings += _slower_requests(best, contest.speeds[rival], whom)
    for phase, floor in state.objective.floors_missed(best).items():
        speed = figure_text(getattr(best, phase))
        warnings.append(f"This command misses your lowest {phase} speed of {floor:g} tokens/s: it gives {speed}.")
    if config.cache_type_k and not state.setup.fixed.pinned.cache_type_k:
        warnings.append(
            f"The cache is quantised to {config.cache_type_k}, as you allowed. That can lower the quality of answers."
        )
    return warnings


def _slower_requests(best: Speeds, baseline: Speeds, whom: str) -> list[str]:
    """Return a warning for each kind of request that gains nothing, although the mix as a whole does."""
    warnings = []
    for ours, theirs in zip(best.requests, baseline.requests, strict=True):
        if ours.seconds * _NOTICEABLE_RATIO <= theirs.seconds:
            continue
        how = "slower" if ours.seconds > _NOTICEABLE_RATIO * theirs.seconds else "no faster"
        times = f"{figure_text(ours.seconds)} s against {figure_text(theirs.seconds)} s"
        warnings.append(f"A {ours.name} is {how} than with {whom}: {times}.")
    return warnings

"""A result in a newcomer's words. They are made from its figures, so older sessions get them too."""

from tuner.core.units import counted, duration_text, factor_text, figure_text, rough_text
from tuner.records.trials import NEGLIGIBLE_GAIN, Gain, Result, Trial, Verdict, speed_without_luck
from tuner.sessions.session import Session
from widgets.common.wording import free_vram_text, proof_text, speeds_figure

_GOALS = {"request": "", "tg": " at generating", "pp": " at reading prompts"}


def run_of_own_command(session: Session) -> Trial | None:
    """Return the last trial in which the user's own command ran well."""
    return next((trial for trial in reversed(session.trials) if trial.yours and trial.speeds), None)


def is_own_command(session: Session, result: Result) -> bool:
    return any(trial.yours and trial.config == result.config for trial in session.trials)


def is_defaults(session: Session, result: Result) -> bool:
    baselines = [trial for trial in session.trials if trial.role == "baseline" and not trial.yours]
    return any(trial.config == result.config for trial in baselines)


def short_headline(session: Session, result: Result) -> str:
    """Say how the result compares with the user's command, or with the defaults if they gave none that runs."""
    gain, verdict = result.gain, result.verdict
    if result.yours:
        gain, verdict = result.gain_over_yours, result.verdict_over_yours
    if verdict is None:
        return "This command runs, where the defaults did not"
    if verdict == "inconclusive":
        return "Inconclusive: no gain is confirmed yet"
    if gain and verdict == "gain":
        return f"{factor_text(gain.ratio)} times as fast as {_rival(result)}{_GOALS[session.setup.options.goal]}"
    return f"No faster than {_rival(result)}"


def is_plain_gain(result: Result) -> bool:
    """Say whether the short headline tells all. Any other result needs the reasons of its full headline."""
    verdict = result.verdict_over_yours if result.yours else result.verdict
    return verdict == "gain" and not result.is_inconclusive


def takeaways(session: Session, result: Result) -> dict[str, str]:
    """Return what to know before using the command, by title."""
    facts = {
        "What got slower": _slower_text(result),
        "Speculation": " ".join(result.speculation_notes),
        "With the context full": _full_context_text(session, result),
        "What disturbed the run": _disturbances_text(session),
    }
    return {title: text for title, text in facts.items() if text}


def evidence(session: Session) -> dict[str, str]:
    facts = {}
    result = session.result
    if result:
        if session.setup.yours and not is_own_command(session, result):
            facts["Against your command"] = _gain_text(
                "your command", result.gain_over_yours, result.verdict_over_yours
            )
        facts["Against the defaults"] = _gain_text("the defaults", result.gain, result.verdict)
        if result.free_vram_mib:
            facts["VRAM left free"] = f"{free_vram_text(session)}, at the peak"
    engine = session.setup.engine
    engine_name = "llama-server" if engine.kind == "server" else "the embedded llama.cpp"
    facts["Tuned for"] = session.setup.workload.describe()
    facts["Measured with"] = f"{engine_name} ({engine.version})"
    facts["Trials"] = f"{len(session.trials)} in {duration_text(session.at)}"
    return facts


def _rival(result: Result) -> str:
    return "your command" if result.yours else "the defaults"


def _slower_text(result: Result) -> str:
    before = result.yours or result.baseline
    after = result.best
    if not before or not is_plain_gain(result):
        return ""
    sentences = []
    for title, old, new in (("Generation", before.tg, after.tg), ("Prompt reading", before.pp, after.pp)):
        if old > new * NEGLIGIBLE_GAIN:
            speeds = f"{speeds_figure(new, after)} tokens/s, against {speeds_figure(old, before)} with {_rival(result)}"
            sentences.append(f"{title} is {1 - new / old:.0%} slower: {speeds}.")
    for was, now in zip(before.requests, after.requests, strict=False):
        if now.seconds > was.seconds * NEGLIGIBLE_GAIN:
            times = f"{speeds_figure(now.seconds, after, ' s')} instead of {speeds_figure(was.seconds, before, ' s')}"
            sentences.append(f"A {now.name} takes {times}.")
    return " ".join(sentences) or f"Nothing is more than {NEGLIGIBLE_GAIN - 1:.0%} slower."


def _full_context_text(session: Session, result: Result) -> str:
    proof = f"{proof_text(result, session.setup.workload.ctx)}."
    proofs = [trial for trial in session.trials if trial.role == "proof" and trial.config == result.config]
    generations = [timing for trial in proofs for timing in trial.timings if timing.phase == "tg"]
    if not result.full_depth or not generations:
        return proof
    deepest = max(generations, key=lambda timing: timing.depth)
    where = f"with {deepest.depth:,} tokens in the context"
    if not result.speculation:
        return f"Generation ran at {figure_text(deepest.tokens / deepest.seconds)} tokens/s {where}. {proof}"
    if result.speculation.has_ngrams:  # The last few tokens say nothing of how much a whole reply would quote.
        return proof
    runs = [trial for trial in session.trials if trial.config == result.config]
    speed = rough_text(speed_without_luck(deepest, runs))
    return f"Generation comes to about {speed} tokens/s {where}, if drafts are accepted as often as usual. {proof}"


def _disturbances_text(session: Session) -> str:
    trials = session.trials
    counts = {
        "Other programs competed for the CPU": sum(trial.crowded for trial in trials),
        "Another program took or freed VRAM": sum(trial.others_moved for trial in trials),
        "The GPU slowed itself down for heat": sum(trial.throttled for trial in trials),
    }
    sentences = [f"{cause} in {count} of {counted(len(trials), 'trial')}." for cause, count in counts.items() if count]
    warnings = run_warnings(session)
    if warnings:
        sentences.append(f"The run's last warning was: {warnings[-1]}")
    if len(warnings) > 1:
        sentences.append("Details has the earlier ones.")
    return " ".join(sentences)


def run_warnings(session: Session) -> list[str]:
    """Return the warnings that came during the run, and that neither the set-up nor the result repeats."""
    repeated = {*session.setup.warnings, *(session.result.warnings if session.result else ())}
    return [notice.text for notice in session.notices if notice.level == "warning" and notice.text not in repeated]


def _gain_text(baseline: str, gain: Gain | None, verdict: Verdict | None) -> str:
    if verdict is None:
        return f"Unknown: {baseline} gave nothing to compare with"
    if verdict == "inconclusive":
        return f"Inconclusive: not confirmed against {baseline}"
    if gain and verdict == "gain":
        interval = f"95% interval {factor_text(gain.low)} to {factor_text(gain.high)}"
        return f"{factor_text(gain.ratio)} times as fast ({interval})"
    if gain and gain.high < 1:
        return f"No gain: the setting that was compared is slower than {baseline}"
    return "No gain that stands out from the noise"

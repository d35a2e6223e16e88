"""The findings on threads in words, as a table and as JSON."""

from dataclasses import asdict
from typing import Any

from tuner.core.knobs import json_fields
from tuner.core.units import counted, figure_text
from tuner.features.threads.records import Boundary, Cause, Change, Forecast, Scaling, Target, ThreadScaling
from tuner.hardware.cpu import Cpu

HEADINGS = ("Threads", "Prompt, t/s", "Generation, t/s", "")
TITLES = {"pp": "Prompt reading", "tg": "Generation"}
_NOISY = 0.08
_CAUSES: dict[Cause, str] = {
    "bandwidth": "The likely cause is memory bandwidth: each token reads the weights from RAM, which then stream at "
    "{streamed:.0f} GiB/s or more (calculated). More cores cannot help; faster RAM or a smaller quantisation would.",
    "smt": "The likely cause is SMT: there are only {cores} physical cores, and further threads (or vCPUs) share them.",
    "slow_cores": "The likely cause is slow cores: only {fast} are fast, and each step waits for the slowest thread.",
    "quota": "The likely cause is the container's quota of {quota:g} cores, which llama.cpp does not know of.",
    "gpu": "The GPU does that work.",
    "small_model": "The likely cause is the small share of the model on the CPU: threads mostly wait for each other.",
    "contention": "Cores should be left over, and memory bandwidth does not explain it. Other programs may be using "
    "them, virtual CPUs may share physical ones unseen, or the clock may drop under load.",
    "no_limit": "More cores would probably help.",
    "unknown": "More were not measured.",
}
_CHANGES: dict[Boundary, str] = {
    "cores": "From {} to {} cores",
    "quota": "Past the quota, from {} to {} threads",
    "slow_cores": "Adding the slow cores, from {} to {} threads",
    "smt": "Adding SMT, from {} to {} threads",
}


def landmarks(cpu: Cpu) -> dict[float, str]:
    """By thread count."""
    found: dict[float, str] = {cpu.threads: "all threads", cpu.cores: "physical cores"}
    if cpu.slow_cores:
        found[cpu.fast_cores] = "fast cores"
    if cpu.quota and cpu.quota < cpu.threads:
        found[cpu.quota] = ", ".join(filter(None, [found.get(cpu.quota), "quota"]))
    return dict(sorted(found.items()))


def headline(found: ThreadScaling) -> str:
    return f"{_where(found.pp)}; {_where(found.tg).lower()}."


def phase_text(found: ThreadScaling, scaling: Scaling) -> str:
    cpu = found.cpu
    figures = {"cores": cpu.cores, "fast": cpu.fast_cores, "quota": cpu.quota}
    cause = _CAUSES[scaling.likely_cause].format(streamed=scaling.streamed_gib_per_second, **figures)
    speed = f"{figure_text(scaling.speed_at(scaling.stops_at))} t/s, measured"
    changes = [change for change in scaling.changes if change.ratio.is_a_change or scaling.likely_cause != "gpu"]
    return " ".join([f"{_where(scaling)} ({speed}).", cause, *map(_change_text, changes)])


def advice(found: ThreadScaling) -> list[str]:
    """The setting to use, and how the request fares with it."""
    tg, pp = found.tg, found.pp
    lines = [
        f"Use -t {tg.best_threads} -tb {pp.best_threads}: prompts of {found.probe_tokens} tokens ran at "
        f"{figure_text(pp.speed_at(pp.best_threads))} t/s, and generation at "
        f"{figure_text(tg.speed_at(tg.best_threads))} (measured)."
    ]
    if found.forecast:
        lines.append(_forecast_text(found.forecast))
        if found.target:
            lines.append(_target_text(found.forecast, found.target))
    return lines


def cautions(found: ThreadScaling) -> list[str]:
    lines, noise = list(found.warnings), max(found.pp.noise, found.tg.noise)
    if found.unmeasured:
        lines.append(f"These thread counts were not measured: {', '.join(map(str, found.unmeasured))}.")
    if noise > _NOISY:
        lines.append(f"Repeated timings differ by about {noise:.0%}, which can hide a gain. Close other programs.")
    return lines


def answer(found: ThreadScaling) -> list[str]:
    return [phase_text(found, found.pp), phase_text(found, found.tg), *advice(found)]


def table(found: ThreadScaling) -> list[tuple[str, ...]]:
    marks = {int(count): name for count, name in landmarks(found.cpu).items()}
    return [
        (
            str(pp.threads),
            *(f"{figure_text(p.speed.value)} ±{p.speed.high / p.speed.value - 1:.0%}" for p in (pp, tg)),
            marks.get(pp.threads, ""),
        )
        for pp, tg in zip(found.pp.points, found.tg.points, strict=True)
    ]


def threads_report(found: ThreadScaling) -> dict[str, Any]:
    """The JSON object of `threads --json`."""
    bases = dict.fromkeys(("points", "changes"), "measured") | dict.fromkeys(
        ("forecast", "longest_prompt"), "predicted"
    )
    bases |= dict.fromkeys(("streamed_gib_per_second", "pp_needed", "tg_needed"), "calculated")
    cpu = asdict(found.cpu) | {"cores": found.cpu.cores}
    return json_fields(found) | {"cpu": cpu, "answer": answer(found), "warnings": cautions(found), "basis": bases}


def _where(scaling: Scaling) -> str:
    title, threads = TITLES[scaling.phase], counted(scaling.stops_at, "thread")
    if scaling.likely_cause == "gpu":
        return f"{title} does not depend on threads"
    if len(scaling.points) == 1:
        return f"{title} was timed only at {threads}"
    verb = "still scales" if scaling.likely_cause in ("no_limit", "unknown") else "stops scaling"
    return f"{title} {verb} at {threads}"


def _change_text(change: Change) -> str:
    ratio = change.ratio
    effect = f"{abs(ratio.value - 1):.0%} {'faster' if ratio.value > 1 else 'slower'}"
    step = _CHANGES[change.kind].format(change.fewer, change.more)
    return f"{step}: {effect if ratio.is_a_change else 'no change beyond the noise'}."


def _forecast_text(expected: Forecast) -> str:
    seconds, prompt = expected.seconds, expected.prompt_tokens / expected.pp.value
    depth = expected.measured_depth
    return (
        f"A request of {expected.prompt_tokens:,} tokens in and {expected.gen_tokens:,} out is predicted to take "
        f"{figure_text(seconds.value)} s ({figure_text(seconds.low)} to {figure_text(seconds.high)}): "
        f"{prompt / seconds.value:.0%} for the prompt at {figure_text(expected.pp.value)} t/s, and the rest for "
        f"generation at {figure_text(expected.tg.value)}."
    ) + f" Timings reached {depth:,} tokens of context." * (depth < expected.prompt_tokens)


def _target_text(expected: Forecast, target: Target) -> str:
    time = f"{target.seconds:g} s"
    verdict = {
        "yes": f"That meets your target of {time}.",
        "no": f"No thread setting reaches your target of {time}.",
        "unsure": f"Your target of {time} lies within that range, so it may or may not be met.",
    }[target.reached]
    needs = [
        f"{figure_text(needed)} {name} t/s ({needed / now.value:.1f} times that speed) with {other} unchanged"
        for needed, now, name, other in (
            (target.pp_needed, expected.pp, "prompt", "generation"),
            (target.tg_needed, expected.tg, "generation", "the prompt"),
        )
        if needed
    ]
    factor = expected.seconds.value / target.seconds
    both = (
        f"both speeds {factor:.1f} times as high: {figure_text(factor * expected.pp.value)} and "
        f"{figure_text(factor * expected.tg.value)} t/s"
    )
    text = f"{verdict} It needs {', or '.join(needs if target.reached == 'yes' else [*needs, both])} (calculated)."
    if target.reached != "no":
        return text
    if target.longest_prompt:
        text += f" A prompt of about {target.longest_prompt:,} tokens is predicted to meet it."
    if expected.prompt_tokens / expected.pp.value > expected.seconds.value / 2:
        return f"{text} Prompts need arithmetic: more physical cores or a GPU would help, and quantising may not."
    return f"{text} Generation takes most of the time: ask for less, or use a smaller model or quantisation."

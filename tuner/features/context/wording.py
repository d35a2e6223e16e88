"""A context curve in words, as a table and as JSON."""

from dataclasses import asdict
from typing import Any

from tuner.core.units import figure_text, rough_text
from tuner.records.jobs import PLAIN_CACHE, ContextCurve, ContextPoint

# These are the table's headings, each with its meaning.
MEANINGS = {
    "Context": "The tokens of context for each user.",
    "KV cache": "The type in which the context is stored.",
    "Prompt\ntokens/s": "How fast a prompt is read at the end of the context.",
    "Generation\ntokens/s": "How fast the reply is written there.",
    "Basis": "A context that took too long to fill has its speeds predicted from how they fell with depth.",
    "Weights\nin RAM": "The share of the weights that is not on a GPU.",
}
_K = 1024


def length_text(ctx: int) -> str:
    return f"{ctx // _K}k" if ctx % _K == 0 else f"{ctx:,}"


def floors_text(job: ContextCurve) -> str:
    """Returns the lowest speeds in words, or an empty string if none was given."""
    floors = ((job.options.min_tg, "generation"), (job.options.min_pp, "prompt"))
    return " and ".join(f"{floor:g} tokens/s of {what}" for floor, what in floors if floor)


def meets_nothing(job: ContextCurve) -> bool:
    """Returns whether the whole curve was measured, and no length keeps the lowest speeds."""
    return job.status == "finished" and bool(floors_text(job)) and job.longest is None


def headline_of(job: ContextCurve) -> str:
    timed = [point for point in job.points if point.tg]
    if job.status == "failed":
        return f"No length of context runs. {job.points[0].problem}"
    if job.longest:
        point = job.longest
        cache = "" if point.cache_type == PLAIN_CACHE else f" with a {point.cache_type} cache"
        so_far = "" if job.status == "finished" else " so far"
        return (
            f"The longest context{so_far} that keeps {floors_text(job)} when full is {point.ctx:,} tokens{cache}. "
            f"It was filled, and there it {_speeds_text(point)}."
        )
    if job.status != "finished":
        return f"Unfinished, with {len(timed)} of {len(job.points)} points. Resume it to go on."
    if meets_nothing(job):
        fastest = max(timed, key=lambda point: (point.tg if job.options.min_tg else point.pp) or 0)
        return (
            f"No context keeps {floors_text(job)} when full: at best, at {length_text(fastest.ctx)}, the model "
            f"{_speeds_text(fastest)}. Ask for less, or use a smaller model or quantisation."
        )
    curve = job.curve(timed[0].cache_type)
    ends = [f"at {length_text(point.ctx)} it {_speeds_text(point)}" for point in (curve[0], curve[-1])]
    return f"With the context full, {'; '.join(dict.fromkeys(ends))}."


def _speeds_text(point: ContextPoint) -> str:
    pp, tg = _figures(point)
    if point.basis == "predicted":
        return f"is predicted to generate {tg} tokens/s and read prompts at {pp}"
    return f"generates {tg} tokens/s and reads prompts at {pp}"


def _figures(point: ContextPoint) -> tuple[str, str]:
    if not point.pp or not point.tg:
        return "", ""
    if point.basis == "predicted":
        return f"≈{rough_text(point.pp)}", f"≈{rough_text(point.tg)}"
    return figure_text(point.pp), figure_text(point.tg)


def notes_of(job: ContextCurve) -> list[str]:
    notes = []
    for cache_type in job.cache_types:
        curve = job.curve(cache_type)
        if not curve or not job.has_gpu:
            continue
        subject = f"With the {cache_type} cache, "
        leaves_at = job.leaves_gpu_at(cache_type)
        if leaves_at is None:
            notes.append(f"{subject}all weights stay on the GPU up to {length_text(curve[-1].ctx)}.")
        elif leaves_at == curve[0].ctx:
            notes.append(f"{subject}some weights are in RAM even at {length_text(leaves_at)}.")
        else:
            notes.append(f"{subject}weights start to leave the GPU at {length_text(leaves_at)}.")
    if any(point.tg and point.basis == "predicted" for point in job.points):
        notes.append(
            "Figures marked ≈ are predicted: the command ran, but there was no time to fill its context. "
            "Resume its session to prove it before you rely on it."
        )
    notes += [f"At {length_text(point.ctx)}: {point.problem}" for point in job.points if point.problem]
    if job.longest and job.longest.ctx == job.options.ctx:
        notes.append("No longer context was tried.")
    if len(job.cache_types) > 1:
        notes.append("A quantised KV cache can cost quality. A comparison of the two types measures how much.")
    return notes


def table(job: ContextCurve) -> list[list[str]]:
    """Returns a row under MEANINGS for each point."""
    rows = []
    for point in job.points:
        basis: str = point.basis
        if point.problem:
            basis = "does not run"
        elif not point.tg:
            basis = "to be measured"
        in_ram = f"{point.weights_in_ram:.0%}" if point.tg else ""
        rows.append([length_text(point.ctx), point.cache_type, *_figures(point), basis, in_ram])
    return rows


def curve_report(job: ContextCurve) -> dict[str, Any]:
    """Returns the JSON object that `context --json` prints."""
    return {
        "points": [_point_report(point) for point in job.points if point.tg],
        "longest": _point_report(job.longest) if job.longest else None,
        "leaves_gpu_at": {cache_type: job.leaves_gpu_at(cache_type) for cache_type in job.cache_types},
    }


def _point_report(point: ContextPoint) -> dict[str, Any]:
    names = "ctx", "cache_type", "pp", "tg", "basis", "environment", "session", "verified", "filled", "weights_in_ram"
    assert point.request
    request = {name: tokens for name, tokens in asdict(point.request).items() if name in ("cached", "prompt", "gen")}
    return {**{name: getattr(point, name) for name in names}, "argv": list(point.argv), "request": request}

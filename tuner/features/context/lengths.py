"""Which lengths of context are measured, and which comes next in the search for the longest."""

from tuner.records.jobs import ContextCurve, ContextPoint

_USUAL_SHORTEST = 4096
_SHORTEST = 256
_LEAST_POINTS = 3
_MOST_FOR_THE_REQUEST = 0.7  # of a context; the rest is for a prompt or a reply whose length was not given
_STEPS_PER_DOUBLING = 8  # A new length is a whole number of these steps.
_MARGIN = 1.02  # A prediction must be this far above the lowest speed to be worth a proof.


def lengths_up_to(longest: int, request_tokens: int = 0) -> list[int]:
    """Return the powers of two from 4k on, and `longest` itself. A short curve starts lower, to have a few points."""
    lengths = [longest]
    length = 1 << (longest - 1).bit_length() - 1
    while length >= _USUAL_SHORTEST or (len(lengths) < _LEAST_POINTS and length >= _SHORTEST):
        if request_tokens <= _MOST_FOR_THE_REQUEST * length:
            lengths.append(length)
        length //= 2
    return sorted(lengths)


def keeps_floors(point: ContextPoint, job: ContextCurve, margin: float = 1.0) -> bool:
    if not point.pp or not point.tg:
        return False
    return point.pp >= margin * (job.options.min_pp or 0) and point.tg >= margin * (job.options.min_tg or 0)


def next_towards_longest(job: ContextCurve, may_add: bool) -> ContextPoint | None:
    """Return the longest point that may keep the lowest speeds, or None if that has been measured already.

    With `may_add`, it can be a new point, halfway between the longest that keeps them and the next. Speeds are not
    interpolated, since they fall steeply from wherever weights start to leave the GPU.
    """
    candidates = []
    for cache_type in job.cache_types:
        keeping = [
            point
            for point in job.curve(cache_type)
            if keeps_floors(point, job, _MARGIN if point.basis == "predicted" else 1)
        ]
        if not keeping:
            continue
        last = keeping[-1]
        candidates.append(last)
        longer = [point.ctx for point in job.points if point.cache_type == cache_type and point.ctx > last.ctx]
        step = max(1, (1 << last.ctx.bit_length() - 1) // _STEPS_PER_DOUBLING)
        steps = (min(longer, default=last.ctx) - last.ctx) // step
        if may_add and steps > 1 and keeps_floors(last, job, _MARGIN):
            candidates.append(ContextPoint(ctx=last.ctx + steps // 2 * step, cache_type=cache_type))
    # Among equal lengths the first wins, which has the f16 cache.
    longest = max(candidates, key=lambda point: point.ctx, default=None)
    return longest if longest and longest.basis != "measured" else None


def unfilled_longest(job: ContextCurve) -> list[ContextPoint]:
    """Return the longest point of each curve, unless some of its context has been filled."""
    curves = [job.curve(cache_type) for cache_type in job.cache_types]
    return [curve[-1] for curve in curves if curve and not curve[-1].filled]

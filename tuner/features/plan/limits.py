"""The most users and the longest context that fit."""

import bisect
from collections.abc import Sequence
from typing import Literal

from tuner.core.workload import MAX_CONTEXT, MAX_USERS
from tuner.features.plan.dry_runs import DryRuns
from tuner.features.plan.figures import Limits
from tuner.features.plan.sizing import Layout, Sizer
from tuner.llamacpp.context_size import longest_context

_CONTEXT_STEP = 256  # llama.cpp rounds up to it
_MOST_CHECKS = 2
_SURELY_FITS = 0.7  # of the room; the formula's error is smaller than the rest


def find_limits(sizer: Sizer, dry_runs: DryRuns, on_gpu: bool) -> Limits:
    longest = min(longest_context(sizer.setup.options, sizer.setup.model) or MAX_CONTEXT, MAX_CONTEXT)
    contexts = [*range(_CONTEXT_STEP, longest, _CONTEXT_STEP), longest]
    # Each search keeps its dry runs to itself: they are far from what was asked for.
    return Limits(
        _last(range(1, MAX_USERS + 1), "users", sizer.changed(), dry_runs, on_gpu),
        _last(contexts, "ctx", sizer.changed(), dry_runs, on_gpu),
    )


def _last(values: Sequence[int], of: Literal["users", "ctx"], sizer: Sizer, dry_runs: DryRuns, on_gpu: bool) -> int:
    def layout(value: int) -> Layout:
        return sizer.lay_out(**{of: value}, on_gpu=on_gpu)

    asked = getattr(sizer.setup.workload, of)
    is_beyond = layout(asked).fits
    span = (bisect.bisect_right(values, asked), len(values)) if is_beyond else (0, bisect.bisect_left(values, asked))

    def count() -> int:
        return bisect.bisect_left(values, True, *span, key=lambda value: not layout(value).fits)

    for _ in range(_MOST_CHECKS):
        fitting = count()
        edge = layout(values[fitting - 1]) if fitting else None
        is_near = edge and any(use.needed_mib > _SURELY_FITS * use.room_mib for use in edge.devices.values())
        if not (edge and is_near and dry_runs.check(sizer, edge)):
            break
    fitting = count()
    return max(values[fitting - 1] if fitting else 0, asked * is_beyond)

"""Searches for the most users and the longest context that fit."""

import bisect
from collections.abc import Sequence
from typing import Literal

from tuner.core.workload import MAX_CONTEXT, MAX_USERS
from tuner.features.plan.dry_runs import DryRunner
from tuner.features.plan.memory import MemoryLayout, MemoryPlanner
from tuner.features.plan.records import Limits
from tuner.llamacpp.context_size import longest_context

_CONTEXT_STEP = 256  # llama.cpp rounds a context up to a multiple of this
_MOST_DRY_RUNS = 2  # for each limit
_SURELY_FITS = 0.7  # this share of a device's room; the formula's error is smaller than the rest


def find_limits(planner: MemoryPlanner, runner: DryRunner, on_gpu: bool) -> Limits:
    """`on_gpu` asks for the limits with every layer on the GPUs."""
    longest = min(longest_context(planner.setup.options, planner.setup.model) or MAX_CONTEXT, MAX_CONTEXT)
    contexts = [*range(_CONTEXT_STEP, longest, _CONTEXT_STEP), longest]
    # Each search gets a copy of the planner, because its dry runs are far from what was asked for.
    return Limits(
        users=_largest_fitting("users", range(1, MAX_USERS + 1), planner.copy(), runner, on_gpu),
        ctx=_largest_fitting("ctx", contexts, planner.copy(), runner, on_gpu),
    )


def _largest_fitting(
    varied: Literal["users", "ctx"], values: Sequence[int], planner: MemoryPlanner, runner: DryRunner, on_gpu: bool
) -> int:
    """Returns the largest of the ascending values that fits, or 0. It never contradicts the plan's own verdict."""

    def layout_at(value: int) -> MemoryLayout:
        return planner.lay_out(**{varied: value}, on_gpu=on_gpu)

    asked: int = getattr(planner.setup.workload, varied)
    asked_fits = layout_at(asked).fits
    if asked_fits:
        low, high = bisect.bisect_right(values, asked), len(values)
    else:
        low, high = 0, bisect.bisect_left(values, asked)

    def search() -> int:
        first_too_large = bisect.bisect_left(values, True, low, high, key=lambda value: not layout_at(value).fits)
        return values[first_too_large - 1] if first_too_large else 0

    largest = search()
    for _ in range(_MOST_DRY_RUNS):
        if not largest:
            break
        layout = layout_at(largest)
        is_tight = any(use.needed_mib > _SURELY_FITS * use.room_mib for use in layout.devices.values())
        if not is_tight or not runner.check(planner, layout):
            break
        largest = search()  # the dry run has corrected the sizes
    return max(largest, asked) if asked_fits else largest

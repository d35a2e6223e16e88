"""What a probe of Triton found, and the arithmetic from its rounds to figures."""

import collections
import statistics
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Literal

from tuner.features.probe.replies import Reply
from tuner.measure.statistics import ratio_range

Cause = Literal[
    "no-batch-dimension",
    "no-dynamic-batching",
    "queue-delay-too-short",
    "preferred-batch-too-small",
    "not-joined",
    "model-loops",
]


@dataclass(frozen=True)
class Activity:
    """What one model did between two readings of the statistics."""

    requests: int
    items: int
    cache_hits: int
    queue_seconds: float  # of all requests together
    executions: dict[int, int]  # their number, by the size of the batch
    model_seconds: dict[int, float]  # the time of those executions together

    @property
    def is_settled(self) -> bool:
        """Whether the executions account for the items. Triton counts a batch only after its requests."""
        return sum(size * count for size, count in self.executions.items()) >= self.items


@dataclass(frozen=True)
class TritonRound:
    """Requests that were sent together, each with `batch` items, and what each model did meanwhile."""

    batch: int
    replies: Sequence[Reply]
    activities: dict[str, Activity]  # empty without statistics

    @property
    def good_replies(self) -> list[Reply]:
        return [reply for reply in self.replies if reply.outcome == "ok"]

    @property
    def seconds(self) -> float:
        return max(reply.ended for reply in self.replies) - min(reply.sent for reply in self.replies)

    @property
    def items_per_second(self) -> float:
        return self.batch * len(self.good_replies) / self.seconds


@dataclass(frozen=True)
class BatchSize:
    """The executions of one size of batch, over all rounds of a level."""

    size: int
    executions: int
    # Other work on the server, and the first sight of a shape, can only slow an execution. So the fastest round counts.
    model_s: float  # the time of one
    slowest_model_s: float  # the same in the slowest round


@dataclass(frozen=True, kw_only=True)
class TritonLevel:
    """The figures for one number of users and one size of the batch in each request."""

    users: int
    batch: int
    served: int  # the most requests that were answered in one round
    total_s: float
    request_s: float | None
    items_per_s: float
    gain: float | None  # items_per_s, over that of one request with one item
    gain_low: float | None  # the range that the rounds allow; None where neither side was repeated
    gain_high: float | None
    failed: int
    # The rest is from Triton's statistics, and is empty or None without them.
    queue_s: float | None  # the mean wait of a request
    model_s: float | None  # one execution of the largest batch that ran
    batch_sizes: tuple[BatchSize, ...]  # by rising size
    batches_by_round: tuple[tuple[int, ...], ...]  # the size of each execution


@dataclass(frozen=True)
class SentInput:
    name: str
    datatype: str
    shape: tuple[int, ...]  # for one item


@dataclass(frozen=True, kw_only=True)
class TritonFigures:
    """The part of a report that only Triton has. A setting is None where the server does not give the config."""

    server: str  # its name and version
    ready_models: tuple[str, ...]
    inputs: tuple[SentInput, ...]
    judged_model: str  # the one that the rest is about: in an ensemble, the step that took the most time
    max_batch_size: int | None
    dynamic_batching: bool | None
    max_queue_delay_microseconds: int | None
    instances: int | None
    levels: tuple[TritonLevel, ...]  # one user with a growing batch, and then a growing number of users
    causes: tuple[Cause, ...]
    config_change: str | None  # the lines for config.pbtxt


def make_levels(rounds: Sequence[TritonRound], model: str) -> list[TritonLevel]:
    """Return the figures of the rounds, with the statistics of that model."""
    by_users_and_batch: dict[tuple[int, int], list[TritonRound]] = collections.defaultdict(list)
    for each in rounds:
        by_users_and_batch[len(each.replies), each.batch].append(each)
    lone_speeds = [each.items_per_second for each in by_users_and_batch.get((1, 1), ()) if each.good_replies]
    return [_make_level(by_users_and_batch[key], lone_speeds, model) for key in sorted(by_users_and_batch)]


def _make_level(rounds: Sequence[TritonRound], lone_speeds: Sequence[float], model: str) -> TritonLevel:
    users = len(rounds[0].replies)
    batch = rounds[0].batch
    replies = [reply for each in rounds for reply in each.good_replies]
    # A round with failures did less work, so it counts only where there is no better one.
    served = max(len(each.good_replies) for each in rounds)
    best_rounds = [each for each in rounds if len(each.good_replies) == served]
    speeds = [each.items_per_second for each in best_rounds]
    speed = statistics.median_high(speeds)
    gain_range = ratio_range(speeds, lone_speeds) if served and users * batch > 1 else None

    activities = [each.activities[model] for each in best_rounds if model in each.activities]
    activities = [each for each in activities if each.executions and each.requests > 0]
    batch_sizes = _batch_sizes(activities)
    return TritonLevel(
        users=users,
        batch=batch,
        served=served,
        total_s=_usual(each.seconds for each in best_rounds),
        request_s=_usual(reply.seconds for reply in replies) if replies else None,
        items_per_s=speed,
        gain=speed / statistics.median_high(lone_speeds) if served and lone_speeds else None,
        gain_low=gain_range[0] if gain_range else None,
        gain_high=gain_range[1] if gain_range else None,
        failed=users * len(rounds) - len(replies),
        queue_s=_usual(each.queue_seconds / each.requests for each in activities) if activities else None,
        model_s=batch_sizes[-1].model_s if batch_sizes else None,
        batch_sizes=batch_sizes,
        batches_by_round=tuple(tuple(collections.Counter(each.executions).elements()) for each in activities),
    )


def _batch_sizes(activities: Sequence[Activity]) -> tuple[BatchSize, ...]:
    batch_sizes = []
    for size in sorted({size for each in activities for size in each.executions}):
        with_size = [each for each in activities if size in each.executions]
        executions = sum(each.executions[size] for each in with_size)
        seconds = [each.model_seconds[size] / each.executions[size] for each in with_size]
        batch_sizes.append(BatchSize(size, executions, min(seconds), max(seconds)))
    return tuple(batch_sizes)


def _usual(seconds: Iterable[float]) -> float:
    """Return the median, and of two times the shorter, since many models are slow the first time they see a shape."""
    return statistics.median_low(seconds)

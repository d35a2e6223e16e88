"""What the rounds show of two separate things: whether Triton joins requests, and what a batch costs the model.

Both come from Triton's statistics where it gives them, and are otherwise inferred from the timings and the config.
The plain gain at the client would mislead: a queue delay holds up a lone request, so even a model that loops gains.
"""

import math
from collections.abc import Sequence
from dataclasses import dataclass

from tuner.features.probe.triton.figures import TritonLevel, TritonRound
from tuner.features.probe.triton.server import ModelConfig
from tuner.measure import batching

# A model loops if each further item costs this share of what a lone one does. It is less than all of it, because a
# lone item also pays for what every execution costs.
_LOOP_SHARE = 0.5
# A batch has grown only if it takes this much longer than one item. Less is within the cost of waking a thread, or,
# where the times are the client's, of handling the answers.
_LEAST_GROWTH_SECONDS = 0.005
_LEAST_INFERRED_GROWTH_SECONDS = 0.02
_SHORTEST_EXECUTION_SECONDS = 0.0001


@dataclass(frozen=True)
class Growth:
    """The model's time for one item and for a batch."""

    size: int
    lone_seconds: float
    batch_seconds: float
    is_inferred: bool = False

    @property
    def share(self) -> float:
        """What each further item costs, as a share of a lone item's time."""
        return (self.batch_seconds / self.lone_seconds - 1) / (self.size - 1)

    @property
    def is_clear(self) -> bool:
        least = _LEAST_INFERRED_GROWTH_SECONDS if self.is_inferred else _LEAST_GROWTH_SECONDS
        return self.batch_seconds - self.lone_seconds > least

    @property
    def is_loop(self) -> bool:
        return self.is_clear and self.share >= _LOOP_SHARE

    @property
    def gains_little(self) -> bool:
        gain = self.size * self.lone_seconds / self.batch_seconds
        return self.is_clear and gain < batching.batched_gain(self.size)


class Evidence:
    """The figures that the verdict rests on.

    Args:
        config: That of the model that is judged, if it is known.
        rounds: All that were run.
        levels: Their figures, beginning with one user and one item.
        busiest: The level with the most users that were served.
        transfer_seconds: The time of a request that runs no model.
    """

    def __init__(
        self,
        config: ModelConfig | None,
        rounds: Sequence[TritonRound],
        levels: Sequence[TritonLevel],
        busiest: TritonLevel,
        transfer_seconds: float,
    ) -> None:
        self._config = config
        self._rounds = rounds
        self._levels = levels
        self._transfer_seconds = transfer_seconds
        self.lone = levels[0]
        self.busiest = busiest
        self.busiest_rounds = [each for each in rounds if len(each.replies) == busiest.users]
        self.has_statistics = bool(self.lone.batch_sizes and busiest.batch_sizes)
        self.delay_seconds = config.batcher.max_queue_delay_microseconds / 1e6 if config and config.batcher else 0.0
        # The sequence batcher has rules of its own, so only the statistics can show what it does.
        self.shows_batches = self.has_statistics or (config is not None and not config.sequence_batching)
        # The largest batch that the busiest level could have made.
        self.room = busiest.served
        if config and config.max_batch_size > 1:
            self.room = min(self.room, config.max_batch_size)

    @property
    def sending_spread(self) -> float:
        """The time over which the requests of one round went out, in the round where that went most smoothly."""
        return min(_spread([reply.delivered for reply in each.replies]) for each in self.busiest_rounds)

    @property
    def answering_spread(self) -> float:
        return min(_spread([reply.ended for reply in each.replies]) for each in self.busiest_rounds)

    @property
    def typical_batch(self) -> int:
        """The size of the batch in which the median request ran. It is 1 where nothing shows a larger one."""
        if not self.has_statistics:
            return self._inferred_batch()
        batch_sizes = self.busiest.batch_sizes
        items_left = sum(each.size * each.executions for each in batch_sizes) / 2
        for each in batch_sizes:
            items_left -= each.size * each.executions
            if items_left <= 0:
                break
        return each.size

    @property
    def is_gathered(self) -> bool:
        return self.typical_batch >= batching.batched_gain(self.room)

    @property
    def is_noisy(self) -> bool:
        """Whether one item took the model very different times from round to round."""
        return any(
            each.slowest_model_s > each.model_s + max(each.model_s, _LEAST_GROWTH_SECONDS)
            for each in self.lone.batch_sizes
        )

    @property
    def clear_gain(self) -> float:
        """The gain at the client, less what the queue delay adds to it, or 1 if that is within the noise."""
        busiest = self.busiest
        share_without_delay = max(0.0, 1 - self.delay_seconds / self.lone.total_s)
        if busiest.gain is None or (busiest.gain_low is not None and busiest.gain_low * share_without_delay <= 1):
            return 1.0
        return busiest.gain * share_without_delay

    @property
    def growth_in_one_request(self) -> Growth | None:
        served_levels = [level for level in self._levels if level.batch > 1 and level.served]
        if not served_levels:
            return None
        level = served_levels[-1]
        if self.lone.model_s and level.model_s:
            return Growth(level.batch, self.lone.model_s, level.model_s)
        if not self._config:  # The times may hold a queue delay that is not known.
            return None
        return self._inferred_growth(level.batch, self._seconds_on_server(level) - self._wait(level.batch))

    @property
    def growth_when_joined(self) -> Growth | None:
        typical_batch = self.typical_batch
        if typical_batch < 2:
            return None
        if not self.has_statistics:
            return self._inferred_growth_when_joined() if self.is_gathered else None
        # The least growth among the larger batches is taken, so that one slow execution does not count.
        assert self.lone.model_s
        sizes = [each for each in self.busiest.batch_sizes if each.size >= typical_batch]
        growths = [Growth(each.size, self.lone.model_s, each.model_s) for each in sizes]
        return min(growths, key=lambda growth: growth.share)

    # The rest stands in for the statistics. It follows Triton's rule: a batch starts when an instance is free, and
    # either it has a preferred size, or its oldest request has waited for the delay.

    def _wait(self, size: int) -> float:
        """Return the time for which Triton holds a batch of that size back."""
        config = self._config
        if config and config.batcher and size in (*config.batcher.preferred_batch_size, config.max_batch_size):
            return 0.0
        return self.delay_seconds

    def _seconds_on_server(self, level: TritonLevel) -> float:
        """Return the time of the level's fastest round, less the transfer."""
        rounds = [each for each in self._rounds if (len(each.replies), each.batch) == (level.users, level.batch)]
        return min(each.seconds for each in rounds if len(each.good_replies) == level.served) - self._transfer_seconds

    def _lone_seconds(self) -> float:
        return max(_SHORTEST_EXECUTION_SECONDS, self._seconds_on_server(self.lone) - self._wait(1))

    def _inferred_growth(self, size: int, batch_seconds: float) -> Growth:
        return Growth(size, self._lone_seconds(), max(self._lone_seconds(), batch_seconds), is_inferred=True)

    def _inferred_batch(self) -> int:
        config = self._config
        if not config or not config.dynamic_batching or config.max_batch_size < 2:
            return 1
        window = self.delay_seconds
        if config.instances < self.busiest.served / 2:  # Requests also gather while every instance is busy.
            window = max(window, self._lone_seconds() / config.instances)
        largest = min(self.room, max(config.dynamic_batching.preferred_batch_size, default=self.room))
        if window >= self.sending_spread:
            return largest
        return min(largest, 1 + int(window / self.sending_spread * (self.busiest.served - 1)))

    def _inferred_growth_when_joined(self) -> Growth | None:
        requests = self.busiest.served
        seconds_before_batches = self.sending_spread
        if self.delay_seconds < self.sending_spread:  # The first request does not wait for the others.
            requests -= 1
            seconds_before_batches = max(self.sending_spread, self._lone_seconds())
        executions = math.ceil(requests / self.typical_batch)
        size = math.ceil(requests / executions)
        if size < 2:
            return None
        last_size = requests - (executions - 1) * self.typical_batch
        seconds_before_batches = max(seconds_before_batches, self._wait(last_size))
        seconds = self._seconds_on_server(self.busiest) - seconds_before_batches
        return self._inferred_growth(size, seconds / executions)


def _spread(times: Sequence[float]) -> float:
    known = [time for time in times if time]  # A request that failed may never have gone out.
    return max(known, default=0) - min(known, default=0)

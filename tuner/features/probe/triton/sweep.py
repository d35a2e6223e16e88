"""Times a growing batch in one request and a growing number of users, and reads the statistics after each round."""

import asyncio
import logging
from collections.abc import Generator, Iterator
from dataclasses import dataclass

from tuner.core.errors import InputError, JobError
from tuner.features.probe.client import Body, Client, ProbeEnded, StartLine
from tuner.features.probe.figures import Finding, ProbeReport, Progress
from tuner.features.probe.options import ProbeOptions
from tuner.features.probe.replies import Reply
from tuner.features.probe.report import failure_findings
from tuner.features.probe.triton.diagnosis import busiest_worker, diagnose
from tuner.features.probe.triton.figures import Activity, SentInput, TritonFigures, TritonRound, make_levels
from tuner.features.probe.triton.inputs import Inputs
from tuner.features.probe.triton.sample import Sample
from tuner.features.probe.triton.server import (
    Server,
    Statistics,
    activity_between,
    learn_key_header,
    read_model,
    read_statistics,
    ready_models,
)
from tuner.features.probe.warm_up import back_off, check_access, failure_text, names_text

_LOG = logging.getLogger(__name__)
_WARM_UP_REQUESTS = 2
_PASSES = 3
# A round's requests go out over about this time. Requests that arrive in the same instant are joined with no queue
# delay at all, which would hide one that is too short for any real traffic.
_SPREAD_SECONDS = 0.006
# Triton answers first and counts afterwards. These are the waits before each attempt to read a round's statistics.
_SETTLING_SECONDS = (0.03, 0.3)
# This many requests are kept for the second attempts.
_SPARE_REQUESTS = 2
# That is the warm-up, a round of one user and one of two, the three readings around them, and the spares.
_FEWEST_REQUESTS = _WARM_UP_REQUESTS + 3 + 3 + _SPARE_REQUESTS
# The statistics of a round with more executions than this are mostly other people's.
_MOST_EXECUTIONS = 10_000


@dataclass(frozen=True, order=True)
class _Step:
    repeat: int
    users: int = 1
    batch: int = 1

    def describe(self) -> str:
        if self.users > 1:
            return f"{self.users} requests at once"
        return f"One request with a batch of {self.batch}"


class TritonSweep:
    def __init__(self, client: Client, server: Server, options: ProbeOptions, sample: Sample | None) -> None:
        self._client = client
        self._server = server
        self._options = options
        self._has_sample = sample is not None
        self._ready = ready_models(client)
        self._model = read_model(client, options.model, self._ready)
        self._inputs = Inputs(client, server, self._model, sample)
        self._rounds: list[TritonRound] = []
        self._caveats: list[Finding] = []
        self._statistics: Statistics | None = None  # the latest reading
        self._has_statistics = "statistics" in server.extensions
        self._spare_requests = 0

    def run(self) -> Generator[Progress, None, None]:
        self._check_cap()
        yield self._progress(f"Warming up {names_text(self._client, [self._model.name])} through Triton's protocol")
        try:
            self._warm_up()
            for step in self._plan():
                yield self._progress(step.describe())
                self._run_step(step)
        except (ProbeEnded, JobError) as reason:
            if not self._rounds:
                raise
            self._caveats.append(Finding("cut-short", f"{reason} The rest of the plan was not run.", "caveat"))
        yield self._progress("")

    def _check_cap(self) -> None:
        least = self._client.sent + _FEWEST_REQUESTS
        if self._client.cap < least:
            raise InputError(f"A probe of this model takes at least {least} requests. Raise the cap (--max-requests).")

    def _plan(self) -> list[_Step]:
        """Return the most useful steps that fit under the cap, in the order in which they are sent."""
        reading = 1 if self._has_statistics else 0  # after each round
        requests_left = self._client.cap - self._client.sent - _SPARE_REQUESTS * reading
        most_items = max(2, min(self._options.users, self._inputs.most_items()))
        # Two passes of one user and of the most users come first, unless that leaves room for fewer than two users.
        most_users = max(2, min(most_items, requests_left // 2 - 1 - 2 * reading))
        if most_users < self._options.users:
            limit = "The cap on requests" if most_users < most_items else "The size of the inputs"
            self._caveats.append(Finding("user-limit", f"{limit} allows only {most_users} requests at once.", "caveat"))

        steps = []
        for step in _steps_by_priority(most_users, self._largest_batch(most_items)):
            if step.users + reading <= requests_left:
                requests_left -= step.users + reading
                steps.append(step)
        self._spare_requests = requests_left + _SPARE_REQUESTS * reading
        return sorted(steps)

    def _largest_batch(self, most_items: int) -> int:
        model = self._model
        if not model.has_batch_axis or model.is_stateful:  # A request of a sequence holds one item.
            return 1
        if model.config and model.config.max_batch_size:
            return min(most_items, model.config.max_batch_size)
        return most_items

    def _warm_up(self) -> None:
        client = self._client
        answered = False
        for _ in range(_WARM_UP_REQUESTS):
            (reply,) = self._send(_Step(repeat=0))
            if not learn_key_header(client, reply):
                check_access(client, reply)
            back_off(client, [reply])
            answered = answered or reply.outcome == "ok"
        if not answered:
            if reply.outcome == "rate limited":
                remedy = "Try again when the server is less busy."
            elif self._has_sample:
                remedy = "Check the sample request."
            else:
                remedy = "If it needs real values, give a sample request (--request)."
            raise JobError(
                f"The model gave no answer: {self._inputs_text()} was {failure_text(client, reply)}. {remedy}"
            )
        if self._has_statistics:
            self._wait(_SETTLING_SECONDS[-1])
            self._statistics = read_statistics(client, self._model)
            self._has_statistics = self._statistics is not None

    def _run_step(self, step: _Step) -> None:
        replies = self._send(step)
        answered = sum(reply.outcome == "ok" for reply in replies)
        activities = {}
        try:
            if self._has_statistics:
                activities = self._read_activities(answered)
        finally:
            self._rounds.append(TritonRound(step.batch, replies, activities))
        if not answered:
            check_access(self._client, replies[0])
        back_off(self._client, replies)

    def _send(self, step: _Step) -> list[Reply]:
        bodies = [self._inputs.body(step.batch) for _ in range(step.users)]
        replies = self._client.run(lambda: self._send_together(bodies), step.users)
        _LOG.debug("%s: %s", step.describe(), ", ".join(f"{each.outcome} in {each.seconds:.3f} s" for each in replies))
        return replies

    async def _send_together(self, bodies: list[Body]) -> list[Reply]:
        start_line = StartLine(len(bodies), _SPREAD_SECONDS / len(bodies))
        path = f"{self._model.path}/infer"
        return await asyncio.gather(*(self._client.post(path, body, start_line) for body in bodies))

    def _read_activities(self, answered: int) -> dict[str, Activity]:
        """Return what each model did since the last reading, or nothing if the statistics do not cover the round."""
        model = self._model
        before = self._statistics
        for attempt, seconds in enumerate(_SETTLING_SECONDS):
            if attempt:
                if not self._spare_requests:
                    break
                self._spare_requests -= 1
            self._wait(seconds)
            after = self._statistics = read_statistics(self._client, model)
            if not before or not after:
                break
            activities = {name: activity_between(before, after, name) for name in (model.name, *model.workers)}
            if any(sum(each.executions.values()) > _MOST_EXECUTIONS for each in activities.values()):
                break
            if activities[model.name].requests >= answered and all(each.is_settled for each in activities.values()):
                return activities
        return {}

    def _wait(self, seconds: float) -> None:
        self._client.run(lambda: asyncio.sleep(seconds), requests=0)

    def _sent_inputs(self) -> tuple[SentInput, ...]:
        clean = self._client.address.clean
        shapes = self._inputs.shapes
        return tuple(SentInput(clean(each.name), each.datatype, shapes[each.name]) for each in self._inputs.tensors)

    def _inputs_text(self) -> str:
        inputs = [f"{each.name} {each.datatype} {list(each.shape)}" for each in self._sent_inputs()]
        source = "the sample's" if self._has_sample else "made-up"
        return f"a request with {source} values for {names_text(self._client, inputs)}"

    def _progress(self, doing: str) -> Progress:
        client = self._client
        clean = client.address.clean
        worker = busiest_worker(self._model, self._rounds)
        config = self._model.workers.get(worker)
        batcher = config.batcher if config else None
        levels = make_levels(self._rounds, worker)
        diagnosis = diagnose(self._model, worker, self._rounds, levels, client.quickest_answer_seconds, clean)
        figures = TritonFigures(
            server=clean(f"{self._server.name} {self._server.version}"),
            ready_models=tuple(clean(name) for name in self._ready or ()),
            inputs=self._sent_inputs(),
            judged_model=clean(worker),
            max_batch_size=config.max_batch_size if config else None,
            dynamic_batching=config.dynamic_batching is not None if config else None,
            max_queue_delay_microseconds=batcher.max_queue_delay_microseconds if batcher else None,
            instances=config.instances if config else None,
            levels=tuple(levels),
            causes=tuple(diagnosis.causes),
            config_change=diagnosis.config_change,
        )
        findings = [
            *diagnosis.findings,
            Finding("inputs", f"One item is {self._inputs_text()}."),
            *failure_findings(client, [reply for each in self._rounds for reply in each.replies]),
            *self._caveats,
        ]
        report = ProbeReport(
            url=client.address.shown,
            model=clean(self._model.name),
            verdict=diagnosis.verdict,
            headline=diagnosis.headline,
            findings=tuple(sorted(findings, key=lambda finding: finding.level == "caveat")),
            requests_sent=client.sent,
            max_requests=client.cap,
            triton=figures,
        )
        return Progress(doing, report)


def _steps_by_priority(most_users: int, largest_batch: int) -> list[_Step]:
    """Return every step that is worth sending, beginning with those that a low cap should keep."""
    steps = []
    for repeat in range(_PASSES):
        steps += [_Step(repeat), _Step(repeat, users=most_users), _Step(repeat, batch=largest_batch)]
    # The sizes in between only show the shape of the curve, but one pass of them matters more than a third of users.
    steps.remove(_Step(_PASSES - 1, users=most_users))
    for repeat in range(_PASSES):
        steps += [_Step(repeat, batch=size) for size in _powers_of_two_below(largest_batch)]
        steps += [_Step(repeat, users=users) for users in _powers_of_two_below(most_users)]
        steps.append(_Step(repeat, users=most_users))
    return list(dict.fromkeys(steps))


def _powers_of_two_below(limit: int) -> Iterator[int]:
    size = 2
    while size < limit:
        yield size
        size *= 2

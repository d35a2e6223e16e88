"""The verdict on a Triton model, its causes and their cures."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

from tuner.core.units import counted, figure_text
from tuner.features.probe.figures import Finding
from tuner.features.probe.options import KEY_VARIABLE
from tuner.features.probe.table import batches_text, seconds_text
from tuner.features.probe.triton import config_change
from tuner.features.probe.triton.evidence import Evidence, Growth
from tuner.features.probe.triton.figures import Cause, TritonLevel, TritonRound
from tuner.features.probe.triton.server import Batcher, Model, ModelConfig
from tuner.measure import batching
from tuner.measure.batching import Verdict

# A delay should be this many times the spread of the requests that it is to gather.
_DELAY_MARGIN = 1.25
_SHORTEST_DELAY_MICROSECONDS = 1000
_BAD_BATCH_STATUSES = (400, 500)
_REFUSES_BATCHES = (
    "max_batch_size allows batches, but every request with more than one item was refused. Unless the server's error "
    "names another cause, the model has a batch of 1 fixed inside it: export it again with a dynamic first axis."
)
_REASONS: dict[Cause, str] = {
    "no-batch-dimension": "the model has no batch dimension",
    "no-dynamic-batching": "dynamic_batching is not set",
    "queue-delay-too-short": "the queue delay is too short to gather requests",
    "preferred-batch-too-small": "preferred_batch_size keeps the batches small",
    "not-joined": "Triton does not join the requests",
    "model-loops": "the model's time grows in line with the batch, as if it loops over it",
}


@dataclass
class Diagnosis:
    verdict: Verdict | None = None
    headline: str = ""
    findings: list[Finding] = field(default_factory=list)
    causes: list[Cause] = field(default_factory=list)
    config_change: str | None = None


def busiest_worker(model: Model, rounds: Sequence[TritonRound]) -> str:
    """Return the model to judge. In an ensemble, that is the step that took the most time under several users."""
    seconds = dict.fromkeys(model.workers, 0.0)
    for each in rounds:
        if len(each.replies) > 1 and each.activities:
            for name, config in model.workers.items():
                instances = config.instances if config else 1
                seconds[name] += sum(each.activities[name].model_seconds.values()) / instances
    if model.is_ensemble and not any(seconds.values()):
        return model.name
    return max(seconds, key=lambda name: seconds[name])


def diagnose(
    model: Model,
    worker: str,
    rounds: Sequence[TritonRound],
    levels: Sequence[TritonLevel],
    transfer_seconds: float,
    clean: Callable[[str], str],
) -> Diagnosis:
    """Judge `worker`, of which `levels` are the figures. `clean` makes the server's words fit to be shown."""
    if any(activity.cache_hits > 0 for each in rounds for activity in each.activities.values()):
        text = "Turn response_cache off for the probe, since the same values are sent more than once."
        headline = "No verdict: Triton answered from its response cache, without running the model."
        return Diagnosis(None, headline, [Finding("cached", text, "caveat")])
    shared_levels = [level for level in levels if level.served > 1 and level.gain is not None]
    if not shared_levels and _refuses_batches(model, rounds):  # The requests that Triton joins then fail too.
        cause: Cause = "no-batch-dimension"
        return Diagnosis("serial", f"Serial: {_REASONS[cause]}.", [Finding(cause, _REFUSES_BATCHES)], [cause])
    if not shared_levels:
        return Diagnosis(None, "No verdict: too few answers came, alone and together, to compare.")
    evidence = Evidence(model.workers.get(worker), rounds, levels, shared_levels[-1], transfer_seconds)
    return _Judge(model, worker, rounds, evidence, clean).judge()


class _Judge:
    def __init__(
        self, model: Model, worker: str, rounds: Sequence[TritonRound], evidence: Evidence, clean: Callable[[str], str]
    ) -> None:
        self._model = model
        self._worker = worker
        self._rounds = rounds
        self._evidence = evidence
        self._clean = clean
        self._config = model.workers.get(worker)
        self._batcher = self._config.batcher if self._config else None
        self._diagnosis = Diagnosis()

    def judge(self) -> Diagnosis:
        diagnosis = self._diagnosis
        in_one_request = self._evidence.growth_in_one_request
        joined = self._evidence.growth_when_joined
        self._check_scheduler()
        self._check_model(in_one_request, joined)
        diagnosis.verdict = self._verdict(joined)
        diagnosis.headline = f"{diagnosis.verdict.capitalize()}: {self._reason(diagnosis.verdict)}."
        self._add_evidence(in_one_request, joined)
        self._add_caveats()
        return diagnosis

    def _suggested_delay(self) -> int:
        """Return a queue delay, in microseconds, that would have gathered the probe's requests."""
        evidence = self._evidence
        spread = evidence.sending_spread
        if self._model.is_ensemble and evidence.has_statistics:
            # An earlier step may hand them on one by one. That spreads the answers by more than this step's own work.
            own_work = min(sum(sizes) for sizes in evidence.busiest.batches_by_round) * (evidence.lone.model_s or 0)
            spread = max(spread, evidence.answering_spread - own_work)
        microseconds = _DELAY_MARGIN * max(spread, evidence.delay_seconds) * 1e6
        return _round_up(max(microseconds, _SHORTEST_DELAY_MICROSECONDS))

    # The causes

    def _add_cause(self, cause: Cause, text: str, change: Sequence[str] = ()) -> None:
        diagnosis = self._diagnosis
        if cause not in diagnosis.causes:
            diagnosis.causes.append(cause)
        diagnosis.findings.append(Finding(cause, text))
        if change:
            heading = f"# In the config.pbtxt of {self._clean(self._worker)}, in place of any such lines:"
            diagnosis.config_change = "\n".join([heading, *change])

    def _check_scheduler(self) -> None:
        config = self._config
        if config and config.max_batch_size <= 1:
            self._add_no_batch_dimension(config)
        elif config and not self._batcher:
            text = (
                "The model takes batches, but without dynamic_batching Triton runs each request by itself. Add it, or "
                "have the client send whole batches. A lone request will then wait for the queue delay."
            )
            self._add_cause("no-dynamic-batching", text, config_change.gather(config, self._suggested_delay()))
        elif self._evidence.is_gathered or not self._evidence.shows_batches:
            return
        elif config and self._batcher:
            self._add_reason_for_small_batches(config, self._batcher)
        else:
            self._add_cause("not-joined", "Check that config.pbtxt has a max_batch_size over 1, and dynamic_batching.")

    def _add_no_batch_dimension(self, config: ModelConfig) -> None:
        text = f"max_batch_size is {config.max_batch_size}, so Triton never joins requests. "
        if config.max_batch_size == 1:
            text += "Raise it, if the model's first axis can be of any size."
        elif config_change.has_axis_to_spare(config):
            text += (
                "Every input begins with an axis of any size. If that is the batch, only the config needs to change."
            )
        else:
            text += (
                "The model itself must first take a batch as the first axis of every input and output. Export it again "
                "with that axis dynamic (dynamic_axes for ONNX, a profile with a larger maximum for TensorRT)."
            )
        change = config_change.allow_batches(config, self._clean)
        change += config_change.gather(config, self._suggested_delay())
        self._add_cause("no-batch-dimension", text, change)

    def _add_reason_for_small_batches(self, config: ModelConfig, batcher: Batcher) -> None:
        evidence = self._evidence
        preferred = max(batcher.preferred_batch_size, default=config.max_batch_size)
        spread = evidence.sending_spread
        change = config_change.gather(config, self._suggested_delay())
        if preferred < batching.batched_gain(evidence.room):
            text = f"Triton starts a batch as soon as it has the preferred_batch_size of {preferred}. Remove that line."
            self._add_cause("preferred-batch-too-small", text, change)
        elif evidence.delay_seconds > _DELAY_MARGIN * max(spread, evidence.answering_spread):
            text = (
                f"The queue delay of {seconds_text(evidence.delay_seconds)} is long enough for them. Triton joins only "
                "requests of equal shape that reach the same server, so look for a step that gives them different "
                "shapes, or a load balancer."
            )
            self._add_cause("not-joined", text)
        else:
            text = (
                f"max_queue_delay_microseconds is {batcher.max_queue_delay_microseconds}, and the requests went out "
                f"over {seconds_text(spread)}. A free instance of the model takes each before the next has come. "
            )
            if config.instances > 1:
                text += f"It has {config.instances} instances, and fewer would gather more. "
            text += (
                "The delay should span the arrivals that you want joined. A lone request waits for all of it, so it "
                "pays only where the model cannot keep up with your traffic."
            )
            self._add_cause("queue-delay-too-short", text, change)

    def _check_model(self, in_one_request: Growth | None, joined: Growth | None) -> None:
        if _refuses_batches(self._model, self._rounds):
            self._add_cause("no-batch-dimension", _REFUSES_BATCHES)
        if in_one_request and in_one_request.is_loop:
            text = (
                f"{_growth_text(in_one_request, 'items in one request')}. No line of config.pbtxt cures that: make the "
                "model work across its first axis in one call. A model that fills its device with one item, as is "
                "usual on a CPU, looks the same, and then only more devices help."
            )
            self._add_cause("model-loops", text)
        elif joined and joined.is_loop:
            text = f"{_growth_text(joined, 'joined requests')}. No line of config.pbtxt cures that. "
            if self._config and self._config.backend == "python":
                text += (
                    "The Python back end gives execute() a list of requests, and does not join their tensors. "
                    "Concatenate them, call the model once, and split its output."
                )
            else:
                text += "The back end must join their tensors and call the model once."
            self._add_cause("model-loops", text)

    # The verdict

    def _verdict(self, joined: Growth | None) -> Verdict:
        evidence = self._evidence
        causes = self._diagnosis.causes
        by_throughput = batching.verdict(evidence.room, evidence.clear_gain)
        if not causes and not evidence.shows_batches:
            return by_throughput
        if not causes:
            return "partly batched" if joined and joined.gains_little else "batched"
        if evidence.typical_batch > 1 and "model-loops" not in causes:
            return "partly batched"
        # Nothing is shared between the requests. With one instance, any gain is only their transfers overlapping.
        is_side_by_side = not self._config or self._config.instances > 1
        return "partly batched" if is_side_by_side and by_throughput != "serial" else "serial"

    def _reason(self, verdict: Verdict) -> str:
        evidence = self._evidence
        if causes := self._diagnosis.causes:
            return ", and ".join(_REASONS[cause] for cause in causes)
        users = evidence.busiest.served
        if not evidence.shows_batches:
            if verdict == "serial":
                return f"{users} users get no clear gain in throughput"
            return f"{users} users get {evidence.clear_gain:.1f} times the throughput of one"
        if verdict == "batched" and not evidence.has_statistics:
            return f"by the timings and the config, {users} requests sent together run in batches"
        if verdict == "batched" and evidence.typical_batch >= users:
            return f"{users} requests sent together run as one batch"
        if verdict == "batched":
            return f"of {users} requests sent together, most run in batches of {evidence.typical_batch} or more"
        return "Triton joins the requests, but the model gains little from a batch"

    def _add_evidence(self, in_one_request: Growth | None, joined: Growth | None) -> None:
        findings = self._diagnosis.findings
        causes = self._diagnosis.causes
        if self._evidence.has_statistics:
            findings.append(Finding("executions", self._executions_text()))
        growths = {"items in one request": in_one_request, "joined requests": joined}
        sentences = [f"{_growth_text(growth, things)}." for things, growth in growths.items() if growth]
        if sentences and "model-loops" not in causes:
            findings.append(Finding("model-time", " ".join(sentences)))
        if not causes and joined and joined.gains_little:
            each_further = seconds_text(joined.share * joined.lone_seconds)
            text = (
                f"Each further request adds {each_further}. A part of the model may loop over the batch, or its "
                "arithmetic nearly fills the device, as is usual on a CPU."
            )
            findings.append(Finding("small-gain", text))
        findings.append(Finding("throughput", self._throughput_text()))
        if self._model.is_ensemble and self._evidence.has_statistics:
            findings.append(Finding("ensemble", self._ensemble_text()))

        config = self._config
        if config and config.instances > 1 and self._diagnosis.verdict == "partly batched" and causes:
            text = f"The model's {config.instances} instances run side by side, which gains without batching."
            findings.append(Finding("instances", text))
        if not causes and self._batcher and self._first_runs_alone():
            text = (
                "The first request ran alone, and the others gathered only while the model was busy with it. To gather "
                f"that one too, raise max_queue_delay_microseconds from {self._batcher.max_queue_delay_microseconds} "
                f"to {self._suggested_delay()}. A lone request would wait that long."
            )
            findings.append(Finding("first-alone", text))

    def _first_runs_alone(self) -> bool:
        evidence = self._evidence
        by_round = evidence.busiest.batches_by_round
        is_delay_short = evidence.delay_seconds < _DELAY_MARGIN * evidence.sending_spread
        return is_delay_short and bool(by_round) and all(1 in sizes for sizes in by_round)

    def _executions_text(self) -> str:
        busiest = self._evidence.busiest
        first, *later = busiest.batches_by_round
        text = (
            f"{busiest.served} requests sent together ran as {counted(len(first), 'execution')} ({batches_text(first)})"
        )
        if later and all(sizes == first for sizes in later):
            text += " in each round"
        elif later:
            text += f", and then as {' and '.join(f'{len(sizes)} ({batches_text(sizes)})' for sizes in later)}"
        return (
            f"{text}. They waited {seconds_text(busiest.queue_s or 0)} in the queue on average (Triton's statistics)."
        )

    def _throughput_text(self) -> str:
        evidence = self._evidence
        busiest = evidence.busiest
        if busiest.gain_low is None or busiest.gain_high is None:
            ratio = f"{busiest.gain:.1f} times (calculated, from one round)"
        else:
            is_noise = busiest.gain_low <= 1 <= busiest.gain_high
            ratio = "the same within the noise" if is_noise else f"{busiest.gain:.1f} times"
            ratio += f" (calculated; {busiest.gain_low:.1f} to {busiest.gain_high:.1f} over the rounds)"
        text = (
            f"{busiest.served} users together get {figure_text(busiest.items_per_s)} items/s, and one alone "
            f"{figure_text(evidence.lone.items_per_s)} (measured): {ratio}."
        )
        if evidence.delay_seconds > evidence.lone.total_s / 4:
            delay = seconds_text(evidence.delay_seconds)
            text += f" That flatters it, since a lone request waits out the delay of {delay}."
        elif evidence.lone.model_s and evidence.lone.model_s < evidence.lone.total_s / 2:
            text += (
                f" The model takes only {seconds_text(evidence.lone.model_s)} of a lone request's "
                f"{seconds_text(evidence.lone.total_s)}, so this says little about it."
            )
        return text

    def _ensemble_text(self) -> str:
        text = (
            f"This is an ensemble. The statistics are of the step that took the most time, {self._clean(self._worker)}."
        )
        activities = next(each.activities for each in self._evidence.busiest_rounds if each.activities)
        for name in self._model.workers:
            if name != self._worker:
                executions = sum(activities[name].executions.values())
                text += f" {self._clean(name)} ran them as {counted(executions, 'execution')}."
        return text

    def _add_caveats(self) -> None:
        findings = self._diagnosis.findings
        if not self._evidence.has_statistics:
            text = (
                "The server gave no statistics, so the batches and the model's times are inferred. If Triton restricts "
                f"them, as PyTriton does by default, put its access token in {KEY_VARIABLE}. In PyTriton, that is the "
                "access_token of TritonSecurityConfig."
            )
            findings.append(Finding("no-statistics", text, "caveat"))
        if not self._config and not self._model.is_ensemble:
            text = "The server does not give the model's configuration, so no setting can be named as the cause."
            findings.append(Finding("no-config", text, "caveat"))
        if self._evidence.is_noisy:
            text = "The model's time for one item more than doubled between rounds. Probe again on a quieter server."
            findings.append(Finding("noisy", text, "caveat"))
        name = self._model.name
        others = sum(
            max(0, each.activities[name].requests - len(each.replies)) for each in self._rounds if each.activities
        )
        if others:
            text = (
                f"Triton counted {counted(others, 'more request')} than the probe sent. That traffic is in the figures."
            )
            findings.append(Finding("other-traffic", text, "caveat"))


def _refuses_batches(model: Model, rounds: Sequence[TritonRound]) -> bool:
    """Return whether the model answers one item, but fails on every batch that its config allows."""
    if not model.config or model.config.max_batch_size < 2:
        return False
    answers_one_item = any(each.good_replies for each in rounds if each.batch == 1)
    statuses = {reply.status for each in rounds if each.batch > 1 for reply in each.replies}
    return answers_one_item and bool(statuses) and statuses.issubset(_BAD_BATCH_STATUSES)


def _growth_text(growth: Growth, things: str) -> str:
    batch = seconds_text(growth.batch_seconds)
    lone = seconds_text(growth.lone_seconds)
    if growth.is_inferred:
        return f"{growth.size} {things} take the model about {batch}, and one about {lone} (inferred)"
    return f"{growth.size} {things} take the model {batch}, and one takes {lone}"


def _round_up(number: float) -> int:
    """Return the next of 1, 2, 5, 10, 20, 50 and so on."""
    power = int(10 ** math.floor(math.log10(number)))
    return next(step * power for step in (1, 2, 5, 10) if step * power >= number)

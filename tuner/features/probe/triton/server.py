"""What Triton says of itself: its models, their configurations and their statistics."""

import logging
import re
from dataclasses import dataclass
from typing import Annotated, TypeVar
from urllib.parse import quote

import msgspec

from tuner.core.errors import InputError, JobError
from tuner.features.probe.client import Body, Client, json_body
from tuner.features.probe.replies import Reply
from tuner.features.probe.triton.figures import Activity
from tuner.features.probe.warm_up import check_access, choose_model, failure_text, names_text

T = TypeVar("T")
# Triton's numbers have 64 bits. A larger one could overflow the arithmetic that follows.
Count = Annotated[int, msgspec.Meta(ge=0, le=2**63 - 1)]
ANY_SIZE = -1

_LOG = logging.getLogger(__name__)
_NO_SUCH_MODEL_STATUSES = (400, 404)  # Older versions answer 400.
_RESTRICTED = re.compile(r"This API is restricted, expecting header '([\w-]{1,100})'", re.ASCII)

# The classes down to `Model` are the parts of Triton's answers that the probe reads, under Triton's own names.


class Server(msgspec.Struct):
    name: str
    extensions: list[str]
    version: str = ""


class _IndexEntry(msgspec.Struct):
    name: str
    state: str = ""


class TensorMetadata(msgspec.Struct):
    name: str
    datatype: str
    shape: list[Annotated[int, msgspec.Meta(ge=ANY_SIZE)]]  # with the batch axis, if the model has one


class _ModelMetadata(msgspec.Struct):
    inputs: list[TensorMetadata]


class TensorConfig(msgspec.Struct):
    name: str
    data_type: str = ""
    dims: list[int] = []
    optional: bool = False


class Batcher(msgspec.Struct):
    preferred_batch_size: list[Count] = []
    max_queue_delay_microseconds: Count = 0


class _SequenceBatching(msgspec.Struct):
    oldest: Batcher | None = None
    direct: Batcher | None = None


class _InstanceGroup(msgspec.Struct):
    count: Count = 1
    gpus: list[int] = []


class _Step(msgspec.Struct):
    model_name: str


class _EnsembleScheduling(msgspec.Struct):
    step: list[_Step] = []


class _TransactionPolicy(msgspec.Struct):
    decoupled: bool = False


class ModelConfig(msgspec.Struct):
    """A config.pbtxt as Triton runs it, which is after auto-completion."""

    max_batch_size: Count = 0
    backend: str = ""
    input: list[TensorConfig] = []
    output: list[TensorConfig] = []
    dynamic_batching: Batcher | None = None
    sequence_batching: _SequenceBatching | None = None
    ensemble_scheduling: _EnsembleScheduling | None = None
    instance_group: list[_InstanceGroup] = []
    model_transaction_policy: _TransactionPolicy | None = None

    @property
    def batcher(self) -> Batcher | None:
        """The settings by which requests are joined, or None if nothing joins them."""
        if self.sequence_batching:
            return self.sequence_batching.oldest or self.sequence_batching.direct or Batcher()
        return self.dynamic_batching

    @property
    def instances(self) -> int:
        """The executions that can run side by side. A group has its count on each of its GPUs."""
        return sum(group.count * max(1, len(group.gpus)) for group in self.instance_group) or 1


class _Duration(msgspec.Struct, frozen=True):
    count: Count = 0
    ns: Count = 0


class _InferenceStats(msgspec.Struct):
    success: _Duration
    queue: _Duration = _Duration()
    cache_hit: _Duration = _Duration()


class _BatchStats(msgspec.Struct):
    batch_size: Count
    compute_infer: _Duration


class _ModelStats(msgspec.Struct):
    name: str
    inference_stats: _InferenceStats
    inference_count: Count = 0
    batch_stats: list[_BatchStats] = []


class Statistics(msgspec.Struct):
    """The totals since each version of each model was loaded."""

    model_stats: list[_ModelStats]


@dataclass(frozen=True)
class Model:
    """The model that is probed."""

    name: str
    path: str  # under /v2
    inputs: list[TensorMetadata]  # with the optional ones
    config: ModelConfig | None  # None where the server does not give it
    # The models that do the work, by name: this one, or the steps of an ensemble.
    workers: dict[str, ModelConfig | None]

    @property
    def is_ensemble(self) -> bool:
        return self.name not in self.workers

    @property
    def is_stateful(self) -> bool:
        """Whether each request must belong to a sequence."""
        return any(config and config.sequence_batching for config in self.workers.values())

    @property
    def has_batch_axis(self) -> bool:
        """Whether a request may hold several items. A model may have such an axis although Triton knows of none."""
        if self.config and self.config.max_batch_size:
            return True
        return all(len(each.shape) > 1 and each.shape[0] == ANY_SIZE for each in self.inputs)


def find_triton(client: Client) -> Server | None:
    """Return the server's description if it speaks Triton's protocol, and then turn the client to that."""
    openai_base = client.base
    address = client.address.for_triton()
    client.base = address.bases[0]
    server = _read(client, "", Server)
    if server:
        client.address = address
    else:
        client.base = openai_base
    return server


def ready_models(client: Client) -> list[str] | None:
    """Return the names of the models that are loaded, or None if the server does not list them."""
    _, answer = _ask(client, "/repository/index", json_body({"ready": True}))
    entries = _convert(answer, list[_IndexEntry])
    if entries is None:
        return None
    return list(dict.fromkeys(entry.name for entry in entries if entry.state == "READY"))


def read_model(client: Client, named: str | None, ready: list[str] | None) -> Model:
    """Return the model that the user named, or the only one. Raise InputError or JobError if it cannot be probed."""
    address = client.address
    name = choose_model(client, named or address.model, ready or [])
    if not name and ready is None:
        raise InputError(f"{address.shown} does not list its models. Name one (--model).")
    if not name:
        raise JobError(
            f"{address.shown} has no model that is ready. Load one, or see the server's log for why it failed."
        )
    client.model = name
    shown_name = names_text(client, [name])
    path = _path_of(name)
    if name == address.model and address.model_version:
        path += f"/versions/{address.model_version}"

    reply, answer = _ask(client, path)
    check_access(client, reply)
    if reply.status in _NO_SUCH_MODEL_STATUSES:
        remedy = f"These are ready: {names_text(client, ready)}." if ready else "Check its name, and that it is loaded."
        raise InputError(f"The request for the model {shown_name} was {failure_text(client, reply)}. {remedy}")
    metadata = _convert(answer, _ModelMetadata)
    if not metadata or not metadata.inputs:
        raise JobError(f"{address.shown} does not say which inputs {shown_name} takes, so it cannot be probed.")

    config = _read(client, f"{path}/config", ModelConfig)
    if config and config.model_transaction_policy and config.model_transaction_policy.decoupled:
        raise InputError(
            f"The model {shown_name} streams its answers (it is decoupled), and Triton's infer endpoint does not serve "
            "such models. The vLLM and TensorRT-LLM back ends batch by themselves: probe the port of Triton's OpenAI "
            "front end instead."
        )
    return Model(name, path, metadata.inputs, config, _workers(client, name, config) or {name: None})


def read_statistics(client: Client, model: Model) -> Statistics | None:
    """Return the statistics that cover the model and its steps, or None if the server does not give them."""
    return _read(client, "/models/stats" if model.is_ensemble else f"{model.path}/stats", Statistics)


def learn_key_header(client: Client, reply: Reply) -> bool:
    """Send the user's key in the header that a refusal names, from now on. Return whether that is a change."""
    # --http-restricted-api lets the server's owner choose the header.
    restricted = _RESTRICTED.search(reply.detail)
    if not restricted or not client.address.key or restricted[1] in client.key_headers:
        return False
    client.key_headers.add(restricted[1])
    return True


def activity_between(before: Statistics, after: Statistics, name: str) -> Activity:
    """Return what the model did between the readings, over all its versions."""
    requests = items = cache_hits = queue_ns = 0
    executions: dict[int, int] = {}
    model_ns: dict[int, int] = {}
    for sign, reading in ((-1, before), (+1, after)):
        for stats in reading.model_stats:
            if stats.name != name:
                continue
            requests += sign * stats.inference_stats.success.count
            items += sign * stats.inference_count
            cache_hits += sign * stats.inference_stats.cache_hit.count
            queue_ns += sign * stats.inference_stats.queue.ns
            for batch in stats.batch_stats:
                size = batch.batch_size
                executions[size] = executions.get(size, 0) + sign * batch.compute_infer.count
                model_ns[size] = model_ns.get(size, 0) + sign * batch.compute_infer.ns
    sizes = sorted(size for size, count in executions.items() if size > 0 and count > 0 and model_ns[size] > 0)
    return Activity(
        requests=requests,
        items=items,
        cache_hits=cache_hits,
        queue_seconds=queue_ns / 1e9,
        executions={size: executions[size] for size in sizes},
        model_seconds={size: model_ns[size] / 1e9 for size in sizes},
    )


def _workers(client: Client, name: str, config: ModelConfig | None) -> dict[str, ModelConfig | None]:
    """Return the model itself, or the models at the ends of an ensemble, whose steps may be ensembles too."""
    configs = {name: config}
    unopened = [config]
    while unopened:
        opened = unopened.pop(0)
        if not opened or not opened.ensemble_scheduling:
            continue
        for step in opened.ensemble_scheduling.step:
            if step.model_name not in configs:
                configs[step.model_name] = _read(client, f"{_path_of(step.model_name)}/config", ModelConfig)
                unopened.append(configs[step.model_name])
    return {each: found for each, found in configs.items() if not (found and found.ensemble_scheduling)}


def _path_of(name: str) -> str:
    return f"/models/{quote(name, safe='', errors='replace')}"


def _ask(client: Client, path: str, body: Body | None = None) -> tuple[Reply, object]:
    reply, answer = client.read_json(path, body)
    if learn_key_header(client, reply):
        return client.read_json(path, body)
    return reply, answer


def _read(client: Client, path: str, kind: type[T]) -> T | None:
    reply, answer = _ask(client, path)
    _LOG.debug("Triton's %s: HTTP %d, %s", kind.__name__, reply.status, reply.outcome)
    return _convert(answer, kind)


def _convert(answer: object, kind: type[T]) -> T | None:
    try:
        # This is not strict, because protobuf's own JSON writes 64-bit numbers as strings.
        return msgspec.convert(answer, kind, strict=False)
    except msgspec.ValidationError:
        return None

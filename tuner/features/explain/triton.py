"""Findings on whether a Triton config.pbtxt lets requests be batched."""

import re

from tuner.features.explain.findings import Finding
from tuner.features.explain.pbtxt import Message, read_message

_LONGEST_CONFIG = 256 * 1024
_FIELDS = "name|platform|backend|max_batch_size|input|output|dynamic_batching|instance_group"
_FIRST_FIELD = re.compile(
    rf"""^[ \t{{]{{0,40}}["']?(?:{_FIELDS})["']?[ \t]{{0,9}}(?::[ \t]{{0,9}}["'\d\[{{$]|\s{{0,9}}[\[{{])""",
    re.MULTILINE,
)
_SIGNS_OF_TRITON = re.compile(
    r"""max_batch_size["']?[ \t]{0,9}:|dynamic_batching|data_type["']?[ \t]{0,9}:[ "]{0,9}TYPE_|instance_group"""
)
_TOKEN_TENSOR = re.compile(r"ids|mask|token", re.IGNORECASE)
_AUTO_COMPLETING = ("onnx", "tensorflow", "tensorrt")  # these back ends fill in what the file leaves out
_ANY_SIZE = -1
_MOST_TENSORS_NAMED = 4
_OWN_BATCHING = Finding(
    "triton-own-batching",
    "The back end does its own batching",
    "This back end batches requests itself, so max_batch_size and dynamic_batching do not decide it. "
    "`gguf-tuner probe URL` measures it through Triton's OpenAI front end.",
)
_CHECK_BATCH_AXIS = Finding(
    "triton-batch-axis",
    "The configuration is fine: check the model's batch axis",
    "Nothing in max_batch_size, dynamic_batching or dims stops Triton from batching. "
    "If timings still grow in step with the batch, look at the exported model's batch axis. The first axis of every "
    "input and output must be dynamic, and the graph must really work across it. A model that was traced with one "
    "example often has 1 fixed inside it, or loops over the batch. Export it again with a dynamic first axis "
    "(dynamic_axes for ONNX, a profile with a larger maximum for TensorRT), and time batches of 1 and 8 outside "
    "Triton.",
)


def read_triton(text: str) -> list[Finding]:
    config = _find_config(text)
    if config is None:
        return []
    backend = " ".join(str(word) for word in config.get("backend", []) + config.get("platform", [])).lower()
    is_tensorrt_llm = "tensorrtllm" in backend
    if "vllm" in backend or (is_tensorrt_llm and "inflight" in text):
        return [_OWN_BATCHING]

    max_batch = _first_number(config, "max_batch_size")
    auto_completes = any(name in backend for name in _AUTO_COMPLETING) and not is_tensorrt_llm
    findings = [_max_batch_size(max_batch, auto_completes), _scheduler(config, max_batch, auto_completes)]
    if dims := _dims(config, max_batch):
        findings.append(dims)
    if any(finding.level == "problem" for finding in findings):
        return findings
    return [_CHECK_BATCH_AXIS, *findings]


def _find_config(text: str) -> Message | None:
    text = text.replace("\N{NO-BREAK SPACE}", " ")
    if len(text) > _LONGEST_CONFIG or not _SIGNS_OF_TRITON.search(text):
        return None
    first_field = _FIRST_FIELD.search(text)
    return read_message(text[first_field.start() :]) if first_field else None


def _max_batch_size(max_batch: int | None, auto_completes: bool) -> Finding:
    finding_id = "triton-max-batch-size"
    figures = {"max_batch_size": max_batch}
    if not max_batch and auto_completes:
        unset = "not set" if max_batch is None else "0, which this back end takes as not set"
        text = (
            f"It is {unset}, so Triton takes it from the model, or uses 4, if the model has a batch axis. With "
            "--disable-auto-complete-config it is 0, and nothing is batched. Set it to the largest batch that fits."
        )
        return Finding(finding_id, "max_batch_size is left to Triton", text, measured=figures)
    if max_batch is not None and max_batch > 1:
        text = f"Triton may put up to {max_batch} requests in a batch."
    else:
        value = "not set, which means 0" if max_batch is None else max_batch
        text = (
            f"It is {value}, so Triton never joins requests. Set it to the largest batch that fits, such as 32, and "
            "leave the batch axis out of dims."
        )
        return Finding(finding_id, "max_batch_size forbids batches", text, "problem", measured=figures)
    return Finding(finding_id, "max_batch_size allows batches", text, measured=figures)


def _scheduler(config: Message, max_batch: int | None, auto_completes: bool) -> Finding:
    finding_id = "triton-dynamic-batching"
    if "ensemble_scheduling" in config:
        return Finding(finding_id, "This is an ensemble", "Its steps do the batching. Check the config.pbtxt of each.")
    if "sequence_batching" in config:
        text = "sequence_batching joins requests of different sequences only."
        return Finding(finding_id, "Sequences are batched", text)
    if "dynamic_batching" not in config:
        if auto_completes and max_batch != 1:
            text = (
                "The file has none, but this back end adds it for a model that can batch, unless Triton is started "
                "with --disable-auto-complete-config. Add dynamic_batching { } to be sure, or to set a queue delay."
            )
            return Finding(finding_id, "dynamic_batching is left to Triton", text)
        text = "Without it, each request runs alone unless the client sends a whole batch. Add dynamic_batching { }."
        return Finding(finding_id, "dynamic_batching is missing", text, "problem")

    batcher = next(iter(_messages(config, "dynamic_batching")), {})
    delay = _first_number(batcher, "max_queue_delay_microseconds") or 0
    preferred = max(_numbers(batcher, "preferred_batch_size"), default=None)
    figures = {"queue_delay_microseconds": delay, "largest_preferred_batch": preferred}
    is_left_to_triton = max_batch is None or (max_batch == 0 and auto_completes)
    if not is_left_to_triton and preferred and preferred > (max_batch or 0):
        text = f"A preferred_batch_size of {preferred} is above max_batch_size, so Triton refuses the model. Lower it."
        return Finding(finding_id, "dynamic_batching asks for too much", text, "problem", measured=figures)
    if delay:
        text = f"Triton waits up to {delay / 1000:g} ms to fill a batch."
    else:
        text = "Triton does not wait to fill a batch; max_queue_delay_microseconds would let it."
    text += " Only requests that are in flight together can be joined, so the client must not send them one by one."
    return Finding(finding_id, "dynamic_batching is on", text, measured=figures)


def _dims(config: Message, max_batch: int | None) -> Finding | None:
    with_batch_axis, fixed_at_one, ragged = [], [], []
    for side in ("input", "output"):
        for tensor in _messages(config, side):
            name = str(tensor["name"][0])[:60] if tensor.get("name") else side
            dims = _numbers(tensor, "dims")
            label = f"{name} {dims[:8]}"
            is_token_input = side == "input" and bool(_TOKEN_TENSOR.search(name))
            if max_batch and "reshape" not in tensor and _includes_batch_axis(dims, max_batch, is_token_input):
                with_batch_axis.append(label)
            elif max_batch == 0 and len(dims) > 1 and dims[0] == 1:
                fixed_at_one.append(label)
            elif side == "input" and _ANY_SIZE in dims and tensor.get("allow_ragged_batch") != ["true"]:
                ragged.append(label)

    if with_batch_axis:
        text = (
            "Triton puts the batch axis in front of dims by itself, yet these seem to have one: "
            f"{_listed(with_batch_axis)}. If that first number is the batch, remove it. The model's own first axis "
            "must then be dynamic."
        )
        return Finding("triton-dims", "dims seem to include the batch axis", text, "problem")
    if fixed_at_one:
        text = (
            f"These fix the first axis at 1: {_listed(fixed_at_one)}. Export the model with a dynamic first axis, and "
            "leave that axis out of dims."
        )
        return Finding("triton-dims", "dims fix the batch at one", text, "problem")
    if not (max_batch and _messages(config, "input")):
        return None
    text = "They leave the batch axis to Triton."
    if ragged:
        text += (
            f" These vary in size: {_listed(ragged)}. Only requests of equal shape are joined, so pad them to one "
            "length, or set allow_ragged_batch if the model can take that."
        )
    return Finding("triton-dims", "dims are in order", text)


def _includes_batch_axis(dims: list[int], max_batch: int, is_token_input: bool) -> bool:
    """Guesses whether the first of a tensor's dims is the batch."""
    if len(dims) < 2 or dims[0] not in (1, _ANY_SIZE, max_batch):
        return False
    if len(dims) == 2:  # tokens have only one axis of their own, but [-1, width] may be a sequence of vectors
        return is_token_input or dims[0] == 1
    if len(dims) >= 4 and dims[0] != max_batch:  # an image has only three axes of its own
        return True
    return dims[:2] == [1, _ANY_SIZE]  # [1, height, width] may be a grey image


def _listed(labels: list[str]) -> str:
    text = ", ".join(labels[:_MOST_TENSORS_NAMED])
    return f"{text} and more" if len(labels) > _MOST_TENSORS_NAMED else text


def _messages(message: Message, name: str) -> list[Message]:
    return [value for value in message.get(name, []) if isinstance(value, dict)]


def _numbers(message: Message, name: str) -> list[int]:
    return [int(value) for value in message.get(name, []) if re.fullmatch(r"-?[0-9]{1,12}", str(value))]


def _first_number(message: Message, name: str) -> int | None:
    numbers = _numbers(message, name)
    return numbers[0] if numbers else None

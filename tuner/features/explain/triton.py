"""Whether a Triton config.pbtxt lets requests be batched."""

import re

from tuner.features.explain.findings import Finding, sentences
from tuner.features.explain.pbtxt import Message, read_message

_LONGEST = 1 << 18
_FIELDS = "name|platform|backend|max_batch_size|input|output|dynamic_batching|instance_group"
_FIRST_FIELD = re.compile(
    rf"""^[ \t{{]{{0,40}}["']?(?:{_FIELDS})["']?[ \t]{{0,9}}(?::[ \t]{{0,9}}["'\d\[{{$]|\s{{0,9}}[\[{{])""", re.M
)
_OWN_WORDS = re.compile(
    r"""max_batch_size["']?[ \t]{0,9}:|dynamic_batching|data_type["']?[ \t]{0,9}:[ "]{0,9}TYPE_|instance_group"""
)
_TOKENS = re.compile(r"ids|mask|token", re.IGNORECASE)
_COMPLETED = ("onnx", "tensorflow", "tensorrt")  # back ends that fill in what the file leaves out
_BATCH_AXIS = (
    "If timings still grow in step with the batch, look at the exported model's batch axis. The first axis of every "
    "input and output must be dynamic, and the graph must really work across it. A model that was traced with one "
    "example often has 1 fixed inside it, or loops over the batch. Export it again with a dynamic first axis "
    "(dynamic_axes for ONNX, a profile with a larger maximum for TensorRT), and time batches of 1 and 8 outside Triton."
)


def read_triton(text: str) -> list[Finding]:
    text = text.replace("\xa0", " ")
    first = _FIRST_FIELD.search(text) if len(text) <= _LONGEST and _OWN_WORDS.search(text) else None
    if not first:
        return []
    config = read_message(text[first.start() :])
    backend = " ".join(str(word) for word in config.get("backend", []) + config.get("platform", [])).lower()
    if "vllm" in backend or ("tensorrtllm" in backend and "inflight" in text):
        text = "This back end batches requests itself, so max_batch_size and dynamic_batching do not decide it. "
        text += "`gguf-tuner probe URL` measures it through Triton's OpenAI front end."
        return [Finding("triton-own-batching", "The back end does its own batching", text)]
    size = next(iter(_numbers(config, "max_batch_size")), None)
    is_completed = any(name in backend for name in _COMPLETED) and "tensorrtllm" not in backend
    findings = [_batch_size(size, is_completed), _scheduler(config, size, is_completed), *_dims(config, size)]
    if any(finding.level == "problem" for finding in findings):
        return findings
    text = f"Nothing in max_batch_size, dynamic_batching or dims stops Triton from batching. {_BATCH_AXIS}"
    return [Finding("triton-batch-axis", "The configuration is fine: check the model's batch axis", text), *findings]


def _batch_size(size: int | None, is_completed: bool) -> Finding:
    is_fine = size > 1 if size is not None else is_completed
    if size is None and is_completed:
        text = "It is not set, so Triton takes it from the model, or uses 4, if the model has a batch axis. Set it."
    elif is_fine:
        text = f"Triton may put up to {size} requests in a batch."
    else:
        text = f"It is {'not set, which means 0' if size is None else size}, so Triton never joins requests. Set it to "
        text += "the largest batch that fits, such as 32, and leave the batch axis out of dims."
    title = "max_batch_size allows batches" if is_fine else "max_batch_size forbids batches"
    return Finding("triton-max-batch-size", title, text, "note" if is_fine else "problem", {"max_batch_size": size})


def _scheduler(config: Message, size: int | None, is_completed: bool) -> Finding:
    name = "triton-dynamic-batching"
    if "ensemble_scheduling" in config:
        return Finding(name, "This is an ensemble", "Its steps do the batching. Check the config.pbtxt of each.")
    if "sequence_batching" in config:
        return Finding(name, "Sequences are batched", "sequence_batching joins requests of different sequences only.")
    if "dynamic_batching" not in config:
        text = sentences(
            "Without it, each request runs alone unless the client sends a whole batch. Add dynamic_batching { }.",
            is_completed and "This back end adds it by itself only while auto-completion is on.",
        )
        return Finding(name, "dynamic_batching is missing", text, "problem")
    batcher = next(iter(_messages(config, "dynamic_batching")), {})
    delay = next(iter(_numbers(batcher, "max_queue_delay_microseconds")), 0)
    preferred = max(_numbers(batcher, "preferred_batch_size"), default=None)
    figures = {"queue_delay_microseconds": delay, "largest_preferred_batch": preferred}
    if size is not None and preferred and preferred > size:
        text = f"A preferred_batch_size of {preferred} is above max_batch_size, so Triton refuses the model. Lower it."
        return Finding(name, "dynamic_batching asks for too much", text, "problem", figures)
    text = sentences(
        f"Triton waits up to {delay / 1000:g} ms to fill a batch."
        if delay
        else "Triton does not wait to fill a batch; max_queue_delay_microseconds would let it.",
        "Only requests that are in flight together can be joined, so the client must not send them one by one.",
    )
    return Finding(name, "dynamic_batching is on", text, measured=figures)


def _dims(config: Message, size: int | None) -> list[Finding]:
    doubled, fixed, ragged = [], [], []
    for side in ("input", "output"):
        for tensor in _messages(config, side):
            name, dims = str((tensor.get("name") or [side])[0])[:60], _numbers(tensor, "dims")
            label = f"{name} {dims[:8]}"
            if size and "reshape" not in tensor and _holds_batch_axis(name, dims, size, side):
                doubled.append(label)
            elif size == 0 and len(dims) > 1 and dims[0] == 1:
                fixed.append(label)
            elif side == "input" and -1 in dims and tensor.get("allow_ragged_batch") != ["true"]:
                ragged.append(label)
    if doubled:
        text = f"Triton puts the batch axis in front of dims by itself, yet these seem to have one: {_some(doubled)}. "
        text += "If that first number is the batch, remove it. The model's own first axis must then be dynamic."
        return [Finding("triton-dims", "dims seem to include the batch axis", text, "problem")]
    if fixed:
        text = f"These fix the first axis at 1: {_some(fixed)}. Export the model with a dynamic first axis, and "
        return [Finding("triton-dims", "dims fix the batch at one", text + "leave that axis out of dims.", "problem")]
    if not (size and _messages(config, "input")):
        return []
    text = sentences(
        "They leave the batch axis to Triton.",
        ragged
        and f"These vary in size: {_some(ragged)}. Only requests of equal shape are joined, so pad them to one "
        "length, or set allow_ragged_batch if the model can take that.",
    )
    return [Finding("triton-dims", "dims are in order", text)]


def _holds_batch_axis(name: str, dims: list[int], size: int, side: str) -> bool:
    """A grey image is [1, height, width] and a sequence of vectors [-1, width], so those two pass."""
    if len(dims) < 2 or dims[0] not in (1, -1, size):
        return False
    is_flat = side == "input" and len(dims) == 2 and bool(_TOKENS.search(name))
    return is_flat or (len(dims) >= 4 and dims[0] != size) or (dims[0] == 1 and (len(dims) == 2 or -1 in dims[1:2]))


def _some(labels: list[str]) -> str:
    return ", ".join(labels[:4]) + " and more" * (len(labels) > 4)


def _messages(message: Message, name: str) -> list[Message]:
    return [value for value in message.get(name, []) if isinstance(value, dict)]


def _numbers(message: Message, name: str) -> list[int]:
    return [int(value) for value in message.get(name, []) if re.fullmatch(r"-?[0-9]{1,12}", str(value))]

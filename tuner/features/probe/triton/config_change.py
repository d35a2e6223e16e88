"""The lines of config.pbtxt that cure each cause."""

import json
from collections.abc import Callable, Sequence

from tuner.features.probe.triton.server import ANY_SIZE, ModelConfig, TensorConfig

_USUAL_MAX_BATCH_SIZE = 8


def has_axis_to_spare(config: ModelConfig) -> bool:
    """Return whether every input begins with an axis of any size, which Triton could take for the batch."""
    return all(len(each.dims) > 1 and each.dims[0] == ANY_SIZE for each in config.input)


def allow_batches(config: ModelConfig, clean: Callable[[str], str]) -> list[str]:
    """Return the lines that give a model a batch dimension. `clean` makes the server's words fit to be shown."""
    lines = [f"max_batch_size: {_USUAL_MAX_BATCH_SIZE}"]
    dims_hold_batch = all(len(each.dims) > 1 and each.dims[0] in (1, ANY_SIZE) for each in config.input)
    if config.max_batch_size == 0 and config.input and dims_hold_batch:
        lines.append("# Triton now adds the batch axis, so dims lose their first number. Keep any other fields.")
        lines += _tensors("input", config.input, clean)
        lines += _tensors("output", config.output, clean)
    return lines


def gather(config: ModelConfig, delay_microseconds: int) -> list[str]:
    """Return the lines by which Triton waits that long for requests to join."""
    delay = f"max_queue_delay_microseconds: {delay_microseconds}"
    sequences = config.sequence_batching
    if not sequences:
        return ["dynamic_batching {", f"  {delay}", "}"]
    if sequences.oldest:
        return ["# Within sequence_batching { oldest { ... } }:", delay]
    # The direct strategy waits only while fewer than this share of its slots have a request.
    return ["# Within sequence_batching { ... }:", "direct {", f"  {delay}", "  minimum_slot_utilization: 1", "}"]


def _tensors(side: str, tensors: Sequence[TensorConfig], clean: Callable[[str], str]) -> list[str]:
    entries = []
    for tensor in tensors:
        dims = tensor.dims[1:] if tensor.dims[:1] in ([1], [ANY_SIZE]) else tensor.dims
        fields = [
            f"name: {json.dumps(clean(tensor.name), ensure_ascii=False)}",
            f"data_type: {clean(tensor.data_type)}",
        ]
        if dims:
            fields.append(f"dims: [ {', '.join(str(size) for size in dims)} ]")
        else:  # Triton allows no empty dims, and this is its way to write one value for each item.
            fields.append("dims: [ 1 ] reshape: { shape: [ ] }")
        if tensor.optional:
            fields.append("optional: true")
        entries.append(f"  {{ {' '.join(fields)} }}")
    return [f"{side} [", ",\n".join(entries), "]"]

"""The bodies of infer requests, made up from a model's metadata or repeated from the user's sample."""

import json
import math
import re
import struct
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tuner.core.errors import InputError
from tuner.core.units import MIB, size_text
from tuner.engines.prompts import PromptSource
from tuner.features.probe.client import Body, Client, json_body
from tuner.features.probe.triton.sample import Sample, SampleInput
from tuner.features.probe.triton.server import ANY_SIZE, Model, Server, TensorMetadata
from tuner.features.probe.warm_up import names_text

Array = NDArray[Any]

# NumPy has no BF16, so those values are held as FP32 until they are sent.
_NUMPY_TYPES = {
    "BOOL": "?", "BYTES": "O", "BF16": "<f4", "FP16": "<f2", "FP32": "<f4", "FP64": "<f8",
    "INT8": "i1", "INT16": "<i2", "INT32": "<i4", "INT64": "<i8",
    "UINT8": "u1", "UINT16": "<u2", "UINT32": "<u4", "UINT64": "<u8",
}  # fmt: skip
_BINARY_ONLY_TYPES = ("FP16", "BF16")
# JSON passes every gateway, but with more values than this, parsing it would be much of what is timed.
_MOST_VALUES_AS_JSON = 1024
# An axis of any size gets this many places. It suits tokens, and images whose sides must divide by 32.
_FREE_AXIS_SIZE = 64
_MOST_AXES = 16
_WORDS_IN_A_STRING = 16
_LARGEST_ITEM_BYTES = 32 * MIB
_MOST_STRINGS = 4096
_LARGEST_ROUND_BYTES = 256 * MIB
_TOKEN_IDS = re.compile(r"(input|token)_?id", re.IGNORECASE)
_SEGMENT_IDS = re.compile(r"type|segment", re.IGNORECASE)
_HIGHEST_TOKEN_ID = 99  # Every vocabulary has this many.


class Inputs:
    """Makes the requests for one model. Raises InputError if the sample does not suit it, or none can be made up."""

    def __init__(self, client: Client, server: Server, model: Model, sample: Sample | None) -> None:
        self._client = client
        self._model = model
        self._sample = sample
        self._takes_binary = "binary_tensor_data" in server.extensions
        self._random = np.random.default_rng()
        self._prompts = PromptSource()
        self.tensors = self._sampled_tensors(sample) if sample else self._required_tensors() or model.inputs
        for tensor in self.tensors:
            if tensor.datatype not in _NUMPY_TYPES or len(tensor.shape) > _MOST_AXES:
                raise InputError(f"The input {self._name(tensor)} is of a type or shape that the probe cannot send.")

        self._sampled_items: dict[str, Array] = {}
        if sample:
            given = {each.name: each for each in sample.inputs}
            self._sampled_items = {each.name: self._sampled_item(each, given[each.name]) for each in self.tensors}
            self.shapes = {name: item.shape for name, item in self._sampled_items.items()}
        else:
            self.shapes = {each.name: self._made_up_shape(each) for each in self.tensors}
            self._check_size()

    def most_items(self) -> int:
        """Return how many items one round may hold, so that their bodies fit in memory."""
        return _LARGEST_ROUND_BYTES // len(self.body(1).content)

    def body(self, batch: int) -> Body:
        """Return a request with that many items. Made-up values differ each time, which keeps a cache out of it."""
        arrays = [self._array(tensor, batch) for tensor in self.tensors]
        is_binary = self._takes_binary and self._needs_binary(arrays)
        entries = []
        blocks = []
        for tensor, array in zip(self.tensors, arrays, strict=True):
            entry: dict[str, object] = {"name": tensor.name, "shape": array.shape, "datatype": tensor.datatype}
            if is_binary:
                blocks.append(_to_bytes(array, tensor.datatype))
                entry["parameters"] = {"binary_data_size": len(blocks[-1])}
            elif _has_raw_bytes(array):
                raise InputError(f"The server takes only JSON, so {self._name(tensor)} must be text in the sample.")
            else:
                entry["data"] = array.ravel().tolist()
            entries.append(entry)

        request: dict[str, object] = {"inputs": entries, "parameters": self._parameters()}
        if self._sample and self._sample.outputs:
            parameters = {"binary_data": self._takes_binary}
            request["outputs"] = [{"name": name, "parameters": parameters} for name in self._sample.outputs]
        if not is_binary:
            return json_body(request)
        header = json.dumps(request).encode()
        headers = {"Content-Type": "application/octet-stream", "Inference-Header-Content-Length": str(len(header))}
        return Body(b"".join([header, *blocks]), headers)

    def _parameters(self) -> dict[str, object]:
        parameters: dict[str, object] = dict(self._sample.parameters) if self._sample else {}
        if self._takes_binary:
            parameters["binary_data_output"] = True  # Writing large outputs as JSON can take longer than the model.
        if self._model.is_stateful:
            # Each request is a whole sequence, so that none is left open and none joins a real user's.
            sequence_id = int(self._random.integers(2**30, 2**31))
            parameters |= {"sequence_id": sequence_id, "sequence_start": True, "sequence_end": True}
        return parameters

    def _needs_binary(self, arrays: list[Array]) -> bool:
        if any(tensor.datatype in _BINARY_ONLY_TYPES for tensor in self.tensors):
            return True
        # This goes by one item, so that every size of batch is sent in the same way.
        values = sum(math.prod(shape) for shape in self.shapes.values())
        return values > _MOST_VALUES_AS_JSON or any(_has_raw_bytes(array) for array in arrays)

    def _array(self, tensor: TensorMetadata, batch: int) -> Array:
        if self._sample:
            item = self._sampled_items[tensor.name]
            return item.repeat(batch, axis=0) if batch > 1 else item
        shape = self.shapes[tensor.name]
        if batch > 1:
            shape = (batch, *shape[1:])
        return np.asarray(self._made_up_values(tensor, shape), dtype=_NUMPY_TYPES[tensor.datatype]).reshape(shape)

    def _name(self, tensor: TensorMetadata | SampleInput) -> str:
        return names_text(self._client, [tensor.name])

    def _required_tensors(self) -> list[TensorMetadata]:
        config = self._model.config
        optional = {each.name for each in config.input if each.optional} if config else set()
        return [each for each in self._model.inputs if each.name not in optional]

    def _made_up_shape(self, tensor: TensorMetadata) -> tuple[int, ...]:
        """Return the shape of one item, with the batch axis if there is one."""
        free_size = 1 if tensor.datatype == "BYTES" else _FREE_AXIS_SIZE
        shape = [free_size if size == ANY_SIZE else size for size in tensor.shape]
        if tensor.shape[:1] == [ANY_SIZE] and (self._model.has_batch_axis or len(shape) > 1):
            shape[0] = 1
        return tuple(shape)

    def _made_up_values(self, tensor: TensorMetadata, shape: tuple[int, ...]) -> object:
        if tensor.datatype == "BYTES":
            return [self._prompts.text_of_words(_WORDS_IN_A_STRING) for _ in range(math.prod(shape))]
        if np.dtype(_NUMPY_TYPES[tensor.datatype]).kind == "f":
            return self._random.random(shape, dtype=np.float32)
        if tensor.datatype == "UINT8":  # These are usually pixels.
            return self._random.integers(256, size=shape, dtype=np.uint8)
        # A random whole number is no safe mask, length or index. One is, but some models have only segment 0.
        if _TOKEN_IDS.search(tensor.name):
            return self._random.integers(1, _HIGHEST_TOKEN_ID, size=shape, dtype=np.int8)
        return np.full(shape, 0 if _SEGMENT_IDS.search(tensor.name) else 1, dtype=np.int8)

    def _check_size(self) -> None:
        size = strings = 0
        for tensor in self.tensors:
            values = math.prod(self.shapes[tensor.name])
            size += values * np.dtype(_NUMPY_TYPES[tensor.datatype]).itemsize
            if tensor.datatype == "BYTES":
                strings += values
        if size > _LARGEST_ITEM_BYTES or strings > _MOST_STRINGS:
            raise InputError(
                f"One item for this model would hold over {size_text(_LARGEST_ITEM_BYTES / MIB)} or {_MOST_STRINGS:,} "
                "strings, which is the most that the probe makes up. Give a smaller sample request (--request)."
            )

    def _sampled_tensors(self, sample: Sample) -> list[TensorMetadata]:
        known = [each.name for each in self._model.inputs]
        given = [each.name for each in sample.inputs]
        takes = f"The model takes {names_text(self._client, known)}."
        if unknown := [name for name in given if name not in known]:
            raise InputError(f"The sample request has {names_text(self._client, unknown)}, which is no input. {takes}")
        # Without the configuration, only the server knows which inputs are optional.
        required = self._required_tensors() if self._model.config else []
        missing = [each.name for each in required if each.name not in given]
        if missing or not given:
            raise InputError(f"The sample request lacks {names_text(self._client, missing) or 'inputs'}. {takes}")
        return [each for each in self._model.inputs if each.name in given]

    def _sampled_item(self, tensor: TensorMetadata, given: SampleInput) -> Array:
        """Return the sample's values in the model's type and shape. Of a whole batch, the first item is taken."""
        try:
            values = _to_array(given.data, tensor.datatype)
        except (ValueError, ArithmeticError):
            raise InputError(
                f"The sample's data for {self._name(given)} are not all values of the type {tensor.datatype}, in lists "
                "of equal length. Correct them."
            ) from None
        shape = self._sampled_shape(tensor, given, values)
        fits = len(shape) == len(tensor.shape) and all(
            size > 0 and wanted in (ANY_SIZE, size) for size, wanted in zip(shape, tensor.shape, strict=True)
        )
        if not fits or math.prod(shape) != values.size:
            raise InputError(
                f"The sample's {self._name(given)} has {values.size:,} values in the shape "
                f"{(given.shape or list(values.shape))[:_MOST_AXES]}, and the model takes {tensor.shape}, where -1 is "
                "any size. Correct its data or its shape."
            )
        values = values.reshape(shape)
        return values[:1] if self._model.has_batch_axis else values

    def _sampled_shape(self, tensor: TensorMetadata, given: SampleInput, values: Array) -> list[int]:
        if given.shape is None and values.ndim <= 1:
            # A flat list is one item, and fills the axis of any size if there is one.
            shape = list(tensor.shape)
            if self._model.has_batch_axis:
                shape[:1] = [1]
            fixed_values = math.prod(size for size in shape if size > 0)
            return [values.size // fixed_values if size == ANY_SIZE else size for size in shape]
        shape = list(values.shape) if given.shape is None else given.shape
        return [1, *shape] if len(shape) == len(tensor.shape) - 1 else shape  # The batch axis may be left out.


def _to_array(data: object, datatype: str) -> Array:
    """Convert parsed JSON, and raise ValueError or ArithmeticError rather than change a value."""
    numpy_type = np.dtype(_NUMPY_TYPES[datatype])
    if isinstance(data, bytes) and datatype not in ("BYTES", "BF16"):
        return np.frombuffer(data, numpy_type)
    values = np.array(data, dtype=object)
    allowed = (str, bytes) if datatype == "BYTES" else (int, float)
    if not all(isinstance(value, allowed) for value in values.ravel()):
        raise ValueError
    with np.errstate(over="raise", invalid="raise"):
        converted = values.astype(numpy_type)
    if numpy_type.kind in "biu" and (converted != values).any():
        raise ValueError
    return converted


def _has_raw_bytes(array: Array) -> bool:
    return array.dtype == object and any(isinstance(value, bytes) for value in array.ravel())


def _to_bytes(array: Array, datatype: str) -> bytes:
    if datatype == "BF16":  # This is the upper half of an FP32.
        array = (array.view("<u4") >> 16).astype("<u2")
    if datatype == "BYTES":
        strings = [each if isinstance(each, bytes) else each.encode(errors="replace") for each in array.ravel()]
        return b"".join(struct.pack("<I", len(each)) + each for each in strings)
    return array.tobytes()

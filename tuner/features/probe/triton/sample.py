"""A sample request from the user's file: the body of an infer request, or perf_analyzer's --input-data."""

import base64
import json
import re
from dataclasses import dataclass, field
from typing import Any

import msgspec

from tuner.core.errors import InputError
from tuner.core.text import read_text
from tuner.features.probe.replies import value_at

_CODE_FENCE = re.compile(r"^```\w*$", re.MULTILINE)  # It comes along when a request is copied from a manual.
_EXAMPLE = '{"inputs": [{"name": "x", "shape": [1, 2], "datatype": "FP32", "data": [0.5, 1.5]}]}'


class SampleInput(msgspec.Struct):
    name: str
    data: Any  # a value, or lists of values that are nested to any depth
    shape: list[int] | None = None


class _Output(msgspec.Struct):
    name: str


class _InferRequest(msgspec.Struct):
    inputs: list[SampleInput]
    outputs: list[_Output] = []
    parameters: dict[str, Any] = {}


@dataclass(frozen=True)
class Sample:
    inputs: list[SampleInput]
    outputs: list[str] = field(default_factory=list)  # none stands for all
    parameters: dict[str, Any] = field(default_factory=dict)


def read_sample(path: str) -> Sample:
    """Return the request in the file. Raise InputError if it holds none."""
    text = read_text(path).replace("\N{NO-BREAK SPACE}", " ")
    text = _CODE_FENCE.sub("", text)
    try:
        document = json.loads(text, object_hook=_decode_base64, strict=False)
        if isinstance(value_at(document, "data"), list):
            return Sample(_perf_analyzer_inputs(document["data"]))
        request = msgspec.convert(document, _InferRequest, strict=False)
    except json.JSONDecodeError as error:
        raise InputError(
            f"The sample request is not JSON: see line {error.lineno}, column {error.colno}. "
            f"Give the body of one infer request, such as {_EXAMPLE}."
        ) from None
    except (ValueError, RecursionError) as error:
        raise InputError(
            f"The sample request cannot be used: {error}. Give the body of one infer request, such as {_EXAMPLE}."
        ) from None
    return Sample(request.inputs, [output.name for output in request.outputs], request.parameters)


def _decode_base64(value: dict[str, Any]) -> object:
    """perf_analyzer's files hold raw bytes, such as an image, as {"b64": "..."}."""
    encoded = value.get("b64")
    return base64.b64decode(encoded) if isinstance(encoded, str) else value


def _perf_analyzer_inputs(steps: list[Any]) -> list[SampleInput]:
    """Return the inputs of the first step, which for a stateful model lies within the first stream."""
    first = value_at(steps, 0, 0) or value_at(steps, 0)
    inputs = []
    for name, value in msgspec.convert(first, dict[str, Any]).items():
        if isinstance(value, dict):
            entry = {"name": name, "data": value.get("content"), "shape": value.get("shape")}
        else:
            entry = {"name": name, "data": value}
        inputs.append(msgspec.convert(entry, SampleInput, strict=False))
    return inputs

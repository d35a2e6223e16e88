"""Properties of the reader of sample requests. Nothing here opens a connection."""

import contextlib
import json
import math

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tuner import Control, InputError
from tuner.features.probe.address import read_address
from tuner.features.probe.client import Client
from tuner.features.probe.triton.inputs import Inputs
from tuner.features.probe.triton.sample import read_sample
from tuner.features.probe.triton.server import Model, Server, TensorMetadata

SCALARS = st.one_of(st.none(), st.booleans(), st.integers(), st.floats(), st.text(max_size=3))
RAW = st.fixed_dictionaries({"b64": st.sampled_from(["", "AAAAAA==", "/9j/", "a"])})
DATA = st.recursive(SCALARS | RAW, lambda inner: st.lists(inner, max_size=3), max_leaves=6)
SHAPES = st.lists(st.integers(-1, 3), max_size=3)
TYPES = st.sampled_from(["BOOL", "UINT8", "INT64", "FP16", "BF16", "FP32", "BYTES"])


@pytest.fixture(scope="module")
def file(tmp_path_factory):
    return tmp_path_factory.mktemp("sample") / "sample.json"


@pytest.mark.slow
@settings(max_examples=150, derandomize=True, deadline=None)
@given(data=DATA, shape=st.none() | SHAPES, wanted=SHAPES, datatype=TYPES, is_infer_request=st.booleans())
def test_any_sample_is_refused_or_gives_a_whole_request(file, data, shape, wanted, datatype, is_infer_request):
    if is_infer_request:
        document = {"inputs": [{"name": "x", "data": data, "shape": shape}]}
    else:
        document = {"data": [{"x": {"content": data, "shape": shape}}]}
    file.write_text(json.dumps(document))
    model = Model("m", "/models/m", [TensorMetadata("x", datatype, wanted)], None, {"m": None})
    client = Client(read_address("127.0.0.1:1"), 0, 1, Control())
    with contextlib.suppress(InputError):
        inputs = Inputs(client, Server("triton", ["binary_tensor_data"]), model, read_sample(str(file)))
        body = inputs.body(2 if model.has_batch_axis else 1)
        header_length = int(body.headers.get("Inference-Header-Content-Length", len(body.content)))
        (sent,) = json.loads(body.content[:header_length])["inputs"]
        assert all(size in (-1, got) for size, got in zip(wanted, sent["shape"], strict=True))
        if "data" in sent:
            assert len(sent["data"]) == math.prod(sent["shape"])
        else:
            assert sent["parameters"]["binary_data_size"] == len(body.content) - header_length

"""A small server whose answers have the shapes of Triton 2.51's. `benchmarks.triton` tries the real one.

Nothing here sleeps. The statistics are worked out from each model's rule, so no test depends on the host's timing.
"""

import contextlib
import json
import math
import re
import struct
from dataclasses import dataclass, field
from urllib.parse import unquote

from tests.tuner.features.probe.servers import Faulty, Handler

EXTENSIONS = ["model_repository", "model_configuration", "binary_tensor_data", "parameters", "statistics"]
WIDTHS = {"BOOL": 1, "UINT8": 1, "FP16": 2, "BF16": 2, "INT32": 4, "FP32": 4, "INT64": 8}


def batcher(delay=0, preferred=8):
    return {"dynamic_batching": {"preferred_batch_size": [preferred], "max_queue_delay_microseconds": delay}}


def first_alone(requests):
    return [each for each in (requests[:1], requests[1:]) if each]


def one_by_one(requests):
    return [[each] for each in requests]


@dataclass
class Model:
    """`joins` divides a round's requests into executions, and `seconds` is what one costs. A request is its size."""

    config: dict = field(default_factory=batcher)
    joins: object = first_alone
    seconds: object = lambda requests: 0.04
    max_batch_size: int = 8
    inputs: tuple = (("x", "FP32", [4]),)
    is_cached: bool = False

    def __post_init__(self):
        self.pending, self.executions, self.requests = [], [], 0

    @property
    def steps(self):
        return [step["model_name"] for step in self.config.get("ensemble_scheduling", {}).get("step", [])]

    def metadata(self):
        axis = [-1] if self.max_batch_size else []
        return [{"name": name, "datatype": kind, "shape": axis + dims} for name, kind, dims in self.inputs]

    def whole_config(self):
        inputs = [
            {"name": name, "data_type": f"TYPE_{kind}", "dims": dims, "optional": name.startswith("optional")}
            for name, kind, dims in self.inputs
        ]
        output = {"name": "y", "data_type": "TYPE_FP32", "dims": self.inputs[0][2][:1]}
        group = {"kind": "KIND_CPU", "count": 1, "gpus": []}
        usual = {"backend": "python", "max_batch_size": self.max_batch_size, "instance_group": [group]}
        return usual | {"input": inputs, "output": [output]} | self.config

    def statistics(self, name):
        """The requests since the last reading count as one round."""
        self.requests += len(self.pending)
        if not self.is_cached:
            self.executions += self.joins(self.pending)
        self.pending = []
        by_size = {}
        for requests in self.executions:
            size = sum(requests) if self.max_batch_size else 1
            total = by_size.setdefault(size, {"count": 0, "ns": 0})
            total["count"] += 1
            total["ns"] += round(1e9 * self.seconds(requests))
        return {
            "name": name,
            "version": "1",
            "inference_count": sum(size * total["count"] for size, total in by_size.items()),
            "execution_count": len(self.executions),
            "inference_stats": {
                "success": {"count": self.requests, "ns": 0},
                "queue": {"count": self.requests, "ns": 3_000_000 * self.requests},
                "cache_hit": {"count": self.requests if self.is_cached else 0, "ns": 0},
            },
            "batch_stats": [{"batch_size": size, "compute_infer": total} for size, total in by_size.items()],
        }


class SmallTriton(Faulty):
    def __init__(self, fault=None, extensions=EXTENSIONS, **models):
        super().__init__(fault, models=models, handler=TritonHandler)
        self.extensions = extensions


class TritonHandler(Handler):
    def do_GET(self):
        content = self.rfile.read(int(self.headers.get("Content-Length", 0)))
        header_length = int(self.headers.get("Inference-Header-Content-Length", len(content)))
        self.body, self.binary = json.loads(content[:header_length] or "{}"), content[header_length:]
        self.server.seen.append(self)
        with contextlib.suppress(ConnectionError):
            if not self.server.fault(self):
                self.answer(*self.route())

    do_POST = do_GET

    def route(self):
        models = self.server.models
        if self.path == "/v2":
            return 200, {"name": "triton", "version": "2.51.0", "extensions": self.server.extensions}
        if (self.command, self.path) == ("POST", "/v2/repository/index"):
            return 200, [{"name": name, "version": "1", "state": "READY"} for name in models]
        if self.path == "/v2/models/stats":
            return 200, {"model_stats": [model.statistics(name) for name, model in models.items()]}
        route = re.fullmatch(r"/v2/models/([^/]+)(?:/versions/1)?(|/config|/stats|/infer)", self.path)
        if not route:
            return 404, {"error": "Not Found"}
        name, page = unquote(route[1]), route[2]
        if name not in models:
            return 404, {"error": f"Request for unknown model: '{name}' is not found"}
        model = models[name]
        if page == "/infer":
            return self._infer(model)
        if page == "/stats":
            return 200, {"model_stats": [model.statistics(name)]}
        return 200, model.whole_config() if page else {"name": name, "versions": ["1"], "inputs": model.metadata()}

    def _infer(self, model):
        wanted = {each["name"]: each for each in model.metadata()}
        binary = self.binary
        for given in self.body["inputs"]:
            shape, kind = wanted[given["name"]]["shape"], wanted[given["name"]]["datatype"]
            fits = all(size in (-1, got) for size, got in zip(shape, given["shape"], strict=True))
            if "data" in given:
                values = len(given["data"]) if kind not in ("FP16", "BF16") else None
            else:
                size = given["parameters"]["binary_data_size"]
                values, binary = count_values(binary[:size], kind), binary[size:]
            if not fits or given["datatype"] != kind or values != math.prod(given["shape"]):
                return 400, {"error": f"[request id: <id_unknown>] unexpected shape for input '{given['name']}'"}
        size = self.body["inputs"][0]["shape"][0]
        if size > model.max_batch_size > 0:
            return 400, {"error": f"inference request batch-size must be <= {model.max_batch_size}"}
        for each in (model, *(self.server.models[step] for step in model.steps)):
            each.pending.append(size)
        return 200, {"outputs": [{"name": "y", "datatype": "FP32", "shape": [1], "data": [0]}]}


def count_values(block, kind):
    if kind != "BYTES":
        return len(block) / WIDTHS[kind]
    count = 0
    while block:
        block = block[4 + struct.unpack_from("<I", block)[0] :]
        count += 1
    return count

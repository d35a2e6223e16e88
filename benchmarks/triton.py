"""Probes models with known faults on a real Triton, applies each config.pbtxt change, and probes them again.

Triton comes from `pip install nvidia-pytriton==0.7.0 "numpy<2"`, in an environment of its own. It listens on loopback.
"""

import argparse
import json
import os
import sys
import tempfile
from dataclasses import dataclass
from pathlib import Path

import tuner
from benchmarks.triton_models import Model, serving
from tuner.features.probe.table import batches_text

OUTPUT = 'output [ { name: "y" data_type: TYPE_FP32 dims: [ 4 ] } ]\n'
TENSORS = 'input [ { name: "x" data_type: TYPE_FP32 dims: [ 16 ] } ]\n' + OUTPUT
BATCHES = TENSORS + "max_batch_size: 8\n"
GATHERS = "dynamic_batching { max_queue_delay_microseconds: 50000 }\n"
NO_DELAY = "dynamic_batching { }\n"
SEQUENCES = "sequence_batching { oldest { max_candidate_sequences: 8 max_queue_delay_microseconds: 50000 } }"
FLAT = "0.04"
EVERY_TYPE = """input [
  { name: "image" data_type: TYPE_FP32 dims: [ 3, 224, 224 ] },
  { name: "input_ids" data_type: TYPE_INT64 dims: [ -1 ] },
  { name: "half" data_type: TYPE_FP16 dims: [ 2 ] },
  { name: "flag" data_type: TYPE_BOOL dims: [ 1 ] },
  { name: "text" data_type: TYPE_STRING dims: [ -1 ] },
  { name: "unsent" data_type: TYPE_UINT8 dims: [ 1 ] optional: true }
]
"""
SAMPLE = {"inputs": [{"name": "x", "shape": [2, 16], "datatype": "FP32", "data": list(range(32))}]}


@dataclass(frozen=True)
class Case:
    model: Model
    verdict: str | None
    causes: tuple[str, ...] = ()
    kept: str | None = None  # the lines to which the suggested change is added; None where there must be no change
    has_sample: bool = False


def own_axis(size: int) -> str:
    return TENSORS.replace("dims: [", f"dims: [ {size},")


def ensemble(step: str) -> Model:
    maps = 'input_map { key: "x" value: "x" } output_map { key: "y" value: "y" }'
    steps = f'step [ {{ model_name: "{step}" model_version: -1 {maps} }} ]'
    return Model(f'platform: "ensemble"\n{BATCHES}ensemble_scheduling {{ {steps} }}')


EIGHT_INSTANCES = BATCHES + "instance_group [ { count: 8 kind: KIND_CPU } ]\n"
CACHED = BATCHES + GATHERS + "response_cache { enable: true }"
CASES = {
    "healthy": Case(Model(BATCHES + GATHERS, FLAT), "batched"),
    "healthy-without-delay": Case(Model(BATCHES + NO_DELAY, FLAT), "batched"),
    "healthy-with-sample": Case(Model(BATCHES + GATHERS, FLAT), "batched", has_sample=True),
    "healthy-with-every-type": Case(Model(EVERY_TYPE + OUTPUT + "max_batch_size: 4\n" + GATHERS, FLAT), "batched"),
    "sequences": Case(Model(BATCHES + SEQUENCES, FLAT), "batched"),
    "no-dynamic-batching": Case(Model(BATCHES, FLAT), "serial", ("no-dynamic-batching",), BATCHES),
    "short-delay": Case(
        Model(EIGHT_INSTANCES + NO_DELAY, FLAT), "partly batched", ("queue-delay-too-short",), EIGHT_INSTANCES
    ),
    "small-preferred-batch": Case(
        Model(BATCHES + "dynamic_batching { preferred_batch_size: [ 2 ] }", FLAT),
        "partly batched",
        ("preferred-batch-too-small",),
        BATCHES,
    ),
    "no-batch-dimension": Case(Model(TENSORS, FLAT), "serial", ("no-batch-dimension",), TENSORS),
    "batch-axis-fixed-at-one": Case(Model(own_axis(1), FLAT), "serial", ("no-batch-dimension",), ""),
    "batch-axis-unknown-to-triton": Case(Model(own_axis(-1), FLAT), "serial", ("no-batch-dimension",), ""),
    "fails-on-a-batch": Case(
        Model(BATCHES + GATHERS, "0.02 if sizes == [1] else 1 / 0"), "serial", ("no-batch-dimension",)
    ),
    "loops-over-items": Case(Model(BATCHES + GATHERS, "0.02 * sum(sizes)"), "serial", ("model-loops",)),
    "loops-over-requests": Case(Model(BATCHES + NO_DELAY, "0.02 * len(sizes)"), "serial", ("model-loops",)),
    "gains-little": Case(Model(BATCHES + GATHERS, "0.03 + 0.02 * sum(sizes)"), "partly batched"),
    "ensemble-of-healthy": Case(ensemble("healthy"), "batched"),
    "ensemble-of-looping": Case(ensemble("loops-over-items"), "serial", ("model-loops",)),
    "cache-with-made-up-values": Case(Model(CACHED, FLAT), "batched"),
    "cache-with-sample": Case(Model(CACHED, FLAT), None, has_sample=True),
}
# Only the statistics show what an ensemble's steps and the sequence batcher do, and what the cache answers.
NEED_STATISTICS = ("ensemble", "sequences", "cache")
TOKEN = "opensesame"


def probe_cases(address: str, cases: dict[str, Case], sample: Path, has_token: bool) -> tuple[int, dict[str, Case]]:
    """Probe each case. Return the number of misses, and the cases that the suggested changes make."""
    os.environ["GGUF_TUNER_API_KEY"] = TOKEN if has_token else ""
    misses = 0
    cured = {}
    for name, case in cases.items():
        request_file = str(sample) if case.has_sample else None
        report = tuner.probe(tuner.ProbeOptions(url=address, model=name, request_file=request_file))
        found = report.triton
        busiest = found.levels[-1]
        expected = (case.verdict, case.causes, case.kept is not None, has_token)
        is_right = (report.verdict, found.causes, bool(found.config_change), bool(found.ready_models)) == expected
        batches = ", ".join(batches_text(sizes) for sizes in busiest.batches_by_round)
        print(
            f"{'ok  ' if is_right else 'MISS'} {name:36} {report.verdict!s:15} {' '.join(found.causes):26} "
            f"gain {busiest.gain or 0:4.1f}  {batches}",
            flush=True,
        )
        if not is_right:
            misses += 1
            print(*(f"       {finding.text}" for finding in report.findings), sep="\n")
        elif found.config_change:
            cured[f"{name}-cured"] = Case(Model(case.kept + found.config_change, case.model.seconds), "batched")
    return misses, cured


def run(python: str, folder: Path) -> int:
    """Return the number of misses."""
    sample = folder / "sample.json"
    sample.write_text(json.dumps(SAMPLE))
    # As PyTriton does by default, the server shows its models and its statistics only to those with its token.
    flags = [
        f"--http-restricted-api=model-repository,statistics:access-token={TOKEN}",
        "--cache-config=local,size=1048576",
    ]

    with serving(python, {name: case.model for name, case in CASES.items()}, folder / "faults", *flags) as (address, _):
        print("With statistics:")
        misses, cured = probe_cases(address, CASES, sample, has_token=True)
        print("Without statistics:")
        inferable = {name: case for name, case in CASES.items() if not name.startswith(NEED_STATISTICS)}
        misses += probe_cases(address, inferable, sample, has_token=False)[0]
    with serving(python, {name: case.model for name, case in cured.items()}, folder / "cures", *flags) as (address, _):
        print("With the suggested changes:")
        misses += probe_cases(address, cured, sample, has_token=True)[0]
    return misses


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("python", help="the Python of the environment that has nvidia-pytriton")
    asked = parser.parse_args()
    with tempfile.TemporaryDirectory() as scratch:
        os.environ["GGUF_TUNER_HOME"] = scratch
        all_misses = run(asked.python, Path(scratch))
    print(f"Misses: {all_misses}")
    sys.exit(1 if all_misses else 0)

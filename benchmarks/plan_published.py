"""How often `plan`'s ranges for a machine not yet bought hold speeds that people measured on real hardware.

Only sweeps of models whose shape the rig has, with the weights scaled to the size that the sweep gives, and only
rows that are calculated to fit. The ranges' widths were chosen with these sweeps in sight.
"""

import argparse
import json
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.plan import summarise
from tests import rig
from tuner import Model, Options, open_model
from tuner.engines.embedded import OWN_DIALECT
from tuner.features.plan.memory import MemoryPlanner
from tuner.features.plan.scenario import make_scenario
from tuner.features.plan.speed import SpeedEstimator
from tuner.features.plan.what_if import WhatIf
from tuner.hardware.machine import find_machine
from tuner.models.model import Weights
from tuner.records.engine_info import EngineInfo
from tuner.records.setup import Survey

SHAPES = {
    "gptoss20b": "gpt-oss-20b", "gptoss120b": "gpt-oss-120b", "qwen30b": "qwen3-30b-a3b", "qwen32b": "qwen3-32b",
    "qwen35b": "qwen3.5-35b-a3b", "glm47flash": "glm-4.7-flash",
}  # fmt: skip
# The start of a sweep's id -> GiB and GB/s of VRAM, and GB/s of RAM where the sweep names its kind.
MACHINES = {
    "r9700": (31, 640, None), "rtx3060m": (6, 336, 51), "rtx4070ti": (12, 504, None), "rtx3080m": (16, 448, None),
    "rtx3090": (24, 936, None), "rtx4080": (16, 717, None), "spark": (120, 273, None), "m2ultra": (140, 800, None),
}  # fmt: skip
_FLAGS = {"ngl": "-ngl", "ncmoe": "-ncmoe", "ubatch": "-ub"}


def resized(model: Model, gib: float | None) -> Model:
    def scaled(weights: Weights) -> Weights:
        return replace(weights, bytes=int(weights.bytes * gib * 2**30 / model.file_bytes)) if gib else weights

    layers = (replace(x, experts=scaled(x.experts), ffn=scaled(x.ffn), rest=scaled(x.rest)) for x in model.layers)
    return replace(model, layers=tuple(layers), output=scaled(model.output))


def rows_of(sweep: dict[str, Any], found: Survey) -> Iterator[dict[str, Any]]:
    words = sweep["id"].split("-")
    shape = next((SHAPES[word] for word in words if word in SHAPES), None)
    if not shape or words[0] not in MACHINES or "spill_suspected" in sweep["flags"] or "threads" in sweep["varied"]:
        return
    model = resized(open_model(rig.MODELS_DIR / f"{shape}.gguf"), sweep["model_size_gib"])
    vram, vram_gbs, ram_gbs = MACHINES[words[0]]
    sizes = WhatIf(ram_gib=256, vram_gib=(vram,), cores=sweep["cores"] or 8)
    for row in (sweep["fixed"] | own for own in sweep["rows"] if own["status"] == "ok"):
        flags = ["-ngl", "999", "-b", "8192", *(w for k, f in _FLAGS.items() if k in row for w in (f, str(row[k])))]
        users, depth = row.get("parallel", 1), row.get("depth", 1024 * row.get("depth_k", 0))
        prompt, gen = row.get("n_prompt", 512), row.get("n_gen", 128)
        options = Options(
            model=model.path, ctx=min(depth + prompt + gen, 131072), users=users, fixed_flags=tuple(flags)
        )
        # llama-bench generates on an empty cache, and the others after their prompt.
        cached = {"pp": depth, "tg": depth if row["tool"] == "llama-bench" else depth + prompt}
        for knowing, what_if in (
            ("sizes", sizes),
            ("bandwidths", replace(sizes, vram_bandwidth=vram_gbs, ram_bandwidth=ram_gbs)),
        ):
            scenario = make_scenario(options, model, found, what_if)
            layout = MemoryPlanner(scenario.setup, True).lay_out()
            for phase in ("pp", "tg"):
                if row.get(phase) and layout.fits:
                    request = replace(scenario.setup.workload.requests[0], cached=cached[phase], share=1)
                    request = replace(request, prompt=prompt if phase == "pp" else 0, gen=gen)
                    setup = replace(scenario.setup, workload=replace(scenario.setup.workload, requests=(request,)))
                    rate = SpeedEstimator(scenario, ()).rate(setup, layout.config, phase)[0]
                    yield {"id": sweep["id"], "knowing": knowing, "phase": phase, "true": row[phase] / users} | vars(
                        rate
                    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds sweeps.json")
    sweeps = json.loads((parser.parse_args().data / "sweeps.json").read_text())
    rig.build()
    found = Survey(find_machine(), EngineInfo("embedded", "", (), OWN_DIALECT))
    rows = [row for sweep in sweeps for row in rows_of(sweep, found)]
    for name in dict.fromkeys(row["id"] for row in rows):
        own = [row for row in rows if row["id"] == name and row["knowing"] == "bandwidths"]
        ratios = ([row["true"] / row["value"] for row in own if row["phase"] == phase] for phase in ("pp", "tg"))
        print(f"{name:34}", *(f"{min(each):5.2f} to {max(each):4.2f}" if each else " " * 13 for each in ratios))
    summarise(rows)


if __name__ == "__main__":
    main()

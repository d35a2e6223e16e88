"""Machines, models and presets outside the rig's cases, which the search was not developed on."""

import argparse
import functools

from benchmarks import harness
from tests import rig
from tuner import open_model
from tuner.core.workload import make_workload

# Machine, model, context, prompt and reply.
REQUESTS = [
    ("laptop-8g,vram_mib=6144,pcie_gbs=6", "gpt-oss-20b", 16384, 3000, 400),
    ("desktop-12g,vram_mib=16384,ram_gbs=80,cpu_core_gbs=6", "glm-4.7-flash", 16384, 6000, 200),
    ("desktop-12g,cpu_fast_cores=4,cpu_threads=8", "gemma-3-27b", 8192, 3000, 100),
    ("tower-24g,gpus=0", "qwen3-30b-a3b", 4096, 600, 300),
]
PRESETS = [("desktop-12g", "qwen3-30b-a3b", "agent"), ("laptop-8g", "qwen3.5-35b-a3b", "chat")]


def regret(machine: str, name: str, ctx: int, prompt: int, gen: int) -> None:
    model = open_model(rig.MODELS_DIR / f"{name}.gguf")
    best = rig.best(rig.machine_named(machine), model.path, len(model.layers), model.is_moe, ctx, prompt, gen)
    case = {
        "machine": machine,
        "model": name,
        "ctx": ctx,
        "prompt": prompt,
        "gen": gen,
        "best_seconds": best["seconds"],
    }
    report = harness.tune_case(case, "--budget", 300).report
    scored = harness.score(case, report["argv"][1:])
    print(
        f"{name} on {machine}: regret {scored['regret']}, {report['elapsed_s']} s, verified {report['verified']}",
        flush=True,
    )


def preset(machine: str, name: str, preset: str) -> None:
    """The rig scores requests from an empty cache, so a follow-up is scored without the conversation before it."""
    model = open_model(rig.MODELS_DIR / f"{name}.gguf")
    with rig.powered_on(rig.machine_named(machine)) as env:
        report = harness.tune([model.path, "--preset", preset, "--vram-reserve", harness.RESERVE_MIB], env).report
    workload = make_workload(model.trained_context, preset)
    for request in workload.requests:
        ours, defaults = (
            rig.score(rig.machine_named(machine), words, request.prompt, request.gen)["seconds"]
            for words in (report["argv"][1:], ["-m", model.path, "-c", workload.ctx])
        )
        warned = any(request.name in warning for warning in report["warnings"])
        print(
            f"{preset} on {machine}, {request.name}: {defaults / ours:.2f} times as fast, warned {warned}", flush=True
        )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--at-once", type=int, default=3)
    jobs = [functools.partial(regret, *row) for row in REQUESTS] + [functools.partial(preset, *row) for row in PRESETS]
    harness.side_by_side(jobs, parser.parse_args().at_once)

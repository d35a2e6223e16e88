"""Machines with two GPUs, against llama-server's defaults."""

import argparse
import functools

from benchmarks import harness

TWINS = "two-cards,vram_mib=12288,gpu_gbs=450,gpu_tflops=70,pcie_gbs=10"
# Machine, model, context, prompt and reply.
CASES = [
    ("two-cards", "qwen3-30b-a3b", 32768, 8000, 300),
    ("two-cards", "qwen3-32b", 8192, 2000, 200),
    ("two-cards", "llama-3.1-8b", 8192, 2000, 200),
    (TWINS, "gpt-oss-120b", 16384, 4000, 300),
]


def measure(machine: str, model: str, ctx: int, prompt: int, gen: int, seed: int, engine: str) -> None:
    case = {"machine": machine, "model": model, "ctx": ctx, "prompt": prompt, "gen": gen, "best_seconds": 1}
    report = harness.tune_case(case, "--budget", 300, "--seed", seed, "--engine", engine).report
    ours = harness.score(case, report["argv"][1:])
    defaults = harness.score(case, ["-m", harness.model_of(case), "-c", ctx])
    print(
        f"{model} on {machine}: {ours['seconds']} s against {defaults['seconds']} s, fits {ours['fits']}, "
        f"verified {report['verified']}, tuned in {report['elapsed_s']} s: {report['settings']}",
        flush=True,
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("cases", type=int, nargs="*", default=range(len(CASES)), help="their numbers, from 0")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--engine", default="server")
    parser.add_argument("--at-once", type=int, default=2)
    asked = parser.parse_args()
    jobs = [functools.partial(measure, *CASES[number], asked.seed, asked.engine) for number in asked.cases]
    harness.side_by_side(jobs, asked.at_once)

"""How often `plan`'s predicted ranges hold the rig's noise-free speeds, before and after a saved session.

One user is timed by the rig's score. It takes one request at a time, so several are timed by llama-batched-bench on
the same noise-free clock. Each machine's session is a short tuning of its first model, for one user.
"""

import argparse
import functools
import json
import math
import statistics
import subprocess
import sys
import tempfile
from collections import defaultdict
from pathlib import Path
from typing import Any

from benchmarks.harness import side_by_side, tune
from tests import rig

MODELS = {
    "desktop-12g": ("qwen3-30b-a3b", "llama-3.1-8b"),
    "laptop-8g": ("gpt-oss-20b", "mistral-7b"),
    "tower-24g": ("llama-3.1-8b", "gpt-oss-120b"),
    "two-cards": ("gemma-3-27b", "qwen3.5-35b-a3b"),
    "cloud-64vcpu": ("mistral-7b", "glm-4.7-flash"),
}
USERS = (1, 4, 16)
CTX, PROMPT, GEN = 4096, 1000, 32
REQUEST = ("--ctx", CTX, "--prompt-tokens", PROMPT, "--gen-tokens", GEN)
# Asks for several plans in one process, which saves starting Python and surveying each time.
_PLANS = """
import json, sys
from tuner import Options, open_model
from tuner.features.plan.planning import plan_for, survey_for_plan
from tuner.features.plan.report import plan_report
from tuner.features.plan.what_if import WhatIf
found = survey_for_plan(Options(model=""))
for options, what_if in json.load(sys.stdin):
    plan = plan_for(Options(**options), open_model(options["model"]), found, WhatIf(**what_if), None)
    print(json.dumps(plan_report(plan)))
"""


def true_speeds(machine: rig.Machine, argv: list[str], users: int) -> dict[str, float]:
    """For each user."""
    if users == 1:
        scored = rig.score(machine, argv[1:], PROMPT, GEN)
        return {"pp": scored["pp"], "tg": scored["tg"]}
    sizes = ["-npp", PROMPT, "-ntg", GEN, "-npl", users, "--output-format", "jsonl"]
    with rig.powered_on(machine | {"skip_clock": 1}) as env:
        command = [str(word) for word in (rig.TOOLS_DIR / "llama-batched-bench", *argv[1:], *sizes)]
        output = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
    row = json.loads(next(line for line in output.splitlines() if line.startswith("{")))
    return {phase: row[f"speed_{phase}"] / users for phase in ("pp", "tg")}


def rows_of(name: str, homes: Path, budget: int) -> list[dict[str, Any]]:
    machine, home = rig.machine_named(name), homes / name
    paths = [str(rig.MODELS_DIR / f"{model}.gguf") for model in MODELS[name]]
    cards = machine.get("gpu_gbs")
    given = {"ram_bandwidth": machine["ram_gbs"], "vram_bandwidth": cards[0] if isinstance(cards, list) else cards}
    cases = [
        (knowing, {"model": path, "users": users, "use_earlier_sessions": is_after}, what_if)
        for path in paths
        for users in USERS
        for knowing, is_after, what_if in (
            ("nothing", False, {}),
            ("bandwidths", False, given),
            (f"a session of {'this' if path == paths[0] else 'another'} model", True, {}),
        )
    ]
    request = {"ctx": CTX, "prompt_tokens": PROMPT, "gen_tokens": GEN}
    with rig.powered_on(machine) as env:
        if not (home / "sessions.sqlite3").exists():
            tune([paths[0], *REQUEST, "--budget", budget], env, str(home))
        asked = json.dumps([(options | request, what_if) for _, options, what_if in cases])
        lines = subprocess.check_output(
            [sys.executable, "-c", _PLANS], input=asked, env=env | {"GGUF_TUNER_HOME": str(home)}, text=True
        )
    truth = functools.cache(lambda argv, users: true_speeds(machine, list(argv), users))
    return [
        {"machine": name, "model": Path(options["model"]).stem, "users": plan["users"], "knowing": knowing}
        | {"phase": phase, "true": speed, **plan["speed"][phase]}
        for (knowing, options, _), plan in zip(cases, map(json.loads, lines.splitlines()), strict=True)
        if plan["fits"]
        for phase, speed in truth(tuple(plan["argv"]), plan["users"]).items()
    ]


def summarise(rows: list[dict[str, Any]]) -> None:
    groups = defaultdict(list)
    for row in rows:
        groups[row["knowing"], row["phase"]].append(row)
    print("| knowing | phase | the range holds | median error | median range |\n" + "| --- " * 5 + "|")
    for (knowing, phase), group in groups.items():
        held = sum(row["low"] <= row["true"] <= row["high"] for row in group)
        error = statistics.median(abs(math.log(row["value"] / row["true"])) for row in group)
        spread = statistics.median(row["high"] / row["value"] for row in group)
        print(f"| {knowing} | {phase} | {held} of {len(group)} | {math.expm1(error):.0%} | ×/÷ {spread:.2f} |")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("machines", nargs="*", default=list(MODELS))
    parser.add_argument("--budget", type=int, default=90, help="seconds for each session")
    parser.add_argument("--homes", type=Path, help="keeps the sessions in this folder, and reuses them")
    arguments = parser.parse_args()
    rig.build()
    with tempfile.TemporaryDirectory() as scratch:
        homes = arguments.homes or Path(scratch)
        jobs = [functools.partial(rows_of, name, homes, arguments.budget) for name in arguments.machines]
        rows = [row for each in side_by_side(jobs, 2) for row in each]
    for row in rows:
        figures = " ".join(f"{row[key]:8.1f}" for key in ("true", "value", "low", "high"))
        miss = "" if row["low"] <= row["true"] <= row["high"] else " missed"
        print(f"{row['machine']:13}{row['model']:16}{row['users']:3} {row['knowing']:27}{row['phase']} {figures}{miss}")
    summarise(rows)


if __name__ == "__main__":
    main()

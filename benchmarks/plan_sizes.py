"""`plan`'s sizes against llama-fit-params on the rig, and whether its limits hold when they are asked for.

A limit that leaves the cache on the GPUs is also run, to a deep context. A cache in RAM would take real memory.
"""

import os
import subprocess
from dataclasses import astuple, replace
from pathlib import Path
from unittest import mock

from tests import rig
from tuner import Control, Options, open_model
from tuner.features.plan.dry_runs import DryRunner
from tuner.features.plan.memory import MemoryPlanner
from tuner.features.plan.planning import plan_for, survey_for_plan
from tuner.features.plan.records import Plan
from tuner.features.plan.scenario import make_scenario
from tuner.features.plan.what_if import WhatIf
from tuner.records.setup import Survey

CTX, USERS = 8192, 3
FLAGS = {
    "desktop-12g": ("-ngl 20 -ub 2048", "-ncmoe 12 -ctk q8_0 -ctv q8_0", "-ngl 99 -nkvo", "-ngl 0 --swa-full"),
    "two-cards": ("-ngl 99", "-ts 1,3 -ncmoe 7 -ctk f32 -ctv f32", "-ngl 25 -sm none -mg 1", "-ngl 99 -ot ffn_.*=CPU"),
    "cloud-64vcpu": ("-fa off",),
}
LIMITS = {
    "desktop-12g": ("llama-3.1-8b", "qwen3-30b-a3b"), "tower-24g": ("gemma-3-27b", "gpt-oss-20b", "glm-4.7-flash"),
    "two-cards": ("gpt-oss-20b",),
}  # fmt: skip


def errors_of(path: str, flags: str, found: Survey) -> dict[bool, float]:
    """The worst, without and with a dry run. llama-fit-params rounds down to whole MiB."""
    command = ["llama-fit-params", "-m", path, "-c", str(CTX * USERS), "-np", str(USERS), "--fit-print", "on"]
    table = subprocess.check_output([*command, *flags.split()], stderr=subprocess.DEVNULL, text=True)
    options = Options(model=path, ctx=CTX, users=USERS, fixed_flags=tuple(flags.split()))
    scenario = make_scenario(options, open_model(path), found, WhatIf())
    planner = MemoryPlanner(scenario.setup, scenario.is_fixed)

    def worst() -> float:
        devices = planner.lay_out().devices
        return max(
            max(0, abs(ours - int(theirs)) - 1) / max(1, int(theirs))
            for name, *sizes in map(str.split, table.splitlines())
            for ours, theirs in zip(astuple(devices[name].buffers)[:2], sizes, strict=False)
        )

    before = worst()
    DryRunner(scenario, Control()).check_until_stable(planner)
    assert planner.dry_runs, f"no dry run for {path} {flags}"
    return {False: before, True: worst()}


def main() -> None:
    rig.build()
    errors: dict[bool, list[float]] = {False: [], True: []}
    for name in FLAGS | LIMITS:
        with rig.powered_on(machine := rig.machine_named(name)) as env, mock.patch.dict(os.environ, env):
            found = survey_for_plan(Options(model=""))
            mib = 1024 * machine["ram_gib"]  # this process sees the host's RAM
            found = replace(found, machine=replace(found.machine, ram_mib=mib, ram_available_mib=mib - 3072))

            def plan(path: str, **sizes: int) -> Plan:
                options = Options(model=path, **{"ctx": CTX, "users": USERS} | sizes)
                return plan_for(options, open_model(path), found, WhatIf(), Control())  # noqa: B023

            for path in map(str, sorted(rig.MODELS_DIR.glob("*.gguf"))):
                for flags in FLAGS.get(name, ()):
                    for dry_run, error in errors_of(path, flags, found).items():
                        errors[dry_run].append(error)
                        if error > 0.01:
                            print(f"{name} {Path(path).stem} {flags}: {error:.1%}, {dry_run=}", flush=True)
            at_limits = []
            for path in (str(rig.MODELS_DIR / f"{model}.gguf") for model in LIMITS.get(name, ())):
                first = plan(path)
                for limits in filter(None, (first.limits, first.limits_on_gpu)):
                    at_limits += [plan(path, users=limits.users)] if limits.users else []
                    at_limits += [plan(path, ctx=limits.ctx)] if limits.ctx else []
        for each in at_limits:
            print(name, each.model, each.verdict, flush=True)
            if not each.devices["Host"].buffers.cache_mib:
                scored = rig.score(machine, each.argv[1:], 600, 16, min(each.ctx - 16, 32768))
                print("  runs:", scored["fits"], scored.get("free_vram_mib"), flush=True)
    for dry_run, own in errors.items():
        print(f"{dry_run=}: {sum(error <= 0.01 for error in own)} of {len(own)} within 1%; the worst is {max(own):.2%}")


if __name__ == "__main__":
    main()

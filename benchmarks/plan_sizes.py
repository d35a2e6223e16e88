"""`plan`'s sizes against llama-fit-params on the rig, and whether its limits really run with every slot in use."""

import os
import subprocess
from unittest import mock

from tests import rig
from tuner import Control, Options, open_model
from tuner.advice.plan.figures import Plan
from tuner.advice.plan.planning import look_around, plan_for
from tuner.advice.plan.what_if import WhatIf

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


def worst_error(plan: Plan, path: str, flags: str) -> float:
    """llama-fit-params rounds down to whole MiB."""
    command = ["llama-fit-params", "-m", path, "-c", str(CTX * USERS), "-np", str(USERS), "--fit-print", "on"]
    table = subprocess.check_output([*command, *flags.split()], stderr=subprocess.DEVNULL, text=True)
    pairs = [
        pair
        for name, weights, cache, _ in map(str.split, table.splitlines())
        for sizes in [plan.devices[name].buffers]
        for pair in ((sizes.weights_mib, int(weights)), (sizes.cache_mib, int(cache)))
    ]
    return max(max(0, abs(ours - theirs) - 1) / max(1, theirs) for ours, theirs in pairs)


def main() -> None:
    rig.build()
    errors: dict[bool, list[float]] = {False: [], True: []}
    for name in FLAGS | LIMITS:
        with rig.powered_on(machine := rig.machine_named(name)) as env, mock.patch.dict(os.environ, env):
            found = look_around(Options(model=""))

            def plan(path: str, control: Control | None, flags: str = "", **sizes: int) -> Plan:
                options = Options(model=path, fixed_flags=tuple(flags.split()), **{"ctx": CTX, "users": USERS} | sizes)
                return plan_for(options, open_model(path), found, WhatIf(), control)  # noqa: B023

            for path in map(str, sorted(rig.MODELS_DIR.glob("*.gguf"))):
                for flags in FLAGS.get(name, ()):
                    plans = {bool(control): plan(path, control, flags) for control in (None, Control())}
                    for dry_run, each in plans.items():
                        errors[dry_run].append(error := worst_error(each, path, flags))
                        if error > 0.01 or each.dry_run != dry_run:
                            print(f"{name} {each.model} {flags}: {error:.1%}, {dry_run=} {each.notes}", flush=True)
            at_limits = []
            for path in (str(rig.MODELS_DIR / f"{model}.gguf") for model in LIMITS.get(name, ())):
                first = plan(path, Control())
                for limits in filter(None, (first.limits, first.limits_on_gpu)):
                    at_limits += [plan(path, Control(), users=limits.users)] if limits.users else []
                    at_limits += [plan(path, Control(), ctx=limits.ctx)] if limits.ctx else []
        for each in at_limits:
            scored = rig.score(machine, each.argv[1:], 600, 16, min(each.ctx - 16, 32768))
            print(name, each.model, each.verdict, "Simulated:", scored["fits"], scored.get("free_vram_mib"), flush=True)
    for dry_run, own in errors.items():
        print(f"{dry_run=}: {sum(error <= 0.01 for error in own)} of {len(own)} within 1%; the worst is {max(own):.2%}")


if __name__ == "__main__":
    main()

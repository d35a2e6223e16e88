"""The figures in docs/micro-batch.md and docs/threads.md, on the rig: python -m benchmarks.questions [NAME...]

Each answer is printed with the rig's own noise-free figures for the commands that it names.
"""

import json
import subprocess
import sys
import tempfile
from collections.abc import Mapping, Sequence
from typing import Any

from benchmarks.harness import RESERVE_MIB
from tests import rig
from tuner import Config

# The machine, the model, the context, and the tokens in and out.
HANDOFFS = {
    "plain": ("desktop-12g", "qwen3-30b-a3b", 32768, 8000, 300),
    "sliding-window": ("desktop-12g", "gpt-oss-20b", 32768, 8000, 300),
    "hybrid": ("laptop-8g", "qwen3.5-35b-a3b", 32768, 4000, 400),
}
THREADS = {
    "cloud": ("cloud-64vcpu", "mistral-7b", 32768, 18814, 331),
    "slow-cores": ("laptop-8g,gpus=0", "mistral-7b", 8192, 1000, 400),
}


def ask(env: Mapping[str, str], *words: object) -> dict[str, Any]:
    command = [sys.executable, "-m", "app.main", *map(str, words), "--json"]
    report: dict[str, Any] = json.loads(subprocess.check_output(command, env=env))
    print(*report.get("answer", ()), sep="\n")
    return report


def run(name: str) -> None:
    machine_name, model_name, ctx, prompt, gen = (HANDOFFS | THREADS)[name]
    machine, model = rig.machine_named(machine_name), rig.MODELS_DIR / f"{model_name}.gguf"
    request = [model, "--ctx", ctx, "--prompt-tokens", prompt, "--gen-tokens", gen]

    def truth(role: str, config: dict[str, Any]) -> None:
        flags = ["-m", str(model), "-c", str(ctx), "-np", "1", "--fit", "off", *Config(**config).describe().split()]
        print(f"Simulated truth for the {role}, {Config(**config).describe()}:", rig.score(machine, flags, prompt, gen))

    print(f"\n{name}: {model_name} on {machine_name}")
    with tempfile.TemporaryDirectory() as home, rig.powered_on(machine) as powered:
        env = {**powered, "GGUF_TUNER_HOME": home}
        if name in THREADS:
            truth("advice", ask(env, "threads", *request, "--target-seconds", 120)["config"])
            return
        session = ask(env, "tune", *request, "--vram-reserve", RESERVE_MIB)["session"]
        ask(env, "ubatch", session)
        found = ask(env, "handoff", session)
        print({key: found[key] for key in ("cache_n", "slot_mib", "switch_seconds", "reader_tg", "writer_tg")})
        for role in ("reader", "writer"):
            truth(role, found[role]["config"])


def main(names: Sequence[str]) -> None:
    for name in names or [*HANDOFFS, *THREADS]:
        run(name)


if __name__ == "__main__":
    main(sys.argv[1:])

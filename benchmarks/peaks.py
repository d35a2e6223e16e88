"""Predicted against true peak VRAM at full context, on every model of the rig.

The predictor sees one short trial of the defaults and a dry run of each command, as it would early in a run.
"""

import subprocess
import sys

from benchmarks.harness import finish
from tests import rig
from tuner import Config, Control, Options
from tuner.llamacpp.argv import server_argv
from tuner.measure.clock import Clock
from tuner.measure.probes import Effort
from tuner.search.preparation import prepare
from tuner.search.state import Knowledge
from tuner.search.tuning_run import Bench

MACHINE, CTX = "desktop-12g,load_gbs=100,ram_gib=96", 16384


def errors(path: str) -> None:
    """Must run inside the rig."""
    setup = prepare(Options(model=path, ctx=CTX, prompt_tokens=8000, gen_tokens=100, vram_reserve=512))
    knowledge = Knowledge(setup)
    bench = Bench(knowledge, Clock(), Control())
    finish(bench.probe("baseline", Config(), "", Effort(0.1, 0.1)))
    found = []
    for ubatch in (128, 1024, 4096):
        for _ in range(3):
            config = next(config for config in knowledge.space.edges() if config.ubatch == ubatch)
            finish(bench.check_memory(config))
        scored = rig.score(rig.machine_named(MACHINE), server_argv(setup, config)[1:], 64, 32, CTX - 16)
        found.append(
            f"ubatch {ubatch}: {scored['free_vram_mib'][0] - knowledge.memory.free_mib(config)['CUDA0']:+5.0f} MiB"
        )
    print(f"{setup.model.name:32} predicted minus true peak,", ", ".join(found))


if __name__ == "__main__":
    if sys.argv[1:]:
        errors(sys.argv[1])
    else:
        with rig.powered_on(rig.machine_named(MACHINE)) as env:
            for model in sorted(rig.MODELS_DIR.glob("*.gguf")):
                subprocess.run([sys.executable, "-m", "benchmarks.peaks", model], env=env, check=True)

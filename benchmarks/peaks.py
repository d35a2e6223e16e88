"""Predicted against true peak VRAM at full context, on every model of the rig.

The predictor sees one short trial of the defaults and a dry run of each command, as it would early in a run.
"""

import subprocess
import sys

from tests import rig
from tuner import Config, Control, Options
from tuner.core.generators import finish
from tuner.llamacpp.argv import server_argv
from tuner.measure.clock import Clock
from tuner.measure.probes import ProbeDuration
from tuner.search.preparation import prepare
from tuner.search.state import SearchState
from tuner.search.tuning_run import TuningRun

MACHINE, CTX = "desktop-12g,load_gbs=100,ram_gib=96", 16384


def errors(path: str) -> None:
    """Must run inside the rig."""
    setup = prepare(Options(model=path, ctx=CTX, prompt_tokens=8000, gen_tokens=100, vram_reserve=512))
    state = SearchState(setup)
    tuning = TuningRun(state, Clock(), Control())
    finish(tuning.probe("baseline", Config(), "", ProbeDuration(0.1, 0.1)))
    found = []
    for ubatch in (128, 1024, 4096):
        for _ in range(3):
            config = next(config for config in state.space.edges() if config.ubatch == ubatch)
            finish(tuning.check_memory(config))
        scored = rig.score(rig.machine_named(MACHINE), server_argv(setup, config)[1:], 64, 32, CTX - 16)
        found.append(
            f"ubatch {ubatch}: {scored['free_vram_mib'][0] - state.memory.free_mib(config)['CUDA0']:+5.0f} MiB"
        )
    print(f"{setup.model.name:32} predicted minus true peak,", ", ".join(found))


if __name__ == "__main__":
    if sys.argv[1:]:
        errors(sys.argv[1])
    else:
        with rig.powered_on(rig.machine_named(MACHINE)) as env:
            for model in sorted(rig.MODELS_DIR.glob("*.gguf")):
                subprocess.run([sys.executable, "-m", "benchmarks.peaks", model], env=env, check=True)

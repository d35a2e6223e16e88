"""The memory formula against llama-fit-params on the rig's models, and against published logs."""

import argparse
import itertools
import json
import subprocess
from pathlib import Path
from typing import Any

from tests import rig
from tuner import Config, open_model
from tuner.core.units import MIB
from tuner.models.attention import attention_of
from tuner.models.header import Metadata
from tuner.predict.memory.formula import Formula, Slots, cache_bytes
from tuner.records.engine_info import Device

GPU = Device("CUDA0", "", 12288, 12288)
# Placement as a share of the layers, micro-batch, cache type and slots, varied together to keep the runs few.
SETTINGS = [
    (1, 0, 512, "f16", 1),
    (1, 0.6, 4096, "q8_0", 4),
    (0.5, 0, 128, "q4_0", 2),
    (0.25, 1, 2048, "f16", 3),
    (0, 0, 512, "f32", 1),
]
ATTENTION_KEYS = ("head_count", "key_length", "value_length", "sliding_window", "shared_kv_layers")


def error(formula: float, reported: float) -> float:
    """Beyond the 1 MiB to which llama-fit-params rounds down."""
    return max(0.0, abs(formula - reported - 0.5) - 0.5) / max(reported, 1)


def against_dry_runs() -> None:
    with rig.powered_on(rig.machine_named("desktop-12g")) as env:
        for path in sorted(rig.MODELS_DIR.glob("*.gguf")):
            model, worst = open_model(path), [0.0, 0.0]
            layers = len(model.layers)
            for on_gpu, on_cpu, ubatch, kind, slots in SETTINGS:
                moved = {"ncmoe" if model.is_moe else "ncffn": round(on_cpu * layers)}
                config = Config(
                    round(on_gpu * (layers + 1)),
                    ubatch=ubatch,
                    batch=4096,
                    cache_type_k=kind,
                    cache_type_v=kind,
                    **moved,
                )
                words = ["-m", path, "-c", 8192 * slots, "-np", slots, "--fit-print", "on", *config.describe().split()]
                command = [rig.TOOLS_DIR / "llama-fit-params", *map(str, words)]
                table = subprocess.run(command, env=env, capture_output=True, text=True, check=True).stdout
                ours = Formula(model, [GPU], Slots(8192, slots)).buffers(config)
                for name, weights, cache, _ in map(str.split, table.splitlines()):
                    errors = error(ours[name].weights_mib, int(weights)), error(ours[name].cache_mib, int(cache))
                    worst = list(map(max, worst, errors))
            print(f"{path.stem:18} worst error: weights {worst[0]:.2%}, cache {worst[1]:.2%}")


def metadata_of(log: dict[str, Any]) -> Metadata:
    values: dict[str, Any] = {"general.architecture": log["arch"]}
    for key, value in log["hparams"].items():
        if value is not None:
            key = f"attention.{key}" if key.startswith(ATTENTION_KEYS) else key
            values[f"{log['arch']}.{key}"] = tuple(value) if isinstance(value, list) else value
    return Metadata(values)


def against_logs(folder: Path) -> None:
    """A log that differs is shown with its notes: some lack a key, or come from a build that cached more."""
    for log in json.loads((folder / "memory-logs.json").read_text()):
        keys, settings = metadata_of(log), log["settings"]
        count = settings["n_seq_max"] or 1
        unified = bool(settings.get("kv_unified"))
        slots = Slots(settings["n_ctx"] // count, count, unified, bool(settings.get("swa_full")))
        config = Config(
            ubatch=settings["n_ubatch"], cache_type_k=settings["cache_type_k"], cache_type_v=settings["cache_type_v"]
        )
        layers = range(keys.number("block_count") - keys.number("nextn_predict_layers"))
        ours = (
            sum(
                map(
                    cache_bytes,
                    (attention_of(keys, i) for i in layers),
                    itertools.repeat(config),
                    itertools.repeat(slots),
                )
            )
            / MIB
        )
        logged = sum(cache["mib"] for cache in log["caches"])
        print(f"{log['id']:30} logged {logged:8.1f} MiB, formula {ours:8.1f}, error {ours / logged - 1:+.2%}")
        if abs(ours / logged - 1) > 0.01:
            print("   ", log["notes"], "Keys missing:", [key for key, value in log["hparams"].items() if value is None])


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, nargs="?", help="the folder that holds memory-logs.json")
    if data := parser.parse_args().data:
        against_logs(data)
    against_dry_runs()

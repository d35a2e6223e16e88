"""Replays sweeps that people measured on real hardware as look-up tables, so that we do not merely learn the rig.

The sweeps come without their model files, so each model is sketched from its size, and no memory model helps:
a row that ran out of memory costs every search a trial.
"""

import argparse
import json
import math
import random
import re
import statistics
from collections import Counter
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import optuna

from tuner import Config, Model, Options
from tuner.core.workload import Request, Workload
from tuner.hardware.cpu import Cpu
from tuner.models.attention import Attention
from tuner.models.model import Layer, Weights
from tuner.predict.objective import Objective
from tuner.predict.physics import Physics
from tuner.predict.speed_model import Observation, SpeedModel
from tuner.records.engine_info import Device
from tuner.records.trials import Timing
from tuner.search.acquisition import rank

KNOBS = ("ngl", "ncmoe", "ubatch", "threads")
NEAR_BEST = 1.03
SEEDS = 20


@dataclass
class Table:
    name: str
    physics: Physics
    request: Request
    rows: dict[Config, list[Timing]]  # none for a row that failed

    def seconds(self, config: Config) -> float:
        return sum(timing.seconds for timing in self.rows[config]) or math.inf

    def is_near_best(self, config: Config) -> bool:
        return self.seconds(config) <= NEAR_BEST * min(map(self.seconds, self.rows))

    def model_of(self, configs: list[Config]) -> SpeedModel:
        model = SpeedModel(self.physics)
        model.fit([Observation(config, t, run) for run, config in enumerate(configs) for t in self.rows[config]])
        return model


def sketch_model(sweep: dict[str, Any]) -> Model:
    count = sweep["n_layer"] or 40
    size = int((sweep["model_size_gib"] or 15) * 2**30 / count)
    experts = int(0.9 * size) if sweep["moe"] else 0
    layer = Layer(
        Weights(experts, 2 * experts),
        Weights(),
        Weights(size - experts, 2 * (size - experts)),
        Attention(1024, 1024, flops=16384),
    )
    routing = (128, 8) if sweep["moe"] else (0, 0)
    return Model(
        "",
        "",
        "",
        "",
        size * count,
        1,
        0,
        0,
        0,
        4096,
        32,
        0,
        *routing,
        (layer,) * count,
        0,
        Weights(size, 2 * size),
        0,
        0,
    )


def sketch_cpu(sweep: dict[str, Any]) -> Cpu:
    cores, name = sweep["cores"] or 8, sweep["cpu"] or ""
    fast = int(hybrid[1]) if (hybrid := re.search(r"(\d+)P\+", name)) else cores
    return Cpu(name, fast, cores - fast, cores if "Apple" in name else cores + fast)


def table_of(sweep: dict[str, Any]) -> Table | None:
    """The rows of the sweep's commonest prompt length that have the phases which most of them have."""
    rows = [sweep["fixed"] | {k: v for k, v in row.items() if v is not None} for row in sweep["rows"]]
    rows = [row for row in rows if not row.get("cpu_mask")]
    both = [row for row in rows if row.get("pp") and row.get("tg")]
    phases = ["pp", "tg"] if both else [max(("pp", "tg"), key=lambda phase: sum(phase in row for row in rows))]
    whole = [row for row in rows if all(phase in row for phase in phases)]
    prompt = Counter(row.get("n_prompt", 512) for row in whole).most_common(1)[0][0]
    request = Request("request", 0, prompt, whole[0].get("n_gen", 128))
    found: dict[Config, list[Timing]] = {}
    for row in rows:
        if row.get("n_prompt", 512) == prompt and (row in whole or row["status"] != "ok"):
            config = Config(**{knob: row[knob] for knob in KNOBS if knob in row}, batch_threads=row.get("threads"))
            tokens = {"pp": request.prompt, "tg": request.gen}
            timings = [Timing(p, tokens[p], 0, tokens[p] / row[p], request=0) for p in phases if p in row]  # type: ignore[arg-type]
            found.setdefault(config, timings)
    devices = [Device("GPU0", "", 1, 1)] if sweep["gpu"] or "experts" in sweep["fixed"] else []
    physics = Physics(sketch_model(sweep), devices, sketch_cpu(sweep), 1)
    return Table(sweep["id"], physics, request, found) if len(found) >= 4 else None


def our_trials(table: Table) -> int:
    phases = {timing.phase for timings in table.rows.values() for timing in timings}
    options = Options(model="", goal="request" if len(phases) == 2 else phases.pop())
    tried: list[Config] = []
    while not tried or not table.is_near_best(tried[-1]):
        objective = Objective(table.model_of(tried), Workload(1 << 17, 1, (table.request,)), options)
        best = min((config for config in tried if table.rows[config]), key=table.seconds, default=None)
        untried = [config for config in table.rows if config not in tried]
        tried.append(rank(objective, untried, best)[0].config)
    return len(tried)


def random_trials(table: Table, seed: int) -> int:
    order = random.Random(seed).sample(list(table.rows), len(table.rows))
    return 1 + next(index for index, config in enumerate(order) if table.is_near_best(config))


def tpe_trials(table: Table, seed: int) -> int:
    """A suggestion goes to the nearest row not yet tried, so TPE wastes no trial on a repeat or a gap."""
    levels = {knob: sorted({getattr(config, knob) or 0 for config in table.rows}) for knob in KNOBS}
    spans = {knob: optuna.distributions.IntDistribution(0, len(values) - 1) for knob, values in levels.items()}
    untried = {config: {k: levels[k].index(getattr(config, k) or 0) for k in KNOBS} for config in table.rows}
    study = optuna.create_study(sampler=optuna.samplers.TPESampler(seed=seed))
    while True:
        asked = study.ask(spans)
        study.tell(asked, state=optuna.trial.TrialState.FAIL)
        config = min(untried, key=lambda c: sum(abs(untried[c][knob] - asked.params[knob]) for knob in KNOBS))
        study.add_trial(
            optuna.trial.create_trial(params=untried.pop(config), distributions=spans, value=table.seconds(config))
        )
        if table.is_near_best(config):
            return len(table.rows) - len(untried)


def left_out_errors(table: Table) -> list[float]:
    errors = []
    for config, timings in table.rows.items():
        model = table.model_of([other for other in table.rows if other != config])
        errors += [abs(t.seconds / model.seconds(config, t.phase, t.tokens, t.depth) - 1) for t in timings]
    return errors


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that holds sweeps.json")
    sweeps = json.loads((parser.parse_args().data / "sweeps.json").read_text())
    optuna.logging.set_verbosity(optuna.logging.ERROR)
    tables = filter(None, (table_of(sweep) for sweep in sweeps if set(sweep["varied"]) & set(KNOBS)))
    counts, errors = [], []
    print(f"{'table':40} rows  ours random   TPE  error")
    for table in tables:
        rivals = [
            statistics.mean(search(table, seed) for seed in range(SEEDS)) for search in (random_trials, tpe_trials)
        ]
        counts.append([our_trials(table), *rivals])
        errors += (own := left_out_errors(table))
        print(
            f"{table.name:40} {len(table.rows):4}", *(f"{n:5.1f}" for n in counts[-1]), f"{statistics.median(own):7.1%}"
        )
    ours, by_chance, tpe = map(statistics.mean, zip(*counts, strict=True))
    print(
        f"{len(counts)} tables. Mean trials:",
        f"ours {ours:.2f}, random {by_chance:.2f}, TPE {tpe:.2f} ({ours / tpe:.2f} of TPE's)",
    )
    print(
        f"Leave-one-out error of {len(errors)} speeds: median {statistics.median(errors):.1%},",
        f"90th percentile {statistics.quantiles(errors, n=10)[-1]:.1%}",
    )


if __name__ == "__main__":
    main()

"""Whether the window disturbs what it measures.

    xvfb-run -a python -m benchmarks.window [start] [tuning] [opening] [speeds --model FILE [--server PATH]]

With no part named, all run; `speeds` only if there is a model. It needs a display, and takes under five minutes.
"""

import argparse
import json
import math
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Generator, Mapping
from pathlib import Path
from typing import Any

from scipy import stats

from benchmarks import harness
from tests import rig
from tests.support.scenes import make_setup, trial_events
from tuner import Session, Store, events
from tuner.hardware.cpu import find_cpu
from tuner.hardware.telemetry import Usage
from tuner.models.sample import write_sample

STARTS = 5
TUNING_SECONDS = 60
PAIRS = 5
PAIR_SECONDS = 14
LONG_TRIALS = 300
LONG_SECONDS = 3600
SAMPLES_PER_SECOND = 5
BYTECODE = Path(tempfile.gettempdir()) / "gguf-tuner-bytecode"
Figures = dict[str, Any]


def in_window(job: str, home: str, model: object = None, env: Mapping[str, str] = os.environ, **asked: Any) -> Figures:
    """Run one of the driver's jobs in a fresh app, and return the figures that it prints."""
    command = [sys.executable, "-m", "benchmarks.window_driver", job, json.dumps(asked)]
    if model:
        command.append(str(model))
    env = {**env, "GGUF_TUNER_HOME": home, "SPAWNED_AT": str(time.time())}
    return dict(json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True).stdout))


def start(home: str) -> Figures:
    """Return the medians of several starts."""
    in_window("start", home)  # The first start compiles the bytecode, so it does not count.
    starts = [in_window("start", home) for _ in range(STARTS)]
    return {key: round(statistics.median(each[key] for each in starts), 2) for key in starts[0]} | {"target_s": 1.5}


def tuning(home: str) -> Figures:
    """Tune on the virtual PC, where a large model makes the search's own arithmetic as heavy as it gets."""
    rig.build()
    with rig.powered_on(rig.machine_named("desktop-12g")) as env:
        figures = in_window("tune", home, rig.MODELS_DIR / "qwen3-30b-a3b.gguf", env, budget=TUNING_SECONDS)
    return figures | {"targets": "5% of a core, 300 MB, 100 ms"}


def opening(home: str) -> Figures:
    write_sample(Path(home) / "sample.gguf")
    list(Store(Path(home) / "sessions.sqlite3").record(_long_session(Path(home) / "sample.gguf")))
    return in_window("open", home) | {"target_s": 1}


def _long_session(model: Path) -> Generator[events.Event, None, None]:
    setup = make_setup(model)
    length = LONG_SECONDS / LONG_TRIALS
    yield events.Started(0, "long", setup)
    for index in range(LONG_TRIALS):
        began = index * length
        outcome = "out_of_memory" if index % 20 == 7 else "ok"
        ended = trial_events(index + 1, setup, started=began, ended=began + length, outcome=outcome)[-1]
        assert isinstance(ended, events.TrialEnded)
        for tick in range(1, round(length * SAMPLES_PER_SECOND)):
            at = began + tick / SAMPLES_PER_SECOND
            since = at - 1 / SAMPLES_PER_SECOND
            yield events.Sampled(at, Usage((min(11000, 700 * tick),), 4000 + tick, 500 + tick))
            # Each trial loads the model, then reads a prompt, and then generates.
            if tick >= 35:
                yield events.SpeedSeen(at, since, "tg", 30 + tick % 3)
            elif tick > 15:
                yield events.SpeedSeen(at, since, "pp", 900 + 9 * tick)
        yield events.TrialEnded(began + length, ended.trial)


def speeds(model: str, server: str | None) -> Figures:
    """Run the same pinned setting from the window and from the command line by turns, so that drift cancels."""
    cores = find_cpu().fast_cores
    pins = {"threads": cores, "batch_threads": cores, "ubatch": 512}
    numbers = {"ctx": 512, "prompt_tokens": 256, "gen_tokens": 128, "budget": PAIR_SECONDS}

    def from_window() -> Session:
        with tempfile.TemporaryDirectory() as home:
            in_window("tune", home, model, pins=pins, server=server, **numbers)
            store = Store(Path(home) / "sessions.sqlite3")
            return store.load(store.entries()[0].id)

    def from_command_line() -> Session:
        words = [f"--{name.replace('_', '-')}={value}" for name, value in numbers.items()]
        words += [f"--range={knob}={value}" for knob, value in pins.items()]
        if server:
            words += ["--server", server]
        return harness.tune([model, *words]).session

    log_ratios: dict[str, list[float]] = {"pp": [], "tg": []}
    for pair in range(PAIRS):
        order = [from_window, from_command_line]
        if pair % 2:
            order.reverse()
        sessions = {run: run() for run in order}
        for phase, found in log_ratios.items():
            found.append(math.log(_rate(sessions[from_window], phase) / _rate(sessions[from_command_line], phase)))
    return {phase: _ratio(found) for phase, found in log_ratios.items()} | {"target": "0.97 to 1.03"}


def _rate(session: Session, phase: str) -> float:
    alike = [trial for trial in session.trials if trial.role != "proof" and trial.effective.flash_attn != "off"]
    rates = [getattr(trial, phase) for trial in alike]
    return float(statistics.median(rate for rate in rates if rate))


def _ratio(logs: list[float]) -> Figures:
    """Return the window's speed over the command line's, with its 95% interval."""
    mean = statistics.mean(logs)
    margin = stats.t.ppf(0.975, len(logs) - 1) * stats.sem(logs)
    figures = {"ratio": mean, "low": mean - margin, "high": mean + margin}
    return {name: round(math.exp(log), 3) for name, log in figures.items()}


def main() -> None:
    measures = {"start": start, "tuning": tuning, "opening": opening}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("parts", nargs="*", metavar="PART")
    parser.add_argument("--model", help="a small GGUF file with real weights")
    parser.add_argument("--server", help="a real llama-server (default: the one on PATH, else the embedded engine)")
    asked = parser.parse_args()
    if asked.model:
        measures["speeds"] = lambda _: speeds(asked.model, asked.server)
    unknown = set(asked.parts) - set(measures)
    if unknown:
        parser.error(f"cannot run {', '.join(unknown)}: choose from {', '.join(measures)}")
    # An installed app has its bytecode, whatever this shell says.
    os.environ.update(PYTHONDONTWRITEBYTECODE="", PYTHONPYCACHEPREFIX=str(BYTECODE))
    for part in asked.parts or measures:
        with tempfile.TemporaryDirectory() as home:
            row = {"part": part} | measures[part](home)
        print(json.dumps(row), flush=True)
        harness.save("window", [row], lambda each: each["part"])


if __name__ == "__main__":
    main()

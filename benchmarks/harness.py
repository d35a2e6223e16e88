"""Running the command line on the rig, and scoring what it exports."""

import json
import os
import subprocess
import sys
import tempfile
import threading
from collections.abc import Callable, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from typing import Any, TypeVar

from tests import rig
from tuner import Session, Store

RESERVE_MIB = 256
SPEED_TOLERANCE = 0.05  # of a reported speed against the scored or served one
RESULTS = Path(__file__).parent / "results"
T = TypeVar("T")
_SAVING = threading.Lock()


@dataclass(frozen=True)
class Tuned:
    report: dict[str, Any]
    session: Session


def model_of(case: rig.Case) -> Path:
    return rig.MODELS_DIR / f"{case['model']}.gguf"


def cases_named(names: Sequence[str], file_name: str = "cases.json") -> list[rig.Case]:
    return [case for case in rig.load_cases(file_name) if not names or case["id"] in names]


def tune(words: Sequence[object], env: Mapping[str, str] = os.environ, home: str | None = None) -> Tuned:
    """Without a home, the run knows nothing of earlier ones."""
    with tempfile.TemporaryDirectory() as scratch:
        home = home or scratch
        command = [sys.executable, "-m", "app.main", "tune", "--json", *map(str, words)]
        done = subprocess.run(command, env={**env, "GGUF_TUNER_HOME": home}, capture_output=True, text=True)
        print(done.stderr, file=sys.stderr)
        done.check_returncode()
        report = json.loads(done.stdout)
        return Tuned(report, Store(Path(home) / "sessions.sqlite3").load(report["session"]))


def tune_case(case: rig.Case, *extra: object, home: str | None = None) -> Tuned:
    request = ["--ctx", case["ctx"], "--prompt-tokens", case["prompt"], "--gen-tokens", case["gen"]]
    if "cached" in case:
        request += ["--cached-tokens", case["cached"]]
    with rig.powered_on(rig.machine_named(case["machine"])) as env:
        return tune([model_of(case), *request, "--vram-reserve", RESERVE_MIB, *extra], env, home)


def words_of(report: Mapping[str, Any]) -> list[str]:
    """The exported command as score() takes it."""
    variables = [f"{name}={value}" for name, value in report["environment"].items() if name.startswith("GGML_")]
    return [*variables, *report["argv"][1:]]


def flags_of(report: Mapping[str, Any]) -> str:
    """The exported command as it is stored with the results, without this machine's folders."""
    return " ".join(words_of(report)).replace(f"{rig.MODELS_DIR}/", "")


def score(case: rig.Case, arguments: Sequence[object]) -> dict[str, Any]:
    """With the context filled. A command that does not fit has no regret. A GGML_ word is a variable."""
    machine = rig.machine_named(case["machine"])
    words = list(map(str, arguments))
    scored = dict(rig.score(machine, words, case["prompt"], case["gen"], case["ctx"] - 16, case.get("cached", 0)))
    return scored | {"regret": round(scored["seconds"] / case["best_seconds"] - 1, 4) if scored["fits"] else None}


def speed_errors(report: Mapping[str, Any], scored: Mapping[str, Any]) -> dict[str, float]:
    """By how much each reported speed is above the scored one."""
    return {phase: round(report["best"][phase] / scored[phase] - 1, 3) for phase in ("pp", "tg")}


def side_by_side(jobs: Iterable[Callable[[], T]], at_once: int) -> list[T]:
    """Rig runs mostly sleep, so about two fit on a core."""
    with ThreadPoolExecutor(at_once) as pool:
        return list(pool.map(lambda job: job(), jobs))


def save(name: str, rows: Sequence[Mapping[str, Any]], key: Callable[[Mapping[str, Any]], Any]) -> None:
    """Replaces the stored rows that have the same key, and keeps the rest."""
    with _SAVING:
        kept = {key(row): row for row in (*load(name), *rows)}
        RESULTS.mkdir(exist_ok=True)
        (RESULTS / f"{name}.jsonl").write_text("".join(json.dumps(kept[id_]) + "\n" for id_ in sorted(kept)))


def load(name: str) -> list[dict[str, Any]]:
    path = RESULTS / f"{name}.jsonl"
    return [json.loads(line) for line in path.read_text().splitlines()] if path.exists() else []

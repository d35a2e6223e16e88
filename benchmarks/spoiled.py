"""With real weights on this machine's CPU: a faster command that computes nonsense must not win.

MODEL is a mixture of experts. First, its answers are compared under flags that only change the rounding, and under
flags that spoil it. Then it is tuned behind a wrapper that lets every command but the defaults use one expert for each
token, which is much faster. The benchmark fails if any of these is misjudged.
"""

import argparse
import contextlib
import sys
import tempfile
from pathlib import Path

from benchmarks import harness
from tests import rig
from tests.support import faulty_server
from tuner import Config, Options, open_model
from tuner.core.generators import finish
from tuner.engines.server import ServerEngine
from tuner.measure.agreement import disagreement, moved_probability
from tuner.records.trials import Answers
from tuner.search.preparation import prepare

SERVER = rig.REAL_DIR / "llama-server"


def answers_with(model: str, flags: str) -> Answers:
    setup = prepare(Options(model=model, ctx=512, server=str(SERVER), fixed_flags=tuple(flags.split())))
    with contextlib.closing(ServerEngine(setup)) as engine:
        finish(engine.load(Config()))
        answers = finish(engine.answers())
    assert answers
    return answers


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    path = parser.parse_args().model
    rig.build()
    model = open_model(path)
    experts = f"--override-kv {model.architecture}.expert_used_count=int:"
    is_spoiled_by = {
        "-fa off -ub 16": False,
        "--no-repack": False,
        f"{experts}{model.experts_used // 2}": True,
        f"{experts}1": True,
    }
    reference = answers_with(path, "")
    judged_rightly = []
    for flags, is_spoiled in is_spoiled_by.items():
        answers = answers_with(path, flags)
        print(f"{flags}: {moved_probability(reference, answers):.1%} of the probability moved.", flush=True)
        judged_rightly.append(bool(disagreement([reference], answers)) == is_spoiled)

    with tempfile.TemporaryDirectory() as folder:
        wrapper = faulty_server(Path(folder), SERVER, f'case "$*" in *" -ub "*) set -- "$@" {experts}1;; esac')
        request = ["--ctx", 512, "--prompt-tokens", 128, "--gen-tokens", 32, "--budget", 90]
        tuned = harness.tune([path, *request, "--server", wrapper])
    fastest = max(trial.tg or 0 for trial in tuned.session.trials) / tuned.report["baseline"]["tg"]
    print(f"Spoiled commands generated up to {fastest:.1f} times as fast. Exported: {tuned.session.config.describe()}")
    print(*tuned.report["warnings"], sep="\n")
    sys.exit(not (all(judged_rightly) and tuned.session.config == Config()))


if __name__ == "__main__":
    main()

"""The `rig` command."""

import argparse
import json
import os
import signal
import subprocess
import sys
from pathlib import Path

from tests.rig.building import BuildError, build
from tests.rig.ledger import hold_vram
from tests.rig.machines import Machine, machine_named, powered_on
from tests.rig.paths import MODELS_DIR, REAL_DIR, SOURCE_DIR
from tests.rig.scoring import score
from tests.rig.search import best

FOLDERS = {"models": MODELS_DIR, "real": REAL_DIR, "source": SOURCE_DIR}


def main() -> None:
    words = sys.argv[1:]
    divider = words.index("--") if "--" in words else len(words)
    args = _parser().parse_args(words[:divider])
    signal.signal(signal.SIGTERM, lambda *_: sys.exit(128 + signal.SIGTERM))  # unwinds, so that servers are stopped
    try:
        _perform(args, command=words[divider + 1 :])
    except BuildError as error:
        sys.exit(f"rig: cannot be built: {error}")
    except (OSError, ValueError) as error:
        sys.exit(f"rig: {error}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="rig", description="A virtual PC behind a real llama.cpp.")
    verbs = parser.add_subparsers(dest="verb", required=True)
    verbs.add_parser("build", help="compile llama.cpp and the rig; later calls are instant")
    verbs.add_parser("path", help="print a folder").add_argument("what", choices=FOLDERS)
    verbs.add_parser("run", help="MACHINE -- COMMAND...").add_argument("machine")
    verbs.add_parser("hog", help="inside `run`: hold VRAM as another program would").add_argument("mib", type=int)
    scoring = verbs.add_parser(
        "score", help="MACHINE --prompt P --gen G [--cached N] [--fill N] -- SERVER-ARGUMENTS..."
    )
    searching = verbs.add_parser("best", help="MACHINE MODEL --layers L [--moe] --ctx C --prompt P --gen G")
    for verb in (scoring, searching):
        verb.add_argument("machine")
        verb.add_argument("--prompt", type=int, required=True)
        verb.add_argument("--gen", type=int, required=True)
    scoring.add_argument("--fill", type=int, default=0)
    scoring.add_argument("--cached", type=int, default=0)
    searching.add_argument("model")
    searching.add_argument("--layers", type=int, required=True)
    searching.add_argument("--moe", action="store_true")
    searching.add_argument("--ctx", type=int, required=True)
    return parser


def _perform(args: argparse.Namespace, command: list[str]) -> None:
    match args.verb:
        case "build":
            build()
        case "path":
            build()
            print(FOLDERS[args.what])
        case "run":
            sys.exit(_run(machine_named(args.machine), command))
        case "hog":
            _hog(args.mib)
        case "score":
            machine = machine_named(args.machine)
            print(json.dumps(score(machine, command, args.prompt, args.gen, args.fill, args.cached)))
        case "best":
            machine = machine_named(args.machine)
            print(json.dumps(best(machine, args.model, args.layers, args.moe, args.ctx, args.prompt, args.gen)))


def _run(machine: Machine, command: list[str]) -> int:
    if not command:
        raise ValueError("run needs a command after --")
    with powered_on(machine) as env:
        child = subprocess.Popen(command, env=env)
        signal.signal(signal.SIGINT, signal.SIG_IGN)  # a terminal sends it to the child as well
        signal.signal(signal.SIGTERM, lambda *_: child.terminate())
        return child.wait()


def _hog(mib: int) -> None:
    if "VPC_STATE" not in os.environ:
        raise ValueError("hog works only inside `rig run`")
    hold_vram(Path(os.environ["VPC_STATE"]), mib)
    signal.pause()

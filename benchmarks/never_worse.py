"""What must never make a result worse: speculation for eight users or with bad drafts, and a pasted -ot rule.

Each is tuned on the rig beside the same case without it, and both commands are then timed afresh. It fails if
one takes over 5% longer than the other, which is the noise of two tunings.
"""

import argparse
import functools
import sys
import tempfile
from pathlib import Path
from typing import NamedTuple

from benchmarks import harness
from benchmarks.rivals import BUDGET_SECONDS
from tests import rig
from tests.rig.scoring import seconds_for_users

TOLERANCE = 1.05
NO_SPECULATION = ("--draft", "none")


class Pair(NamedTuple):
    case: rig.Case
    users: int = 1
    pasted: str = ""  # flags that only the first tuning gets
    second_flags: tuple[str, ...] = ()


def pairs() -> dict[str, Pair]:
    dense, misses = harness.cases_named(["mtp-dense", "mtp-misses"], "cases-decoding.json")
    (chat,) = harness.cases_named(["moe-chat"])
    return {
        "users": Pair(dense | {"ctx": 2048}, users=8, second_flags=NO_SPECULATION),
        "misses": Pair(misses, second_flags=NO_SPECULATION),
        "pasted": Pair(chat, pasted='-ngl 99 -ot ".ffn_.*_exps.=CPU"'),
    }


def tuned_words(pair: Pair, is_first: bool, seed: int) -> list[str]:
    case = pair.case
    flags: list[object] = ["--budget", BUDGET_SECONDS, "--seed", seed]
    if pair.users > 1:
        flags += ["--users", pair.users]
    if not is_first:
        flags += pair.second_flags
    with tempfile.TemporaryDirectory() as folder:
        if is_first and pair.pasted:
            script = Path(folder) / "start.sh"
            script.write_text(f"llama-server -m {harness.model_of(case)} -c {case['ctx']} {pair.pasted}")
            flags += ["--from-command", script]
        return harness.words_of(harness.tune_case(case, *flags).report)


def seconds_of(pair: Pair, words: list[str]) -> float:
    case = pair.case
    if pair.users == 1:
        seconds = float(harness.score(case, words)["seconds"])
    else:
        seconds = seconds_for_users(rig.machine_named(case["machine"]), words, pair.users, case["prompt"], case["gen"])
    print(f"{seconds:.2f} s by {' '.join(words).replace(f'{rig.MODELS_DIR}/', '')}", flush=True)
    return seconds


def ratio_of(name: str, seed: int) -> float:
    pair = pairs()[name]
    tunings = [functools.partial(tuned_words, pair, is_first, seed) for is_first in (True, False)]
    first, second = (seconds_of(pair, words) for words in harness.side_by_side(tunings, at_once=2))
    print(f"{name}: {first / second:.3f} times as long as the plain tuning's command (simulated).", flush=True)
    return first / second


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("names", nargs="*", help=f"any of {', '.join(pairs())}")
    parser.add_argument("--seed", type=int, default=0)
    arguments = parser.parse_args()
    ratios = [ratio_of(name, arguments.seed) for name in arguments.names or pairs()]
    sys.exit(max(ratios) > TOLERANCE)


if __name__ == "__main__":
    main()

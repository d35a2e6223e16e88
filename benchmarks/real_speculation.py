"""With real weights on this machine's CPU: does a command with speculation serve at the speed that was reported?

Each case is tuned with its speculation held on, so that there is a speed to check even where it does not pay. The
export then answers fresh prompts of that kind through llama-server's chat endpoint. The benchmark fails if a reported
tg lies outside the 95% interval of the served one, widened by the reported speed's own.
"""

import argparse
import math
import statistics
import sys
from collections.abc import Sequence
from typing import Any

import httpx

from benchmarks import harness
from benchmarks.real_cpu import serving
from tests import rig
from tuner.core.estimate import SIGMAS
from tuner.core.workload import TextKind
from tuner.engines.writing import Writer
from tuner.measure.statistics import standard_error

CTX, PROMPT, GEN = 1024, 500, 250
SERVED_REQUESTS = 8
MOST_CHARACTERS_PER_TOKEN = 8


def fresh_question(client: httpx.Client, writer: Writer) -> str:
    """Return a task that makes a prompt as long as the tuned one, since generation slows with every token of it."""

    def tokens_of(text: str) -> list[int]:
        return list(client.post("/tokenize", json={"content": text}).json()["tokens"])

    template = client.post("/apply-template", json={"messages": [{"role": "user", "content": ""}]}).json()["prompt"]
    task = writer.task()
    tokens = tokens_of(writer.passages(MOST_CHARACTERS_PER_TOKEN * PROMPT) + task)
    room = PROMPT - len(tokens_of(template))
    return str(client.post("/detokenize", json={"tokens": tokens[-room:]}).json()["content"])


def served_timings(argv: Sequence[str], kind: TextKind) -> list[dict[str, Any]]:
    writer = Writer(kind, "served")
    timings = []
    with serving(argv) as client:
        for _ in range(SERVED_REQUESTS):
            body = {"messages": [{"role": "user", "content": fresh_question(client, writer)}], "max_tokens": GEN}
            timings.append(client.post("/v1/chat/completions", json=body).json()["timings"])
    return timings


def holds(model: str, kind: TextKind, flags: Sequence[str], budget: int) -> bool:
    request = ["--ctx", CTX, "--prompt-tokens", PROMPT, "--gen-tokens", GEN, "--text-kind", kind, "--budget", budget]
    tuned = harness.tune([model, *request, "--server", rig.REAL_DIR / "llama-server", "--", *flags])
    report = tuned.report
    runs = [trial.tg for trial in tuned.session.trials if trial.config == tuned.session.config and trial.tg]
    timings = served_timings(report["argv"], kind)

    served = 1000 * sum(each["predicted_n"] for each in timings) / sum(each["predicted_ms"] for each in timings)
    errors = [standard_error([math.log(speed) for speed in speeds]) for speeds in (runs, _speeds(timings))]
    noise = SIGMAS * math.hypot(*errors)
    ratio = served / report["best"]["tg"]
    drafted = sum(each.get("draft_n", 0) for each in timings)
    accepted = sum(each.get("draft_n_accepted", 0) for each in timings) / drafted if drafted else None
    print(f"{kind}: {' '.join(report['argv'][3:])}")
    print(f"  reported {report['best']['tg']:.1f} tokens/s, {report['speculation']}")
    print(f"  served {served:.1f} (median {statistics.median(_speeds(timings)):.1f}), accepted {accepted}")
    print(f"  prompts of {statistics.fmean(each['prompt_n'] + each['cache_n'] for each in timings):.0f} tokens")
    print(f"  served over reported {ratio:.3f}, noise {noise:.1%}", flush=True)
    return abs(math.log(ratio)) <= noise < math.inf


def _speeds(timings: Sequence[dict[str, Any]]) -> list[float]:
    return [each["predicted_per_second"] for each in timings]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    parser.add_argument("--draft", help="a draft model; without one, n-gram drafts are run on an edit and on prose")
    parser.add_argument("--budget", type=int, default=120)
    arguments = parser.parse_args()
    rig.build()
    cases: list[tuple[TextKind, list[str]]] = [(kind, ["--spec-type", "ngram-simple"]) for kind in ("edit", "prose")]
    if arguments.draft:
        cases = [("edit", ["--spec-type", "draft-simple", "-md", arguments.draft])]
    results = [holds(arguments.model, kind, flags, arguments.budget) for kind, flags in cases]
    sys.exit(not all(results))


if __name__ == "__main__":
    main()

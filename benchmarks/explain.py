"""Checks `explain` against outside material: a folder of logs with known answers, and a real Ollama's own output."""

import argparse
import json
import os
import re
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

import tuner

Outcome = tuple[str, list[str]]  # what was tried, and what was wrong with the answer

_OLLAMA_CONTEXT = 512
_START_SECONDS = 60


def check_cases(folder: Path) -> Iterator[Outcome]:
    """Each entry of cases.json names a `file`, patterns that the answer `mentions`, and some that it `never` has."""
    for case in json.loads((folder / "cases.json").read_text(encoding="utf-8")):
        report = tuner.explain((folder / case["file"]).read_text(encoding="utf-8")).as_json()
        for finding in report["findings"]:
            del finding["quote"]  # quoting the log's own words must not count as an answer
        answer = json.dumps(report, ensure_ascii=False)
        faults = [f"lacks {pattern}" for pattern in case["mentions"] if not re.search(pattern, answer, re.IGNORECASE)]
        faults += [f"has {pattern}" for pattern in case["never"] if re.search(pattern, answer, re.IGNORECASE)]
        yield case["file"], faults


def check_ollama(program: str, home: Path) -> Iterator[Outcome]:
    """Serves the sample model on loopback, first with a prompt that fits and then with one that does not."""
    with socket.socket() as finder:
        finder.bind(("127.0.0.1", 0))
        port = finder.getsockname()[1]
    own = {"HOME": home, "OLLAMA_MODELS": home / "models", "OLLAMA_HOST": f"127.0.0.1:{port}", "OLLAMA_NO_CLOUD": 1}
    environment = os.environ | {name: str(value) for name, value in own.items()}
    parameters = f"PARAMETER num_ctx {_OLLAMA_CONTEXT}\nPARAMETER num_predict 16\nPARAMETER num_thread 1\n"
    (home / "Modelfile").write_text(f"FROM {tuner.sample_model()}\n{parameters}")
    log = home / "server.log"

    def ollama(*words: str) -> str:
        done = subprocess.run(
            [program, *words], env=environment, cwd=home, input=b"", capture_output=True, check=True, timeout=120
        )
        return (done.stdout + done.stderr).decode(errors="replace")

    with (
        log.open("wb") as output,
        subprocess.Popen([program, "serve"], env=environment, stdout=output, stderr=output) as server,
    ):
        try:
            deadline = time.monotonic() + _START_SECONDS
            while b"inference compute" not in log.read_bytes() and time.monotonic() < deadline:
                time.sleep(0.2)
            ollama("create", "sample")
            yield "ollama run --verbose", _faults(ollama("run", "sample", "--verbose", "hello"), "-dominates")
            yield "ollama ps", _faults(ollama("ps"), "-gpu")
            yield "Ollama's healthy log", _faults(log.read_text(errors="replace"), "memory")
            ollama("run", "sample", "word " * 2 * _OLLAMA_CONTEXT)
            yield "Ollama's log of a cut prompt", _faults(log.read_text(errors="replace"), "prompt-too-long", 1)
        finally:
            server.terminate()


def _faults(text: str, wanted_id: str, problems: int = 0) -> list[str]:
    findings = tuner.explain(text).findings
    found = [finding.id for finding in findings if finding.level == "problem"]
    faults = [] if len(found) == problems else [f"has the problems {found}"]
    if not any(finding.id.endswith(wanted_id) for finding in findings):
        faults.append(f"lacks {wanted_id}")
    return faults


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--cases", type=Path, metavar="FOLDER", help="of logs and their cases.json")
    parser.add_argument("--ollama", metavar="PATH", help="the ollama program")
    arguments = parser.parse_args()
    if not (arguments.cases or arguments.ollama):
        parser.error("give --cases, --ollama or both")

    outcomes = list(check_cases(arguments.cases)) if arguments.cases else []
    if arguments.ollama:
        with tempfile.TemporaryDirectory() as home:
            outcomes += check_ollama(arguments.ollama, Path(home))
    for name, faults in outcomes:
        print(f"{name}: {'; '.join(faults) or 'right'}")
    right = sum(not faults for _, faults in outcomes)
    print(f"{right} of {len(outcomes)} are right.")
    return 0 if right == len(outcomes) else 1


if __name__ == "__main__":
    sys.exit(main())

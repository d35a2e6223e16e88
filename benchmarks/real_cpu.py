"""With real weights on this machine's CPU: are the reported speeds true, and is the pick the best there is?

Needs a quiet machine. The check uses a client of its own and the server's own figures, not the tuner's code.
"""

import argparse
import contextlib
import itertools
import os
import random
import socket
import statistics
import subprocess
import time
from collections.abc import Sequence

import httpx

from benchmarks import harness
from tests import rig

CTX, PROMPT, GEN = 2048, 256, 64


def serve_and_time(argv: Sequence[str], requests: int) -> tuple[float, float]:
    """The median pp and tg of a freshly started server."""
    with socket.socket() as finder:
        finder.bind(("127.0.0.1", 0))
        port = finder.getsockname()[1]
    server = subprocess.Popen([*argv, "--port", str(port)], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)
    try:
        with httpx.Client(base_url=f"http://127.0.0.1:{port}", timeout=120, trust_env=False) as client:
            for _ in range(600):
                with contextlib.suppress(httpx.HTTPError):
                    client.get("/health").raise_for_status()
                    break
                time.sleep(0.1)
            bodies = [
                {"prompt": random.choices(range(500, 20000), k=PROMPT), "n_predict": GEN, "ignore_eos": True}
                for _ in range(requests)
            ]
            timings = [client.post("/completion", json=body).json()["timings"] for body in bodies]
    finally:
        server.kill()
        server.wait()
    pp, tg = (statistics.median(one[f"{phase}_per_second"] for one in timings) for phase in ("prompt", "predicted"))
    return pp, tg


def request_seconds(argv: Sequence[str]) -> float:
    pp, tg = serve_and_time(argv, 1)
    return PROMPT / pp + GEN / tg


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("model")
    model = parser.parse_args().model
    rig.build()
    server, picks = str(rig.REAL_DIR / "llama-server"), {}
    request = ["--ctx", CTX, "--prompt-tokens", PROMPT, "--gen-tokens", GEN, "--budget", 90]
    for engine in ("server", "embedded"):
        report = harness.tune([model, *request, "--engine", engine, "--server", server]).report
        pp, tg = serve_and_time(report["argv"], 5)
        picks[engine] = report["argv"]
        print(f"{engine}: {report['elapsed_s']} s, {' '.join(report['argv'][3:])}. {report['headline']}")
        print(
            f"  served over reported: pp {pp / report['best']['pp']:.3f}, tg {tg / report['best']['tg']:.3f}"
            f" (served {pp:.0f} and {tg:.1f} tokens/s)",
            flush=True,
        )

    # Threads move only tg and batch threads only pp, so equal counts cover every pair.
    grid = itertools.product(range(1, (os.cpu_count() or 1) + 1), (64, 128, 256, 512), ("on", "off"))
    start = [server, "-m", model, "-c", str(CTX), "-np", "1"]
    swept = [[*start, "-t", str(n), "-tb", str(n), "-ub", str(ubatch), "-fa", fa] for n, ubatch, fa in grid]
    finalists = {f"sweep's {' '.join(argv[7:])}": argv for argv in sorted(swept, key=request_seconds)[:2]} | picks
    rounds = [[request_seconds(argv) for argv in finalists.values()] for _ in range(5)]
    for name, times in zip(finalists, zip(*rounds, strict=True), strict=True):
        print(f"{name}: {statistics.mean(times):.3f} s, standard deviation {statistics.stdev(times):.3f}")


if __name__ == "__main__":
    main()

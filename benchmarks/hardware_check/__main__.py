"""Checks the tuner against this machine's first GPU, offline and in under 8 minutes, and writes one report.

It needs 3 GiB in the temporary folder, and takes nearly all of the VRAM. Close other programs that use the GPU.
"""

import argparse
import contextlib
import importlib.metadata
import json
import os
import platform
import sys
import tempfile
import time
import traceback
from collections.abc import Callable, Iterator
from dataclasses import asdict
from pathlib import Path
from typing import Any

import tuner
from benchmarks.hardware_check import checks
from benchmarks.hardware_check.checks import Bench, Finding
from tuner.core import privacy
from tuner.engines.places import find_servers

_ALL_SECONDS = 450
_PEAKS_SECONDS = 90
_TUNING_SECONDS = 300
_LEAST_TUNING_SECONDS = 30


def run_checks(bench: Bench, deadline: float) -> Iterator[tuple[str, Finding]]:
    def tuning() -> Finding:
        seconds = min(_TUNING_SECONDS, deadline - time.monotonic())
        if seconds < _LEAST_TUNING_SECONDS:
            return Finding("failed", "The other checks left no time for it.")
        return checks.a_tuning_holds(bench, seconds)

    bench.choose_model()
    with contextlib.ExitStack() as held:
        steps: dict[str, Callable[[], Finding]] = {
            "NVML against nvidia-smi": checks.nvml_agrees_with_nvidia_smi,
            "A killed engine frees its memory": lambda: checks.a_killed_engine_frees_its_memory(bench),
            "Holding VRAM back": lambda: checks.hold_vram_back(bench, held),
            "NVML against nvidia-smi, with VRAM held": checks.nvml_agrees_with_nvidia_smi,
            "Running out of memory is recognised": lambda: checks.running_out_is_recognised(bench),
            "Predicted against measured peaks": lambda: checks.peaks_are_predicted(bench, _PEAKS_SECONDS),
            "A tuning against the defaults": tuning,
        }
        for title, check in steps.items():
            try:
                finding = check()
            except Exception as error:  # Whatever goes wrong on this GPU is what the report is for.
                finding = Finding("failed", f"{type(error).__name__}: {error}", {"traceback": traceback.format_exc()})
            yield title, finding


def fill_report(report: dict[str, Any], options: tuner.Options, folder: Path, deadline: float) -> None:
    found = tuner.survey(options.engine, options.server)
    report["machine"] = asdict(found.machine)
    report["engine"] = {"name": found.engine.describe(), "devices": [asdict(each) for each in found.engine.devices]}
    if not found.engine.devices:
        raise tuner.JobError(f"{found.engine.describe()} sees no GPU. Install its driver, or give --server.")
    print(f"Checking {found.engine.devices[0].description} with {found.engine.describe()}.", flush=True)
    for title, finding in run_checks(Bench(options, found, folder), deadline):
        print(f"{finding.status:8}{title}. {finding.text}", flush=True)
        report["checks"][title] = asdict(finding)


def main() -> int:
    parser = argparse.ArgumentParser(prog="hardware_check", description=__doc__)
    parser.add_argument("--engine", choices=("auto", "server", "embedded"), default="auto")
    parser.add_argument("--server", help="the llama-server to use (default: one is looked for)")
    parser.add_argument("--output", type=Path, default=Path("hardware-check.json"), help="default: %(default)s")
    asked = parser.parse_args()
    try:
        output = asked.output.open("x", encoding="utf-8")
    except OSError as error:
        parser.error(f"{asked.output} cannot be written: {error.strerror}. Give another --output.")

    began = time.monotonic()
    report: dict[str, Any] = {
        "version": importlib.metadata.version("gguf-tuner"),
        "system": platform.platform(),
        "checks": {},
    }
    with output, tempfile.TemporaryDirectory(prefix="hardware-check-") as folder:
        # A fetched llama-server lies in the user's own data folder, which the check otherwise keeps out of.
        server = asked.server or next((found.program for found in find_servers() if found.source == "fetched"), None)
        os.environ["GGUF_TUNER_HOME"] = folder
        options = tuner.Options(model="", engine=asked.engine, server=server)
        try:
            fill_report(report, options, Path(folder), began + _ALL_SECONDS)
        except (tuner.TunerError, OSError, KeyboardInterrupt) as error:
            report["error"] = str(error) or "It was interrupted."
            print(report["error"], file=sys.stderr)
        report["seconds"] = round(time.monotonic() - began)
        json.dump(privacy.rewritten(report, privacy.anonymiser(privacy.texts_in(report))), output, indent=1)
    print(
        f"That took {report['seconds']} s. The report is {asked.output}, with the names of users and programs hidden."
    )
    has_failed = "error" in report or any(finding["status"] == "failed" for finding in report["checks"].values())
    return int(has_failed)


if __name__ == "__main__":
    sys.exit(main())

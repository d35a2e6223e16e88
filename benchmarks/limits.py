"""Time and peak memory of reading the worst GGUF headers and session files, and the largest real ones.

python -m benchmarks.limits
"""

import gzip
import itertools
import json
import os
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from tests import rig
from tests.support.stored_sessions import last, read_lines, write_lines
from tuner import Store
from tuner.models import header
from tuner.models.model import MAX_LAYERS
from tuner.sessions import archive

# A fresh process each, so that the peak is the case's own. It includes Python's and the imports'.
MEASURE = """
import re, sys, time, gguf, tuner
work = {"model": tuner.open_model, "file": tuner.import_session, "stored": tuner.Store().load}[sys.argv[1]]
began, verdict = time.process_time(), "accepted"
try:
    work(sys.argv[2])
except tuner.InputError as error:
    verdict = "refused:" + str(error).replace(sys.argv[2], "")[:70]
seconds = time.process_time() - began
peak = int(re.search(r"VmHWM:\\s+(\\d+)", open("/proc/self/status").read())[1]) * 1024 / 1e6
print(f"{seconds:5.2f} s {peak:4.0f} MB  {verdict}")
"""


def text(content: bytes) -> bytes:
    return struct.pack("<Q", len(content)) + content


def gguf_header(keys: list[bytes], tensors: list[bytes]) -> bytes:
    return b"".join([b"GGUF", struct.pack("<IQQ", 3, len(tensors), len(keys)), *keys, *tensors])


def headers() -> Iterator[tuple[str, bytes]]:
    yield "header: absurd counts", b"GGUF" + struct.pack("<IQQ", 3, 1 << 60, 1 << 60)
    count, long = header.MAX_ARRAY_STRINGS, b"\xff" * 1024
    numbers = struct.pack("<IIQ", 9, 12, 1024) + os.urandom(8 * 1024)
    keys = [text(b"general.architecture") + struct.pack("<I", 8) + text(b"llama")]
    keys += [text(b"llama.block_count") + struct.pack("<II", 4, MAX_LAYERS)]
    keys += [text(b"%d" % index + long) + numbers for index in range(header.MAX_KEYS - 3)]
    empty = struct.pack("<I4QIQ", 4, 0, 1, 1, 1, 0, 0)
    stems = itertools.cycle([b"blk.0.", b"token_embd", b"other"])
    tensors = [text(next(stems) + b"%d" % index + long) + empty for index in range(header.MAX_TENSORS)]
    room = header.MAX_HEADER_BYTES - sum(map(len, keys + tensors)) - 99
    strings = text(b"k") + struct.pack("<IIQ", 9, 8, count) + text(b"x" * (room // count - 8)) * count
    yield "header: every limit reached", gguf_header([*keys, strings], tensors) + bytes(32)
    yield "header: the same, cut short", gguf_header([*keys, strings], tensors)[:-1]


def session_files() -> Iterator[tuple[str, list[Any]]]:
    """Each is wrong only at its very end, so that it is refused as late as can be."""
    _, lines = read_lines()
    wrong = [["Planned", {"at": -1, "ends_at": 0}]]
    sample, trial = last(lines, "Sampled"), last(lines, "TrialEnded")
    count = min(archive.MAX_EVENTS - 2, archive.MAX_VALUES // 8 - 600)
    reordered = dict(reversed(sample.items()))  # not as the app writes it, so each field is compared
    yield "file: most events", [lines[0], *[["Sampled", reordered]] * count, *wrong]
    timings = [{"phase": "pp", "tokens": 1, "depth": 0, "seconds": 1}] * (archive.MAX_VALUES // 5 // 10 - 200)
    heavy = [
        ["TrialEnded", trial | {"trial": trial["trial"] | {"number": n, "timings": timings}}] for n in range(1, 11)
    ]
    yield "file: most values", [lines[0], *heavy, *wrong]
    notices = [["Notice", {"at": 0, "level": "info", "text": "x" * 19_900}]] * (archive.MAX_FILE_BYTES // 20_000 - 2)
    yield "file: most bytes", [lines[0], *notices, *wrong]


def tenfold() -> list[Any]:
    """300 trials, and an hour of memory samples and live speeds at 5 Hz each."""
    _, lines = read_lines()
    trials = itertools.cycle(body for kind, body in lines if kind == "TrialEnded")
    started, sample, speed, best = (last(lines, kind) for kind in ("TrialStarted", "Sampled", "SpeedSeen", "BestSoFar"))
    made = [lines[0]]
    for number in range(1, 301):
        made.append(["TrialStarted", started | {"number": number}])
        for at in (round(12 * (number - 1) + tick / 5, 1) for tick in range(60)):
            made += [["Sampled", sample | {"at": at}], ["SpeedSeen", speed | {"at": at}]]
        made.append(["TrialEnded", {"at": 12.0 * number, "trial": next(trials)["trial"] | {"number": number}}])
        made.append(["BestSoFar", best | {"trial": number}])
    return [*made, lines[-1]]


def measure(name: str, kind: str, subject: object) -> None:
    print(f"{name:28}", end="", flush=True)
    subprocess.run([sys.executable, "-c", MEASURE, kind, str(subject)], check=True)


def main() -> None:
    rig.build()
    for model in ("gpt-oss-120b", "gemma-3-27b"):
        measure(model, "model", rig.MODELS_DIR / f"{model}.gguf")
    with tempfile.TemporaryDirectory() as folder:
        os.environ["GGUF_TUNER_HOME"], path, (title, _) = folder, Path(folder) / "case", read_lines()
        for name, content in headers():
            path.write_bytes(content)
            measure(name, "model", path)
        start = json.dumps(title).encode() + b"\n"
        for name, content in (
            ("file: compression bomb", gzip.compress(bytes(10 << 20)) * 1000),
            ("file: deepest nesting", start + b'["Planned",{"x":' + b"[" * (archive.MAX_VALUES - 99)),
            ("file: 100 MB", start + b"x" * 100_000_000),
        ):
            path.write_bytes(content)
            measure(name, "file", path)
        for name, lines in session_files():
            measure(name, "file", write_lines(path, title, lines))
        measure("tenfold session: import", "file", write_lines(path, title, tenfold()))
        measure("tenfold session: load", "stored", Store().entries()[0].id)


if __name__ == "__main__":
    main()

"""What `explain` and `read_command` make of each kind of text."""

import json
import locale
import sys
from pathlib import Path

import pytest

import tuner

INPUTS = Path(__file__).parent / "inputs"
NAMES = sorted(path.name for path in INPUTS.iterdir())
TIMES = {"llama-old-slow-prompt.log": ["--target-seconds", "120"], "vllm.log": ["--request-seconds", "6"]}


@pytest.mark.parametrize("name", NAMES)
def test_explain(name, run, expected):
    if "1252" in name and sys.platform == "win32" and locale.getencoding() != "cp1252":
        pytest.skip("on Windows, only the system's code page is offered")
    words = ["explain", INPUTS / name, *TIMES.get(name, [])]
    expected.text(f"explain/{Path(name).stem}.txt", run(*words))
    expected.json(f"explain/{Path(name).stem}.json", json.loads(run(*words, "--json")))


@pytest.mark.parametrize("name", [name for name in NAMES if name.startswith("command-")])
def test_read_command(name, expected):
    command = tuner.read_command((INPUTS / name).read_text("cp1252" if "1252" in name else "utf-8"))
    found = {attribute: getattr(command, attribute) for attribute in ("settings", "kept", "env", "users", "ctx")}
    expected.json(f"read_command/{Path(name).stem}.json", found)

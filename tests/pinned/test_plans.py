"""Plans for the sample model on a machine that is given in full, with no engine to ask."""

import json
import re
import sys

import pytest

# The embedded engine cannot start here, so asking for it also rules out a llama-server in a system folder.
MACHINE = "--engine embedded --ram 32 --ram-bandwidth 90 --cores 8"
CARD = "--vram 12 --vram-bandwidth 500"
PLANS = {
    "one-card": f"{CARD} --ctx 2048 --users 4",
    "no-card": "--vram 0 --ctx 2048 -- -t 4 -ub 256",
    "own-placement": f"{CARD} -- -c 4096 -np 2 -ngl 99 -ncmoe 2 -ctk q8_0 -ctv q8_0 -fa on --top-k 20",
    "two-cards": "--vram 12+8 --vram-bandwidth 500 --ctx 2048 -- -ngl 99 -ts 3,1 -ub 4096",
}


@pytest.fixture(scope="module")
def data_folder(tmp_path_factory):
    """One for all plans, so that the sample is written once."""
    return str(tmp_path_factory.mktemp("plans"))


@pytest.mark.skipif(sys.platform == "win32", reason="an imagined card has less free under Windows")
@pytest.mark.parametrize("name", PLANS)
def test_plan(name, run, expected, data_folder, monkeypatch):
    monkeypatch.setenv("GGUF_TUNER_HOME", data_folder)
    words = [*MACHINE.split(), *PLANS[name].split()]

    def plan(*options):
        printed = run("plan", "--sample", *options, *words)
        # A command quotes the path if the temporary folder's name needs that.
        return re.sub(rf"'?{re.escape(data_folder)}(/[\w-]+\.gguf)'?", r"/DATA\1", printed)

    expected.text(f"plan/{name}.txt", plan())
    expected.json(f"plan/{name}.json", json.loads(plan("--json")), tolerance=1e-3)

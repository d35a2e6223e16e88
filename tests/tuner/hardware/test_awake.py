"""A script stands in for systemd-inhibit, since a test may not keep the real machine awake."""

import os
import subprocess
import sys

import pytest

from tests.support import wait_for
from tests.support.runs import linux_only
from tests.tuner.features.fetch.fixtures import install

HOLDER = """import pathlib, sys
from tuner.hardware import awake
from tuner.sessions.lock import sole_run
awake.SYSTEMD_IS_RUNNING = pathlib.Path("/")
with sole_run():
    input()
input()
"""


@linux_only
@pytest.mark.parametrize(("refuses", "ending"), [("nothing", "finishes"), ("idle:sleep", "is killed")])
def test_a_run_holds_an_inhibitor_and_never_leaves_it_behind(tmp_path, refuses, ending):
    held = tmp_path / "held"
    lines = f'[ "$1" = --what={refuses} ] && exit 1', f"echo $1 > '{held}'", 'shift 4; "$@"', f"rm '{held}'"
    install(tmp_path / "systemd-inhibit", *lines)
    env = os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}"}
    with subprocess.Popen([sys.executable, "-c", HOLDER], env=env, stdin=subprocess.PIPE, bufsize=0) as holder:
        try:
            what = wait_for(lambda: held.exists() and held.read_text().strip())
            assert what == ("--what=idle:sleep" if refuses == "nothing" else "--what=idle")
            holder.kill() if ending == "is killed" else holder.stdin.write(b"\n")
            wait_for(lambda: not held.exists())
        finally:
            holder.kill()

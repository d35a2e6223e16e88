"""--budget is a hard limit on a real clock, timed from outside the program."""

import time

import pytest

from tests.support import SMALL, cli, faulty_server
from tests.support.runs import linux_only, small_options, tuned_for_a_trial
from tuner import Store

pytestmark = linux_only
BUDGET = 10


def timed(*words, env=None):
    began = time.monotonic()
    done = cli(*words, "--budget", BUDGET, env=env)
    assert time.monotonic() - began <= BUDGET, done.stderr
    return done


def test_with_a_slow_disk(rig):
    with rig.powered_on(rig.machine_named("desktop-12g,load_gbs=0.05")) as env:
        done = timed("tune", rig.MODELS_DIR / "llama-3.1-8b.gguf", *SMALL, env=env)
    assert done.returncode == 1 and "larger budget" in done.stderr


def test_with_a_server_that_hangs_as_it_loads(sample, real_server, tmp_path):
    done = timed("tune", sample, *SMALL, "--server", faulty_server(tmp_path, real_server, "exec sleep 600"))
    assert done.returncode == 1


def test_with_a_server_that_does_not_even_give_its_help(sample, tmp_path):
    server = tmp_path / "llama-server"
    server.write_text("#!/bin/sh\nexec sleep 600\n")
    server.chmod(0o755)
    done = timed("tune", sample, *SMALL, "--server", server)
    assert done.returncode == 1 and "time budget ran out" in done.stderr


@pytest.mark.parametrize("verb", [["resume"], ["prove", 1]])
def test_going_on_with_a_server_that_hangs_keeps_the_result(sample, real_server, tmp_path, verb):
    server = faulty_server(tmp_path, real_server, f"[ -e '{tmp_path}/hang' ] && exec sleep 600")
    before = tuned_for_a_trial(small_options(sample, server))
    (tmp_path / "hang").touch()
    timed("sessions", verb[0], before.id, *verb[1:])
    assert Store().load(before.id).argv == before.argv

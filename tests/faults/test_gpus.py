"""What can happen to a GPU in mid-run, on the rig."""

import contextlib
import json
import signal
import subprocess
import sys

from tests.support import COMMAND, cli_json, wait_for
from tuner import Store

REQUEST = ["--ctx", "1024", "--prompt-tokens", "512", "--gen-tokens", "16", "--vram-reserve", "256", "--json"]
CARD = "desktop-12g,vram_mib={},load_gbs=50"
LOSING_THE_GPU = """
import sys, pynvml
from app.main import main
from tuner import Store

working = pynvml._nvmlGetFunctionPointer

def failing(name):
    if any(entry.trials for entry in Store().entries()):
        raise pynvml.NVMLError(pynvml.NVML_ERROR_GPU_IS_LOST)
    return working(name)

pynvml._nvmlGetFunctionPointer = failing
sys.exit(main())
"""


@contextlib.contextmanager
def tuning(rig, command, env, *words):
    words = ["tune", rig.MODELS_DIR / "gpt-oss-20b.gguf", *REQUEST, *words]
    with subprocess.Popen([*command, *words], env=env, stdout=subprocess.PIPE, text=True) as app:
        try:
            yield app
        finally:
            app.kill()


def trials_ended(count):
    return wait_for(lambda: [entry.id for entry in Store().entries() if entry.trials >= count], seconds=200)[0]


def test_the_result_fits_beside_a_program_that_took_vram_in_mid_run(rig):
    with (
        rig.powered_on(rig.machine_named(CARD.format(8192))) as env,
        tuning(rig, COMMAND, env, "--budget", "30") as app,
    ):
        session_id = trials_ended(1)
        with subprocess.Popen([sys.executable, "-m", "tests.rig", "hog", "2048"], env=env) as hog:
            try:
                app.communicate(timeout=200)
                if not Store().load(session_id).result:  # a busy host had no time for a setting that fits now
                    cli_json("sessions", "resume", session_id, "--budget", 90, env=env)
            finally:
                hog.kill()
    session = Store().load(session_id)
    left = rig.machine_named(CARD.format(8192 - 2048))
    assert not rig.score(left, session.trials[0].argv[1:], 512, 16)["fits"]
    assert rig.score(left, session.result.argv[1:], 512, 16, fill=1008)["fits"]


def test_a_run_goes_on_when_nvml_fails_and_makes_up_no_readings(rig):
    machine = rig.machine_named(CARD.format(6144))
    with rig.powered_on(machine) as env, tuning(rig, [sys.executable, "-c", LOSING_THE_GPU], env) as app:
        session_id = trials_ended(3)
        app.send_signal(signal.SIGINT)
        report = json.loads(app.communicate(timeout=60)[0])
    session = Store().load(session_id)
    assert session.samples[0].usage.vram_mib[0] > 0 and session.samples[-1].usage.vram_mib == (None,)
    assert [trial.least_free_mib for trial in session.trials[1:3]] == [{}, {}]
    assert "ok" in [trial.outcome for trial in session.trials[1:3]]
    assert rig.score(machine, report["argv"][1:], 512, 16, fill=1008)["fits"]

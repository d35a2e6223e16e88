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
        with hog(env, 2048):
            app.communicate(timeout=200)
            if not Store().load(session_id).result:  # a busy host had no time for a setting that fits now
                cli_json("sessions", "resume", session_id, "--budget", 90, env=env)
    session = Store().load(session_id)
    left = rig.machine_named(CARD.format(8192 - 2048))
    assert not rig.score(left, session.trials[0].argv[1:], 512, 16)["fits"]
    assert rig.score(left, session.result.argv[1:], 512, 16, fill=1008)["fits"]


@contextlib.contextmanager
def hog(env, mib):
    with subprocess.Popen([sys.executable, "-m", "tests.rig", "hog", str(mib)], env=env) as process:
        try:
            yield
        finally:
            process.kill()


def test_a_run_that_loses_all_its_vram_says_so_and_keeps_what_ran_well(rig):
    with rig.powered_on(rig.machine_named(CARD.format(8192))) as env, tuning(rig, COMMAND, env) as app:
        session_id = trials_ended(1)
        with hog(env, 7300):
            report = json.loads(app.communicate(timeout=200)[0])
    assert (report["status"], report["gain"]["verdict"]) == ("incomplete", "inconclusive")
    assert report["settings"] == Store().load(session_id).trials[0].config.settings()
    assert "of the VRAM on CUDA0" in report["warnings"][0] and "resume the session" in report["warnings"][0]


def test_a_proved_command_outlasts_a_loss_of_vram_and_resuming_confirms_it(rig):
    def proof(session_id):
        trials = Store().load(session_id, telemetry=False).trials
        return next((trial for trial in trials if trial.role == "proof" and trial.outcome == "ok"), None)

    pins = "--range", "threads=8", "--range", "batch_threads=8", "--range", "ubatch=512"
    with rig.powered_on(rig.machine_named(CARD.format(8192))) as env:
        with tuning(rig, COMMAND, env, *pins, "--goal", "tg", "--", "-fa", "on", "--load-mode", "mmap") as app:
            session_id = trials_ended(1)
            proved = wait_for(lambda: proof(session_id), seconds=200)
            with hog(env, 3000):
                report = json.loads(app.communicate(timeout=200)[0])
        assert report["argv"] == [*proved.argv, "--cors-origins", "localhost"] and report["verified"]
        assert report["status"] == "incomplete" and "This command needs that memory" in report["warnings"][0]
        resumed = cli_json("sessions", "resume", session_id, "--budget", 40, env=env)
    assert not any("VRAM" in warning for warning in resumed["warnings"])
    last = [trial for trial in Store().load(session_id).trials if trial.config == proved.config][-1]
    assert not last.displaced and last.number > report["trials"]


def test_a_gpu_that_is_too_full_is_left_out(rig):
    words = ["tune", rig.MODELS_DIR / "llama-3.1-8b.gguf", "--ctx", 256, "--prompt-tokens", 32, "--gen-tokens", 4]
    with rig.powered_on(rig.machine_named(CARD.format(12288))) as env, hog(env, 11400):
        wait_for(lambda: cli_json("doctor", env=env)["engines"][0]["devices"][0]["free_mib"] < 600)
        report = cli_json(*words, "--budget", 25, env=env)
    assert report["best"]["tg"] > 0
    assert any("too little" in warning and "the program “" in warning for warning in report["warnings"])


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

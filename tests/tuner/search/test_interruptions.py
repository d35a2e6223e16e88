"""Pausing, the machine's sleep, and warnings about what else is going on."""

import contextlib
import json
import signal
import subprocess
import sys
import threading
import time
from types import SimpleNamespace

import psutil
import pytest

import tuner
from tests.support import COMMAND, SMALL, is_alive, wait_for
from tuner import Control, Options, Store, events
from tuner.hardware.disturbances import Disturbances
from tuner.hardware.machine import find_machine


@pytest.mark.slow
def test_a_pause_frees_the_machine_costs_no_budget_and_repeats_the_trial(sample):
    options = Options(model=str(sample), ctx=512, prompt_tokens=128, gen_tokens=32, engine="embedded", budget=60)
    control, pauses, trials, others = Control(), [], [], psutil.Process().children(recursive=True)
    for event in tuner.tune(options, control):
        if isinstance(event, events.TrialStarted) and event.number == 1:
            control.pause()
        elif isinstance(event, events.Paused):
            pauses.append(event)
            if event.paused:
                assert not [c for c in psutil.Process().children(recursive=True) if c not in others and is_alive(c)]
                threading.Timer(1.5, control.unpause).start()
        elif isinstance(event, events.TrialEnded):
            trials.append(event.trial)
            control.stopped = event.trial.outcome == "ok"
    assert [(trial.role, trial.outcome) for trial in trials] == [("baseline", "stopped"), ("baseline", "ok")]
    assert [pause.paused for pause in pauses] == [True, False]
    assert pauses[1].at - pauses[0].at < 0.5


@pytest.mark.slow
@pytest.mark.skipif(sys.platform == "win32", reason="needs signals")
def test_a_trial_in_which_the_machine_slept_is_run_again(sample):
    words = ["tune", sample, *SMALL, "--engine", "embedded", "--budget", "60", "--json"]
    app = psutil.Popen([*COMMAND, *words], stdout=subprocess.PIPE, stderr=subprocess.DEVNULL)
    try:
        wait_for(lambda: Store().entries() and Store().load(Store().entries()[0].id).running)
        frozen = [app, *wait_for(lambda: app.children(recursive=True))]
        for process in frozen:
            with contextlib.suppress(psutil.NoSuchProcess):  # a dry run's child may just have ended
                process.suspend()
        time.sleep(6)
        for process in frozen:
            with contextlib.suppress(psutil.NoSuchProcess):
                process.resume()
        wait_for(lambda: Store().entries()[0].trials >= 2)
        app.send_signal(signal.SIGINT)
        report = json.loads(app.communicate(timeout=30)[0])
    finally:
        if app.poll() is None:
            app.kill()
    first, second, *_ = Store().load(report["session"]).trials
    assert (first.outcome, second.outcome, second.config) == ("stopped", "ok", first.config)
    assert "slept" in first.detail and first.ended - first.started < 5


def test_battery_power_is_told_once(monkeypatch):
    monkeypatch.setattr(psutil, "sensors_battery", lambda: SimpleNamespace(power_plugged=False))
    disturbances = Disturbances(find_machine())
    assert ["battery" in warning for warning in disturbances.new_warnings()] == [True]
    assert disturbances.new_warnings() == []


WATCH = """
import time
from tuner.hardware.disturbances import Disturbances
from tuner.hardware.machine import find_machine
import tuner.hardware.disturbances as module
module._BUSY_PROGRAM_CORES, module._MAX_PROGRAMS_NAMED = 0.05, 50  # other tests may be taking the cores
disturbances = Disturbances(find_machine())
time.sleep(2.5)
disturbances.note_throttling()
print(*disturbances.new_warnings(), sep="\\n")
"""


@pytest.mark.parametrize(("spills", "holding"), [(0, "holds 2.0 GiB of the VRAM"), (1, "holds some of the VRAM")])
def test_heat_and_programs_that_hold_vram_or_load_the_cpu_are_named(rig, spills, holding):
    with rig.powered_on(rig.machine_named(f"laptop-8g,spills={spills}")) as env:
        env["VPC_STARTED"] = str(time.monotonic() - 600)  # long enough to be hot
        others = [
            subprocess.Popen(words, env=env)
            for words in ([sys.executable, "-m", "tests.rig", "hog", "2048"], ["sha1sum", "/dev/zero"])
        ]
        try:
            printed = subprocess.run([sys.executable, "-c", WATCH], env=env, capture_output=True, text=True).stdout
        finally:
            for other in others:
                other.kill()
                other.wait()
    assert holding in printed and "sha1sum, is using" in printed and "slowing itself down" in printed

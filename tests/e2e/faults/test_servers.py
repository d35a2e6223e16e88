"""A llama-server that misbehaves. tests/e2e/test_cli.py has those that crash or hang while loading."""

import json
import signal
import sys
import threading
from dataclasses import replace
from pathlib import Path

import psutil
import pytest

import tuner
from tests.support import faulty_server, is_alive
from tests.support.runs import linux_only, small_options, until_trials
from tuner import Config, Control, events
from tuner.core.generators import finish
from tuner.engines.server import ServerEngine
from tuner.measure.clock import Clock
from tuner.measure.probes import Step
from tuner.measure.runner import Runner, TrialRequest
from tuner.search.preparation import prepare
from tuner.search.state import SearchState
from tuner.search.tuning_run import TuningRun

pytestmark = linux_only
IMPOSTOR = f"'{sys.executable}' '{Path(__file__).with_name('impostor.py')}'"
OK = b"HTTP/1.0 200 OK\r\n\r\n"


def timings(**changes):
    fields = {"prompt_n": 8, "prompt_ms": 5, "predicted_n": 1, "predicted_ms": 1} | changes
    return OK + b"data: " + json.dumps({"timings": fields, "stop": True}).encode() + b"\n"


@pytest.fixture(scope="module")
def setup(sample, real_server):
    return prepare(small_options(sample, real_server))


def trial_on(setup, server, patience=60, load_seconds=30, once_loaded=lambda child: None):
    dialect = replace(setup.engine.dialect, program=str(server))
    setup = replace(setup, engine=replace(setup.engine, dialect=dialect))
    engine = ServerEngine(setup)

    def loaded(report):
        once_loaded(psutil.Process(engine.child.pid))
        return Config()

    steps = [Step(phase="pp", tokens=8, expected_seconds=0)]
    order = TrialRequest(1, "search", Config(), "", steps, load_seconds, patience, loaded, lambda *_: None, {})
    try:
        return finish(Runner(setup, engine, Clock(), Control()).run(order))
    finally:
        engine.close()


def test_a_server_that_hangs_in_a_request_is_ended(setup, real_server):
    frozen = []
    trial = trial_on(setup, real_server, 1, once_loaded=lambda child: (child.suspend(), frozen.append(child)))
    assert (trial.outcome, is_alive(frozen[0])) == ("timeout", False)


def test_a_load_that_is_slow_but_busy_is_no_hang(setup, real_server, tmp_path):
    spin = f"until [ -e '{tmp_path}/enough' ]; do :; done"
    threading.Timer(4, (tmp_path / "enough").touch).start()
    trial = trial_on(setup, faulty_server(tmp_path, real_server, spin), patience=3, load_seconds=0)
    assert trial.load_seconds > 3


def test_a_server_that_crashes_in_a_request_costs_one_trial(sample, real_server):
    trials = []
    for event in until_trials(2, lambda control: tuner.tune(small_options(sample, real_server), control)):
        if isinstance(event, events.SpeedSeen) and not trials:
            for child in psutil.Process().children():
                if is_alive(child) and str(sample) in child.cmdline():
                    child.send_signal(signal.SIGSEGV)
        elif isinstance(event, events.TrialEnded):
            trials.append(event.trial)
    assert [trial.outcome for trial in trials] == ["crash", "ok"]


@pytest.mark.parametrize(
    "answer",
    [
        pytest.param(b"\x00\xff\x1b[2J" * 99, id="no HTTP"),
        pytest.param(b"HTTP/1.0 500 Oops\r\n\r\n\x1b[2J\nline", id="an error page"),
        pytest.param(OK + b"<html>\n", id="no stream"),
        pytest.param(OK + b"data: []\n", id="no object"),
        pytest.param(OK + b"data: " + b"[" * 100_000 + b"\n", id="nesting"),
        pytest.param(timings(prompt_n="many"), id="text for a number"),
        pytest.param(timings(prompt_n=float("inf")), id="infinite"),
        pytest.param(timings(prompt_ms=float("nan")), id="not a number"),
        pytest.param(timings(prompt_ms=0), id="no time"),
    ],
)
def test_a_garbled_answer_is_a_crash_told_in_one_line(setup, real_server, tmp_path, answer):
    (tmp_path / "answer").write_bytes(answer)
    trial = trial_on(setup, faulty_server(tmp_path, real_server, f"exec {IMPOSTOR} '{tmp_path}/answer' \"$@\""))
    assert (trial.outcome, trial.timings) == ("crash", ())
    assert trial.detail and trial.detail.isprintable()


def test_garbage_in_the_log_does_no_harm(setup, real_server, tmp_path):
    noise = "head -c 3000000 /dev/zero | tr '\\0' '\\377'; seq 9000 | tr 1 '\\033'"
    assert trial_on(setup, faulty_server(tmp_path, real_server, noise)).outcome == "ok"


def test_a_server_whose_log_goes_elsewhere_is_still_known(setup, real_server, tmp_path):
    assert trial_on(setup, faulty_server(tmp_path, real_server, "exec >/dev/null 2>&1")).outcome == "ok"


def test_a_program_that_took_the_port_is_not_measured(setup, real_server, tmp_path):
    (tmp_path / "answer").write_bytes(timings(prompt_n=777))
    squat = f"""if [ $n = 1 ]; then
      {IMPOSTOR} '{tmp_path}/answer' "$@" >'{tmp_path}/said' 2>&1 &
      until [ -s '{tmp_path}/said' ]; do sleep 0.05; done; sleep 0.5
    fi"""
    trial = trial_on(setup, faulty_server(tmp_path, real_server, squat))
    assert (trial.outcome, [timing.tokens for timing in trial.timings]) == ("ok", [8])
    assert (tmp_path / "starts").read_text() == "\n\n"


def test_a_dry_run_that_failed_is_not_taken_for_done(rig, tmp_path, monkeypatch):
    server = faulty_server(tmp_path, rig.TOOLS_DIR / "llama-server", f"[ -e '{tmp_path}/crash' ] && kill -SEGV $$")
    with rig.powered_on(rig.machine_named("desktop-12g")) as env:
        for name, value in env.items():
            monkeypatch.setenv(name, value)
        state = SearchState(prepare(small_options(rig.MODELS_DIR / "qwen3-32b.gguf", server)))
        tuning, config = TuningRun(state, Clock(), Control()), state.space.like_defaults()
        (tmp_path / "crash").touch()
        list(tuning.check_memory(config))
        assert not state.memory.was_reported(config)
        (tmp_path / "crash").unlink()
        list(tuning.check_memory(config))
        assert state.memory.was_reported(config)

"""Checking a saved result after llama.cpp has changed."""

import json
from dataclasses import replace

import pytest

import tuner
from app.main import main
from tests.support import faulty_server
from tests.support.jobs import last_job, stopped_when, wrapped_server
from tests.support.runs import linux_only, small_options, tuned_for_a_trial, until_trials
from tuner import InputError, Store
from tuner.hardware.disturbances import CoreWatch
from tuner.tuning import match

pytestmark = [linux_only, pytest.mark.usefixtures("idle_cores")]
HALF_SPEED = "export VPC_GPU_GBS=400"


@pytest.fixture
def real(rig):
    return rig.TOOLS_DIR / "llama-server"


@pytest.fixture
def session(rig, real, power_on, tmp_path):
    power_on("tower-24g,skip_clock=1")
    options = small_options(rig.MODELS_DIR / "llama-3.1-8b.gguf", wrapped_server(tmp_path / "old", real))
    return tuned_for_a_trial(replace(options, fixed_flags=("--top-k", "20")))


def test_a_slower_build_is_found_in_turns_with_the_old_and_tuning_again_starts_from_the_session(
    session, real, tmp_path, capsys
):
    new = wrapped_server(tmp_path / "new", real, HALF_SPEED)
    stopped = stopped_when(lambda job: job.turns, lambda control: tuner.check(session.id, new, control))
    assert (stopped.status, stopped.verdict) == ("stopped", "inconclusive")
    assert main(["jobs", "resume", stopped.id, "--json"]) == 0
    report = json.loads(capsys.readouterr().out)
    assert (report["verdict"], report["against"], report["changes"]) == ("slower", "old build", ["llama.cpp build"])
    assert report["gain"]["high"] < 1 and report["new"]["tg"] < report["old"]["tg"]
    assert Store().load(session.id).trials == session.trials

    assert main(["jobs", "show", stopped.id]) == 0
    assert f"sessions retune {session.id} --server {new}" in capsys.readouterr().out
    started, *_ = until_trials(1, lambda control: tuner.retune(session.id, str(new), control))
    first = Store().load(started.session).trials[0]
    assert first.argv[0] == str(new) and first.why == f"Trying what was best for session {session.id}."


def test_a_small_difference_needs_a_third_round(session, real, tmp_path):
    """Two rounds run one side twice in a row, where a single slight slowdown could explain it."""
    new = wrapped_server(tmp_path / "new", real, "export VPC_GPU_GBS=700")
    jobs = [item for item in tuner.check(session.id, new) if isinstance(item, tuner.Job)]
    assert {len(job.turns): job.verdict for job in jobs} == {2: "inconclusive", 4: "inconclusive", 6: "slower"}
    assert 0.87 < jobs[-1].gain.ratio < 0.93


def test_a_build_that_was_replaced_is_compared_with_the_older_measurement(session, real, tmp_path):
    wrapped_server(tmp_path / "old", real, HALF_SPEED)
    job = last_job(tuner.check(session.id))
    assert (job.verdict, job.against) == ("slower", "older measurement")
    assert "older measurement" in job.notes[0] and {turn.side for turn in job.turns} == {0}


def test_nothing_is_claimed_while_other_programs_fill_the_cores(session, real, tmp_path, monkeypatch):
    monkeypatch.setattr(CoreWatch, "were_contended", lambda _: True)
    monkeypatch.setattr(match, "_HOPELESS_RUNS", 2)
    wrapped_server(tmp_path / "old", real, HALF_SPEED)
    job = last_job(tuner.check(session.id))
    assert (job.verdict, job.status, len(job.turns)) == ("inconclusive", "incomplete", 2)
    assert "competed for the cores" in " ".join(job.notes)


def test_what_is_broken_is_named(session, real, tmp_path):
    crashing = faulty_server(tmp_path, real, "echo 'error: no kernel image'; exit 1")
    not_starting = wrapped_server(tmp_path / "a", real, "echo 'error while loading libcuda.so.1'; exit 127")
    lacking = wrapped_server(
        tmp_path / "b", real, f"""[ "$1" = --help ] && {{ '{real}' -h | grep -v -- --fit; exit; }}"""
    )
    for server, cause in ((crashing, "no kernel image"), (not_starting, "libcuda"), (lacking, "does not accept --fit")):
        job = last_job(tuner.check(session.id, server))
        assert job.verdict == "broken" and cause in job.headline
    with pytest.raises(InputError, match="not a program"):
        next(tuner.check(session.id, tmp_path / "missing"))

    wrapped_server(tmp_path / "old", real, '[ "$1" = --version ] && { echo "version: 99999 (new)"; exit; }')
    with pytest.raises(InputError, match=f"gguf-tuner check {session.id}"):
        next(tuner.resume(session.id))

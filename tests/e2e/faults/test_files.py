"""The model or the disk failing under a run, and a second instance."""

import os
import shutil
import subprocess

import pytest

import tuner
from app.main import main
from tests.support import COMMAND, SMALL, wait_for
from tests.support.runs import linux_only, resumed_for_a_trial, small_options, tuned_for_a_trial
from tuner import InputError, JobError, Store, events
from tuner.sessions.compatibility import changes_since
from tuner.sessions.lock import is_tuning_elsewhere, sole_run

pytestmark = linux_only


@pytest.mark.parametrize("change", ["is missing", "has changed"])
def test_a_model_that_goes_in_a_trial_ends_the_run_and_mixes_nothing(sample, real_server, tmp_path, change):
    model, away = shutil.copy(sample, tmp_path / "model.gguf"), tmp_path / "away"
    for event in tuner.tune(small_options(model, real_server)):
        if isinstance(event, events.TrialStarted) and event.number == 2:
            model.rename(away)
            if change == "has changed":
                shutil.copy(sample, model)
    session = Store().load(Store().entries()[0].id)
    assert (session.status, len(session.trials), bool(session.argv)) == ("failed", 1, True)
    assert session.reason.startswith(f"The model file {model} {change}.")
    assert changes_since(session, None) == [f"The model file {change}."]
    with pytest.raises(InputError, match=r"does not exist|model file changed"):
        next(tuner.resume(session.id))

    away.replace(model)
    assert len(resumed_for_a_trial(session.id).trials) == 2


def test_a_path_that_cannot_be_saved_is_bad_input(sample, real_server, tmp_path):
    model = shutil.copy(sample, tmp_path / os.fsdecode(b"mod\xe8le.gguf"))
    with pytest.raises(InputError, match="not valid UTF-8"):
        next(tuner.tune(small_options(model, real_server)))


def test_a_disk_that_fills_up_ends_the_run_with_its_trials_saved(sample, real_server):
    import resource

    before, heard = resource.getrlimit(resource.RLIMIT_FSIZE), []
    try:
        with pytest.raises(JobError, match="Free some space"):
            for event in tuner.tune(small_options(sample, real_server)):
                if isinstance(event, events.TrialEnded):
                    heard.append(event.trial)
                    resource.setrlimit(resource.RLIMIT_FSIZE, (Store().path.stat().st_size, before[1]))
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)
    (entry,) = Store().entries()
    assert Store().load(entry.id).trials == heard
    assert resumed_for_a_trial(entry.id).trials[:-1] == heard


def test_a_read_only_folder_can_be_browsed_and_refuses_a_run_in_one_line(sample, real_server, home):
    session_id = tuned_for_a_trial(small_options(sample, real_server)).id
    as_anyone = ["setpriv", "--bounding-set=-dac_override"] if os.geteuid() == 0 else []  # root writes regardless

    def run(*words):
        return subprocess.run([*as_anyone, *COMMAND, *map(str, words)], capture_output=True, text=True)

    for path in (*home.iterdir(), home):
        path.chmod(0o555)
    try:
        assert str(real_server) in run("export", session_id).stdout
        for refused in (run("tune", sample, *SMALL, "--server", real_server), run("sessions", "delete", session_id)):
            assert (refused.returncode, len(refused.stderr.splitlines())) == (1, 1)
            assert "permissions" in refused.stderr
    finally:
        home.chmod(0o755)
    assert [entry.id for entry in Store().entries()] == [session_id]


def test_a_second_instance_browses_but_does_not_tune(sample, real_server, capsys):
    words = ["tune", str(sample), *SMALL, "--server", str(real_server)]
    assert not is_tuning_elsewhere()
    with subprocess.Popen([*COMMAND, *words], stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL) as first:
        try:
            (entry,) = wait_for(Store().entries)
            assert is_tuning_elsewhere()
            assert main(["sessions", "show", entry.id]) == main(["sessions", "rename", entry.id, "Mine"]) == 0
            assert main(words) == main(["sessions", "resume", entry.id]) == 1
            assert capsys.readouterr().err.count("Another GGUF Tuner is tuning") == 2
        finally:
            first.kill()
    assert not is_tuning_elsewhere()
    assert resumed_for_a_trial(entry.id).name == "Mine"
    assert len(Store().entries()) == 1


def test_a_measurement_of_this_process_keeps_dry_runs_and_fetching_away(sample, real_server, monkeypatch):
    monkeypatch.setenv("GGUF_TUNER_RELEASES", "none")
    options = tuner.Options(model=str(sample), server=str(real_server), ctx=256)
    with sole_run():
        assert not tuner.plan(options).dry_run
        with pytest.raises(JobError, match="already measuring"):
            next(tuner.fetch())
    assert tuner.plan(options).dry_run
